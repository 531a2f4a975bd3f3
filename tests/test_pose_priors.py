import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from scipy.stats import multivariate_normal

from smplifyx_cam import InputError, fit_keypoints, model_store
from smplifyx_cam.body.files import open_body, write_body
from smplifyx_cam.body.parameters import parameter_map
from smplifyx_cam.fitting.rows import body_rows
from smplifyx_cam.fitting.single_view import Fitter
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.geometry.camera import Camera
from smplifyx_cam.priors.pose import load_prior
from smplifyx_cam.solver.terms import Bodies
from tests.contact_cases import posed
from tools.stand_in_priors import write_vposer
from tools.stand_ins import stand_in

CPU, CAMERA = torch.device("cpu"), Camera.from_angles(1000, 1000, 45, 0, 0)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(tmp_path / "home"))


def write_gmm(path, centre=0.0, spread=0.3):
    random = np.random.default_rng(0)
    roots = spread * (np.eye(69) + 0.04 * random.normal(size=(8, 69, 69)))
    gmm = {
        "means": centre + spread * random.normal(size=(8, 69)) / 4,
        "covars": roots @ roots.mT,
        "weights": random.dirichlet(np.full(8, 5)),
    }
    path.write_bytes(pickle.dumps(gmm, protocol=2))
    return gmm


def random_bodies(body):
    torch.manual_seed(0)
    bodies = Bodies(bl.rotvec_to_matrix(0.4 * torch.randn(22, 3, 5)), torch.zeros(19, 5), torch.zeros(3, 5))
    return bodies, parameter_map(body, CPU).arrays(*vars(bodies).values())["body_pose"][:, :63]


def standing(body):
    points = body_rows(body, "coco17", replace(posed(), origin=torch.tensor([[0], [0], [-3.0]])))[
        "keypoints3d"
    ]
    return np.concatenate([CAMERA.project(points), np.ones((1, 17, 1))], -1)


def test_the_mixture_is_its_likeliest_components_negative_log_density(tmp_path):
    gmm, body = write_gmm(tmp_path / "gmm_08.pkl"), stand_in("smpl")
    bodies, pose = random_bodies(body)
    components = zip(gmm["weights"], gmm["means"], gmm["covars"], strict=True)
    costs = [-np.log(w) - multivariate_normal(m[:63], c[:63, :63]).logpdf(pose) for w, m, c in components]
    energy = load_prior(tmp_path / "gmm_08.pkl").term(body, CPU, 1.0, 0.1)(bodies).energy.numpy()
    assert np.ptp(energy - np.min(costs, 0)) < 1e-3 < np.ptp(energy)


@pytest.mark.parametrize("version", [1, 2])
def test_vposer_agrees_with_a_plain_forward_pass(tmp_path, version):
    path, body = tmp_path / ("TR00_E096.pt", "V02_05.ckpt")[version - 1], stand_in("smplx")
    (encoder, decoder), (bodies, pose) = write_vposer(path, version), random_bodies(body)
    latent = encoder(torch.tensor(pose))
    first, second = decoder(latent).view(-1, 3, 2).numpy().transpose(2, 0, 1)
    decoded = Rotation.concatenate(
        [
            Rotation.align_vectors([a, b], np.eye(2, 3), [np.inf, 1])[0]
            for a, b in zip(first, second, strict=True)
        ]
    )
    miss = (decoded.inv() * Rotation.from_rotvec(pose.reshape(-1, 3))).as_rotvec().reshape(5, 63)

    prior = load_prior(f"{path}:alone")
    assert prior.name == f"vposer-v{version}"
    np.testing.assert_allclose(
        prior.term(body, CPU, 1.0, 1.0)(bodies).values.T, np.c_[latent, miss], atol=1e-4
    )


@pytest.mark.parametrize("name", ["gmm.pkl", "vposer.pt", "vposer.pt:alone"])
def test_the_priors_jacobians_give_their_energys_gradient(tmp_path, name):
    write_gmm(tmp_path / "gmm.pkl"), write_vposer(tmp_path / "vposer.pt", 1)
    body = stand_in("smplx")
    bodies, turns = random_bodies(body)[0], (0.2 * torch.randn(22, 3, 5)).requires_grad_()
    turn, chart = bl.gibbs_to_matrix(turns)
    term = load_prior(tmp_path / name).term(body, CPU, 0.7, 0.5)
    residuals = term(replace(bodies, rotations=bl.compose(bodies.rotations, turn)))
    (expected,) = torch.autograd.grad(residuals.energy.sum(), turns)
    with torch.no_grad():
        gradient = 2 * (residuals.jacobian(chart) * residuals.values[:, None]).sum(0)
    torch.testing.assert_close(
        gradient[:66], expected.flatten(0, 1), rtol=0, atol=2e-4 * expected.abs().max()
    )


def test_an_installed_prior_joins_from_then_on_and_replaces_ours_when_asked(tmp_path):
    body, keypoints = open_body(), standing(open_body())
    ours = fit_keypoints(keypoints, CAMERA)
    # No COCO keypoint bears on the wrist, so only the priors decide it.
    centre, wrist = np.r_[ours.body_pose[0], np.zeros(6)], 3 * 19 + 2
    centre[wrist] += 0.8
    write_gmm(tmp_path / "gmm_08.pkl", centre, 0.05)
    with zipfile.ZipFile(tmp_path / "mpips_smplify_public_v2.zip", "w") as archive:
        archive.write(tmp_path / "gmm_08.pkl", "smplify_public/code/models/gmm_08.pkl")
    assert [model.name for model in model_store.add(tmp_path / "mpips_smplify_public_v2.zip")[0]] == ["gmm"]

    assert Fitter.load().prior_name == "learned+gmm"
    learned, joined, alone = (
        fit_keypoints(keypoints, CAMERA, body=body, prior=prior).body_pose[0, wrist]
        - ours.body_pose[0, wrist]
        for prior in ("learned", None, "gmm:alone")
    )
    assert learned == 0
    assert 0 < joined < alone
    assert alone == pytest.approx(0.8, abs=0.06)


def test_vposers_are_installed_told_apart_and_fitted_with(tmp_path):
    for version, name in ((1, "TR00_E096.pt"), (2, "V02_05.ckpt")):
        (tmp_path / f"v{version}/snapshots").mkdir(parents=True)
        write_vposer(tmp_path / f"v{version}/snapshots" / name, version)
        assert model_store.add(tmp_path / f"v{version}")[0][0].name == f"vposer-v{version}"
    assert Fitter.load(prior="vposer").prior_name == "learned+vposer-v2"
    keypoints = standing(open_body())
    for prior in ("vposer-v1", "vposer-v2:alone"):
        fits = fit_keypoints(keypoints, CAMERA, prior=prior)
        assert np.linalg.norm(CAMERA.project(fits.keypoints3d) - keypoints[..., :2], axis=-1).mean() < 60


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_wrong_cut_and_code_carrying_files_are_refused_by_name(tmp_path):
    gmm, trace = write_gmm(tmp_path / "good.pkl"), tmp_path / "ran"
    write_vposer(tmp_path / "good.ckpt", 2)
    state = torch.load(tmp_path / "good.ckpt", weights_only=False)["state_dict"]
    pickles = {
        "code.pkl": gmm | {"means": Payload(trace)},
        "hand.pkl": gmm | {"means": gmm["means"][:, :45]},
        "singular.pkl": gmm | {"covars": 0 * gmm["covars"]},
        "nan.pkl": gmm | {"weights": -gmm["weights"]},
        "other.pkl": {"a": 1},
    }
    checkpoints = {
        "code.ckpt": state | {"vp_model.decoder_net.0.weight": Payload(trace)},
        "half.ckpt": {key: value for key, value in state.items() if "encoder" not in key},
        "narrow.ckpt": state | {"vp_model.decoder_net.3.weight": torch.zeros(512, 256)},
    }
    for name, content in pickles.items():
        (tmp_path / name).write_bytes(pickle.dumps(content))
    for name, content in checkpoints.items():
        torch.save(content, tmp_path / name)
    for suffix in ("pkl", "ckpt"):
        (tmp_path / f"cut.{suffix}").write_bytes((tmp_path / f"good.{suffix}").read_bytes()[:5000])

    for name in (*pickles, *checkpoints, "cut.pkl", "cut.ckpt"):
        for read in (model_store.add, load_prior):
            with pytest.raises(InputError, match=name):
                read(tmp_path / name)
    assert not trace.exists()
    assert Fitter.load().prior is None
    with pytest.raises(InputError, match="models add"):
        Fitter.load(prior="vposer")


def test_a_gendered_body_is_used_when_asked_for(tmp_path):
    neutral = stand_in("smplx")
    female = replace(neutral, template=0.94 * neutral.template)
    for body, name in ((female, "SMPLX_FEMALE.npz"), (neutral, "SMPLX_NEUTRAL.npz")):
        write_body(body, tmp_path / name)
        model_store.add(tmp_path / name)
    default, chosen = (fit_keypoints(standing(neutral), CAMERA, body=name) for name in (None, "smplx-female"))
    assert (default.body_gender, default.body_sha256) == ("neutral", neutral.sha256)
    assert (chosen.body_gender, chosen.body_sha256) == ("female", female.sha256)
    with pytest.raises(InputError, match="smplx-male"):
        fit_keypoints(standing(neutral), CAMERA, body="smplx-male")
