"""The commands of docs/smplify-x.md, on a data folder with OpenPose's hands and face."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from smplifyx_cam import load_fits
from smplifyx_cam.body.files import write_body
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.layouts import HAND_POINTS, LAYOUTS, take_points
from smplifyx_cam.metrics import aligned_error_m
from smplifyx_cam.synthetic.wholebody import seen_up_close
from tests.commands import refused, run, write_json
from tests.contact_cases import gesturing
from tools.stand_in_priors import write_vposer
from tools.stand_ins import stand_in

NAMES = LAYOUTS["body25_hands_face"]
FIELDS = {"pose": 25, "hand_left": 21, "hand_right": 21, "face": 70}
QUICK = ("--camera-method", "metadata", "--max-pictures", 0, "--max-meshes", 0, "--workers", 1)


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    folder, neutral = tmp_path_factory.mktemp("smplify-x"), stand_in("smplx")
    female = replace(neutral, template=0.94 * neutral.template)
    for body, gender in ((female, "FEMALE"), (neutral, "NEUTRAL")):
        write_body(body, folder / f"models/smplx/SMPLX_{gender}.npz")
    sample = seen_up_close(neutral, gesturing(neutral, 1), np.random.default_rng(0), "body25_hands_face")
    groups = np.split(sample.keypoints[0], np.cumsum(list(FIELDS.values()))[:-1])
    person = {
        f"{name}_keypoints_2d": group.ravel().tolist() for name, group in zip(FIELDS, groups, strict=True)
    }
    write_json(folder / "data/keypoints/a_keypoints.json", {"version": 1.3, "people": [person]})
    write_picture(folder / "data/images/a.jpg", np.zeros((2000, 2000, 3), np.uint8))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SMPLIFYX_CAM_HOME", str(folder / "home"))
        assert run("models", "add", folder / "models").status == 0
        yield folder / "data", sample, female


def test_the_folder_gives_fingers_and_result_pickles(setting, tmp_path):
    data, sample, _ = setting
    assert run("fit", data, "-o", tmp_path, "--focal-px", sample.camera.K[0, 0, 0], *QUICK).status == 0
    fits = load_fits(tmp_path)
    assert (fits.body_model, fits.body_gender, fits.layout) == ("smplx", "neutral", "body25_hands_face")
    hands = (take_points(p, NAMES, HAND_POINTS[:21]) for p in (fits.keypoints3d, sample.truth["keypoints3d"]))
    assert aligned_error_m(*hands)[0] < 0.01
    assert fits.observed[0, 22]

    assert run("export", tmp_path, "--format", "smplify-x", "-o", tmp_path / "old").status == 0
    result = pickle.loads((tmp_path / "old/results/a/000.pkl").read_bytes())
    assert (result["body_pose"].shape, result["left_hand_pose"].shape) == ((1, 63), (1, 12))
    np.testing.assert_allclose(result["jaw_pose"], fits.jaw_pose, atol=1e-6)


def test_gender_and_betas_are_held(setting, tmp_path):
    data, _, female = setting
    betas = np.linspace(-1, 1, 10)
    options = ("--body", "smplx-female", "--betas", ",".join(map(str, betas)))
    assert run("fit", data, "-o", tmp_path, *options, *QUICK).status == 0
    fits = load_fits(tmp_path)
    assert (fits.body_gender, fits.body_sha256, fits.scale_source[0]) == ("female", female.sha256, "betas")
    np.testing.assert_allclose(fits.betas[0], betas, atol=1e-4)


def test_a_run_says_which_prior_it_used(setting, tmp_path):
    write_vposer(tmp_path / "TR00_E096.pt", 1)
    result = run("fit", setting[0], "-o", tmp_path / "out", "--prior", tmp_path / "TR00_E096.pt", *QUICK)
    assert "learned+vposer-v1" in result.out
    assert "learned+vposer-v1" in (tmp_path / "out/run.json").read_text()


@pytest.mark.parametrize("height_m", [1.52, 1.95])
def test_a_height_is_held(setting, tmp_path, height_m):
    assert run("fit", setting[0], "-o", tmp_path, "--height", height_m, *QUICK).status == 0
    fits, body = load_fits(tmp_path), stand_in("smplx")
    at_rest = body.template + body.shapedirs[..., :10] @ fits.betas[0]
    assert np.ptp(at_rest[:, 1]) == pytest.approx(height_m, abs=0.005)
    assert fits.scale_source[0] == "height"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--body", "smplx-male"), "models add"),
        (("--prior", "vposer"), "models add"),
        (("--height", 178), "metres"),
        (("--betas", "1,2,3"), "betas"),
        (("--betas", "0,0,0,0,0,0,0,0,0,0", "--height", 1.7), "not both"),
    ],
)
def test_what_cannot_be_held_is_refused(setting, tmp_path, options, cause):
    assert refused(run("fit", setting[0], "-o", tmp_path / "out", *options), cause)
    assert not (tmp_path / "out").exists()
