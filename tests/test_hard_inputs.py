"""Damaged, oversized and random input: a clear refusal or the right answer, and never a crash."""

import gzip
import io
import json
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy.spatial.transform import Rotation

from smplifyx_cam import Camera, InputError, fit_keypoints, load_fits
from smplifyx_cam.body.files import open_body
from smplifyx_cam.fitting.single_view import Fitter
from smplifyx_cam.io import archives
from smplifyx_cam.io.pickles import load_checkpoint, load_pickle
from smplifyx_cam.keypoints.coco import read_coco
from smplifyx_cam.photos.batch import MAX_PEOPLE
from smplifyx_cam.synthetic.protocol import draw_sample
from tests.commands import refused, run, write_json
from tests.people import everyday_poses
from tools.coco_files import coco_content

ARRAYS = {
    "big": np.arange(6, dtype=">f4").reshape(2, 3),
    "fortran": np.asfortranarray(np.arange(6).reshape(2, 3)),
    "text": np.array(["a", "bcd"]),
    "ragged": np.array([np.arange(2), np.arange(3)], object),
    "scalar": np.float32(1.5),
}


@pytest.fixture(scope="module")
def sample():
    return draw_sample(open_body(), everyday_poses(), 9)


@pytest.mark.parametrize("protocol", range(6))
def test_pickled_arrays_come_back_as_they_were(protocol):
    loaded = load_pickle(io.BytesIO(pickle.dumps(ARRAYS, protocol)), "a.pkl")
    np.testing.assert_equal(list(loaded.pop("ragged")), list(ARRAYS["ragged"]))
    np.testing.assert_equal(loaded, {key: value for key, value in ARRAYS.items() if key != "ragged"})


def mutants(content, count):
    random = np.random.default_rng(0)
    for _ in range(count):
        damaged = np.frombuffer(content, np.uint8).copy()
        places = random.integers(len(content), size=random.integers(1, 4))
        damaged[places] = random.choice(
            [random.integers(256), *damaged[random.integers(len(content), size=2)]]
        )
        yield damaged.tobytes()[: random.choice([len(content), random.integers(len(content))], p=[0.9, 0.1])]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["pickle 0", "pickle 2", "pickle 5", "torch", "legacy torch"])
def test_a_damaged_pickle_loads_or_is_refused_by_name(kind):
    if "torch" in kind:
        load, file = load_checkpoint, io.BytesIO()
        torch.save(
            {"w": torch.arange(6.0).view(2, 3).T}, file, _use_new_zipfile_serialization=kind == "torch"
        )
        content = file.getvalue()
    else:
        load, content = (
            load_pickle,
            pickle.dumps(ARRAYS | {"s": scipy.sparse.csc_matrix(np.eye(3))}, int(kind[-1])),
        )
    refusals = []
    for damaged in mutants(content, 1000):
        try:
            load(io.BytesIO(damaged), "a.pkl")
        except InputError as error:
            refusals.append(str(error))
    assert len(refusals) > 300
    assert all(refusal.startswith("a.pkl ") and "\n" not in refusal for refusal in refusals)


def test_a_pickle_cannot_pass_bytes_off_as_objects_or_fill_the_memory():
    class Forged:
        def __reduce__(self):
            build, arguments, _ = np.empty(0).__reduce__()
            return build, arguments, (1, (1,), np.dtype(object), False, b"\x41" * 8)

    with pytest.raises(InputError, match="cannot be read"):
        load_pickle(io.BytesIO(pickle.dumps(Forged())), "a.pkl")
    tracemalloc.start()
    assert load_pickle(io.BytesIO(b"K\7r" + struct.pack("<I", 2**26) + b"."), "a.pkl") == 7
    with pytest.raises(InputError, match="cut short"):
        load_pickle(io.BytesIO(pickle.BYTEARRAY8 + struct.pack("<Q", 2**28)), "a.pkl")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**20


def test_an_archive_that_inflates_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 2**20)
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b" " * 2**22))
    np.savez_compressed(tmp_path / "fits.npz", joints=np.zeros(2**20))
    assert refused(run("label-coco", tmp_path / "a.json.gz", "-o", tmp_path / "out"), "100 times its size")
    assert refused(run("report", tmp_path), "100 times its size")
    with zipfile.ZipFile(tmp_path / "fits.npz", "w") as archive, archive.open("joints.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f8", "fortran_order": False, "shape": (2**57,)}
        )
    assert refused(run("report", tmp_path), "memory")


def test_deep_nesting_is_refused(tmp_path, sample):
    (tmp_path / "deep.json").write_text('{"annotations": ' + "[" * 100_000)
    assert refused(run("label-coco", tmp_path / "deep.json", "-o", tmp_path / "out"), "nested too deeply")
    annotations = write_json(tmp_path / "a.json", coco_content(sample.keypoints))
    for option in ("--config", "--cameras", "--calib", "--eft"):
        result = run("label-coco", annotations, option, tmp_path / "deep.json", "-o", tmp_path / "out")
        assert refused(result, "deep.json")


def test_a_picture_past_the_limit_of_people_costs_only_itself(tmp_path, sample):
    content = coco_content(sample.keypoints[:1].repeat(MAX_PEOPLE + 2, 0), per_image=MAX_PEOPLE + 1)
    assert run("label-coco", write_json(tmp_path / "a.json", content), "-o", tmp_path / "out").status == 3
    assert load_fits(tmp_path / "out").status.tolist() == ["too_many_people"] * (MAX_PEOPLE + 1) + ["ok"]


def test_a_gpu_that_runs_out_of_memory_gets_smaller_batches(sample, monkeypatch):
    expected, fit_chunk = fit_keypoints(sample.keypoints, sample.camera), Fitter.fit_chunk

    def with_room_for_three(fitter, subjects, layout):
        if len(subjects.keypoints) > 3:
            raise torch.OutOfMemoryError
        return fit_chunk(fitter, subjects, layout)

    monkeypatch.setattr(Fitter, "fit_chunk", with_room_for_three)
    np.testing.assert_allclose(
        fit_keypoints(sample.keypoints, sample.camera).joints, expected.joints, atol=1e-3
    )


def respelt(value, random):
    """The same JSON with its keys in another order, and whole numbers as integers or floats."""
    if isinstance(value, dict):
        return {str(key): respelt(value[key], random) for key in random.permutation(list(value))}
    if isinstance(value, list):
        return [respelt(item, random) for item in value]
    is_whole = isinstance(value, int | float) and value == int(value)
    return (int, float)[random.integers(2)](value) if is_whole else value


@pytest.mark.parametrize("seed", range(8))
def test_annotations_read_the_same_however_they_were_saved(tmp_path, sample, seed):
    random, content = np.random.default_rng(seed), coco_content(sample.keypoints.round(), per_image=2)
    text = json.dumps(respelt(content, random), indent=[None, 2][seed % 2]).replace("\n", "\r\n")
    (tmp_path / "é a.json").write_text(text, encoding=["utf-8", "utf-8-sig"][seed // 4], newline="")
    clean, saved = read_coco(write_json(tmp_path / "a.json", content)), read_coco(tmp_path / "é a.json")
    np.testing.assert_array_equal(clean.keypoints, sample.keypoints.round())
    for name in ("keypoints", "boxes", "ids", "image_rows", "image_sizes"):
        np.testing.assert_array_equal(getattr(saved, name), getattr(clean, name))


@pytest.mark.parametrize("seed", range(4))
def test_moving_the_camera_moves_the_body_with_it(sample, seed):
    random, own = np.random.default_rng(seed), sample.camera
    yaw, shift = Rotation.from_rotvec([0, random.uniform(-3, 3), 0]).as_matrix(), random.normal(0, 5, 3)
    zoom = random.uniform(0.5, 3)
    K = own.K * [[zoom], [zoom], [1]]
    moved = Camera.from_opencv(
        round(1920 * zoom), round(1080 * zoom), K, own.R @ yaw.T, -own.R @ yaw.T @ shift
    )
    there = fit_keypoints(sample.keypoints * (zoom, zoom, 1), moved)
    here = fit_keypoints(sample.keypoints, own)
    np.testing.assert_allclose(there.joints, here.joints @ yaw.T + shift, atol=0.01)


def test_any_keypoints_at_all_give_a_finite_body_or_a_status():
    random = np.random.default_rng(0)
    spread = np.exp(random.uniform(-3, 12, (300, 1, 1)))
    keypoints = np.concatenate(
        [500 + spread * random.normal(size=(300, 17, 2)), random.random((300, 17, 1))], -1
    )
    keypoints[random.random((300, 17)) < random.random((300, 1))] = random.choice([0, np.nan, np.inf], 3)
    fits = fit_keypoints(keypoints, Camera.from_angles(1000, 1000, 60), collisions=True)
    assert 100 < fits.ok.sum() < 300
    assert np.isfinite(fits.joints[fits.ok]).all()
    assert np.isnan(fits.joints[~fits.ok]).all()
    assert np.median(fits.quality[fits.ok]) < 0.4
