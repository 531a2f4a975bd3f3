"""The built-in detector with its real models, which the first run downloads as it would for a user."""

import hashlib
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

from smplifyx_cam import fit_images
from smplifyx_cam.cli.app import app
from smplifyx_cam.cli.options import EXIT_NONE, EXIT_SOME
from smplifyx_cam.detect import downloads, for_photos, load_detector
from smplifyx_cam.detect.crops import Patch, Region
from smplifyx_cam.detect.detr import Detr
from smplifyx_cam.errors import InputError
from smplifyx_cam.io.images import read_photo, write_picture
from smplifyx_cam.keypoints import open_keypoints
from smplifyx_cam.keypoints.coco import read_coco
from smplifyx_cam.layouts import LAYOUTS, take_points
from smplifyx_cam.networks.resnet import ResNet, imagenet_input
from smplifyx_cam.resources import ASSETS
from tools.benchmark_detector import score_image

ASTRONAUT = ASSETS / "demo" / "astronaut.jpg"
FACE = {"right_eye": (203, 101), "left_eye": (247, 104), "nose": (224, 126)}
"""Read off the picture."""


@pytest.fixture(scope="module")
def detector():
    return load_detector("builtin")


@pytest.fixture(scope="module")
def astronaut():
    return read_photo(ASTRONAUT).rgb


def points(people, *names):
    return take_points(people.keypoints, LAYOUTS[people.layout], names)


def test_detr_agrees_with_transformers(astronaut):
    detr = Detr(downloads.detr_weights(), dtype=torch.float32)
    logits, boxes = detr.forward(imagenet_input(astronaut[None, :, :416]))
    # DetrForObjectDetection of transformers 5.27 on the same pixels.
    assert logits[0].softmax(-1)[:, 1].argmax() == 71
    assert_allclose(logits[0, 71].softmax(-1)[1], 0.9982, atol=5e-4)
    assert_allclose(boxes[0, 71], [0.4596, 0.5119, 0.8258, 0.9725], atol=5e-4)


def test_a_trunk_rebuilt_from_its_weights_and_folded_computes_the_same():
    torch.manual_seed(0)
    trunk, images = ResNet((1, 2, 1, 3), width=4), torch.randn(2, 3, 64, 96)
    trunk(3 * images + 1)  # Moves the batch norms' statistics off their defaults.
    state = {f"backbone.{name}": value for name, value in trunk.eval().state_dict().items()}
    folded = ResNet.from_state_dict(state, "backbone.").folded()
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    torch.testing.assert_close(folded(images), trunk(images), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("side", [100, 900])
def test_a_crops_pixels_map_back_to_where_they_came_from(side):
    picture = np.zeros((1000, 1200, 3), np.uint8)
    cv2.circle(picture, (620, 480), side // 10, (255, 255, 255), -1)
    region = Region(np.array([600.0, 500.0]), side, angle=0.7)
    crop = Patch.around(picture, region, 96, 128).crop(region, 96, 128)[..., 0]
    centre = (np.indices(crop.shape)[::-1] * crop).sum((1, 2)) / crop.sum()
    assert_allclose(region.to_image(centre, 96, 128), [620, 480], atol=0.3)


@pytest.mark.parametrize("scale", [1, 5])
def test_the_astronaut_is_found_at_any_size(detector, astronaut, scale):
    people = detector.detect(cv2.resize(astronaut, None, fx=scale, fy=scale))
    assert len(people) == 1
    assert_allclose(points(people, *FACE)[0, :, :2] / scale, list(FACE.values()), atol=6)
    left, right, ankle = points(people, "left_shoulder", "right_shoulder", "left_ankle")[0]
    assert left[0] > 250 * scale > 150 * scale > right[0] and min(left[2], right[2]) > 0.4
    assert ankle[2] == 0


def test_two_people_come_largest_first_and_threads_agree(detector, astronaut):
    picture = np.full((512, 900, 3), 127, np.uint8)
    picture[:, 388:], picture[256:, :256] = astronaut, cv2.resize(astronaut, (256, 256))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(detector.detect, [picture, picture])
    assert_allclose(points(first, "nose")[:, 0, :2], [(388 + 224, 126), (112, 256 + 63)], atol=8)
    assert_allclose(first.keypoints, second.keypoints, atol=0.1)


@pytest.mark.parametrize("shape", [(240, 320), (1, 1), (3, 4000)])
def test_an_empty_picture_has_nobody(detector, shape):
    assert detector.detect(np.full((*shape, 3), 90, np.uint8)).keypoints.shape == (0, 33, 3)


@pytest.fixture(scope="module")
def whole_body():
    return load_detector(for_photos(None))


def test_photos_get_a_face_by_default_in_the_order_of_the_68_points(whole_body, astronaut):
    people = whole_body.detect(astronaut)
    face = people.keypoints[0, 23:91, :2]
    assert_allclose([face[36:42].mean(0), face[42:48].mean(0), face[30]], list(FACE.values()), atol=6)
    for left_to_right in (face[2:15], face[17:27], face[31:36], face[48:55], face[60:65]):
        assert (np.diff(left_to_right[:, 0]) > 0).all()
    assert (np.diff(face[[27, 28, 29, 30, 33, 51, 62, 66, 57, 8], 1]) > 0).all()


def test_the_astronaut_is_fitted_with_her_smile():
    fits = fit_images(ASTRONAUT, camera_method="metadata")
    inner = slice(40, 91)
    seen, fitted = fits.keypoints2d[0, inner, :2], fits.camera.project(fits.keypoints3d)[0, inner]
    assert np.linalg.norm(fitted - seen, axis=-1).mean() < 0.06 * np.ptp(seen, axis=0).max()
    assert fits.expression[0, 0] > 0.5  # the open body's first expression


def test_large_labelled_people_and_their_hands_are_found(whole_body, real_data):
    coco = read_coco(real_data / "coco/annotations/person_keypoints_with_images.json")
    clear = (coco.boxes[:, 2:].max(-1) >= 300) & ((coco.keypoints[..., 2] == 1).sum(-1) >= 13)
    scores, hand_errors = [], []
    for image in np.unique(coco.image_rows[clear])[:6]:
        people = whole_body.detect(read_photo(real_data / "coco/images" / coco.images.file_names[image]).rgb)
        sizes, oks, _ = score_image(coco, image, people)
        scores.append(oks[sizes.argmax()])
        labelled = coco.keypoints[coco.image_rows == image]
        for side, slot in (("left", 9), ("right", 10)):
            for root in points(people, f"{side}_hand_root")[:, 0]:
                if root[2]:
                    hand_errors.append(np.linalg.norm(labelled[:, slot, :2] - root[:2], axis=-1).min())
    assert np.median(scores) > 0.7
    assert len(hand_errors) >= 3 and np.median(hand_errors) < 12


def run_detect(*args):
    return CliRunner().invoke(app, ["detect", "--detector", "builtin", "--device", "cpu", *map(str, args)])


def test_detect_writes_what_reads_back_and_a_bad_photo_costs_only_itself(tmp_path, detector, astronaut):
    photos, out = tmp_path / "photos", tmp_path / "out"
    write_picture(photos / "[red]" / "a.png", np.zeros((40, 60, 3), np.uint8))
    shutil.copy(ASTRONAUT, photos / "[red]" / "a.JPG")
    (photos / "[bold]bad.jpg").write_text("not a photo")

    result = run_detect(photos, "-o", out)
    assert result.exit_code == EXIT_SOME and "[bold]bad.jpg is damaged" in result.output
    source = open_keypoints(out, None, ["[red]/a.JPG", "[red]/a.png"])
    assert_array_equal(
        source.people("[red]/a.JPG", (512, 512)).keypoints, detector.detect(astronaut).keypoints
    )
    assert len(source.people("[red]/a.png", (60, 40))) == 0

    earlier = out / "[red]" / "a.png.json"
    earlier.write_text("edited")
    assert "--overwrite" in str(run_detect(photos, "-o", out).exception)
    assert "done before: 2" in run_detect(photos, "-o", out, "--resume").output
    assert earlier.read_text() == "edited"
    assert run_detect(photos / "[red]" / "a.png", "-o", earlier.parent, "--overwrite").exit_code == 0
    assert json.loads(earlier.read_text())["image_size"] == [60, 40]
    assert run_detect(photos / "[bold]bad.jpg", "-o", out).exit_code == EXIT_NONE


@pytest.fixture
def pinned(tmp_path, monkeypatch):
    monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(tmp_path))
    return downloads.PinnedFile("model.bin", 7, hashlib.sha256(b"weights").hexdigest())


def test_runs_that_start_together_download_once(pinned):
    fetches = []

    def fetch(folder):
        fetches.append(folder)
        time.sleep(0.1)
        (folder / pinned.name).write_bytes(b"weights")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: downloads.install([pinned], fetch, "a model"), range(3)))
    assert len(fetches) == 1 and pinned.path.read_bytes() == b"weights"


def test_a_wrong_or_broken_off_download_leaves_nothing(pinned, tmp_path):
    def break_off(folder):
        (folder / pinned.name).write_bytes(b"wei")
        raise ConnectionError("reset by peer")

    with pytest.raises(InputError, match="reset by peer"):
        downloads.install([pinned], break_off, "a model")
    with pytest.raises(InputError, match="wrong SHA-256"):
        downloads.install([pinned], lambda folder: (folder / pinned.name).write_bytes(b"WEIGHTS"), "a model")
    assert not list(tmp_path.rglob(pinned.name))
