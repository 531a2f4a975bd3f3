"""Keypoints through time, against the motion that made them."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from smplifyx_cam import InputError, fit_keypoints, fit_motion
from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.measures import height_m
from smplifyx_cam.body.skeleton import JOINT
from smplifyx_cam.contact.spheres import spheres_of
from smplifyx_cam.fitting.rebuild import bodies_of
from smplifyx_cam.layouts import COCO17, mirrored, point_names
from smplifyx_cam.metrics import centred_error_m
from smplifyx_cam.video.config import load_video_config
from smplifyx_cam.video.smoothness import BandedSystem, Clock, Smoothness
from tools.benchmark_video import errors, limbs
from tools.motions import CAMERA, FPS, Performance, filmed, stroll

TIME_S = np.arange(60) / FPS
WRIST = COCO17.index("left_wrist")


@pytest.fixture(scope="module")
def walker():
    truth = stroll(TIME_S).staged(open_body(), 1.0)
    return truth, filmed(truth), fit_motion(filmed(truth), CAMERA)


def apart_m(fits, other):
    return np.linalg.norm(limbs(fits["keypoints3d"]) - limbs(other["keypoints3d"]), axis=-1)


def miss_px(fits, truth):
    return np.linalg.norm(
        np.subtract(*(CAMERA.project(limbs(x["keypoints3d"])) for x in (fits, truth))), axis=-1
    )


def assert_beats_single_frames(truth, **options):
    alone, together = (
        np.array(
            errors(limbs(fit(filmed(truth), CAMERA, **options).keypoints3d), limbs(truth["keypoints3d"]))
        )
        for fit in (fit_keypoints, fit_motion)
    )
    assert together[0] < 0.3 * alone[0]
    assert together[2] < alone[2]


def test_frames_together_are_smoother_and_truer_than_alone(any_body):
    assert_beats_single_frames(stroll(TIME_S).staged(any_body, 1.0), body=any_body)


@pytest.mark.parametrize("name", ["dance", "jumping_jacks", "sit_stool", "walk"])
def test_so_are_those_of_captured_motion(real_data, name):
    assert_beats_single_frames(
        Performance.read(real_data / f"mocap/clips/{name}.npz").staged(open_body(), 2.0)
    )


def test_a_track_has_one_shape_and_one_floor(walker):
    truth, _, fits = walker
    assert fits.ok.all() and not np.ptp(fits.betas, axis=0).any() and not np.ptp(fits.floor_y)
    sized = fit_motion(walker[1], CAMERA, betas=truth["betas"][0])
    assert abs(sized.floor_y[0] - open_body().vertices(truth)[..., 1].min(1).mean()) < 0.04
    assert_allclose(
        height_m(open_body(), fit_motion(walker[1][:9], CAMERA, height_m=1.9).betas), 1.9, atol=0.005
    )


@pytest.mark.parametrize("swing_hz", [2, 4])
def test_a_fast_swing_keeps_its_reach(swing_hz):
    truth = stroll(TIME_S[:45], 0, swing_hz).staged(open_body())
    found, true = (rows["keypoints3d"][:, WRIST] for rows in (fit_motion(filmed(truth), CAMERA), truth))
    assert np.ptp(true[:, 1]) > 0.6
    assert_allclose(np.ptp(CAMERA.project(found)[:, 1]), np.ptp(CAMERA.project(true)[:, 1]), rtol=0.05)


@pytest.mark.parametrize("hidden", [0, 8])
def test_two_people_who_cross_keep_their_ids(hidden):
    """Of one build, half a metre apart in depth, in any order, and the farther one unseen as they pass."""
    paths = ((np.pi / 2, 4.5), (-np.pi / 2, 5.0))
    truths = [stroll(TIME_S).staged(open_body(), *path) for path in paths]
    keypoints = np.stack([filmed(truth, seed=seed) for seed, truth in enumerate(truths)], 1)
    keypoints[26 : 26 + hidden, 1] = 0
    swapped = np.r_[False, np.random.default_rng(0).random(59) < 0.5]
    fits = fit_motion(np.where(swapped[:, None, None, None], keypoints[:, ::-1], keypoints), CAMERA)
    assert_array_equal(fits.person_id, np.tile([0, 1], 60))
    for person, truth in enumerate(truths):
        assert miss_px(fits[fits.person_id == person], truth).mean(1).max() < 25


def test_a_short_gap_is_bridged_and_marked_and_a_long_one_is_not(walker):
    truth, keypoints = walker[0], walker[1].copy()
    keypoints[10:16] = keypoints[28:50] = 0
    keypoints[12, :2] = walker[1][12, :2]
    fits = fit_motion(keypoints, CAMERA)
    assert_array_equal(fits.frame, np.r_[:28, 50:60])
    assert_array_equal(fits.frame[fits.bridged], np.arange(10, 16))
    assert fits.ok.all() and not fits.person_id.any() and not fits.observed[10].any()
    assert miss_px(fits[:28], {"keypoints3d": truth["keypoints3d"][:28]})[10:16].mean() < 12
    assert fits.quality[fits.bridged].mean() < fits.quality[~fits.bridged].mean()


def test_windows_leave_no_jump_at_their_joins():
    time_s = np.arange(140) / FPS
    keypoints = filmed(stroll(time_s, 0.5).staged(open_body(), 1.0))
    whole = fit_motion(keypoints, CAMERA)
    cut = fit_motion(keypoints, CAMERA, config=load_video_config().model_copy(update={"window_frames": 32}))
    assert_array_equal(cut.frame, np.arange(140))
    assert 0 < apart_m(cut, whole).max() < 0.01
    jerks = [np.linalg.norm(np.diff(fits.joints[:, :22], 2, 0), axis=-1).mean(1) for fits in (cut, whole)]
    assert (jerks[0] < 1.3 * jerks[1]).all()


def test_a_detectors_slips_do_not_reach_the_body(walker):
    truth, keypoints, _ = walker
    keypoints = keypoints.copy()
    keypoints[20:23, 11:] = keypoints[20:23, mirrored(COCO17)][:, 11:]
    keypoints[35:37, 5:] = keypoints[35:37, mirrored(COCO17)][:, 5:]
    keypoints[45, WRIST, :2] += (140, -90)
    fits = fit_motion(keypoints, CAMERA)
    assert miss_px(fits, truth).max() < 15
    assert_array_equal(fits.keypoints2d, keypoints)


def test_uneven_frame_times_are_respected(walker):
    truth, keypoints, _ = walker
    kept = np.flatnonzero(np.arange(60) % 7 < 4)
    fits = fit_motion(keypoints[kept], CAMERA, time_s=TIME_S[kept])
    assert_array_equal(fits.time_s, TIME_S[kept])
    assert miss_px(fits, {"keypoints3d": truth["keypoints3d"][kept]}).mean() < 4


@pytest.mark.parametrize("frames", [1, 2, 3])
def test_the_shortest_tracks_are_fitted(walker, frames):
    fits = fit_motion(walker[1][:frames], CAMERA, collisions=True)
    centred_mm = 1000 * centred_error_m(fits.keypoints3d, walker[0]["keypoints3d"][:frames], [11, 12]).mean()
    assert fits.ok.sum() == frames and centred_mm < 80


def test_hands_and_face_are_fitted_through_time():
    truth = stroll(TIME_S[:12], 0.3).staged(open_body(), 0.3, 2.6, layout="wholebody133")
    keypoints = filmed(truth, 0.7)
    alone, fits = (fit(keypoints, CAMERA, "wholebody133") for fit in (fit_keypoints, fit_motion))
    finger = point_names("wholebody133").index("left_hand_root") + 8
    assert np.abs(CAMERA.project(fits.keypoints3d)[:, finger] - keypoints[:, finger, :2]).mean() < 8
    assert (
        np.abs(np.diff(fits.left_hand_pose, axis=0)).mean()
        < np.abs(np.diff(alone.left_hand_pose, axis=0)).mean() / 2
    )


def test_nobody_gives_no_rows():
    assert not len(fit_motion(np.zeros((5, 17, 3)), CAMERA))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"fps": 0}, "fps"), ({"time_s": np.zeros(60)}, "increasing"), ({"config": "paper"}, "video.yaml")],
)
def test_bad_options_are_named(walker, options, cause):
    with pytest.raises(InputError, match=cause):
        fit_motion(walker[1], CAMERA, **options)


@pytest.mark.parametrize("held", [0, 2])
def test_the_banded_step_is_the_dense_one(held):
    torch.manual_seed(0)
    frames, unknowns, options = 7, 9, {"dtype": torch.float64}
    clock = Clock.of(torch.rand(frames).add(1).cumsum(0))
    dense, by_joint = torch.randn(frames, 4, 3, unknowns, **options), torch.randn(2, 9, 3, frames, **options)
    values = [torch.randn(*shape, frames, **options) for shape in ((4, 3), (2, 9))]

    def terms(x):
        moved = (
            torch.einsum("tgcd,td->gct", dense, x),
            torch.einsum("jcat,tja->jct", by_joint, x[:, :6].view(-1, 2, 3)),
        )
        return [
            Smoothness(clock, a + b, torch.full((len(a), frames - 2), 0.3))
            for a, b in zip(values, moved, strict=True)
        ]

    def energy(free):
        x = torch.cat([free.new_zeros(held, unknowns), free.view(-1, unknowns)])
        return sum(term.energy for term in terms(x)) + x.square().sum()

    system, (travel, turning) = (
        BandedSystem(frames, unknowns, "cpu"),
        terms(torch.zeros(frames, unknowns, **options)),
    )
    system.blocks[:, :, 0] += torch.eye(unknowns)
    system.add_dense(travel, dense)
    system.add_by_joint(turning, by_joint)
    zero, derivatives = torch.zeros((frames - held) * unknowns, **options), torch.autograd.functional
    expected = -torch.linalg.solve(derivatives.hessian(energy, zero), derivatives.jacobian(energy, zero))
    assert_allclose(system.solve(held)[held:].flatten(), expected, atol=1e-8)


def test_a_hand_is_kept_out_of_the_body():
    """The keypoints are of a forearm that passes through the belly."""
    motion = stroll(TIME_S[:20], 0.3)
    motion.rotvec[:, JOINT["left_shoulder"]] = Rotation.from_euler("zy", (-1.3, -1.35)).as_rotvec()
    motion.rotvec[:, JOINT["left_elbow"], 1] = -1.3
    truth, spheres = motion.staged(open_body(), 0.5), spheres_of(open_body(), torch.device("cpu"))
    plain, apart = (
        fit_motion(filmed(truth, 1), CAMERA, collisions=collisions) for collisions in (False, True)
    )
    depth_m = [spheres.overlaps(bodies_of(fits), 1).depth_m.mean() for fits in (plain, apart)]
    assert depth_m[1] < 0.7 * depth_m[0] and depth_m[0] > 0.012
    assert miss_px(apart, truth).mean() < 5
