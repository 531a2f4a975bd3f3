"""The container of binary glTF 2.0: a JSON document and the arrays that it points into."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from smplifyx_cam.io.atomic import atomic_write

VERTICES, INDICES = 34962, 34963
_COMPONENTS = {"|u1": 5121, "<u4": 5125, "<f4": 5126}
_TYPES = {(): "SCALAR", (2,): "VEC2", (3,): "VEC3", (4,): "VEC4", (4, 4): "MAT4"}


class Glb:
    def __init__(self) -> None:
        self.document: dict[str, Any] = {"asset": {"version": "2.0", "generator": "smplifyx-cam"}}
        self._binary = bytearray()
        self._animation: dict[str, list] = {"samplers": [], "channels": []}

    def add(self, kind: str, **fields: Any) -> int:
        """Append to one of the document's lists, and return the index."""
        self.document.setdefault(kind, []).append(fields)
        return len(self.document[kind]) - 1

    def array(self, values: ArrayLike, target: int | None = None, dtype: str = "<f4") -> int:
        """An accessor. `target` is VERTICES or INDICES for what a mesh draws with."""
        values = np.ascontiguousarray(values, dtype)
        place = {"byteOffset": len(self._binary), "byteLength": values.nbytes}
        self._binary += values.tobytes() + bytes(-values.nbytes % 4)
        flat = values.reshape(len(values), -1)
        return self.add(
            "accessors",
            bufferView=self.add("bufferViews", buffer=0, **place, **({"target": target} if target else {})),
            componentType=_COMPONENTS[values.dtype.str],
            type=_TYPES[values.shape[1:]],
            count=len(values),
            min=flat.min(0).tolist(),
            max=flat.max(0).tolist(),
        )

    def animate(
        self, node: int, path: str, times: int, values: NDArray, interpolation: str = "LINEAR"
    ) -> None:
        """`times` is an accessor. A channel that stays at the node's own value is left out."""
        if np.ptp(values, axis=0).max() < 1e-6:
            return
        output = self.array(values.ravel() if path == "weights" else values)
        samplers, channels = self._animation["samplers"], self._animation["channels"]
        channels.append({"sampler": len(samplers), "target": {"node": node, "path": path}})
        samplers.append({"input": times, "output": output, "interpolation": interpolation})

    def write(self, path: Path) -> None:
        document = self.document | {"buffers": [{"byteLength": len(self._binary)}]}
        if self._animation["channels"]:
            document["animations"] = [{"name": "fit", **self._animation}]
        text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
        text += b" " * (-len(text) % 4)
        with atomic_write(path) as file:
            file.write(struct.pack("<4sII", b"glTF", 2, 28 + len(text) + len(self._binary)))
            for kind, chunk in ((b"JSON", text), (b"BIN\0", self._binary)):
                file.write(struct.pack("<I4s", len(chunk), kind) + chunk)
