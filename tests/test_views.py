"""Several views from Python: bodies and cameras against a known truth."""

import numpy as np
import pytest
import torch

from smplifyx_cam import Camera, InputError, fit_views
from smplifyx_cam.body.files import open_body
from smplifyx_cam.body.measures import height_m
from smplifyx_cam.bundle.config import load_bundle_config
from smplifyx_cam.bundle.fit import Setup
from smplifyx_cam.bundle.priors import CameraCues
from smplifyx_cam.layouts import COCO17, mirrored
from smplifyx_cam.views.crowd import Crowd
from smplifyx_cam.views.rig import fit_crowd
from tools.benchmark_mtp import limb_error_mm
from tools.benchmark_views import balancing, pair_errors_deg
from tools.real_sets import R_YUP_ZUP
from tools.rigs import film, walker

SIZE = (1920, 1080)


def one_person(frames=12, views=4, seed=0, body=None, **faults):
    truth = walker(frames, 0.4, swing_hz=0.7, body=body)
    scene = film(truth[None], views, np.random.default_rng(seed), distance_m=4.5, **faults)
    return scene.keypoints[:, :, 0], scene.camera, truth


def error_mm(fits, truth):
    return 1000 * np.linalg.norm(fits.keypoints3d - truth, axis=-1)[:, 5:].mean(1)


def test_calibrated_views_put_the_body_where_it_was(any_body):
    keypoints, camera, truth = one_person(body=any_body)
    fits = fit_views(keypoints, camera, body=any_body)
    assert error_mm(fits, truth).mean() < 15
    assert np.ptp(fits.betas, axis=0).max() == 0
    assert fits.keypoints2d.shape == (12, 4, 17, 3) and len(fits.per_view()) == 48
    for key in ("K", "R", "t"):
        np.testing.assert_array_equal(getattr(fits.cameras, key), getattr(camera, key))


def test_unknown_cameras_are_recovered_upright_and_to_scale():
    (keypoints, camera, truth), stature_m = one_person(30), float(height_m(open_body(), np.zeros(10)))
    fits = fit_views(torch.tensor(keypoints), image_sizes=[SIZE] * 4, height_m=stature_m)
    found = fits.cameras
    assert limb_error_mm(fits.keypoints3d, truth).mean() < 12
    assert pair_errors_deg(found.R, camera.R).max() < 1.5
    np.testing.assert_allclose(found.K[:, 1, 1], camera.K[:, 1, 1], rtol=0.08)
    np.testing.assert_allclose(found.pitch_deg, camera.pitch_deg, atol=5)
    apart_m = [np.linalg.norm(own.position[0] - own.position[2]) for own in (found, camera)]
    assert apart_m[0] == pytest.approx(apart_m[1], rel=0.08)
    assert height_m(open_body(), fits.betas[0]) == pytest.approx(stature_m, abs=0.01)
    assert abs(fits.floor_y[0]) < 1e-3 and fits.scale_source[0] == "height"


@pytest.mark.parametrize(("views", "most_mm"), [(1, 70), (2, 30), (9, 12)])
def test_one_instant_in_any_number_of_views(views, most_mm):
    keypoints, _, truth = one_person(1, views)
    assert limb_error_mm(fit_views(keypoints[:, 0], image_sizes=SIZE).keypoints3d, truth)[0] < most_mm


def test_a_long_clip_is_as_good_between_the_instants_that_fix_the_cameras():
    truth = np.concatenate([walker(60, heading, swing_hz=0.7) for heading in range(5)])
    keypoints = film(truth[None], 3, np.random.default_rng(0)).keypoints[:, :, 0]
    fits = fit_views(keypoints, image_sizes=SIZE, max_offset=0)
    assert fits.ok.all() and np.ptp(fits.betas, axis=0).max() == 0
    assert limb_error_mm(fits.keypoints3d, truth).max() < 25


@pytest.mark.parametrize("calibrated", [True, False])
def test_swapped_sides_and_missed_people_are_survived(calibrated):
    keypoints, camera, truth = one_person()
    swapped = np.zeros((4, 12), bool)
    swapped[2], swapped[0, 7] = True, True
    given = np.where(swapped[..., None, None], keypoints[:, :, mirrored(COCO17)], keypoints)
    given[1, :3], given[:, 10] = np.nan, 0
    fits = fit_views(given, **({"cameras": camera} if calibrated else {"image_sizes": SIZE}))
    assert fits.status[10] == "no_keypoints" and fits.ok.sum() == 11
    np.testing.assert_array_equal(fits.swapped[fits.ok], swapped.T[fits.ok])
    assert limb_error_mm(fits.keypoints3d[fits.ok], truth[fits.ok]).max() < 20
    assert pair_errors_deg(fits.cameras.R, camera.R).max() < 3


def test_a_time_offset_is_found_and_none_is_invented():
    views, _, truth = one_person(50, 3)
    fits = fit_views([views[0, 5:-5], views[1, :-10], views[2, 10:]], image_sizes=SIZE)
    assert fits.frame[7].tolist() == [7, 12, 2]
    assert limb_error_mm(fits.keypoints3d, truth[5:-5]).mean() < 15
    still = film(np.repeat(truth[None, :1], 40, 1), 3, np.random.default_rng(0)).keypoints[:, :, 0]
    assert not fit_views(still, image_sizes=SIZE).frame[0].any()


def test_a_view_of_something_else_is_left_out_with_a_warning():
    keypoints, _, truth = one_person(20)
    keypoints[3] = one_person(60, seed=1)[0][0, np.random.default_rng(0).permutation(60)[:20]]
    with pytest.warns(UserWarning, match="View 3 was left out"):
        fits = fit_views(keypoints, image_sizes=SIZE)
    assert fits.camera_source[0].tolist().index("untied") == 3
    assert limb_error_mm(fits.keypoints3d, truth).mean() < 15


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "image_sizes"),
        ({"image_sizes": [SIZE] * 3}, "each of the 4 views"),
        ({"image_sizes": (192, 108)}, "outside"),
        ({"image_sizes": SIZE, "layout": "body25"}, "25 points"),
        ({"cameras": [Camera.from_angles(*SIZE, 50)] * 4}, "one place"),
        ({"cameras": Camera.from_angles(*SIZE, 50)}, "give one each"),
    ],
)
def test_wrong_arguments_are_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        fit_views(one_person(2)[0], **given)


def test_a_world_with_z_up_in_millimetres_is_declared_or_inferred():
    keypoints, camera, truth = one_person(3)
    theirs = Camera.from_opencv(*SIZE, camera.K, camera.R @ R_YUP_ZUP, 1000 * camera.t)
    assert error_mm(fit_views(keypoints, theirs, up="z", unit="mm"), truth).mean() < 18
    with pytest.warns(UserWarning, match="taken to be (z|mm),"):
        assert error_mm(fit_views(keypoints, theirs, up=None, unit=None), truth).mean() < 18
    with pytest.warns(UserWarning, match="suggest z"):
        fit_views(keypoints, theirs, unit=0.001)
    with pytest.raises(InputError, match="times life size"):
        fit_views(keypoints, theirs)


def gathering(frames, views, **faults):
    people = [
        walker(frames, heading, swing_hz=hz, start_s=heading, at=place)
        for heading, hz, place in (
            (0.3, 0.7, (1, 0)),
            (2, None, (-1, 0.5)),
            (4, 1.1, (0, -1)),
            (5, None, (0, 2)),
        )
    ]
    return film(np.array(people[:3]), views, np.random.default_rng(2), bystanders=people[3:], **faults)


def matched(scene, crowd=None, calibrated=False, **options):
    setup = Setup(open_body(), "coco17", load_bundle_config("views"), torch.device("cpu"))
    cues = (
        CameraCues.of_lenses(scene.camera)
        if calibrated
        else CameraCues.of_sizes(scene.camera.image_size.tolist())
    )
    result = fit_crowd(setup, crowd or scene.crowd(), cues, scene.camera if calibrated else None, **options)
    whose = scene.whose(result.fits, result.instant, result.views)
    assert ((whose == whose.max(1, keepdims=True)) | (whose < 0)).all()
    return result, whose.max(1)


@pytest.mark.parametrize(("frames", "views", "calibrated"), [(1, 3, False), (20, 4, False), (20, 2, True)])
def test_people_are_matched_across_views_and_a_bystander_is_left_out(frames, views, calibrated):
    scene = gathering(frames, views, missed=0.05 * (frames > 1), swapped=0.05)
    result, who = matched(scene, calibrated=calibrated)
    fits = result.fits
    assert len(set(zip(fits.person_id, who, strict=True))) == 3 and set(who) == set(fits.person_id) == {
        0,
        1,
        2,
    }
    assert len(fits) >= 2.9 * frames and result.bystanders >= 1
    assert np.median(limb_error_mm(fits.keypoints3d, scene.truth[who, result.instant])) < 18


def test_a_bystander_can_be_asked_for():
    assert set(matched(gathering(3, 3), least_views=1)[1]) == {0, 1, 2, 3}


def test_ids_outlast_a_view_that_exchanges_two_tracks():
    scene = gathering(20, 2)
    track = np.broadcast_to(np.arange(4), scene.keypoints.shape[:3]).copy()
    track[1, 9:, :2], track[1, :, 3] = (1, 0), -1
    result, who = matched(scene, Crowd(scene.keypoints, track, "coco17"), True)
    assert len(who) == 60 and len(set(zip(result.fits.person_id, who, strict=True))) == 3


def test_a_calibrated_camera_that_was_moved_is_reported():
    scene = gathering(6, 4)
    scene.keypoints[1, ..., 1] += 90 * scene.keypoints[1, ..., 2]
    result, _ = matched(scene, calibrated=True)
    assert list(result.untied) == [1] and result.fits.K.shape[1] == 3


def test_a_view_of_another_scene_leaves_no_trace():
    scene = film(walker(20, 0.4, swing_hz=0.7)[None], 3, np.random.default_rng(0))
    scene.keypoints[2, :, 0] = one_person(60, seed=1)[0][0, np.random.default_rng(0).permutation(60)[:20]]
    scene.keypoints[:2, :3] = 0
    result, _ = matched(scene)
    assert list(result.untied) == [2] and result.fits.ok.all()
    assert result.instant.tolist() == list(range(3, 20))


def test_real_views(real_data):
    keypoints, camera, truth = balancing(real_data)
    fits = fit_views(keypoints, image_sizes=camera.image_size, layout="body25b")
    assert pair_errors_deg(fits.cameras.R, camera.R).max() < 3
    assert np.nanmean(limb_error_mm(fits.keypoints3d, truth, "body25b")) < 26
    assert not fits.frame[0].any()
