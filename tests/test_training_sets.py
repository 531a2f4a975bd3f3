"""Each label file is read as its own project reads it: with NumPy, JSON and stock `smplx`, and none of our code."""

import gzip
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from smplifyx_cam import InputError, load_fits
from smplifyx_cam.body.files import write_body
from smplifyx_cam.export.command import Selection, export_fits
from tests.commands import refused, run, write_json
from tests.drawn import BARREL, LANDSCAPE, OFF_CENTRE, clip, photo, stock_model, stock_vertices, two_views
from tools.coco_files import cameras_content, coco_content
from tools.stand_ins import stand_in

COCO_IN_SPIN24 = [19, 20, 21, 22, 23, 9, 8, 10, 7, 11, 6, 3, 2, 4, 1, 5, 0]
COCO_IN_BODY25 = [0, 16, 15, 18, 17, 5, 2, 6, 3, 7, 4, 12, 9, 13, 10, 14, 11]
SMPL_NOSE, ANKLE_JOINTS = 332, [7, 8]


def turned_photo(family):
    """Two people under a camera with pitch, roll, yaw, a place and an off-centre lens. Their ankles are unseen."""
    yaw = Rotation.from_euler("y", 0.7).as_matrix()
    fits = photo(stand_in(family), replace(OFF_CENTRE, R=OFF_CENTRE.R @ yaw), name="a.jpg")
    fits.keypoints2d[:, 15:], fits.observed[:, ANKLE_JOINTS] = 0, False
    return fits.with_arrays(input_root="/data/coco/train2014")


def exported(fits, format, folder):
    export_fits(fits, format, folder)
    return dict(np.load(folder / f"{format}.npz"))


def posed(family, folder, pose, shape):
    parts = {
        "global_orient": pose[:, :3],
        "body_pose": pose[:, 3 : 72 if family == "smpl" else 66],
        "betas": shape,
    }
    if family == "smplx":
        names = ("jaw_pose", "leye_pose", "reye_pose", "left_hand_pose", "right_hand_pose")
        parts |= dict(zip(names, np.split(pose[:, 66:], [3, 6, 9, 54], 1), strict=True))
    model = stock_model(family, folder, use_pca=False, flat_hand_mean=True, batch_size=len(pose))
    return stock_vertices(model, **parts)


def pixels(points_cam, K):
    return (points_cam / points_cam[..., 2:]) @ K[:, :2].mT


def centred(points):
    return points - points.mean(1, keepdims=True)


def check_crops_and_keypoints(labels, fits):
    assert labels["imgname"].tolist() == ["train2014/a.jpg"] * 2
    assert_allclose(labels["center"], fits.bbox[:, :2] + fits.bbox[:, 2:] / 2)
    assert_allclose(200 * labels["scale"], 1.2 * fits.bbox[:, 2:].max(1), rtol=1e-5)
    assert not labels["observed"][:, ANKLE_JOINTS].any() and labels["observed"].any()
    if "part" in labels:
        assert_array_equal(labels["part"][:, COCO_IN_SPIN24], fits.keypoints2d)
        assert_array_equal(labels["S"][..., 3], labels["part"][..., 2])
        assert not labels["S"][:, [0, 5, *range(12, 19)], 3].any() and not labels["openpose"].any()


def test_spins_reader_gets_the_body_in_the_cameras_frame(tmp_path):
    fits = turned_photo("smpl")
    labels = exported(fits, "spin", tmp_path)
    check_crops_and_keypoints(labels, fits)
    vertices = posed("smpl", tmp_path, labels["pose"], labels["shape"])
    assert_allclose(centred(vertices), centred(fits.vertices() @ fits.R.mT), atol=1e-4)
    assert_allclose(labels["S"][:, 19, :3], vertices[:, SMPL_NOSE], atol=1e-3)
    assert_allclose(
        centred(labels["S"][:, COCO_IN_SPIN24, :3]), centred(fits.keypoints3d @ fits.R.mT), atol=1e-3
    )


def test_specs_reader_gets_a_y_down_world_and_its_camera(tmp_path):
    fits = turned_photo("smpl")
    labels = exported(fits, "spec", tmp_path)
    check_crops_and_keypoints(labels, fits)
    R = Rotation.from_euler("XZ", np.stack([labels["cam_pitch"], labels["cam_roll"]], 1)).as_matrix()
    assert_allclose(labels["cam_rotmat"], R, atol=1e-6)
    assert_allclose(labels["cam_pitch"], 0.25, atol=1e-6)
    assert_allclose(labels["focal_length"], [[400, 384]] * 2)

    world, ours = posed("smpl", tmp_path, labels["pose"], labels["shape"]), fits.vertices()
    assert_allclose(centred(world)[..., 1], -centred(ours)[..., 1], atol=1e-4)
    assert_allclose(labels["S"][:, 19, :3], world[:, SMPL_NOSE], atol=1e-3)
    in_camera = world @ R.mT + labels["cam_trans"][:, None]
    assert_allclose(pixels(in_camera, labels["cam_int"]), fits.camera.project(ours), atol=0.02)
    assert_allclose(
        centred(posed("smpl", tmp_path, labels["pose_cam"], labels["shape"])), centred(in_camera), atol=1e-4
    )


@pytest.mark.parametrize(("format", "family"), [("bedlam", "smplx"), ("camerahmr", "smpl")])
def test_bedlams_and_camerahmrs_readers_project_the_body_onto_the_photo(tmp_path, format, family):
    fits = turned_photo(family)
    labels = exported(fits, format, tmp_path)
    check_crops_and_keypoints(labels, fits)
    shift = labels["trans_cam"] + labels["cam_ext"][:, :3, 3]
    in_camera = posed(family, tmp_path, labels["pose_cam"], labels["shape"]) + shift[:, None]
    assert_allclose(pixels(in_camera, labels["cam_int"]), fits.camera.project(fits.vertices()), atol=0.02)
    world = posed(family, tmp_path, labels["pose_world"], labels["shape"]) + labels["trans_world"][:, None]
    assert_allclose(world @ labels["cam_ext"][:, :3, :3].mT, in_camera, atol=1e-4)
    if family == "smpl":
        for slots in (COCO_IN_BODY25, [25 + slot for slot in COCO_IN_SPIN24[5:]]):
            assert_array_equal(labels["gtkps"][:, slots], fits.keypoints2d[:, -len(slots) :])
    else:
        assert_allclose(labels["gtkps"][..., :2], fits.camera.project(fits.joints), atol=0.01)
        assert_array_equal(labels["gtkps"][..., 2], fits.observed)


def test_a_videos_labels_name_its_frames_as_files(tmp_path):
    fits = clip(stand_in("smpl"), folder=tmp_path)[[3, 5, 9]]
    fits.keypoints2d[1] = 0  # a row that bridges a gap
    assert export_fits(fits, "spin", tmp_path / "set").left_out == {"without keypoints": 1}
    labels = np.load(tmp_path / "set/spin.npz")
    greys = [cv2.imread(str(tmp_path / "set" / name)).mean() for name in labels["imgname"]]
    assert_allclose(greys, [30, 90], atol=4.5)
    with pytest.raises(InputError, match="cannot be read"):
        export_fits(clip(stand_in("smpl")), "spin", tmp_path / "gone")


def test_a_distorted_photo_is_undistorted_with_its_keypoints(tmp_path):
    labels = exported(photo(stand_in("smpl"), BARREL, folder=tmp_path), "spec", tmp_path / "set")
    in_camera = labels["S"][..., :3] @ labels["cam_rotmat"].mT + labels["cam_trans"][:, None]
    seen = labels["part"][..., 2] > 0
    assert_allclose(pixels(in_camera, labels["cam_int"])[seen], labels["part"][seen][:, :2], atol=0.1)
    expected = cv2.undistort(cv2.imread(str(tmp_path / "a.png")), BARREL.K, BARREL.dist).astype(int)
    assert np.abs(cv2.imread(str(tmp_path / "set" / labels["imgname"][0])) - expected).mean() < 2


def test_several_views_give_a_row_each(tmp_path):
    labels = exported(two_views(body=stand_in("smpl")), "spec", tmp_path)
    assert labels["imgname"].tolist() == ["left.png", "right.png"]
    assert_allclose(np.degrees(labels["cam_roll"]), [-5, 12])


def test_bad_fits_and_guessed_cameras_are_left_out_unless_asked_for(tmp_path):
    fits = photo(stand_in("smpl"), count=3).with_arrays(
        quality=[0.4, 0.6, 0.9], camera_knows_gravity=[True, True, False]
    )

    def people(format, **selection):
        export_fits(fits, format, tmp_path, Selection(**selection), overwrite=True)
        return np.load(tmp_path / f"{format}.npz")["person_id"].tolist()

    assert (people("spec"), people("camerahmr"), people("spin")) == ([1], [1], [1, 2])
    assert people("spec", min_quality=0.3, allow_prior_cameras=True) == [0, 1, 2]
    with pytest.raises(InputError, match="would be invented"):
        export_fits(fits[2], "spec", tmp_path / "guessed")


@pytest.fixture
def annotations(tmp_path):
    fits = photo(count=3)
    content = coco_content(fits.keypoints2d, (480, 320), per_image=3)
    content["annotations"][0]["iscrowd"], content["annotations"][1]["keypoints"][2] = 1, 1
    write_json(tmp_path / "cameras.json", cameras_content([content["images"][0]["file_name"]], fits.camera))
    return write_json(tmp_path / "people.json", content | {"info": {"année": 2014}})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--export", "spin"], "smpl.is.tue.mpg.de"),
        (["--export", "coco", "--export", "bedlam", "--pitch-deg", 5], "neutral SMPL-X"),
        (["--export", "coco"], "--allow-prior-cameras"),
        (["--export", "fbx"], "Unknown format"),
        (["--export", "csv", "--shard", "1/2"], "after `merge`"),
        (["--min-quality", 0.2], "--export"),
    ],
)
def test_label_coco_refuses_an_export_before_it_fits(annotations, tmp_path, arguments, cause):
    assert refused(run("label-coco", annotations, "-o", tmp_path / "out", *arguments), cause)
    assert not (tmp_path / "out").exists()


def test_label_coco_writes_a_copy_of_the_annotations_with_bodies(annotations, tmp_path):
    write_body(stand_in("smpl"), tmp_path / "smpl.npz")
    given = ("--body", tmp_path / "smpl.npz", "--cameras", tmp_path / "cameras.json", "-o", tmp_path / "out")
    result = run(
        "label-coco", annotations, *given, "--export", "coco", "--export", "spec", "--min-quality", 0
    )
    assert result.status == 0 and result.out.count("Exported 2 of 3") == 2
    assert np.load(tmp_path / "out/export/spec/spec.npz")["part"][0, 19, 2] == 1  # a hidden nose

    copy = json.loads((tmp_path / "out/export/coco/people_bodies.json").read_bytes())
    assert copy.pop("body_labels")["body_model"] == "smpl"
    for annotation in copy["annotations"][1:]:
        body, camera = annotation.pop("body"), annotation.pop("camera")
        parameters = {key: [body[key]] for key in ("global_orient", "body_pose", "betas", "transl")}
        nose = stock_vertices(stock_model("smpl", tmp_path), **parameters)[:, [SMPL_NOSE]]
        in_camera = nose @ np.transpose(camera["R"]) + camera["t"]
        assert_allclose(pixels(in_camera, np.array([camera["K"]]))[0, 0], annotation["keypoints"][:2], atol=5)
        assert_allclose(camera["R"], LANDSCAPE.R, atol=1e-5)
        assert len(body["observed"]) == 24
    assert copy == json.loads(annotations.read_bytes())


def test_the_copy_follows_any_file_that_can_be_labelled_and_no_other(annotations, tmp_path):
    content, packed = json.loads(annotations.read_bytes()), tmp_path / "people.json.gz"
    content["annotations"][0] |= {"area": float("nan"), "body": "from an earlier run"}
    del content["annotations"][2]["id"]
    packed.write_bytes(gzip.compress(json.dumps(content | {"body_labels": {}}).encode("utf-8-sig")))
    assert run("label-coco", packed, "-o", tmp_path / "out").status == 0
    export = ("export", tmp_path / "out", "-f", "coco", "--min-quality", 0, "--overwrite")
    assert refused(run(*export), "would be invented")
    assert run(*export, "--allow-prior-cameras").status == 0
    copy = json.loads((tmp_path / "out/export/coco/people_bodies.json").read_bytes())["annotations"]
    assert "body" not in copy[0]
    assert_allclose(
        [one["body"]["transl"] for one in copy[1:]], load_fits(tmp_path / "out").transl[1:], atol=1e-6
    )

    for ids, cause in (((1001, 1001), "Several annotations"), ((1000, 5), "1001 is gone")):
        content["annotations"][0]["id"], content["annotations"][1]["id"] = ids
        packed.write_bytes(gzip.compress(json.dumps(content).encode()))
        assert refused(run(*export, "--allow-prior-cameras"), cause)
