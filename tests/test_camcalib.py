import io
import os
import pickle
import sys
import types

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import save_file
from typer.testing import CliRunner

from smplifyx_cam import Camera, InputError, estimate_camera, model_store
from smplifyx_cam.cli.app import app
from smplifyx_cam.io.images import write_picture
from smplifyx_cam.io.pickles import load_checkpoint, load_pickle
from smplifyx_cam.networks.camcalib import CamCalib
from smplifyx_cam.networks.resnet import ResNet
from smplifyx_cam.training.camcalib import LOSSES, CamCalibTask
from smplifyx_cam.training.loop import Schedule, train
from smplifyx_cam.training.panorama_crops import PanoramaCrops
from tests.test_estimate_camera import BLANK, sticks

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def nothing_installed(tmp_path, monkeypatch):
    monkeypatch.setenv("SMPLIFYX_CAM_HOME", str(tmp_path / "home"))


@pytest.fixture
def panoramas(tmp_path):
    """Their brightness is their latitude."""
    latitude = np.linspace(255, 0, 256).round().astype(np.uint8)
    paths = [tmp_path / f"panoramas/{index}.png" for index in range(3)]
    for path in paths:
        write_picture(path, np.tile(latitude[:, None, None], (1, 512, 3)))
    return paths


def tiny_trunk():
    torch.manual_seed(0)
    return ResNet((1, 1, 1, 1), width=4)


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def released_layout(path, monkeypatch, zipped=True):
    """As Lightning saves it, with heads that always choose the bins 110, 170 and 127.5."""
    config = types.ModuleType("yacs")
    config.CfgNode = type("CfgNode", (dict,), {"__module__": "yacs"})
    monkeypatch.setitem(sys.modules, "yacs", config)
    state = CamCalib(tiny_trunk()).state_dict(prefix="model.")
    for name, bins in (("vfov", [110]), ("pitch", [170]), ("roll", [127, 128])):
        state[f"model.fc_{name}.weight"].zero_()
        state[f"model.fc_{name}.bias"].zero_()[bins] = 50
    extras = {
        "hyper_parameters": config.CfgNode(lr=1),
        "callbacks": {RunsCode: RunsCode(path.parent / "ran")},
    }
    torch.save({"state_dict": state} | extras, path, _use_new_zipfile_serialization=zipped)
    return path


@pytest.mark.parametrize("zipped", [True, False])
def test_the_released_layout_installs_without_running_code_and_decodes(tmp_path, monkeypatch, zipped):
    with pytest.raises(InputError, match="not installed"):
        estimate_camera(BLANK, method="camcalib")
    (added,), _ = model_store.add(
        released_layout(tmp_path / "camcalib_sa_biased_l2.ckpt", monkeypatch, zipped)
    )
    assert (added.part, added.name) == ("camera", "camcalib")
    assert not (tmp_path / "ran").exists()
    picture = sticks(Camera.from_angles(320, 240, 60, 15, 2))
    alone = estimate_camera(picture, method="camcalib").camera
    expected = np.degrees([0.2617 + (2.1 - 0.2617) * 110 / 255, -0.6 + 1.2 * 170 / 255, 0])
    assert_allclose([alone.vfov_deg, alone.pitch_deg, alone.roll_deg], expected, atol=1e-3)
    fused = estimate_camera(picture)
    assert fused.source == "camcalib+lines"
    assert fused.camera.pitch_deg == pytest.approx(15, abs=1)
    assert estimate_camera(BLANK).source == "prior"


@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoints_read_as_torch_reads_them(zipped):
    base = torch.arange(24.0).reshape(4, 6)
    tensors = [
        base,
        base.T[1:, ::2],
        base.bfloat16(),
        base.long(),
        torch.nn.Parameter(base),
        base[0, 1],
        base[:0],
    ]
    file = io.BytesIO()
    torch.save(tensors, file, _use_new_zipfile_serialization=zipped)
    for found, tensor in zip(load_checkpoint(io.BytesIO(file.getvalue()), "a"), tensors, strict=True):
        assert_array_equal(found, tensor.detach().float())
    with pytest.raises(InputError, match="cut short"):
        load_checkpoint(io.BytesIO(file.getvalue()[:-20]), "a")


def test_a_plain_pickle_may_hold_tensors_but_no_code(tmp_path):
    assert_array_equal(load_pickle(io.BytesIO(pickle.dumps({"a": torch.arange(3)})), "a")["a"], [0, 1, 2])
    with pytest.raises(InputError, match="mkdir"):
        load_pickle(io.BytesIO(pickle.dumps(RunsCode(tmp_path / "ran"))), "a")


def test_losses_are_the_paper_s():
    logits = torch.zeros(1, 3, 256)  # the expectation is 0
    too_wide, too_narrow = torch.tensor([[-0.5, 0.2, 0.1]]), torch.tensor([[0.5, 0.2, 0.1]])
    assert_allclose(LOSSES["l2"](logits, too_narrow), 0.30, atol=1e-6)
    assert_allclose(LOSSES["biased-l2"](logits, too_wide), 0.30, atol=1e-6)
    assert_allclose(LOSSES["biased-l2"](logits, too_narrow), 0.25 / 1.25 + 0.05, atol=1e-6)
    logits[0, :, 255] = np.log(255)
    assert_allclose(LOSSES["kl"](logits, torch.ones(1, 3)), 3 * np.log(2), atol=1e-5)


def test_crops_show_the_latitudes_that_their_labels_say(panoramas):
    crops, labels = PanoramaCrops(panoramas, 48).draw(np.random.default_rng(0), 24)
    height, width = crops.shape[1:3]
    x, y = np.meshgrid(np.arange(width) - (width - 1) / 2, np.arange(height) - (height - 1) / 2)
    for crop, (vfov, pitch, roll) in zip(crops, labels, strict=True):
        rays = np.stack([x, y, np.full_like(x, height / 2 / np.tan(vfov / 2))], -1)
        down = [-np.sin(roll) * np.cos(pitch), np.cos(roll) * np.cos(pitch), np.sin(pitch)]
        latitude = -np.arcsin(rays @ down / np.linalg.norm(rays, axis=-1))
        assert_allclose(crop[..., 0], 255 * (0.5 + latitude / np.pi), atol=2)


def test_a_resumed_run_equals_an_unbroken_one(panoramas, tmp_path, monkeypatch):
    def run(name, stop_at=None, batch_size=4):
        def on_step(step, loss):
            seen.append(step)
            if step == stop_at:
                raise KeyboardInterrupt

        task = CamCalibTask(panoramas, tiny_trunk(), loss="kl", short_side=32, batch_size=batch_size)
        seen = []
        return train(task, Schedule(5, 1e-2), tmp_path / name, CPU, on_step=on_step), seen

    monkeypatch.setattr("smplifyx_cam.training.loop._SAVE_EVERY_S", -1)
    with pytest.raises(KeyboardInterrupt):
        run("a.ckpt", stop_at=3)
    with pytest.raises(InputError, match="unfinished"):
        model_store.add(tmp_path / "a.ckpt")
    with pytest.raises(InputError, match="batch_size"):
        run("a.ckpt", batch_size=8)
    assert run("a.ckpt") == (run("b.ckpt")[0], [4, 5])


def test_the_command_learns_pitch_and_its_checkpoint_installs(panoramas, tmp_path):
    save_file(tiny_trunk().state_dict(), tmp_path / "trunk.safetensors")
    options = f"--backbone {tmp_path}/trunk.safetensors --steps 60 --short-side 32 --batch-size 8"
    command = [
        "train-camcalib",
        str(panoramas[0].parent),
        "-o",
        str(tmp_path / "a.ckpt"),
        "--learning-rate",
        "0.01",
    ]
    assert CliRunner().invoke(app, command + options.split()).exit_code == 0
    validation = torch.load(tmp_path / "a.ckpt")["validation"]
    assert validation["error_deg"][1] < 0.7 * validation["constant_error_deg"][1]
    model_store.add(tmp_path / "a.ckpt")
    assert estimate_camera(sticks(Camera.from_angles(320, 240, 60)), method="camcalib").source == "camcalib"
