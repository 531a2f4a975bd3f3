import json
import pickle
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from smplifyx_cam import Camera, fit_images, load_fits
from smplifyx_cam.body.files import open_body, write_body
from smplifyx_cam.body.measures import height_m
from smplifyx_cam.fits import Fits
from smplifyx_cam.fitting.rebuild import landmarks_of
from smplifyx_cam.fitting.single_view import Fitter
from smplifyx_cam.io.images import read_photo
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.regressor.crops import crop_squares, cut_crops, in_crop
from smplifyx_cam.regressor.exemplar import Tuning, fine_tune
from smplifyx_cam.regressor.fitting import fit_regressed
from smplifyx_cam.regressor.model import load_regressor
from smplifyx_cam.start.guess import KnownShape
from tests import plain_hmr
from tests.commands import refused, run, write_json
from tests.drawn import photo, scene
from tools.benchmark_regressor import NoisyTruth, before_and_after, detected, tuned_reprojection
from tools.coco_files import cameras_content, coco_content
from tools.real_sets import box_share
from tools.stand_ins import stand_in

CAMERA = Camera.from_angles(480, 320, 70, 14, -6)
NARROW = 4


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    """One picture of three people: its truth, its annotations, and the options that give its pixels and camera."""
    folder = tmp_path_factory.mktemp("annotated")
    truth = photo(camera=CAMERA, count=3, folder=folder / "images")
    content = coco_content(truth.keypoints2d, (480, 320), per_image=3)
    content["images"][0]["file_name"] = "a.png"
    cameras = write_json(folder / "cameras.json", cameras_content(["a.png"], truth.camera))
    return truth, json.dumps(content), ("--images", folder / "images", "--cameras", cameras, "--workers", 1)


def install(tmp_path, kind, width=NARROW):
    path = tmp_path / f"{kind}.pt"
    weights = plain_hmr.write_checkpoint(path, {"eft": "spin", "hmr-cfr": "lightning"}.get(kind, kind), width)
    result = run("models", "add", path, *(() if kind == "spec" else ("--kind", kind)))
    assert f"installed start {kind}" in result.out, result.err
    return weights


@pytest.mark.parametrize(
    ("kind", "width"), [("spec", 64), ("spin", 64), ("eft", NARROW), ("hmr-cfr", NARROW)]
)
def test_each_released_layout_gives_the_plain_forward_pass(tmp_path, annotated, kind, width):
    truth, content, options = annotated
    weights, smpl, content = install(tmp_path, kind, width), stand_in("smpl"), json.loads(content)
    write_body(smpl, tmp_path / "home/smpl/SMPL_NEUTRAL.npz")
    # Crops of exactly 224 pixels need no resampling. The second reaches outside the picture.
    centres, half = np.array([[150, 170], [420, 90]]), 224 / 1.2 / 2
    del content["annotations"][2]
    for person, centre in zip(content["annotations"], centres, strict=True):
        person["bbox"] = [*(centre - (30, half)).tolist(), 60, 2 * half]
    result = run(
        "label-coco",
        write_json(tmp_path / "a.json", content),
        *options,
        "--no-refine",
        "-o",
        tmp_path / "out",
    )
    assert result.status == 0, result.err
    fits = load_fits(tmp_path / "out")
    assert (fits.start_source == kind).all()

    padded = np.pad(read_photo(Path(str(truth.input_root), "a.png")).rgb, ((112, 112), (112, 112), (0, 0)))
    R = plain_hmr.spec_rotation(np.radians(14), np.radians(-6))
    seen_by_head = (R, np.radians(70)) if kind == "spec" else ()
    assert np.abs(fits.body_pose[0] - fits.body_pose[1]).max() > 2e-3  # so the pixels matter
    for fit, (x, y) in zip(fits, centres, strict=True):
        rotations, betas, cam = plain_hmr.forward(weights, padded[y : y + 224, x : x + 224], *seen_by_head)
        cam[1:] /= cam[0] if kind == "eft" else 1
        shift = plain_hmr.translation(cam, np.array([x, y]), 224, CAMERA.K[1, 1], CAMERA.K[:2, 2])
        to_camera = R if kind in ("spec", "hmr-cfr") else np.eye(3)
        pelvis = to_camera @ smpl.rest_joints(betas)[0] + shift
        if kind in ("spin", "eft"):  # they take the crop to lie on the optical axis
            to_camera = Rotation.align_vectors([pelvis], [(0, 0, 1)])[0].as_matrix()
        pose = Rotation.from_rotvec(np.r_[fit.global_orient[0], fit.body_pose[0]].reshape(24, 3)).as_matrix()
        np.testing.assert_allclose(CAMERA.R @ pose[0], to_camera @ rotations[0], atol=1e-4)
        np.testing.assert_allclose(pose[1:], rotations[1:], atol=1e-4)
        np.testing.assert_allclose(fit.betas[0], betas, atol=1e-4)
        np.testing.assert_allclose(CAMERA.R @ fit.joints[0, 0], pelvis, atol=2e-4)


@pytest.mark.parametrize(
    ("layout", "change", "kind", "cause"),
    [
        ("spin", lambda state: None, None, "--kind eft"),
        ("lightning", lambda state: None, None, "do not say which crop camera"),
        ("spin", lambda state: None, "spec", "takes no camera features"),
        ("spin", lambda state: None, "pare", "Unknown kind"),
        ("spec", lambda state: None, "eft", "is of the kind spec"),
        ("spin", lambda state: state.pop("layer2.1.bn2.bias"), "eft", "layer2.1.bn2.bias"),
        ("spin", lambda state: state.pop("layer3.5.conv1.weight"), "eft", "not one of its weights"),
        ("spin", lambda state: state.update({"fc3.bias": torch.ones(2)}), "eft", "fc3.bias"),
        ("spin", lambda state: state.update(init_pose=torch.ones(1, 72)), "eft", "size mismatch"),
        ("spin", lambda state: state.update(init_cam=torch.full((1, 3), torch.nan)), "eft", "not finite"),
    ],
)
def test_a_doubtful_checkpoint_is_refused_by_its_cause(tmp_path, layout, change, kind, cause):
    plain_hmr.write_checkpoint(tmp_path / "model.pt", layout, 1, change)
    assert refused(run("models", "add", tmp_path / "model.pt", *(("--kind", kind) if kind else ())), cause)
    assert not (tmp_path / "home/regressors").exists()


def test_a_checkpoint_in_a_zip_is_installed_and_its_code_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    plain_hmr.write_checkpoint(tmp_path / "a.ckpt", "spec", 1, lambda state: state.update(hook=Payload()))
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.write(tmp_path / "a.ckpt", "data/spec/checkpoints/spec_checkpoint.ckpt")
    assert run("models", "add", tmp_path / "data.zip").status == 0
    assert "* start      spec" in run("models", "list").out
    assert not (tmp_path / "ran").exists()
    pickle.loads(pickle.dumps(Payload()))
    assert (tmp_path / "ran").exists()


def test_an_installed_regressor_starts_the_fit_and_bad_rows_keep_their_reasons(tmp_path, annotated):
    _, content, options = annotated
    install(tmp_path, "spec")
    content = json.loads(content)
    people = content["annotations"]
    content["images"].append({"id": 1, "file_name": "gone.png", "width": 480, "height": 320})
    people += [people[0] | {"id": 1, "image_id": 1}, people[0] | {"id": 2, "keypoints": [1, 2], "bbox": None}]
    people += [people[0] | {"id": 3, "bbox": [0, 0, 0, 0]}]
    path = write_json(tmp_path / "a.json", content)
    assert run("label-coco", path, *options, "-o", tmp_path / "out").status == 3
    fits = load_fits(tmp_path / "out")
    assert fits.status.tolist() == ["ok", "ok", "ok", "image_missing", "broken_annotation", "ok"]
    assert (fits.start_source[fits.ok] == "spec").all()
    assert box_share(fits[:3]).max() < 0.04

    assert run("label-coco", path, *options, "--init", "network", "-o", tmp_path / "own").status == 3
    assert (load_fits(tmp_path / "own").start_source[:3] == "network").all()
    for arguments, cause in [
        (("--init", "spec"), "--images"),
        (("--init", "eft", *options), "models add"),
        (("--init", path, *options), "a.json"),
    ]:
        assert refused(run("label-coco", path, *arguments, "-o", tmp_path / "no"), cause)


def test_fit_takes_a_regressors_file_and_never_imports_the_training_code(tmp_path, annotated):
    truth, content, _ = annotated
    plain_hmr.write_checkpoint(tmp_path / "spec.ckpt", "spec", NARROW)
    (tmp_path / "a.json").write_text(content)
    code = (
        "import atexit, sys; from smplifyx_cam.cli.app import main;"
        "atexit.register(lambda: print([m for m in sys.modules if m.startswith('smplifyx_cam.training')])); main()"
    )
    arguments = ["fit", str(truth.input_root), "--keypoints", "a.json", "--init", "spec.ckpt", "--no-refine"]
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments, "-o", "out", "--workers", "1"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("[]\n")
    assert "another body" in done.stdout

    # The camera was estimated. Given that camera, SPEC must say the same: it saw the one that was saved.
    fits = load_fits(tmp_path / "out")
    cameras = write_json(tmp_path / "cameras.json", cameras_content(["a.png"], fits.camera))
    again = fit_images(
        str(truth.input_root),
        keypoints=tmp_path / "a.json",
        cameras=cameras,
        init=tmp_path / "spec.ckpt",
        refine=False,
    )
    np.testing.assert_allclose(again.joints, fits.joints, atol=1e-4)


@pytest.fixture(scope="module")
def crowd():
    return Fits.concatenate(
        [scene(camera=CAMERA, count=5, seed=seed)._truth(CAMERA, None) for seed in range(8)]
    )


def test_an_exact_prediction_is_placed_exactly(crowd):
    assert before_and_after(NoisyTruth(crowd, 0), crowd, [None] * len(crowd))[0].max() < 0.1


@pytest.mark.parametrize("noise_deg", [3, 8])
def test_refining_does_not_raise_the_3d_error(crowd, noise_deg):
    before, after = before_and_after(NoisyTruth(crowd, noise_deg), crowd, [None] * len(crowd)).mean(2)
    assert (after < before).all()


def test_a_regressor_that_validated_badly_is_trusted_less(crowd):
    poor = NoisyTruth(crowd, 20)
    trusted = before_and_after(poor, crowd, [None] * len(crowd))[1].mean(1)
    poor.card = replace(poor.card, error_share=0.9)
    assert (before_and_after(poor, crowd, [None] * len(crowd))[1].mean(1) < 0.9 * trusted).all()


def test_a_known_height_keeps_the_regressors_build(crowd):
    people, cameras = detected(crowd)
    heights = height_m(open_body(), crowd.betas) + 0.02
    people = replace(people, known=KnownShape(height_m=heights))
    fits = fit_regressed(
        NoisyTruth(crowd, 0), Fitter.load(), people, cameras, [None] * len(crowd), crowd.bbox
    )
    np.testing.assert_allclose(height_m(open_body(), fits.betas), heights, atol=1e-3)
    assert np.abs(fits.betas - crowd.betas).mean() < 0.4  # a shape from keypoints alone is about 0.8 off


def test_fine_tuning_lowers_the_reprojection_error_and_leaves_no_trace(tmp_path, annotated):
    install(tmp_path, "eft")
    truth, regressor = annotated[0], load_regressor("eft", torch.device("cpu"))
    tuning = Tuning(steps=6, learning_rate=1e-3)
    weights = {name: value.clone() for name, value in regressor.weights.items()}
    before, after = (tuned_reprojection(regressor, truth, t)[0] for t in (Tuning(steps=0), tuning))
    assert (after < 0.9 * before).all()

    keypoints = truth.keypoints2d.copy()
    keypoints[..., :2] = in_crop(keypoints[..., :2], *crop_squares(truth.bbox))
    keypoints[1, 13:] = 0  # no shins
    crops = cut_crops(read_photo(Path(str(truth.input_root), "a.png")).rgb, truth.bbox, 64)
    second, alone = (
        fine_tune(regressor, open_body(), crops, keypoints, rows, tuning)[0] for rows in ([0, 1], [1])
    )
    assert np.isfinite(alone.rotations[1]).all()
    for name in ("rotations", "betas", "cam"):
        np.testing.assert_array_equal(getattr(second, name)[1], getattr(alone, name)[1])
    assert all(torch.equal(regressor.weights[name], value) for name, value in weights.items())


@pytest.mark.parametrize("kind", ["eft", "spin"])
def test_eft_init_writes_fits_that_efts_formula_reprojects(tmp_path, annotated, kind):
    truth, content, options = annotated
    (path := tmp_path / "a.json").write_text(content)
    assert refused(run("eft-init", path, *options, "-o", tmp_path / "out"), "models add")
    install(tmp_path, kind)
    write_body(smpl := stand_in("smpl"), tmp_path / "home/smpl/SMPL_NEUTRAL.npz")
    command = ("eft-init", path, *options, "--steps", 3, "--learning-rate", 1e-3, "-o", tmp_path / "out")
    assert run(*command, "--keep-all").status == 0
    entries = json.loads((tmp_path / "out/eft.json").read_text())["data"]
    assert [(e["annotId"], e["imageName"], e["smpltype"]) for e in entries] == [
        (1000 + n, "a.png", "smpl") for n in range(3)
    ]

    # Nose, left wrist and right knee: EFT's slots, and COCO's.
    np.testing.assert_allclose(
        np.array(entries[0]["gt_keypoint_2d"])[[44, 36, 26]], truth.keypoints2d[0, [0, 9, 14]]
    )
    made = load_fits(tmp_path / "out")
    for entry, fit in zip(entries, made, strict=True):
        # The same body, in the crop's axes and untranslated.
        pose = smpl.split_pose(Rotation.from_matrix(entry["parm_pose"]).as_rotvec()[None])
        points = landmarks_of(
            fit.with_arrays(**pose, betas=[entry["parm_shape"]], transl=[[0, 0, 0]]), COCO17
        )[0]
        scale, *shift = entry["parm_cam"]
        marked = (fit.keypoints2d[0, :, :2] - entry["bbox_center"]) / (100 * entry["bbox_scale"])
        miss = np.square(scale * points[:, :2] + shift - marked) * fit.keypoints2d[0, :, 2:]
        assert np.delete(miss, [11, 12, 15, 16], 0).sum() / 98 == pytest.approx(
            entry["loss_keypoint_2d"], rel=0.01
        )

    assert (
        run(
            "label-coco", path, *options, "--eft", tmp_path / "out/eft.json", "-o", tmp_path / "labels"
        ).status
        == 0
    )
    assert (load_fits(tmp_path / "labels").start_source == "eft").all()
    assert refused(run(*command), "--overwrite")
    assert (
        run(*command, "--steps", 0, "--overwrite").status == 1
    )  # random weights miss by more than EFT allows
    assert (load_fits(tmp_path / "out").status == "fine_tuning_rejected").all()
    assert json.loads((tmp_path / "out/eft.json").read_text())["data"] == []
