import csv
import json
import pickle

import cv2
import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from smplifyx_cam import Fits, InputError
from smplifyx_cam.body.files import write_body
from smplifyx_cam.cli.app import app
from smplifyx_cam.export.command import export_fits
from smplifyx_cam.export.formats import FORMATS
from smplifyx_cam.export.options import Options
from smplifyx_cam.export.rig import rig_of
from smplifyx_cam.io.images import read_photo, write_picture
from smplifyx_cam.io.pickles import load_pickle
from smplifyx_cam.report.results import fits_id
from tests.commands import write_json
from tests.drawn import (
    BARREL,
    HOSTILE_NAME,
    OFF_CENTRE,
    clip,
    gltf_document,
    photo,
    stock_model,
    stock_vertices,
    two_views,
    unfitted,
)
from tests.people import everyday_poses
from tools.coco_files import coco_content
from tools.stand_ins import stand_in


def run(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)])


def names_in(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


@pytest.fixture(scope="module")
def walk():
    return clip()


@pytest.fixture
def out(tmp_path, walk):
    unfitted(walk.with_arrays(quality=np.linspace(0, 1, len(walk))), 11).save(tmp_path / "out/fits.npz")
    return tmp_path / "out"


@pytest.mark.parametrize("format", ["obj", "ply"])
@pytest.mark.parametrize("camera_frame", [False, True])
def test_meshes_are_in_the_world_or_the_camera_frame(tmp_path, format, camera_frame):
    fits = photo(camera=OFF_CENTRE)
    export_fits(fits, format, tmp_path, options=Options(camera_frame=camera_frame))
    mesh, world = trimesh.load(tmp_path / f"a.png.1.{format}", process=False), fits.vertices()[1]
    assert_allclose(
        mesh.vertices, world @ OFF_CENTRE.R.T + OFF_CENTRE.t if camera_frame else world, atol=2e-5
    )
    assert (mesh.faces == fits.body().faces).all()


def test_a_viewer_that_ignores_skins_sees_a_photos_people_posed_on_a_floor_at_zero(tmp_path, any_body):
    fits = photo(any_body)
    export_fits(fits, "glb", tmp_path)
    meshes = trimesh.load(tmp_path / "a.png.glb").geometry
    assert not meshes["floor"].vertices[:, 1].any()
    assert (
        KDTree(meshes["person_1"].vertices).query(fits.vertices()[1] - (0, fits.floor_y[1], 0))[0].max()
        < 1e-4
    )


def test_a_few_morphs_carry_the_pose_correctives_of_a_long_clip():
    body, frames = stand_in("smplx"), 400
    pose = everyday_poses(frames, liveliness=2).rotvec[:, 1:].numpy()
    fits = clip(body, frames)[:frames]
    fits = fits.with_arrays(
        body_pose=pose.reshape(frames, -1), betas=0 * fits.betas, expression=0 * fits.expression
    )
    rig = rig_of(fits, t_pose=True)
    turns = Rotation.from_rotvec(body.join_pose(fits.arrays)[::10, 1:].reshape(-1, 3)).as_matrix() - np.eye(3)
    correctives = np.tensordot(turns.reshape(frames // 10, -1), body.posedirs, (1, 2))
    gap = np.linalg.norm(np.tensordot(rig.morph_weights[::10], rig.morphs, 1) - correctives, axis=-1).max()
    print(f"{len(rig.morphs)} morphs leave {1000 * gap:.2f} mm of {1000 * np.abs(correctives).max():.0f}")
    assert gap < 5e-4 < 0.1 * np.abs(correctives).max() and len(rig.morphs) < 100


def test_the_background_is_undistorted_as_opencv_does_it(tmp_path):
    export_fits(photo(camera=BARREL, folder=tmp_path), "glb", tmp_path / "glb")
    taken = read_photo(tmp_path / "a.png").rgb
    ours, expected = (
        read_photo(tmp_path / "glb/a.png.camera.jpg").rgb,
        cv2.undistort(taken, BARREL.K, BARREL.dist),
    )
    assert np.abs(ours - expected.astype(int)).mean() < 0.2 * np.abs(taken - expected.astype(int)).mean()


def test_a_clips_background_has_the_frames_between_the_fitted_ones(tmp_path):
    fits = clip(folder=tmp_path)
    export_fits(fits[np.isin(fits.frame, [2, 5, 10])], "glb", tmp_path / "glb")
    greys = [read_photo(path).rgb.mean() for path in sorted((tmp_path / "glb/walk.mp4.camera").iterdir())]
    assert_allclose(greys, 10 * np.arange(2, 11), atol=4.5)


@pytest.mark.parametrize("family", ["smplx", "smplh"])
def test_amass_files_rebuild_the_motion_z_up_on_the_floor(tmp_path, family):
    fits = clip(stand_in(family), frames=6, fps=10)[:6]
    still = {key: fits[key][[0] * 6] * (key == "betas") for key in ("betas", "expression") if key in fits}
    fits = fits.with_arrays(**still)
    export_fits(fits, "amass", tmp_path)
    amass = np.load(tmp_path / "walk.mp4.7.npz")
    assert (amass["mocap_frame_rate"], amass["gender"].dtype.kind, amass["betas"].shape) == (30, "U", (10,))
    assert amass["poses"].shape == (16, 165 if family == "smplx" else 156)

    model = stock_model(family, tmp_path, use_pca=False, flat_hand_mean=True, batch_size=6)
    poses = amass["poses"][::3]
    parts = {
        "global_orient": poses[:, :3],
        "body_pose": poses[:, 3:66],
        "betas": np.tile(amass["betas"], (6, 1)),
    }
    hands = {"left_hand_pose": poses[:, -90:-45], "right_hand_pose": poses[:, -45:]}
    x, y, z = np.moveaxis(fits.vertices(), -1, 0)
    rebuilt = stock_vertices(model, transl=amass["trans"][::3], **parts, **hands)
    assert_allclose(rebuilt, np.stack([x, -z, y - fits.floor_y[0]], -1), atol=1e-4)


def test_the_add_ons_pose_file_has_hands_relative_to_the_relaxed_ones(tmp_path):
    fits = clip(stand_in("smplx"))[5]
    export_fits(fits, "smplx-pose", tmp_path)
    with (tmp_path / "walk.mp4.000005.7.pkl").open("rb") as file:
        pose = load_pickle(file, "the pose")
    model = stock_model("smplx", tmp_path, use_pca=False, flat_hand_mean=False)
    assert_allclose(stock_vertices(model, **pose), fits.vertices(), atol=1e-4)


@pytest.mark.parametrize("family", ["smplx", "smpl"])
def test_smplify_x_pickles_project_onto_the_photo_through_its_camera(tmp_path, family):
    fits = photo(stand_in(family), OFF_CENTRE)
    export_fits(fits, "smplify-x", tmp_path)
    result = pickle.loads((tmp_path / "results/a/001.pkl").read_bytes())
    camera = {
        key: result.pop(key) for key in list(result) if key.startswith(("camera", "focal")) or "full" in key
    }
    vertices = stock_vertices(stock_model(family, tmp_path, num_pca_comps=12), **result)[0]
    points = vertices @ camera["camera_rotation"][0].T + camera["camera_translation"]
    pixels = points[:, :2] / points[:, 2:] * camera["focal_length"] + camera["camera_center"]
    assert_allclose(pixels, OFF_CENTRE.project(fits.vertices()[1]), atol=0.02)


@pytest.mark.parametrize("format", ["amass", "smplx-pose", "smplify-x"])
def test_the_open_bodys_parameters_pass_for_smpl_x_only_when_asked(out, format):
    assert "--rotations-only" in str(run(out, "-f", format).exception)
    assert not (out / "export").exists()
    assert run(out, "-f", format, "--rotations-only").exit_code == 0
    path = next(path for path in (out / "export").rglob("*") if path.suffix in (".npz", ".pkl"))
    assert not np.load(path, allow_pickle=True)["betas"].any()


def test_the_table_of_joints_keeps_names_as_text(tmp_path):
    fits = photo(name=HOSTILE_NAME)
    export_fits(fits, "csv", tmp_path)
    with (tmp_path / "joints.csv").open(encoding="utf-8", newline="") as file:
        _, row = csv.DictReader(file)
    assert row["image"] == f"./{HOSTILE_NAME}"
    assert_allclose([float(row[f"left_knee_{axis}"]) for axis in "xyz"], fits.joints[1, 4], atol=1e-4)


def test_several_views_give_one_world_mesh_or_one_for_each_camera(tmp_path):
    fits = two_views()
    assert export_fits(fits, "ply", tmp_path / "w").files == ["left.png.0.ply"]
    both = export_fits(fits, "ply", tmp_path / "c", options=Options(camera_frame=True))
    assert both.files == ["left.png.0.ply", "right.png.0.ply"]


def test_a_view_whose_camera_has_no_place_is_left_out(tmp_path):
    fits = two_views()
    fits.R[:, 1] = fits.t[:, 1] = np.nan
    assert export_fits(fits, "ply", tmp_path, options=Options(camera_frame=True)).files == ["left.png.0.ply"]


def test_each_shot_of_a_video_is_a_scene_on_its_own_floor(tmp_path, walk):
    later = walk.frame >= 8
    lift = np.outer(later, (0, 2, 0))
    cut = walk.with_arrays(
        shot=later.astype(int), transl=walk.transl + lift, floor_y=walk.floor_y + lift[:, 1]
    )
    export_fits(cut, "glb", tmp_path)
    for name, frames, floor_y in (("walk.mp4", 8, 0), ("walk.mp4.shot1", 4, 2)):
        facts = gltf_document(tmp_path / f"{name}.glb")["scenes"][0]["extras"]
        assert (facts["frames"], facts["floor_y"]) == (frames, pytest.approx(walk.floor_y[0] + floor_y))


def test_people_frames_and_quality_select(out):
    result = run(
        out, "-f", "ply", "--person", 7, "--frames", "1-3, 10-", "--min-quality", 0.1, "--image", "w*"
    )
    assert names_in(out / "export/ply") == [f"walk.mp4.{frame:06}.7.ply" for frame in (2, 3, 10)]
    assert "1 without a fit" in result.output and "1 of quality under 0.1" in result.output


def test_a_rejected_fit_is_left_out_and_its_earlier_file_removed(out, walk):
    run(out, "-f", "ply", "--frames", "6")
    (out / "export/ply/mine.txt").write_text("mine")
    (out / "rejected.json").write_text('{"rejected": [{"image": "walk.mp4", "frame": 6, "person_id": 3}]}')
    assert "--overwrite" in str(run(out, "-f", "ply", "--frames", "6").exception)
    assert "1 rejected" in run(out, "-f", "ply", "--frames", "6", "--overwrite").output
    assert names_in(out / "export/ply") == ["mine.txt", "walk.mp4.000006.7.ply"]


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ({"fits_id": "0", "rejected": []}, "other fits"),
        ({"rejected": [{"image": "other.jpg", "person_id": 3}]}, "not in these fits"),
        ({"rejected": [{"image": "walk.mp4"}]}, "rejected.0.person_id"),
    ],
)
def test_a_list_of_rejections_that_is_not_these_fits_is_refused(out, listed, message):
    (out / "rejected.json").write_text(json.dumps(listed))
    assert message in str(run(out, "-f", "csv").exception)


def test_the_fits_id_survives_saving_and_changes_with_the_fit(tmp_path, walk):
    walk.save(tmp_path / "fits.npz")
    assert fits_id(Fits(np.load(tmp_path / "fits.npz"))) == fits_id(walk)
    assert fits_id(walk.with_arrays(transl=walk.transl + 0.001)) != fits_id(walk)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-f", "fbx"], "Unknown format"),
        (["--camera-frame"], "is for obj, ply, csv"),
        (["--frames", "1:5"], "numbers and ranges"),
        (["--person", "99"], "Nobody is left"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_before_any_file(out, arguments, message):
    error = run(out, *arguments).exception
    assert isinstance(error, InputError) and message in str(error)
    assert not (out / "export").exists()


def test_a_users_file_is_not_overwritten_and_no_half_export_is_left(tmp_path):
    (tmp_path / "a.png.1.obj").write_text("mine")
    with pytest.raises(InputError, match="already holds"):
        export_fits(photo(), "obj", tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.png.1.obj", "mine")]


def test_names_neither_collide_nor_lead_out_of_the_folder(tmp_path):
    twins = photo().with_arrays(image=["A.png", "a.png"], person_id=[0, 0])
    assert export_fits(twins, "ply", tmp_path / "ply").files == ["A.png.0.ply", "a.png.0~2.ply"]
    for format in ("ply", "glb"):
        with pytest.raises(InputError, match="leads outside"):
            export_fits(photo(name="../../a.png"), format, tmp_path / "deep/down", overwrite=True)
    assert names_in(tmp_path / "deep") == ["down"]


def test_a_photo_replaced_by_another_shape_is_named(tmp_path):
    fits = photo(folder=tmp_path)
    write_picture(tmp_path / "a.png", np.zeros((50, 50, 3), np.uint8))
    with pytest.raises(InputError, match=r"a\.png.*480x320"):
        export_fits(fits, "glb", tmp_path / "glb")


def test_the_body_file_that_the_run_was_given_is_found_again(tmp_path):
    out, body = tmp_path / "out", tmp_path / "mine.npz"
    write_body(stand_in("smpl"), body)
    people = write_json(tmp_path / "a.json", coco_content(photo().keypoints2d, (480, 320)))
    assert (
        CliRunner().invoke(app, ["label-coco", str(people), "--body", str(body), "-o", str(out)]).exit_code
        == 0
    )
    assert 'id="mesh0"' in (out / "report.html").read_text("utf-8")
    assert run(out, "-f", "ply").exit_code == 0
    moved = body.rename(tmp_path / "moved.npz")
    assert isinstance(run(out, "-f", "obj").exception, InputError)
    assert run(out, "-f", "obj", "--body", moved).exit_code == 0


def test_the_formats_are_listed():
    assert [line.split()[0] for line in run("--list").output.splitlines()] == list(FORMATS)
