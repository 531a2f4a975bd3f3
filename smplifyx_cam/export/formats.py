"""The formats of `export`."""

from smplifyx_cam.export import gltf, parameters, plain, training
from smplifyx_cam.export.options import Format
from smplifyx_cam.labels.training_sets import bedlam_labels, spec_labels, spin_labels

FORMATS = {
    "glb": Format(
        gltf.write_scenes, "A rigged glTF scene and Blender script per photo or clip", takes=("t_pose",)
    ),
    "obj": Format(plain.write_obj, "A mesh per person", takes=("camera_frame",)),
    "ply": Format(plain.write_ply, "A binary mesh per person", takes=("camera_frame",)),
    "csv": Format(plain.write_joints, "One table of 3D joints", takes=("camera_frame",)),
    "amass": Format(
        parameters.write_amass,
        "An AMASS-style npz per person and clip",
        check=parameters.needs("smplx", "smplh"),
        takes=("rotations_only",),
    ),
    "smplx-pose": Format(
        parameters.write_addon_poses,
        "A pose file per person for the SMPL-X add-on of Blender",
        check=parameters.needs("smplx"),
        takes=("rotations_only",),
    ),
    "smplify-x": Format(
        parameters.write_smplify_x,
        "SMPLify-X's result pickles",
        check=parameters.needs("smplx", "smplh", "smpl"),
        takes=("rotations_only",),
    ),
    "spec": training.npz_format("SPEC", "smpl", spec_labels, world=True),
    "spin": training.npz_format("SPIN", "smpl", spin_labels, world=False),
    "bedlam": training.npz_format("BEDLAM", "smplx", bedlam_labels, world=True),
    "camerahmr": training.npz_format("CameraHMR", "smpl", bedlam_labels, world=True),
    "coco": training.COCO,
}
