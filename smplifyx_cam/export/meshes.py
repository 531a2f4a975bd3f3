"""Triangle meshes as OBJ or PLY."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from smplifyx_cam.errors import InputError
from smplifyx_cam.io.atomic import atomic_write


def write_mesh(path: Path, vertices: NDArray, faces: NDArray) -> None:
    """(V, 3) and (F, 3), in the format that the extension names. Vertices keep their order."""
    encode = {".obj": _obj, ".ply": _ply}.get(path.suffix.lower())
    if encode is None:
        raise InputError(f"{path}: meshes are written as .obj or .ply.")
    with atomic_write(path) as file:
        file.writelines(encode(vertices, faces))


def _obj(vertices: NDArray, faces: NDArray) -> list[bytes]:
    points = b"v %.5f %.5f %.5f\n" * len(vertices) % tuple(vertices.ravel().tolist())
    return [points, _obj_faces(faces.astype(np.int32).tobytes())]


@lru_cache(maxsize=2)
def _obj_faces(faces: bytes) -> bytes:
    """A run writes the same faces for every person, and they are most of the text."""
    corners = np.frombuffer(faces, np.int32) + 1
    return b"f %d %d %d\n" * (len(corners) // 3) % tuple(corners.tolist())


def _ply(vertices: NDArray, faces: NDArray) -> list[bytes]:
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement vertex {len(vertices)}\n"
        "property float x\nproperty float y\nproperty float z\n"
        f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    rows = np.empty(len(faces), [("corners", "u1"), ("vertices", "<i4", 3)])
    rows["corners"], rows["vertices"] = 3, faces
    return [header.encode(), vertices.astype("<f4").tobytes(), rows.tobytes()]
