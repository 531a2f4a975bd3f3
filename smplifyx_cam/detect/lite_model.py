"""One of Google's landmark models, on LiteRT."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.detect.crops import Patch, Region
from smplifyx_cam.errors import InputError


class LiteModel:
    """A network with one square RGB input in 0..1. Each thread that calls it gets its own interpreter."""

    def __init__(self, path: Path, outputs: tuple[str, ...], threads: int = 1) -> None:
        self._path, self._output_names, self._threads = path, outputs, threads
        self._local = threading.local()
        with _native_stderr_hidden():  # LiteRT announces its first interpreter, and has no switch for that.
            self.size = int(self._interpreter().get_input_details()[0]["shape"][1])

    def __call__(self, crop: NDArray[np.uint8]) -> list[NDArray[np.float32]]:
        """The outputs named at construction, without their batch axis."""
        interpreter = self._interpreter()
        np.multiply(crop, np.float32(1 / 255), out=interpreter.tensor(self._local.input)()[0])
        interpreter.invoke()
        return [interpreter.get_tensor(index)[0] for index in self._local.outputs]

    def in_region(self, rgb: NDArray[np.uint8], region: Region) -> list[NDArray[np.float32]]:
        return self(Patch.around(rgb, region, self.size).crop(region, self.size, border=cv2.BORDER_REPLICATE))

    def _interpreter(self) -> Any:
        if not hasattr(self._local, "interpreter"):
            try:
                from ai_edge_litert.interpreter import Interpreter
            except ImportError:
                raise InputError(
                    "The built-in detector needs ai-edge-litert, which has no build for Intel Macs; "
                    "run `smplifyx-cam models get mmpose`, or give --keypoints."
                ) from None
            try:
                interpreter = Interpreter(model_content=self._path.read_bytes(), num_threads=self._threads)
            except ValueError:
                raise InputError(
                    f"{self._path} is damaged; delete it, and it will be downloaded again."
                ) from None
            interpreter.allocate_tensors()
            indices = {output["name"]: output["index"] for output in interpreter.get_output_details()}
            self._local.input = interpreter.get_input_details()[0]["index"]
            self._local.outputs = [indices[name] for name in self._output_names]
            self._local.interpreter = interpreter
        return self._local.interpreter


@contextmanager
def _native_stderr_hidden() -> Iterator[None]:
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def sigmoid(logits: NDArray) -> NDArray:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)
