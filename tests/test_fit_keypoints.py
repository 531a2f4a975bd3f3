import pickle

import numpy as np
import pytest
import smplx
import torch
import yaml
from scipy.stats import spearmanr

from smplifyx_cam import Camera, InputError, fit_keypoints, load_fits
from smplifyx_cam.body.files import body_arrays, open_body
from smplifyx_cam.body.measures import height_m, mass_kg
from smplifyx_cam.body.skeleton import POSE_FIELDS
from smplifyx_cam.fitting.config import config_path, load_config
from smplifyx_cam.metrics import centred_error_m
from smplifyx_cam.synthetic.protocol import Protocol, corrupted, cut_short, draw_sample, without
from tests.people import everyday_poses
from tools import real_sets
from tools.stand_ins import stand_in


@pytest.fixture(scope="module")
def sample():
    return draw_sample(open_body(), everyday_poses(), 60)


def limb_error_m(fits, truth):
    return centred_error_m(fits.keypoints3d[:, 5:17], truth["keypoints3d"][:, 5:17], [6, 7])


def test_every_body_is_recovered_upright_in_the_world(any_body):
    sample = draw_sample(any_body, everyday_poses(), 60)
    fits = fit_keypoints(sample.keypoints, sample.camera, body=any_body)
    assert limb_error_m(fits, sample.truth).mean() < 0.065
    distance, true_distance = (np.linalg.norm(j[:, 0], axis=1) for j in (fits.joints, sample.truth["joints"]))
    assert np.median(distance / true_distance) == pytest.approx(1, abs=0.05)


def test_stock_smplx_rebuilds_the_mesh_from_the_saved_parameters(any_body, sample, tmp_path):
    fit_keypoints(sample.keypoints[:3], sample.camera[:3], body=any_body).save(tmp_path / "fits.npz")
    fits, family = load_fits(tmp_path), any_body.family
    path = tmp_path / f"{family.upper()}_NEUTRAL.pkl"
    path.write_bytes(pickle.dumps(body_arrays(any_body)))
    model = smplx.create(str(path), ext="pkl", use_pca=False, flat_hand_mean=True, batch_size=3)
    keys = [*POSE_FIELDS[family], "betas", "transl", *(["expression"] if family == "smplx" else [])]
    stock = model(**{key: torch.from_numpy(fits[key]) for key in keys})
    joints, count = stock.joints.detach().numpy(), len(any_body.parents)
    np.testing.assert_allclose(joints[:, :count], fits.joints, atol=1e-4)
    np.testing.assert_allclose(
        joints[:, count + np.array([0, 2, 1, 4, 3])], fits.keypoints3d[:, :5], atol=1e-4
    )
    np.testing.assert_allclose(stock.vertices.detach(), fits.vertices(any_body), atol=1e-4)


@pytest.mark.parametrize(
    ("dist", "model"), [((-0.3, 0.1, 0.002, -0.001, -0.01), "opencv"), ((0.05, -0.01, 0, 0), "fisheye")]
)
def test_lens_distortion_and_the_cameras_place_do_not_change_the_body(dist, model):
    sample = draw_sample(
        open_body(), everyday_poses(), 20, Protocol(vfov_deg=(55, 65), noise_scale=0, missing=0)
    )
    shift, plain = np.array([3.0, 1.5, -2]), sample.camera
    camera = Camera.from_opencv(1920, 1080, plain.K, plain.R, -plain.R @ shift, dist, model)
    keypoints = sample.keypoints.copy()
    keypoints[..., :2] = camera.project(sample.truth["keypoints3d"] + shift)
    assert np.abs(keypoints - sample.keypoints).max() > 30
    bent, straight = fit_keypoints(keypoints, camera), fit_keypoints(sample.keypoints, plain)
    assert np.linalg.norm(bent.joints - shift - straight.joints, axis=-1).mean() < 0.008


def test_a_persons_result_does_not_depend_on_the_batch(sample):
    together = fit_keypoints(np.tile(sample.keypoints, (8, 1, 1)), sample.camera[np.arange(480) % 60])
    for person in (0, 17, 59):
        alone = fit_keypoints(torch.from_numpy(sample.keypoints[person]), sample.camera[person])
        for row in (person, person + 420):
            np.testing.assert_allclose(together.joints[row], alone.joints[0], atol=2e-4)


def test_a_broken_person_leaves_the_rest_of_the_batch_alone(sample):
    keypoints = sample.keypoints.copy()
    keypoints[0], keypoints[1], keypoints[2], keypoints[3, 3:] = np.nan, 0, (500, 400, 1), 0
    keypoints[4, 9, 0], keypoints[5, :, :2] = np.inf, np.random.default_rng(0).normal(0, 1e30, (17, 2))
    clean, mixed = (fit_keypoints(points, sample.camera) for points in (sample.keypoints, keypoints))
    causes = [
        "no_keypoints",
        "no_keypoints",
        "coincident_keypoints",
        "too_few_keypoints",
        "ok",
        "no_solution",
    ]
    assert mixed.status[:6].tolist() == causes
    assert np.isnan(mixed.betas[:4]).all()
    assert not mixed.quality[:4].any()
    np.testing.assert_allclose(mixed.joints[6:], clean.joints[6:], atol=2e-4)
    assert len(fit_keypoints(np.zeros((0, 17, 3)), sample.camera[0])) == 0


def test_no_tensor_is_made_on_the_default_device(sample):
    """A tensor that ignores the chosen device lands on `meta` here, and fails as it would beside CUDA's."""
    from smplifyx_cam.body.model import Body
    from smplifyx_cam.fitting import quality
    from smplifyx_cam.start import guess, network

    for cached in (network.load_network, quality._judge, guess._mirror, guess.generic_spread):
        cached.cache_clear()
    body = Body(**{name: getattr(stand_in("smplx"), name) for name in Body.__dataclass_fields__})
    keypoints = corrupted(sample.keypoints[:6], np.arange(6) < 3, np.random.default_rng(0))
    paper = load_config("paper")
    paper = paper.model_copy(update={"stages": [s.model_copy(update={"steps": 1}) for s in paper.stages]})
    # Older releases of Adam keep their own step count on the default device.
    for config in ("default", paper) if torch.__version__ >= "2.13" else ("default",):
        with torch.device("meta"):
            fits = fit_keypoints(
                keypoints, sample.camera[:6], body=body, device="cpu", height_m=1.7, config=config
            )
        assert fits.ok[3:].all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_gives_the_cpus_result(sample):
    cpu, cuda = (fit_keypoints(sample.keypoints, sample.camera, device=name) for name in ("cpu", "cuda"))
    np.testing.assert_allclose(cuda.joints, cpu.joints, atol=2e-3)


def test_known_betas_or_height_are_held_and_settle_the_distance(sample):
    heights = height_m(open_body(), sample.truth["betas"])
    by_height = fit_keypoints(sample.keypoints, sample.camera, height_m=heights)
    by_betas = fit_keypoints(sample.keypoints, sample.camera, betas=sample.truth["betas"])
    np.testing.assert_allclose(height_m(open_body(), by_height.betas), heights, atol=1e-3)
    np.testing.assert_allclose(by_betas.betas, sample.truth["betas"], atol=1e-5)
    for fits in (by_height, by_betas):
        off = np.linalg.norm(fits.transl - sample.truth["transl"], axis=1) / np.linalg.norm(
            fits.transl, axis=1
        )
        assert np.median(off) < 0.025


def test_a_childs_height_gives_a_childs_weight(any_body, sample):
    fits = fit_keypoints(sample.keypoints[:8], sample.camera[:8], body=any_body, height_m=1.15)
    np.testing.assert_allclose(height_m(any_body, fits.betas), 1.15, atol=0.005)
    assert 15 < mass_kg(any_body, fits.betas).mean() < 30


def test_unseen_legs_hang_straight_and_are_marked(sample):
    fits = fit_keypoints(without(sample.keypoints, "coco17", "knee", "ankle"), sample.camera)
    leg = fits.joints[:, [7, 8]] - fits.joints[:, [1, 2]]
    assert np.percentile(-leg[..., 1] / np.linalg.norm(leg, axis=-1), 5) > np.cos(np.radians(15))
    assert not fits.observed[:, [4, 5, 7, 8]].any()
    np.testing.assert_array_equal(fits.observed[:, 18], sample.keypoints[:, 7, 2] > 0)


def test_the_papers_recipe_agrees_with_the_default(sample):
    body, paper = stand_in("smpl"), load_config("paper")
    paper = paper.model_copy(update={"stages": [s.model_copy(update={"steps": 40}) for s in paper.stages]})
    ours, theirs = (
        fit_keypoints(sample.keypoints[:4], sample.camera[:4], body=body, config=c)
        for c in ("default", paper)
    )
    assert limb_error_m(ours, theirs).mean() < 0.025


def test_quality_finds_corrupted_keypoints_and_ranks_the_error():
    sample, random = draw_sample(open_body(), everyday_poses(), 600), np.random.default_rng(0)
    spoiled = np.arange(600) < 60
    fits = fit_keypoints(corrupted(sample.keypoints, spoiled, random), sample.camera)
    assert spoiled[fits.quality.argsort()[:60]].mean() >= 0.8
    fits = fit_keypoints(
        cut_short(fits.keypoints2d, "coco17", random.random(600) < 0.3, random), sample.camera
    )
    assert spearmanr(-fits.quality[fits.ok], limb_error_m(fits, sample.truth)[fits.ok])[0] > 0.4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "h36m"}, "Unknown keypoint layout"),
        ({"layout": "body25"}, "25 points"),
        ({"keypoints": np.random.default_rng(0).random((60, 17, 3))}, "0-1 units"),
        ({"camera": Camera.from_angles(640, 480, [50, 60])}, "60 people"),
        ({"height_m": 178}, "metres"),
        ({"betas": [1, 2]}, "betas"),
        ({"device": "cuda:99"}, "no cuda:99"),
        ({"config": "fastest"}, "neither a file nor"),
    ],
)
def test_a_mistake_is_refused_in_one_line(sample, options, message):
    with pytest.raises(InputError, match=message) as refusal:
        fit_keypoints(**{"keypoints": sample.keypoints, "camera": sample.camera} | options)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("stage", "message"), [({"stepz": 3}, r"stages\.0\.stepz"), ({"steps": -1}, r"stages\.0\.steps")]
)
def test_a_config_is_checked_on_load(tmp_path, stage, message):
    config = yaml.safe_load(config_path("default").read_bytes())
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(config | {"stages": [stage]}))
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "mine.yaml")


def test_saved_fits_keep_unknown_keys_and_refuse_another_body(sample, tmp_path):
    fits = fit_keypoints(sample.keypoints[:3], sample.camera[:3], body="open")
    fits.with_arrays(reviewed=[True, False, True]).save(tmp_path / "fits.npz")
    loaded = load_fits(tmp_path / "fits.npz")
    assert loaded[1:].reviewed.tolist() == [False, True]
    with pytest.raises(InputError, match="another body"):
        loaded.vertices(stand_in("smplx"))
    fits.with_arrays(format_version=2).save(tmp_path / "fits.npz")
    with pytest.raises(InputError, match="upgrade"):
        load_fits(tmp_path)


@pytest.mark.parametrize(("load", "most"), [(real_sets.synthetic, (61, 43)), (real_sets.pose2sim, (89, 61))])
def test_accuracy_on_the_evaluation_sets(real_data, load, most):
    given = load(real_data)
    for body, slack in ((open_body(), 1), (stand_in("smpl"), 1.1)):
        errors = real_sets.errors_mm(
            fit_keypoints(given.keypoints, given.camera, given.layout, body=body), given
        )
        assert (np.nanmean(errors, 1) <= np.multiply(most, slack)).all()
