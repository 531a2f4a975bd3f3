import gzip
import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from smplifyx_cam import load_fits
from smplifyx_cam.body.files import open_body, write_body
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.labels.eft import EftFits
from smplifyx_cam.metrics import centred_error_m
from smplifyx_cam.synthetic.protocol import Protocol, draw_sample
from tests.commands import refused, run, write_json
from tests.people import everyday_poses
from tools.coco_files import cameras_content, coco_content, eft_content
from tools.real_sets import box_share
from tools.stand_ins import stand_in


def test_every_annotation_comes_back_in_order_with_its_reason(tmp_path):
    keypoints = draw_sample(open_body(), everyday_poses(), 14).keypoints * (0.1, 0.1, 1)
    content = coco_content(keypoints, (192, 108), per_image=2)
    images, people = content["images"], content["annotations"]
    for image in images[:4]:  # under 2017's names
        write_picture(tmp_path / "images" / image["file_name"][-16:], np.zeros((108, 192, 3), np.uint8))
    write_picture(tmp_path / "secret.jpg", np.zeros((108, 192, 3), np.uint8))
    (tmp_path / "images" / images[4]["file_name"][-16:]).write_bytes(b"not a picture")
    images[3]["width"], images[6]["file_name"] = 200, "../secret.jpg"
    people[1]["iscrowd"], people[2]["keypoints"][9:], people[3]["keypoints"] = 1, [0] * 42, [1, 2]
    people.reverse()
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(json.dumps(content).encode()))

    result = run(
        "label-coco", tmp_path / "a.json.gz", "--images", tmp_path / "images", "-o", tmp_path / "out"
    )
    fits = load_fits(tmp_path / "out")
    assert result.status == 3
    assert "not SMPL's" in result.err
    assert fits.person_id.tolist() == [person["id"] for person in people]
    assert fits.status.tolist()[::-1] == [
        *("ok", "crowd", "too_few_keypoints", "broken_annotation", "ok", "ok"),
        *2 * ["image_size_mismatch"],
        *2 * ["image_unreadable"],
        *4 * ["image_missing"],
    ]
    np.testing.assert_array_equal(fits.R[-5], fits.R[-6])
    assert (tmp_path / "out/contact_sheet.jpg").is_file()


def test_a_hidden_keypoint_counts_for_less(tmp_path):
    exact = Protocol(missing=0, noise_scale=0)
    keypoints = draw_sample(open_body(), everyday_poses(), 8, exact).keypoints.repeat(2, 0)
    keypoints[:, 13, 0] += 0.03 * np.ptp(keypoints[..., 1], axis=1)
    content = coco_content(keypoints)
    for person in content["annotations"][1::2]:
        person["keypoints"][3 * 13 + 2] = 1
    result = run("label-coco", write_json(tmp_path / "a.json", content), "-o", tmp_path / "out")
    assert "comes from the prior" in result.out
    fits = load_fits(tmp_path / "out")
    miss = np.linalg.norm(fits.camera.project(fits.keypoints3d) - keypoints[..., :2], axis=-1)
    visible, hidden = miss[:, 13].reshape(-1, 2).mean(0)
    assert hidden > 1.3 * visible


def test_truncated_json_and_a_wrong_image_folder_are_named(tmp_path):
    path = write_json(
        tmp_path / "a.json", coco_content(draw_sample(open_body(), everyday_poses(), 2).keypoints)
    )
    assert refused(
        run("label-coco", path, "--images", tmp_path, "-o", tmp_path / "out"), "None of the annotated"
    )
    path.write_bytes(path.read_bytes()[:500])
    assert refused(run("label-coco", path, "-o", tmp_path / "out"), "truncated")


def test_efts_worked_example():
    eft = EftFits(None, None, np.array([[0.9, 0.05, 0.2]]), np.array([[400.0, 260]]), np.array([300.0]))
    K = np.array([[600.0, 0, 320], [0, 600, 240], [0, 0, 1]])
    translation = eft.translation(K)[0]
    np.testing.assert_allclose(translation, (0.648148, 0.370370, 4.444444), atol=1e-6)
    x, y, depth = K @ (np.array([0.1, -0.5, 0]) + translation)
    assert (x / depth, y / depth) == pytest.approx((421.0, 222.5))


@pytest.mark.parametrize("on", ["smpl", "open"])
def test_an_eft_start_reprojects_and_its_fit_beats_both_starts(tmp_path, on):
    smpl, count = stand_in("smpl"), 60
    sample = draw_sample(smpl, everyday_poses(), count, Protocol(vfov_deg=(70, 90), noise_scale=0.7))
    content, body = coco_content(sample.keypoints), "open"
    if on == "smpl":
        write_body(smpl, body := tmp_path / "SMPL_NEUTRAL.npz")
    eft = eft_content(smpl, sample, content, noise_deg=2.5)
    del eft["data"][0]
    for entry in eft["data"][: count // 2]:  # as a home-made file for COCO 2017 has them
        entry |= {"annotId": 0, "imageName": entry["imageName"][-16:]}
    names = [image["file_name"] for image in content["images"]]
    cameras = write_json(tmp_path / "cameras.json", cameras_content(names, sample.camera))
    shared = (write_json(tmp_path / "a.json", content), "--cameras", cameras, "--body", body)
    runs = {
        "start": ("eft-init", "--eft", write_json(tmp_path / "eft.json", eft)),
        "fit": ("label-coco", "--eft", tmp_path / "eft.json"),
        "from start": ("label-coco", "--eft", tmp_path / "start"),
        "own": ("label-coco",),
    }
    errors = {}
    for name, command in runs.items():
        assert run(*command, *shared, "-o", tmp_path / name).status == 0
        fits = load_fits(tmp_path / name)
        errors[name] = centred_error_m(
            fits.keypoints3d[1:, 5:], sample.truth["keypoints3d"][1:, 5:], [6, 7]
        ).mean()
    start = load_fits(tmp_path / "start")
    assert start.start_source.tolist() == ["network"] + ["eft"] * (count - 1)
    assert box_share(start).mean() < 0.03
    turn = (
        Rotation.from_rotvec(start.global_orient) * Rotation.from_rotvec(sample.truth["global_orient"]).inv()
    )
    assert np.degrees(turn.magnitude())[1:].mean() < 6  # people stand up to 45 degrees off the axis
    assert errors["fit"] < min(errors["start"], errors["own"])
    assert errors["from start"] == pytest.approx(errors["fit"], abs=0.004)


def test_real_annotations_reproject_with_sound_limbs(real_data, tmp_path):
    annotations = real_data / "coco/annotations/person_keypoints_no_images.json"
    assert run("label-coco", annotations, "-o", tmp_path, "--workers", 1).status == 0
    fits = load_fits(tmp_path)
    fits = fits[(fits.keypoints2d[..., 2] > 0).sum(1) >= 6]
    assert np.mean(box_share(fits) < 0.03) >= 0.98
    flexion = fits.body_pose.reshape(-1, 21, 3)[:, [3, 4, 17, 18], [0, 0, 1, 1]] * (1, 1, -1, 1)
    assert np.mean((flexion < np.radians(-10)).any(1)) < 0.01
