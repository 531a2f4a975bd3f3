"""Any 2D body model of MMPose's, through the user's own `mmpose` and `mmcv`.

An MMPose config is a Python program, and mmpose runs it. So this is used only when asked for by name.
"""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.detect import PersonFinder
from smplifyx_cam.detect.leads import Lead, follow_boxes, leads_of
from smplifyx_cam.errors import InputError
from smplifyx_cam.keypoints.checks import cleaned
from smplifyx_cam.keypoints.naming import standard_name
from smplifyx_cam.keypoints.people import People, boxes_around, largest_first
from smplifyx_cam.layouts import LIMB_POINTS, layout_for, point_names, take_points

_MIN_MEAN_SCORE = 0.3
"""Bottom-up models give a fixed number of candidates, most of them nobody."""


class MMPosePackage:
    def __init__(
        self, config: Path, checkpoint: Path, finder: Callable[[], PersonFinder], device: str
    ) -> None:
        for path in (config, checkpoint):
            if not path.is_file():
                raise InputError(f"{path} is not a file; give the detector as mmpose:CONFIG,CHECKPOINT.")
        try:
            from mmpose import apis
        except ImportError as error:
            raise InputError(
                f"mmpose cannot be imported ({error}); `models get mmpose` needs none."
            ) from None
        try:
            self._model = apis.init_model(str(config), str(checkpoint), device=device)
        except Exception as error:  # Whatever the config's own code raises.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"mmpose cannot load {config} with {checkpoint}: {cause}") from error
        by_id = self._model.dataset_meta["keypoint_id2name"]
        self._names = [standard_name(by_id[slot]) for slot in sorted(by_id)]
        if not set(self._names) & set(LIMB_POINTS):
            raise InputError(f"{config} is not a model of the human body.")
        self.name, self.layout = f"mmpose:{config.stem}", layout_for(self._names)
        self._finder = finder() if self._model.cfg.get("data_mode", "topdown") == "topdown" else None
        self._apis, self._lock = apis, threading.Lock()  # mmengine keeps global state.

    def detect(self, rgb: NDArray[np.uint8]) -> People:
        if self._finder is None:
            bgr = np.ascontiguousarray(rgb[..., ::-1])
            with self._lock:
                keypoints = self._keypoints(self._apis.inference_bottomup(self._model, bgr))
            keypoints = keypoints[keypoints[..., 2].sum(-1) >= _MIN_MEAN_SCORE * len(self._names)]
            return People.of(keypoints[np.argsort(-boxes_around(keypoints)[:, 2:].prod(-1))], self.layout)
        boxes = largest_first(self._finder.person_boxes(rgb))
        if not len(boxes):  # Given no box, mmpose would take the whole picture for a person.
            return People.of(np.zeros(0), self.layout)
        return self._in_boxes(rgb, boxes)

    def follow(self, rgb: NDArray[np.uint8], leads: Sequence[Lead]) -> list[Lead]:
        return (
            leads_of(self.detect(rgb)) if self._finder is None else follow_boxes(self._in_boxes, rgb, leads)
        )

    def _in_boxes(self, rgb: NDArray[np.uint8], boxes: NDArray) -> People:
        bgr = np.ascontiguousarray(rgb[..., ::-1])
        with self._lock:
            samples = self._apis.inference_topdown(self._model, bgr, boxes, bbox_format="xywh")
        return People.of(self._keypoints(samples), self.layout, boxes)

    def _keypoints(self, samples: list) -> NDArray[np.float32]:
        instances = [sample.pred_instances for sample in samples]
        keypoints = np.concatenate([np.dstack([i.keypoints[..., :2], i.keypoint_scores]) for i in instances])
        return take_points(cleaned(keypoints), self._names, point_names(self.layout))
