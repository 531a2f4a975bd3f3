"""MMPose's ONNX exports on onnxruntime: YOLOX for the boxes, RTMPose or RTMW for the points."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from smplifyx_cam.detect import PersonFinder
from smplifyx_cam.detect.crops import Patch, Region, resized
from smplifyx_cam.detect.leads import Lead, follow_boxes
from smplifyx_cam.detect.mmpose_files import POSE_LAYOUTS
from smplifyx_cam.errors import InputError
from smplifyx_cam.keypoints.checks import cleaned
from smplifyx_cam.keypoints.people import People, corners_to_boxes, largest_first

_MEAN, _STD = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], np.float32)
_BOX_PADDING, _BINS_PER_PIXEL = 1.25, 2
_CANVAS_GREY, _MIN_BOX_SCORE = 114, 0.3
_BATCH = 16


class Graph:
    """An ONNX network with one image input, (batch, 3, height, width)."""

    def __init__(self, content: bytes, name: str, device: str) -> None:
        providers: list = ["CPUExecutionProvider"]
        if device.startswith("cuda") and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": int(device.partition(":")[2] or 0)}))
        elif device.startswith("cuda"):
            print(f"{name} runs on the CPU; onnxruntime-gpu would run it on {device}.", file=sys.stderr)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # Its idle threads would spin, and take the cores from the work that follows each call.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers)
        except Exception as error:  # Its errors share no base class.
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{name} is damaged, or onnxruntime cannot run it: {cause}") from None
        self._name, self._inputs = name, self._session.get_inputs()
        self.outputs = {output.name for output in self._session.get_outputs()}

    @property
    def input_size(self) -> tuple[int, int]:
        """Width and height."""
        shape = self._inputs[0].shape if len(self._inputs) == 1 else []
        if len(shape) != 4 or shape[1] != 3 or not all(isinstance(side, int) for side in shape[2:]):
            raise InputError(f"{self._name} takes {shape}, not images of a fixed size; export it with one.")
        return shape[3], shape[2]

    def run(self, images: NDArray, *outputs: str) -> list[NDArray]:
        """`images` are (batch, height, width, 3), however many the network takes at once."""
        planes = np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)
        step = 1 if self._inputs[0].shape[0] == 1 else _BATCH
        batches = [
            self._session.run(outputs, {self._inputs[0].name: planes[start : start + step]})
            for start in range(0, len(planes), step)
        ]
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def pose_layout(self) -> str:
        """By a trial run, since exports leave the sizes of their outputs open."""
        width, height = self.input_size
        (x_bins,) = self.run(np.zeros((1, height, width, 3)), "simcc_x")
        if x_bins.shape[1:] not in [(count, _BINS_PER_PIXEL * width) for count in POSE_LAYOUTS]:
            raise InputError(
                f"{self._name} gives {x_bins.shape[1:]} bins; it is not RTMPose for 17, 26 or 133 points."
            )
        return POSE_LAYOUTS[x_bins.shape[1]]


class Yolox:
    def __init__(self, model: Path, device: str = "cpu") -> None:
        self._graph = Graph(model.read_bytes(), str(model), device)

    def person_boxes(self, rgb: NDArray[np.uint8]) -> NDArray[np.float32]:
        size, canvas_size = np.array(rgb.shape[1::-1]), np.array(self._graph.input_size)
        width, height = np.rint(size * (canvas_size / size).min()).clip(min=1).astype(int)
        canvas = np.full((1, *canvas_size[::-1], 3), _CANVAS_GREY, np.uint8)
        canvas[0, :height, :width] = resized(rgb, np.array([width, height]))[..., ::-1]
        detections, *labels = self._graph.run(canvas, "dets", *self._graph.outputs & {"labels"})
        kept = (detections[..., 4] > _MIN_BOX_SCORE) & (labels[0] == 0 if labels else True)
        corners = detections[kept][:, :4] * np.tile(size / (width, height), 2)
        boxes = corners_to_boxes(corners.clip(0, np.tile(size, 2))).astype(np.float32)
        return boxes[(boxes[:, 2:] >= 1).all(-1)]


class RtmPose:
    def __init__(self, name: str, model: Path, finder: PersonFinder, device: str = "cpu") -> None:
        self._graph, self._finder = Graph(model.read_bytes(), str(model), device), finder
        self.name, self.layout = name, self._graph.pose_layout()

    def detect(self, rgb: NDArray[np.uint8]) -> People:
        boxes = self._finder.person_boxes(rgb)
        return (
            self._in_boxes(rgb, largest_first(boxes)) if len(boxes) else People.of(np.zeros(0), self.layout)
        )

    def follow(self, rgb: NDArray[np.uint8], leads: Sequence[Lead]) -> list[Lead]:
        return follow_boxes(self._in_boxes, rgb, leads)

    def _in_boxes(self, rgb: NDArray[np.uint8], boxes: NDArray) -> People:
        width, height = self._graph.input_size
        regions = [
            Region(box[:2] + box[2:] / 2, _BOX_PADDING * max(box[2], box[3] * width / height))
            for box in boxes
        ]
        crops = [Patch.around(rgb, region, width, height).crop(region, width, height) for region in regions]
        bins = self._graph.run((np.stack(crops) - _MEAN) / _STD, "simcc_x", "simcc_y")
        in_crops = np.stack([axis.argmax(-1) for axis in bins], -1) / _BINS_PER_PIXEL
        points = [region.to_image(p, width, height) for region, p in zip(regions, in_crops, strict=True)]
        scores = np.minimum(*(axis.max(-1) for axis in bins))
        return People.of(cleaned(np.dstack([np.stack(points), scores])), self.layout, boxes)
