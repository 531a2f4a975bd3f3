import json
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image

from smplifyx_cam import Camera, fit_images, load_fits
from smplifyx_cam.body.files import open_body
from smplifyx_cam.estimate import GivenCamera
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.metrics import centred_error_m
from smplifyx_cam.resources import ASSETS
from smplifyx_cam.run.folder import locked
from smplifyx_cam.synthetic.scenes import draw_scene
from tests.commands import refused, run, write_json
from tests.people import everyday_poses

CAMERA = Camera.from_angles(400, 300, 60, 14, -5)
KNOWN = ("--vfov-deg", 60, "--pitch-deg", 14, "--roll-deg", -5)
QUICK = ("--max-pictures", 0, "--max-meshes", 0, "--workers", 1)


@pytest.fixture(scope="module")
def scene():
    random = np.random.default_rng(1)
    drawn = draw_scene(open_body(), everyday_poses(), CAMERA, random, 2, "room", "body25", (0.4, 0.6))
    return drawn.photograph(CAMERA)


def openpose(keypoints):
    return {"people": [{"pose_keypoints_2d": person.ravel().tolist()} for person in keypoints]}


@pytest.fixture
def data(tmp_path, scene, monkeypatch):
    """Laid out as SMPLify-X's data folder."""
    rgb, truth = scene
    write_picture(tmp_path / "data/images/a.jpg", rgb)
    write_json(tmp_path / "data/keypoints/a_keypoints.json", openpose(truth.keypoints2d))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data"


def test_a_data_folder_gives_upright_bodies_and_every_promised_file(data, scene):
    result, out, truth = run("fit", data), data.parent / "data_fits", scene[1]
    assert result.status == 0
    assert "Fitted 2 of 2 people" in result.out
    fits, record = load_fits(out), json.loads((out / "run.json").read_text())
    assert (fits.camera.pitch_deg[0], fits.camera.roll_deg[0]) == pytest.approx((14, -5), abs=2)
    assert centred_error_m(fits.joints[:, :22], truth.joints[:, :22], [0]).max() < 0.08
    assert fits.floor_y == pytest.approx(truth.floor_y, rel=0.15)
    assert (record["used"]["body"], record["failures"]) == ("open", [])
    assert sorted(str(p.relative_to(out)) for p in out.rglob("[!.]*") if p.is_file()) == record["files"]
    np.testing.assert_allclose(
        trimesh.load(out / "meshes/a.jpg.1.ply", process=False).vertices, fits.vertices()[1], atol=1e-5
    )
    assert Image.open(out / "pictures/a.jpg.jpg").width > CAMERA.image_size[0]
    np.testing.assert_allclose(fit_images(data).joints, fits.joints, atol=1e-5)


def test_the_demo_goes_from_pixels_to_bodies():
    fits = fit_images(ASSETS / "demo")
    assert set(fits.image[fits.ok]) == {"astronaut.jpg", "room.jpg", "street.jpg"}
    trunk = fits.joints[:, 12] - fits.joints[:, 0]
    assert (trunk[:, 1] / np.linalg.norm(trunk, axis=1) > np.cos(np.radians(20))).all()


def test_bad_inputs_cost_only_themselves_and_the_exit_status_tells(data, scene):
    assert run("fit", data, *KNOWN, *QUICK, "-o", "clean").status == 0
    images, keypoints, people = data / "images", data / "keypoints", scene[1].keypoints2d
    for name, found in (
        ("cut", people),
        ("empty", people[:0]),
        ("zeros", 0 * people[:1]),
        ("unlisted", None),
    ):
        shutil.copy(images / "a.jpg", images / f"{name}.JPG")
        if found is not None:
            write_json(keypoints / f"{name}_keypoints.json", openpose(found))
    (images / "cut.JPG").write_bytes((images / "a.jpg").read_bytes()[:2000])
    assert run("fit", data, *KNOWN, *QUICK, "-o", "mixed").status == 3
    fits = load_fits("mixed")
    assert fits.status.tolist() == ["ok", "ok", "image_unreadable", "image_unreadable", "no_keypoints"]
    np.testing.assert_allclose(fits.joints[:2], load_fits("clean").joints, atol=1e-4)
    reasons = {
        f["input"]: f["reason"] for f in json.loads((data.parent / "mixed/run.json").read_text())["failures"]
    }
    assert reasons.keys() == {"cut.JPG", "empty.JPG", "zeros.JPG", "unlisted.JPG"}
    assert ("No people" in reasons["empty.JPG"], "no keypoints" in reasons["unlisted.JPG"]) == (True, True)
    nobody = run("fit", images / "empty.JPG", "--keypoints", keypoints, "-o", "none")
    assert (nobody.status, len(load_fits("none"))) == (1, 0)


def test_equal_stems_and_subfolders_keep_apart(data, scene):
    for name in ("a.png", "more/a.png"):
        write_picture(data / "images" / name, scene[0])
    shutil.rmtree(data / "keypoints")
    for name in ("a.jpg", "a.png", "more/a.png"):
        write_json(data / f"keypoints/{name}.json", openpose(scene[1].keypoints2d))
    assert run("fit", data, *KNOWN, "-o", data / "images/out").status == 0
    assert len(list((data / "images/out/pictures").rglob("*.jpg"))) == 3
    assert run("fit", data, *KNOWN, *QUICK, "-o", "second").status == 0
    assert len(load_fits("second")) == 6


def test_earlier_results_stay_unless_asked_and_overwriting_takes_only_ours(data):
    run("fit", data, *KNOWN, "-o", "out")
    out = data.parent / "out"
    before, own = (out / "fits.npz").read_bytes(), out / "pictures/notes.txt"
    own.write_text("mine")
    assert refused(run("fit", data, "-o", "out"), "--overwrite")
    assert refused(run("fit", data, "-o", "out", "--overwrite", "--config", "nothing"), "nothing")
    with locked(out):
        assert refused(run("fit", data, "-o", "out", "--overwrite"), "Another run")
    assert (out / "fits.npz").read_bytes() == before
    assert run("fit", data, *KNOWN, *QUICK, "-o", "out", "--overwrite", "--height", 1.5).status == 0
    assert load_fits(out).scale_source.tolist() == ["height"] * 2
    assert list((out / "pictures").iterdir()) == [own]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--focal-px", 29), "35 mm"),
        (("--layout", "h36m"), "Unknown keypoint layout"),
        (("--height", 178), "metres"),
        (("--body", "smplx"), "models add"),
        (("--betas", "1,2,x"), "ten numbers"),
        (("--shard", "5/4"), "I/N"),
    ],
)
def test_a_mistake_is_refused_in_one_line_before_any_result(data, options, cause):
    assert refused(run("fit", data, *options), cause)
    assert not (data.parent / "data_fits").exists()


def test_python_callers_hear_of_photos_that_gave_nothing(data):
    (data / "images/broken.jpg").write_bytes(b"not a picture")
    with pytest.warns(UserWarning, match=r"broken\.jpg"):
        fits = fit_images(data, camera=GivenCamera(vfov_deg=60))
    assert fits.camera.vfov_deg == pytest.approx([60, 60])
