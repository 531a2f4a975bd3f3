import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from smplifyx_cam import Camera, load_fits
from smplifyx_cam.body.files import open_body
from smplifyx_cam.fits import Fits
from smplifyx_cam.geometry import batch_last as bl
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.layouts import COCO17
from smplifyx_cam.networks.hmr import Output
from smplifyx_cam.regressor.kinds import KINDS
from smplifyx_cam.regressor.model import load_regressor
from smplifyx_cam.regressor.posing import from_pelvis, rest_pelvis
from smplifyx_cam.synthetic.multiview import draw_orbit
from smplifyx_cam.synthetic.protocol import draw_bodies
from smplifyx_cam.training.labelled_crops import LabelledCrops, read_sets
from smplifyx_cam.training.loop import Schedule, train
from smplifyx_cam.training.spec import SpecTask, labelled_rotations, losses, projected
from smplifyx_cam.training.trunks import starting_trunk
from tests import plain_hmr
from tests.commands import refused, run, write_json
from tests.drawn import clip, photo, two_views
from tests.people import everyday_poses
from tools.coco_files import coco_content
from tools.footage import write_clip, write_keypoints, write_lens
from tools.stand_ins import stand_in

CAMERA = Camera.from_angles(240, 160, 80, 16, -7)
SMALL = ("--backbone", "small", "--crop-px", 32, "--batch-size", 8, "--learning-rate", 2e-3)
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """25 pictures, as `render_scenes` leaves them. To save time, they are copies of three."""
    folder = tmp_path_factory.mktemp("scenes")
    drawn = [photo(camera=CAMERA, seed=n, name=f"{n}.png", folder=folder / "images") for n in range(3)]
    for n in range(3, 25):
        shutil.copy(folder / f"images/{n % 3}.png", folder / f"images/{n}.png")
    Fits.concatenate([drawn[n % 3].with_arrays(image=[f"{n}.png"] * 2) for n in range(25)]).save(
        folder / "fits.npz"
    )
    return folder


def last(array):
    return bl.first_to_last(torch.tensor(array, dtype=torch.float32))


def varied(truth, count=24):
    people = LabelledCrops(truth, truth.body(), str(truth.input_root), 96)
    return people.examples(np.arange(count) % len(truth), np.random.default_rng(0))


def best_output(body, kind, examples):
    """The labels' own body, with the place that Gauss-Newton finds for it."""
    rotations, betas = last(labelled_rotations(kind, examples)), last(examples.betas)
    points = from_pelvis(body, COCO17, rotations, betas) + rest_pelvis(body, betas)
    keypoints, cam = last(examples.keypoints), torch.tensor([[1.0], [0], [0]]).repeat(1, betas.shape[1])

    def miss(cam):
        return (
            ((projected(kind, points, cam, examples) - keypoints[:, :2]) * keypoints[:, 2:]).flatten(0, 1).T
        )

    for _ in range(6):
        slopes = torch.stack(
            [(miss(cam + 1e-3 * step[:, None]) - miss(cam)) / 1e-3 for step in torch.eye(3)], -1
        )
        cam = cam - torch.linalg.lstsq(slopes, miss(cam)[..., None]).solution[..., 0].T
    return Output(rotations[:, :, :2], betas, cam)


@pytest.mark.parametrize("on", ["open", "smpl"])
def test_a_varied_crops_body_projects_onto_its_keypoints_only_under_the_whole_camera(tmp_path, on):
    truth = photo(stand_in("smpl") if on == "smpl" else None, CAMERA, 3, folder=tmp_path)
    body, examples = truth.body(), varied(truth)
    miss = {}
    for name in ("spec", "hmr-cf", "hmr-c", "spin"):
        terms = losses(body, KINDS[name], best_output(body, KINDS[name], examples), examples)
        assert terms["joints"] + terms["pose"] + terms["shape"] < 1e-10
        miss[name] = terms["keypoints"].sqrt().item()
    # A mirrored body is not quite the same body.
    assert max(miss["spec"], miss["hmr-cf"]) < (0.002 if on == "open" else 0.01)
    assert min(miss["hmr-c"], miss["spin"]) > 0.03


def test_a_varied_crop_keeps_its_pixels_keypoints_and_gravity_together(tmp_path):
    truth = photo(camera=CAMERA, count=1, folder=tmp_path)
    rows, columns = np.mgrid[:160, :240]
    x, y = truth.keypoints2d[0, 0, :2]
    spot = 200 * np.exp(-(np.square(columns - x) + np.square(rows - y)) / 8)
    write_picture(tmp_path / "a.png", np.repeat(spot[..., None], 3, 2).astype(np.uint8))
    examples = varied(truth)
    for crop, nose in zip(examples.crops, examples.keypoints[:, 0, :2], strict=True):
        moments = cv2.moments(crop[..., 0])
        assert np.array([moments["m10"], moments["m01"]]) / moments["m00"] == pytest.approx(
            48 + 48 * nose, abs=0.2
        )

    # Whatever is done to the crop, the body's joints stay as high in the world as they were.
    body, kind = truth.body(), KINDS["spec"]
    joints = from_pelvis(
        body, ("joint:head",), last(labelled_rotations(kind, examples)), last(examples.betas)
    )
    np.testing.assert_allclose(-joints[0, 1], truth.joints[0, 15, 1] - truth.joints[0, 0, 1], atol=1e-3)
    roll_deg = np.degrees(np.arcsin(-examples.cameras.R[:, 0, 1]))
    assert {-7, 7} < set(roll_deg.round(3))


def test_the_projection_is_that_of_equation_7(tmp_path):
    truth, cam = photo(camera=CAMERA, count=1, folder=tmp_path), np.array([0.8, 0.1, -0.2])
    examples = LabelledCrops(truth, truth.body(), str(tmp_path), 32).examples(np.arange(1))
    centre, side = truth.bbox[0, :2] + truth.bbox[0, 2:] / 2, 1.2 * truth.bbox[0, 2:].max()
    points = np.random.default_rng(0).normal(0, 0.3, (5, 3))
    R, focal, principal = plain_hmr.spec_rotation(*np.radians([16, -7])), CAMERA.K[1, 1], CAMERA.K[:2, 2]
    rows = {
        "spec": (R, focal, principal),
        "hmr-cfr": (R, focal, principal),
        "hmr-cf": (np.eye(3), focal, principal),
        "hmr-c": (np.eye(3), 5000, principal),
        "spin": (np.eye(3), 5000 * side / 224, centre),
    }
    for name, (R, focal, principal) in rows.items():
        seen = points @ R.T + plain_hmr.translation(cam, centre, side, focal, principal)
        pixels = principal + focal * seen[:, :2] / seen[:, 2:]
        ours = projected(KINDS[name], last(points[None]), last(cam[None]), examples)[..., 0]
        np.testing.assert_allclose(ours, (pixels - centre) / (side / 2), atol=1e-5, err_msg=name)


def small_task(folders, ratios=None):
    sets, body = read_sets(folders, None, 32, 0.5)
    return SpecTask(sets, ratios, body, starting_trunk("small"), kind="spec", batch_size=8)


def test_sets_are_drawn_by_their_ratios_and_never_from_held_out_pictures(scenes, tmp_path):
    fits = load_fits(scenes)
    fits.with_arrays(betas=np.where(fits.image[:, None] == "24.png", 9, 3 + 0 * fits.betas)).save(
        tmp_path / "fits.npz"
    )
    task = small_task([scenes, tmp_path], [1, 3])
    betas = np.concatenate([task.batch(step).betas[:, 0] for step in range(50)])
    assert np.mean(betas == 3) == pytest.approx(0.75, abs=0.06)
    assert betas.max() < 9


def test_a_resumed_run_equals_an_unbroken_one(scenes, tmp_path, monkeypatch):
    def stop(step, loss):
        if step == 2:
            raise KeyboardInterrupt

    schedule = Schedule(4, 1e-3, 3e-4, 1.0)
    whole = train(small_task([scenes]), schedule, tmp_path / "whole.ckpt", CPU)
    monkeypatch.setattr("smplifyx_cam.training.loop._SAVE_EVERY_S", 0)
    with pytest.raises(KeyboardInterrupt):
        train(small_task([scenes]), schedule, tmp_path / "broken.ckpt", CPU, on_step=stop)
    assert refused(run("models", "add", tmp_path / "broken.ckpt"), "unfinished")
    assert train(small_task([scenes]), schedule, tmp_path / "broken.ckpt", CPU) == whole
    with pytest.raises(ValueError, match="other steps"):
        train(small_task([scenes]), replace(schedule, steps=5), tmp_path / "broken.ckpt", CPU)


@pytest.mark.parametrize("kind", ["spec", "spin"])
def test_the_command_learns_and_its_checkpoint_fits_as_it_validated(scenes, tmp_path, kind):
    result = run("train-spec", scenes, *SMALL, "--kind", kind, "--steps", 80, "-o", tmp_path / "a.ckpt")
    assert result.status == 0, result.err
    errors = torch.load(tmp_path / "a.ckpt")["validation"]
    assert errors["W-MPJPE, turned"] < 0.8 * errors["mean pose's W-MPJPE"]

    truth = load_fits(scenes)[-2:]
    content = coco_content(truth.keypoints2d, (240, 160), per_image=2)
    content["images"][0]["file_name"] = "24.png"
    for person, box in zip(content["annotations"], truth.bbox, strict=True):
        person["bbox"] = box.tolist()
    assert run("models", "add", tmp_path / "a.ckpt").status == 0
    share = min(1, errors["PA-MPJPE"] / errors["mean pose's PA-MPJPE"])
    assert load_regressor(kind, CPU).card.error_share == pytest.approx(share)
    camera = ("--vfov-deg", 80, "--pitch-deg", 16, "--roll-deg", -7)
    options = ("--images", scenes / "images", *camera, "--no-refine", "--workers", 1, "-o", tmp_path / "out")
    assert run("label-coco", write_json(tmp_path / "a.json", content), *options).status == 0
    own, true = (fits.joints[:, :22] - fits.joints[:, :1] for fits in (load_fits(tmp_path / "out"), truth))
    assert 1000 * np.linalg.norm(own - true, axis=-1).mean() == pytest.approx(
        errors["W-MPJPE, turned"], rel=0.05
    )

    # Labels, a video's frames and a result with several views, all in one run.
    for name, make in (("video", clip), ("views", two_views)):
        (tmp_path / name).mkdir()
        make(folder=tmp_path / name).save(tmp_path / name / "fits.npz")
    sets = [tmp_path / name for name in ("out", "video", "views")]
    options = ("--min-quality", 0, "--kind", "hmr-cf", "--steps", 2, "-o", tmp_path / "b.ckpt")
    result = run("train-spec", *sets, *SMALL, *options)
    assert [line.split(": ")[1].split()[0] for line in result.out.splitlines()[:3]] == ["2", "18", "2"]
    assert "installed start hmr-cf" in run("models", "add", tmp_path / "b.ckpt").out


def test_fit_mtps_labels_lie_on_their_frames(tmp_path):
    body, random, size = open_body(), np.random.default_rng(0), (144, 256)
    torch.manual_seed(0)
    orbit = draw_orbit(body, draw_bodies(everyday_poses(), 1), random, 6).resized(size[0])
    write_clip(tmp_path / "walk.mp4", [np.full((256, 144, 3), 40 * n, np.uint8) for n in range(6)], 1)
    write_keypoints(tmp_path / "points", orbit.keypoints, size)
    write_lens(tmp_path / "grid.npz", orbit.camera[0])
    inputs = (tmp_path / "walk.mp4", "--keypoints", tmp_path / "points", "--calib", tmp_path / "grid.npz")
    result = run("fit-mtp", *inputs, "--no-contact", "--max-pictures", 0, "-o", tmp_path / "out")
    assert result.status == 0, result.err
    examples = read_sets([tmp_path / "out"], None, 32, 0.5)[0][0].examples(np.arange(6))
    np.testing.assert_allclose(examples.crops[:, 16, 16, 0], 40 * np.arange(6), atol=5)
    terms = losses(body, KINDS["spec"], best_output(body, KINDS["spec"], examples), examples)
    assert terms["keypoints"].sqrt() < 0.03


def test_mistakes_are_named(scenes, tmp_path):
    fits = load_fits(scenes)[:2]
    fits.with_arrays(input_root="").save(tmp_path / "blind.npz")
    fits.with_arrays(body_sha256="0").save(tmp_path / "other.npz")
    fits.with_arrays(quality=[0.1, 0.2]).save(tmp_path / "poor.npz")
    fits.with_arrays(input_root=str(tmp_path)).save(tmp_path / "resized.npz")
    write_picture(tmp_path / "0.png", np.zeros((80, 120, 3), np.uint8))
    (tmp_path / "taken.ckpt").write_text("mine")
    for arguments, cause in [
        ((tmp_path / "blind.npz",), "--images"),
        ((scenes, "--images", tmp_path), "are not in"),
        ((scenes, tmp_path / "other.npz"), "different bodies"),
        ((tmp_path / "poor.npz",), "--min-quality"),
        ((tmp_path / "resized.npz", "--workers", 1), "120x80, but its labels are for 240x160"),
        ((scenes, "--ratio", 1, "--ratio", 2), "once for each"),
        ((scenes, "--ratio", 0), "positive"),
        ((scenes, "--kind", "pare"), "Unknown kind"),
        ((scenes, "--backbone", tmp_path / "taken.ckpt"), "not a bottleneck ResNet"),
        ((scenes, "-o", tmp_path / "run"), "run.ckpt"),
        ((scenes, "-o", tmp_path / "taken.ckpt"), "not a run that can be resumed"),
    ]:
        result = run("train-spec", *SMALL, "--steps", 1, "-o", tmp_path / "a.ckpt", *arguments)
        assert refused(result, cause), result.err
    assert (tmp_path / "taken.ckpt").read_text() == "mine"
