"""One body and a camera for each frame, from the keypoints of orbits whose truth is known."""

import os
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from smplifyx_cam import InputError
from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.kinematics import MAIN_JOINTS
from smplifyx_cam.bundle.priors import CameraCues, Measurements
from smplifyx_cam.contact import contact_gaps_m, meshes_of, penetration_m
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.mtp.fit import OrbitFitter
from smplifyx_cam.mtp.presented import load_presented, on_body, shipped_poses, with_fingers
from smplifyx_cam.synthetic.multiview import disturbed, draw_orbit, observe
from smplifyx_cam.synthetic.protocol import draw_bodies
from tests.people import everyday_poses
from tools.benchmark_mtp import (
    NO_CONTACTS,
    ROUGH,
    camera_errors_deg,
    fit_orbit,
    measured,
    mimicking,
    scores_of,
)
from tools.real_sets import rig_cameras
from tools.stand_ins import stand_in


def held_pose(seed=0):
    torch.manual_seed(seed)
    return draw_bodies(everyday_poses(), 1)


def orbit_of(body=None, seed=0, **faults):
    return draw_orbit(body or open_body(), held_pose(seed), np.random.default_rng(seed), **faults)


def fitted(orbit, body=None, **given):
    return fit_orbit(OrbitFitter(body or open_body(), contact=False), orbit.keypoints, orbit.camera, **given)


@cache
def clean():
    return orbit_of(), fitted(orbit_of(), known=measured(open_body(), held_pose()))


def test_any_body_gives_the_pose_the_cameras_and_the_measurements(any_body):
    orbit, known = orbit_of(any_body), measured(any_body, held_pose())
    result = fitted(orbit, any_body, known=known)
    scores, fits = scores_of(result.fits, orbit), result.fits
    assert scores["PA mm"] < 4 and scores["cameras deg"] < 1.2 and fits.ok.all()
    assert result.facts["height_m"] == pytest.approx(known.height_m, abs=0.01)
    assert result.facts["mass_kg"] == pytest.approx(known.mass_kg, abs=1)
    distances_m = [
        np.linalg.norm(camera.position - joints[0, 0], axis=1)
        for camera, joints in ((fits.camera, fits.joints), (orbit.camera, orbit.truth["joints"]))
    ]
    assert_allclose(*distances_m, rtol=0.03)


def test_every_row_holds_the_one_body_on_the_floor_and_a_camera_that_sees_it():
    orbit, fits = clean()[0], clean()[1].fits
    assert len(fits) == 20 and len(np.unique(fits.body_pose, axis=0)) == 1
    miss_px = np.linalg.norm(fits.camera.project(fits.keypoints3d) - orbit.keypoints[..., :2], axis=-1)
    assert miss_px[orbit.keypoints[..., 2] > 0].mean() < 4
    assert fits[0].vertices()[..., 1].min() == pytest.approx(0, abs=0.04)
    assert_allclose(fits.floor_y, 0, atol=1e-4)
    assert set(fits.scale_source) == {"height"}


@pytest.mark.parametrize(("config", "limit_mm"), [("mtp", 4), ("mtp_paper", 15)])
def test_a_presented_pose_that_is_ten_degrees_off_does_not_drag_the_limbs(config, limit_mm):
    body, orbit = open_body(), orbit_of()
    shown = on_body(body, disturbed(held_pose(), 10, np.random.default_rng(1)).rotations, NO_CONTACTS)
    fitter, known = OrbitFitter(body, config, contact=False), measured(body, held_pose())
    fits = fit_orbit(fitter, orbit.keypoints, orbit.camera, known=known, presented=shown).fits
    assert scores_of(fits, orbit)["PA mm"] < limit_mm


def test_the_presented_pose_settles_what_keypoints_do_not_show():
    body, held = open_body(), held_pose()
    held.rotations[20] = bl.rotvec_to_matrix(torch.tensor([[0.0], [0], [0.6]]))
    orbit = draw_orbit(body, held, np.random.default_rng(0))
    shown = on_body(body, held.rotations, NO_CONTACTS)
    wrist = fitted(orbit, presented=shown).fits.body_pose[0].reshape(-1, 3)[19]
    assert_allclose(wrist, orbit.truth["body_pose"].reshape(-1, 3)[19], atol=0.12)


def test_fingers_follow_their_keypoints():
    body, held, random = open_body(), held_pose(), np.random.default_rng(0)
    relaxed = on_body(body, held.rotations, NO_CONTACTS).rotations
    bent = disturbed(replace(held, rotations=relaxed), 20, random).rotations
    held = replace(held, rotations=torch.cat([held.rotations, bent[len(MAIN_JOINTS) :]]))
    orbit = draw_orbit(body, held, random, layout="wholebody133", noise_px=1, joints=with_fingers(body))
    fits = fit_orbit(OrbitFitter(body, contact=False), orbit.keypoints, orbit.camera, "wholebody133").fits
    at_rest = body_rows(body, "wholebody133", replace(held, rotations=relaxed), with_fingers(body))

    def miss_px(camera, points):
        misses = np.linalg.norm(camera.project(points) - orbit.keypoints[..., :2], axis=-1)
        return misses[:, -42:][orbit.keypoints[:, -42:, 2] > 0].mean()

    assert miss_px(fits.camera, fits.keypoints3d) < 0.6 * miss_px(orbit.camera, at_rest["keypoints3d"])


@pytest.mark.parametrize("seed", range(3))
def test_every_swap_is_found_under_sway_and_detector_bias(seed):
    orbit = orbit_of(seed=seed, swapped_share=0.1, **ROUGH)
    fits = fitted(orbit).fits
    scores = scores_of(fits, orbit)
    assert orbit.swapped.sum() == 2 and (fits.swapped == orbit.swapped).all()
    assert scores["PA mm"] < 14 and scores["cameras deg"] < 4 and not scores["dropped"]


def test_frames_in_which_the_person_moved_or_is_missing_are_dropped():
    orbit, keypoints = orbit_of(), orbit_of().keypoints
    other = body_rows(open_body(), "coco17", disturbed(held_pose(), 25, np.random.default_rng(3)))
    keypoints[[0, 11]] = observe(other["keypoints3d"], orbit.camera[[0, 11]], 3, np.random.default_rng(0))
    people = [frame[None][: int(number != 5)] for number, frame in enumerate(keypoints)]
    fits = (
        OrbitFitter(open_body(), contact=False).fit(people, "coco17", CameraCues.of_lenses(orbit.camera)).fits
    )
    assert {n: status for n, status in enumerate(fits.status) if status != "ok"} == {
        0: "moved",
        5: "no_keypoints",
        11: "moved",
    }
    assert np.isnan(fits.joints[~fits.ok]).all() and scores_of(fits, orbit)["PA mm"] < 4


def bystander(orbit, pose, place):
    points = body_rows(open_body(), "coco17", pose)["keypoints3d"] + place
    return observe(points, orbit.camera, 3, np.random.default_rng(0))


def test_the_subject_is_followed_past_bystanders_who_are_at_times_larger():
    orbit = orbit_of(sweep_deg=360)
    others = [bystander(orbit, held_pose(seed), place) for seed, place in ((7, (0.9, 0, 0)), (8, (-1, 0, 1)))]
    people = list(np.stack([others[0], orbit.keypoints, others[1]], 1))
    fits = (
        OrbitFitter(open_body(), contact=False).fit(people, "coco17", CameraCues.of_lenses(orbit.camera)).fits
    )
    assert_allclose(fits.keypoints2d, orbit.keypoints)
    assert fits.ok.all() and scores_of(fits, orbit)["PA mm"] < 4


def test_a_bystander_in_the_same_pose_does_not_stand_in_for_a_missed_subject():
    orbit = orbit_of(sweep_deg=200)
    keypoints = orbit.keypoints.copy()
    keypoints[9] = bystander(orbit, held_pose(), -orbit.camera.position[9] * (1, 0, 1))[9]
    assert np.flatnonzero(~fitted(replace(orbit, keypoints=keypoints)).fits.ok).tolist() == [9]


def test_the_frames_own_estimates_level_the_world_even_if_some_are_wrong():
    """The person leans by ten degrees, so the pose alone would mislead."""
    held, random = held_pose(), np.random.default_rng(0)
    held.rotations[0] = bl.compose(bl.rotvec_to_matrix(torch.tensor([[0.17], [0], [0]])), held.rotations[0])
    orbit, error = draw_orbit(open_body(), held, random), random.normal(0, 1, (2, 20))
    error[0, :4] += 15
    seen = orbit.camera.with_angles(orbit.camera.pitch_deg + error[0], orbit.camera.roll_deg + error[1])
    cues = replace(CameraCues.of_lenses(seen), camera=seen, tilt_sigma=np.full((20, 2), np.radians(1)))
    fits = OrbitFitter(open_body(), contact=False).fit(list(orbit.keypoints[:, None]), "coco17", cues).fits
    assert_allclose(fits.camera.pitch_deg, orbit.camera.pitch_deg, atol=2)
    assert_allclose(fits.camera.roll_deg, orbit.camera.roll_deg, atol=2)


def test_with_nothing_given_the_lens_is_found_and_the_result_is_not_metric():
    orbit = orbit_of()
    cues = CameraCues.of_sizes(orbit.camera.image_size.tolist())
    fits = OrbitFitter(open_body(), contact=False).fit(list(orbit.keypoints[:, None]), "coco17", cues).fits
    assert_allclose(fits.K[:, 1, 1], orbit.camera.K[:, 1, 1], rtol=0.06)
    assert set(fits.scale_source) == {"prior"} and scores_of(fits, orbit)["PA mm"] < 4


@pytest.mark.parametrize(
    ("pose", "family"), [("hand_on_hip", None), ("crossed_arms", None), ("crossed_arms", "smpl")]
)
def test_contacts_are_met_without_overlap_and_are_worse_with_the_terms_off(pose, family):
    body, random = stand_in(family) if family else open_body(), np.random.default_rng(2)
    presented = load_presented(pose, body)
    held = mimicking(body, presented, random)
    orbit, worst = draw_orbit(body, held, random, **ROUGH), {}
    for on in (True, False):
        fitter, known = OrbitFitter(body, contact=on), measured(body, held)
        fits = fit_orbit(fitter, orbit.keypoints, orbit.camera, known=known, presented=presented).fits
        mesh = fits[0].vertices()
        worst[on] = np.array(
            [contact_gaps_m(body, mesh, presented.contacts).max(), penetration_m(body, mesh)[0]]
        )
        assert scores_of(fits, orbit)["PA mm"] < 14
    assert (worst[True] < (0.01, 0.005)).all() and worst[False].sum() > worst[True].sum() + 0.005


@pytest.mark.parametrize("ratio", [0.5, 2])
def test_the_calibration_of_another_lens_is_caught_unless_it_is_trusted(ratio):
    orbit = orbit_of()
    wrong = replace(orbit.camera, K=orbit.camera.K * [[ratio, 1, 1], [1, ratio, 1], [1, 1, 1]])
    with pytest.raises(InputError, match=f"focal length of {1500 * ratio:.0f} px"):
        fitted(replace(orbit, camera=wrong))
    trusting = OrbitFitter(open_body(), contact=False, check_lens=False)
    assert_allclose(fit_orbit(trusting, orbit.keypoints, wrong).fits.K, wrong.K, rtol=1e-5)


def test_clips_that_cannot_be_fitted_say_why():
    orbit = orbit_of()
    with pytest.raises(InputError, match="viewpoint changes by only"):
        fitted(orbit_of(sweep_deg=0))
    with pytest.raises(InputError, match="No person was found in any of the 20"):
        fitted(replace(orbit, keypoints=0 * orbit.keypoints))
    with pytest.raises(InputError, match="must hold still"):
        fitted(orbit_of(sway_deg=25))


@pytest.mark.parametrize(
    ("height", "weight", "cause"),
    [(178, 70, "in metres"), (1.78, 70000, "in kilograms"), (1.6, 180, "beyond")],
)
def test_measurements_in_other_units_are_refused(height, weight, cause):
    with pytest.raises(InputError, match=cause):
        Measurements(height, weight)


@pytest.mark.parametrize("name", shipped_poses())
def test_shipped_poses_touch_where_they_say_and_do_not_overlap(name):
    body, presented = open_body(), load_presented(name, open_body())
    mesh = meshes_of(body, presented.bodies, with_fingers(body))
    assert penetration_m(body, mesh)[0] < 0.003 and bool(len(presented.contacts)) == (name != "wave")
    assert name == "wave" or contact_gaps_m(body, mesh, presented.contacts).max() < 0.011


def xmc_pickle(path, body, **more):
    """As formats differ between SMPLify-XMC's files: arrays or tensors, with six hand components."""
    rows = body_rows(body, "coco17", load_presented("crossed_arms", body).bodies, with_fingers(body))
    hands = {f"{side}_hand_pose": np.full((1, 6), 0.3, np.float32) for side in ("left", "right")}
    content = {"body_pose": rows["body_pose"][:, :63], "global_orient": np.zeros((1, 3))} | hands | more
    path.write_bytes(pickle.dumps(content))
    return path


def test_an_xmc_pose_s_ids_and_hand_components_count_only_on_smplx(tmp_path):
    smplx, body = stand_in("smplx"), open_body()
    listed = torch.arange(len(smplx.template))
    native = load_presented(xmc_pickle(tmp_path / "a.pkl", smplx, contact=listed), smplx)
    unlisted = load_presented(xmc_pickle(tmp_path / "b.pkl", smplx, contact=listed[:0]), smplx)
    assert native.has_hands and len(native.contacts) and not len(unlisted.contacts)
    other = load_presented(xmc_pickle(tmp_path / "c.pkl", body, contact=listed[:0]), body)
    assert not other.has_hands and len(other.contacts)
    assert_allclose(other.rotations, load_presented("crossed_arms", body).rotations, atol=1e-3)


def test_one_of_our_fits_is_a_presented_pose_on_any_body(tmp_path, any_body):
    clean()[1].fits.save(tmp_path / "fits.npz")
    presented = load_presented(tmp_path, any_body)
    limbs = [16, 17, 18, 19, 1, 2, 4, 5]
    assert_allclose(presented.rotations[limbs, :, 0], held_pose().rotations[limbs, :, 0], atol=0.35)


class _Hostile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_bad_pose_files_are_refused_and_run_no_code(tmp_path):
    for content, cause in (
        ({"body_pose": _Hostile(tmp_path / "ran")}, "pose.pkl"),
        ([1, 2], "no body_pose"),
        ({"body_pose": np.zeros(32)}, "32 values"),
        ({"body_pose": np.full(63, np.nan)}, "NaN"),
        ({"body_pose": "text"}, "not an array"),
    ):
        (tmp_path / "pose.pkl").write_bytes(pickle.dumps(content))
        with pytest.raises(InputError, match=cause):
            load_presented(tmp_path / "pose.pkl", open_body())
    assert not (tmp_path / "ran").exists()


def test_four_real_views_of_one_instant_give_the_calibrated_cameras(real_data):
    folder = real_data / "multiview/pose2sim_balancing"
    keypoints, camera = np.load(folder / "keypoints.npz")["keypoints2d"], rig_cameras(folder)
    fitter, errors = OrbitFitter(open_body(), contact=False), []
    for instant in range(5, 100, 14):
        fits = fit_orbit(fitter, keypoints[:, instant], camera, "body25b", known=Measurements(1.72, 70)).fits
        errors.append(camera_errors_deg(fits.R[fits.ok], camera.R[fits.ok]).mean())
    assert np.median(errors) < 3.5
