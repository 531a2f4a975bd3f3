"""Against real MMPose with random weights. Skipped unless mmpose is installed: see docs/keypoints.md."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from smplifyx_cam.detect.mmpose_onnx import RtmPose
from smplifyx_cam.detect.mmpose_package import MMPosePackage
from smplifyx_cam.io.images import read_photo
from smplifyx_cam.resources import ASSETS

pytestmark = pytest.mark.skipif(find_spec("mmpose") is None, reason="mmpose is not installed")


class Finder:
    def person_boxes(self, rgb):
        """One tall, one wide and one at the edge, none so large that our crop is smoothed first."""
        return np.array([[150, 20, 160, 260], [120, 200, 210, 110], [0, 300, 90, 200]], np.float32)


@pytest.fixture(autouse=True)
def importable_mmpose(monkeypatch):
    """Stand in for the compiled parts that do not build against today's torch and NumPy."""
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    if "xtcocotools" not in sys.modules and find_spec("xtcocotools") is None:
        for part in ("", ".coco", ".cocoeval", ".mask"):
            sys.modules[f"xtcocotools{part}"] = importlib.import_module(f"pycocotools{part}")
    if "mmcv._ext" not in sys.modules and find_spec("mmcv._ext") is None:
        sys.modules["mmcv._ext"] = MagicMock(__spec__=ModuleSpec("mmcv._ext", MagicMock()))


def random_model(folder, config_name):
    """A config without test-time flipping, which exports lack, and a checkpoint that responds to its input."""
    import mmpose
    from mmengine import Config
    from mmpose.apis import init_model

    config = Config.fromfile(next(Path(mmpose.__file__).parent.rglob(config_name)))
    config.model.test_cfg.flip_test = False
    config.model.test_cfg.score_thr = 0
    config.dump(folder / "config.py")
    torch.manual_seed(0)
    model = init_model(config, device="cpu")
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    pixels = torch.tensor(read_photo(ASSETS / "demo" / "astronaut.jpg").rgb).permute(2, 0, 1)
    pixels = (pixels - model.data_preprocessor.mean) / model.data_preprocessor.std
    with torch.no_grad():
        model.train().extract_feat(torch.stack([pixels[:, n : n + 256, n : n + 192] for n in (0, 100, 200)]))
    torch.save(
        {"state_dict": model.state_dict(), "meta": {"dataset_meta": model.dataset_meta}}, folder / "model.pth"
    )
    return model.eval()


@pytest.mark.parametrize(
    ("config", "layout"),
    [
        ("rtmpose-t_8xb256-420e_coco-256x192.py", "coco17"),
        ("rtmpose-t_8xb1024-700e_body8-halpe26-256x192.py", "halpe26"),
        ("rtmw-m_8xb1024-270e_cocktail14-256x192.py", "wholebody133"),
    ],
)
def test_our_onnx_path_and_mmposes_own_give_the_same_points(tmp_path, config, layout):
    torch.onnx.export(
        random_model(tmp_path, config),
        (torch.zeros(1, 3, 256, 192), None),
        tmp_path / "end2end.onnx",
        input_names=["input"],
        output_names=["simcc_x", "simcc_y"],
        dynamic_axes={"input": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    rgb = read_photo(ASSETS / "demo" / "astronaut.jpg").rgb
    theirs = MMPosePackage(tmp_path / "config.py", tmp_path / "model.pth", Finder, "cpu").detect(rgb)
    ours = RtmPose("export", tmp_path / "end2end.onnx", Finder()).detect(rgb)
    assert theirs.layout == ours.layout == layout and (theirs.keypoints[..., 2] > 0).all()
    # Random weights give flat responses, whose peak a rounding difference can move anywhere.
    same = np.abs(ours.keypoints - theirs.keypoints)[..., :2].max(-1) < 0.01
    assert same.mean() > 0.95
    assert_allclose(ours.keypoints[..., 2], theirs.keypoints[..., 2], rtol=1e-3)


def test_a_bottom_up_model_needs_no_boxes(tmp_path, monkeypatch):
    from mmpose.apis import inference_bottomup

    monkeypatch.setattr("smplifyx_cam.detect.mmpose_package._MIN_MEAN_SCORE", 0)
    model = random_model(tmp_path, "rtmo-s_8xb32-600e_coco-640x640.py")
    photo = ASSETS / "demo" / "astronaut.jpg"
    theirs = inference_bottomup(model, str(photo))[0].pred_instances.keypoints
    ours = MMPosePackage(tmp_path / "config.py", tmp_path / "model.pth", None, "cpu").detect(
        read_photo(photo).rgb
    )
    assert ours.layout == "coco17" and len(ours) == len(theirs) > 0
    assert_allclose(np.sort(ours.keypoints[..., :2], 0), np.sort(theirs, 0), atol=0.01)
