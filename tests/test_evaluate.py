import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from smplifyx_cam import fit_keypoints, load_fits
from smplifyx_cam.body.files import open_body, write_body
from smplifyx_cam.evaluation.scores import evaluate, mean_and_interval
from smplifyx_cam.fitting.rebuild import landmarks_of
from smplifyx_cam.fitting.rows import blank_fits
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.metrics import aligned_error_m, centred_error_m
from smplifyx_cam.synthetic.protocol import Protocol, draw_sample
from tests.commands import refused, run
from tests.people import everyday_poses
from tools.stand_ins import stand_in


def true_fits(body, count=6, layout="coco17"):
    sample = draw_sample(body, everyday_poses(), count, Protocol(noise_scale=0, missing=0), layout)
    fits = blank_fits(body, layout, sample.keypoints, sample.camera, np.full(count, "ok"))
    return fits.with_arrays(**sample.truth, image=[f"{n}.png" for n in range(count)])


def test_procrustes_removes_scale_rotation_and_shift_but_not_a_mirror():
    truth = np.random.default_rng(0).normal(size=(1, 12, 3))
    moved = 1.7 * truth @ Rotation.from_rotvec([1, 2, 0.5]).as_matrix() + (3, 1, 2)
    assert aligned_error_m(moved, truth) == pytest.approx(0, abs=1e-9)
    assert aligned_error_m(truth * (-1, 1, 1), truth) > 0.5
    moved = truth + 5.0
    moved[0, 3, 0] += 0.12
    assert centred_error_m(moved, truth, [0]) == pytest.approx(0.01)


def test_the_interval_is_the_normal_one_and_widens_for_people_who_share_an_image():
    values = np.random.default_rng(0).normal(50, 10, 400)
    _, low, high = mean_and_interval(values, np.arange(400))
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    _, low_copies, high_copies = mean_and_interval(values.repeat(4), np.arange(400).repeat(4))
    assert high_copies - low_copies == pytest.approx(high - low)


def test_a_level_camera_errs_in_the_world_alone_until_it_is_turned(tmp_path):
    truth = true_fits(open_body())
    truth.save(tmp_path / "truth.npz")
    level = truth.camera.with_angles(0, 0)
    turn = level.R.mT @ truth.R  # the same camera-frame bodies, in a world that takes the camera as level
    root = (Rotation.from_matrix(turn) * Rotation.from_rotvec(truth.global_orient)).as_rotvec()
    joints = truth.joints @ turn.mT
    transl = truth.transl + joints[:, 0] - truth.joints[:, 0]
    fits = truth.with_arrays(R=level.R, global_orient=root, joints=joints, transl=transl)[::-1]
    errors = evaluate(fits, tmp_path / "truth.npz", cameras=tmp_path / "truth.npz").errors
    expected = 1000 * centred_error_m(joints[::-1, :22], truth.joints[::-1, :22], [0])
    np.testing.assert_allclose(errors["W-MPJPE (mm)"], expected, atol=0.01)
    np.testing.assert_allclose(errors["pitch (deg)"], np.abs(truth.camera.pitch_deg[::-1]), atol=1e-6)
    for name in ("MPJPE", "PVE", "PA-MPJPE", "W-MPJPE, turned", "W-PVE, turned"):
        assert errors[f"{name} (mm)"].max() < 0.1
    assert errors["W-PVE (mm)"].mean() > 30


@pytest.mark.parametrize("pose_key", ["pose", "pose_0yaw_inverseyz"])
def test_a_set_in_specs_layout_is_fitted_and_scored_with_two_commands(tmp_path, monkeypatch, pose_key):
    monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(tmp_path / "home"))
    smpl, truth = stand_in("smpl"), true_fits(stand_in("smpl"), 4)
    pitch, roll = np.radians([truth.camera.pitch_deg, truth.camera.roll_deg])
    pose = smpl.join_pose(truth.arrays).reshape(4, 72)
    pose[:, :3] = (Rotation.from_rotvec([np.pi, 0, 0]) * Rotation.from_rotvec(pose[:, :3])).as_rotvec()
    part = np.zeros((4, 24, 3))
    part[:, [19, 20, 21, 22, 23, 9, 8, 10, 7, 11, 6, 3, 2, 4, 1, 5, 0]] = truth.keypoints2d
    annotations = tmp_path / "test.npz"
    np.savez(
        annotations,
        imgname=np.char.add("images/", truth.image),
        center=truth.bbox[:, :2] + truth.bbox[:, 2:] / 2,
        scale=1.2 * truth.bbox[:, 2:].max(1) / 200,
        shape=truth.betas,
        part=part,
        cam_rotmat=Rotation.from_euler("XZ", np.c_[pitch, roll]).as_matrix(),
        cam_int=truth.K,
        camcalib_pitch=pitch + 0.1,
        camcalib_roll=roll,
        camcalib_f_pix=truth.K[:, 0, 0],
        **{pose_key: pose},
    )
    for name in [*truth.image, "unlisted.png"]:
        write_picture(tmp_path / "set/images" / name, np.zeros((1080, 1920, 3), np.uint8))
    write_body(smpl, tmp_path / "SMPL_NEUTRAL.npz")
    run("models", "add", tmp_path / "SMPL_NEUTRAL.npz")
    fit = ("fit", tmp_path / "set", "--keypoints", annotations, "--max-pictures", 0, "--max-meshes", 0)
    assert run(*fit, "--cameras", annotations, "-o", tmp_path / "out").status == 0
    assert refused(run("evaluate", tmp_path / "out", annotations), "J_regressor_h36m")

    np.save(
        tmp_path / "J_regressor_h36m.npy",
        smpl.regressor[[0, 1, 4, 7, 2, 5, 8, 6, 12, 15, 15, 16, 18, 20, 17, 19, 21]],
    )
    assert "h36m" in run("models", "add", tmp_path / "J_regressor_h36m.npy").out
    means = json.loads(run("evaluate", tmp_path / "out", annotations, "--json").out)[
        "mean, and its 95% interval"
    ]
    assert means["pitch (deg)"][0] < 1e-3
    assert 5 < means["PA-MPJPE (mm)"][0] < means["W-MPJPE (mm)"][0] < 80
    assert evaluate(truth, annotations).errors["W-PVE (mm)"].max() < 0.1

    assert run(*fit, "--cameras", f"camcalib:{annotations}", "-o", tmp_path / "estimated").status == 0
    np.testing.assert_allclose(np.radians(load_fits(tmp_path / "estimated").camera.pitch_deg), pitch + 0.1)
    assert "W-MPJPE (mm)" in run("evaluate", tmp_path / "estimated", annotations).out


def test_spins_hips_are_used_once_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(tmp_path / "home"))
    smpl, truth = stand_in("smpl"), true_fits(stand_in("smpl"), 2)
    extra = np.zeros((9, 6890))
    for row, x in enumerate([-0.1, 0.1, *[0] * 7]):
        extra[row, np.linalg.norm(smpl.template - (x, -0.26, 0.04), axis=1).argsort()[:200]] = 1 / 200
    np.save(tmp_path / "J_regressor_extra.npy", extra)
    write_body(smpl, tmp_path / "SMPL_NEUTRAL.npz")
    run("models", "add", tmp_path / "J_regressor_extra.npy", tmp_path / "SMPL_NEUTRAL.npz")
    fits = fit_keypoints(truth.keypoints2d, truth.camera)
    unplaced = landmarks_of(fits.with_arrays(placement=0 * fits.placement), ("right_hip", "left_hip"))
    np.testing.assert_allclose(unplaced, extra[:2] @ fits.vertices(), atol=1e-4)
