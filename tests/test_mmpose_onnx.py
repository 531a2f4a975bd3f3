"""MMPose's ONNX path, on small graphs with the exports' inputs and outputs that really find coloured dots."""

import itertools
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import cv2
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from smplifyx_cam import model_store
from smplifyx_cam.cli.app import app
from smplifyx_cam.detect import for_photos, load_detector
from smplifyx_cam.detect.mmpose_files import OFFICIAL_ARCHIVES
from smplifyx_cam.detect.mmpose_onnx import RtmPose
from smplifyx_cam.errors import InputError

COLOURS = np.array(list(itertools.product((90, 170, 250), (0, 120, 240), (10, 130, 250))))
BLUE = (0, 0, 255)


def graph(text, **constants):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    for name, value in constants.items():
        value = np.asarray(value)
        value = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model.SerializeToString()


def dot_finder(count, batch="N"):
    """Point k is the disc of colour k, in RGB under ImageNet's normalisation."""
    colours = (np.resize(COLOURS, (count, 3)) - (123.675, 116.28, 103.53)) / (58.395, 57.12, 57.375)
    return graph(
        f"""dots (float[{batch},3,256,192] input) => (float[N,K,X] simcc_x, float[N,K,Y] simcc_y) {{
            wide = Unsqueeze(input, one)
            apart = Sub(wide, colours)
            distance = ReduceL2<axes=[2], keepdims=0>(apart)
            near = Sub(radius, distance)
            match = Relu(near)
            across = ReduceL2<axes=[2], keepdims=0>(match)
            down = ReduceL2<axes=[3], keepdims=0>(match)
            columns = Conv<group={count}, pads=[8,8]>(across, bell)
            rows = Conv<group={count}, pads=[8,8]>(down, bell)
            simcc_x = Resize<mode="linear", coordinate_transformation_mode="asymmetric">(columns, , twice)
            simcc_y = Resize<mode="linear", coordinate_transformation_mode="asymmetric">(rows, , twice)
        }}""",
        one=[1], colours=colours[..., None, None], radius=0.3, twice=[1.0, 1, 2],
        bell=np.tile(np.hanning(17) / 8, (count, 1, 1)),
    )  # fmt: skip


def blue_box_finder():
    """The bounds of what is blue in raw BGR, beside a weak box and one of another class."""
    return graph(
        """boxes (float[1,3,416,416] input) => (float[1,N,5] dets, int64[1,N] labels) {
            apart = Sub(input, blue)
            distance = ReduceL2<axes=[0,1], keepdims=0>(apart)
            near = Less(distance, radius)
            match = Cast<to=1>(near)
            columns = ReduceMax<axes=[0], keepdims=0>(match)
            rows = ReduceMax<axes=[1], keepdims=0>(match)
            left = ArgMax(columns)
            top = ArgMax(rows)
            right = ArgMax<select_last_index=1>(columns)
            bottom = ArgMax<select_last_index=1>(rows)
            whole = Concat<axis=0>(left, top, right, bottom)
            corners = Cast<to=1>(whole)
            score = ReduceMax(rows)
            flat = Concat<axis=0>(corners, score, others)
            dets = Reshape(flat, shape)
            labels = Identity(classes)
        }""",
        blue=np.array(BLUE[::-1], float)[:, None, None], radius=40.0, shape=[1, 3, 5], classes=[[0, 0, 1]],
        others=[0, 0, 50, 50, 0.1, 0, 0, 50, 50, 0.9],
    )  # fmt: skip


def draw_person(picture, box, count, radius):
    x, y, width, height = box
    picture[y : y + height, x : x + width] = BLUE
    dots = np.array([(x + width * (1 + k % 4) // 5, y + height * (1 + k // 4) // 8) for k in range(count)])
    for dot, colour in zip(dots.tolist(), COLOURS.tolist(), strict=False):
        cv2.circle(picture, dot, radius, colour, -1)
    return dots


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "home"


@pytest.fixture
def mirror(tmp_path):
    for name, model in zip(
        OFFICIAL_ARCHIVES, (blue_box_finder(), dot_finder(26), dot_finder(133)), strict=True
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("20230928/onnx/model/end2end.onnx", model)
            archive.writestr("20230928/onnx/model/pipeline.json", "{}")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def get_mmpose(url):
    return CliRunner().invoke(app, ["models", "get", "mmpose", "--mirror", url])


@pytest.mark.parametrize("scale", [1, 6])
def test_downloaded_models_become_the_default_and_find_the_dots(mirror, scale):
    assert get_mmpose(mirror).exit_code == 0
    detector = load_detector()
    assert (detector.name, detector.layout) == ("mmpose-halpe26", "halpe26")
    assert load_detector(for_photos(None)).name == for_photos("mmpose") == "mmpose-wholebody133"
    picture, box = np.zeros((360 * scale, 640 * scale, 3), np.uint8), scale * np.array([400, 60, 150, 260])
    assert len(detector.detect(picture)) == 0

    dots = draw_person(picture, box, 25, radius=5 * scale)
    people = detector.detect(picture)
    assert_allclose(people.boxes, [box], atol=4 * scale)
    errors = people.keypoints[0, :25, :2] - dots
    assert np.abs(errors).max() < 2 * scale and np.abs(errors.mean(0)).max() < 0.5 * scale
    assert (people.keypoints[0, :25, 2] > 0.3).all() and people.keypoints[0, 25, 2] == 0


@pytest.mark.parametrize("batch", ["N", 1])
def test_a_crowd_is_run_in_batches_and_keeps_its_order(tmp_path, batch):
    class Finder:
        def person_boxes(self, rgb):
            return boxes.astype(np.float32)

    picture = np.zeros((200, 3600, 3), np.uint8)
    boxes = np.array([(200 * n + 50, 20, 100, 120 + n) for n in range(18)])
    dots = [draw_person(picture, box, 17, radius=3) for box in boxes]
    (tmp_path / "pose.onnx").write_bytes(dot_finder(17, batch))
    people = RtmPose("dots", tmp_path / "pose.onnx", Finder()).detect(picture)
    assert_allclose(people.keypoints[..., :2], dots[::-1], atol=1.5)


@pytest.mark.parametrize(("damage", "cause"), [("missing", "404"), ("cut", "cut short")])
def test_a_failed_download_names_the_cause_and_installs_nothing_of_it(mirror, tmp_path, home, damage, cause):
    archive = tmp_path / OFFICIAL_ARCHIVES[1]
    archive.unlink() if damage == "missing" else archive.write_bytes(archive.read_bytes()[:500])
    error = get_mmpose(mirror).exception
    assert isinstance(error, InputError) and cause in str(error)
    assert [path.name for path in (home / "mmpose").iterdir()] == ["yolox.onnx"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (dot_finder(21), "not RTMPose for 17, 26 or 133"),
        (dot_finder(17)[:300], "damaged"),
        (graph("other (float[1] x) => (float[1] y) { y = Relu(x) }"), "no model that"),
    ],
    ids=["hand", "cut", "other"],
)
def test_other_networks_are_refused(tmp_path, content, cause):
    (tmp_path / "end2end.onnx").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        model_store.add(tmp_path / "end2end.onnx")


@pytest.mark.parametrize(
    ("name", "cause"), [("mmpose", "models get mmpose"), ("mmpose:a.py,a.pth", "not a file")]
)
def test_a_detector_that_is_not_there_says_how_to_get_it(name, cause):
    with pytest.raises(InputError, match=cause):
        load_detector(name)
