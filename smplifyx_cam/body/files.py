"""Body model files as users download them: npz, or Python 2 pickles that hold chumpy objects."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from smplx.vertex_ids import vertex_ids

from smplifyx_cam.body.model import BETAS, EXPRESSIONS, Body
from smplifyx_cam.body.skeleton import PARENTS, Family
from smplifyx_cam.errors import InputError
from smplifyx_cam.io.archives import DAMAGED_NPZ, open_npz
from smplifyx_cam.io.atomic import atomic_write
from smplifyx_cam.io.pickles import load_pickle
from smplifyx_cam.resources import ASSETS

OPEN_BODY = ASSETS / "open_body.npz"
GENDERS = ("neutral", "female", "male")
_REQUIRED = ("v_template", "f", "shapedirs", "posedirs", "J_regressor", "weights", "kintree_table")
_HANDS = ("hands_meanl", "hands_meanr", "hands_componentsl", "hands_componentsr")
_FACE = ("lmk_faces_idx", "lmk_bary_coords", "dynamic_lmk_faces_idx", "dynamic_lmk_bary_coords")
_OPTIONAL = (*_HANDS, *_FACE, "vt", "ft")
_FULL_SHAPE_SPACE = 300


class NotABody(InputError):
    """The file is sound, but holds something else."""


@cache
def open_body() -> Body:
    return read_body(OPEN_BODY)


def read_body(path: Path) -> Body:
    with path.open("rb") as file:
        return body_from_arrays(
            read_arrays(file, path.name), PurePath(path.parent.name, path.name).as_posix()
        )


def read_arrays(file: IO[bytes], name: str) -> Mapping[str, Any]:
    """A body's arrays from an npz, or whatever dict a pickle holds."""
    is_npz = file.read(2) == b"PK"
    file.seek(0)
    if not is_npz:
        content = load_pickle(file, name)
        return content if isinstance(content, dict) else {}
    try:
        with open_npz(file) as archive:  # key by key: SMPL-X's npz also holds pickles that we do not need
            return {key: archive[key] for key in (*_REQUIRED, *_OPTIONAL, "body_name") if key in archive}
    except DAMAGED_NPZ as error:
        raise InputError(f"{name} is damaged or cut short ({error}); download it again.") from None


def body_from_arrays(arrays: Mapping[str, Any], name: str) -> Body:
    """`name` is the file's name, with its folder: nothing else tells the gender."""
    if missing := [key for key in _REQUIRED if key not in arrays]:
        raise NotABody(f"{name} is not a SMPL-family body model: it has no {missing[0]!r}.")
    given = {key: np.asarray(arrays[key]) for key in (*_REQUIRED, *_OPTIONAL) if key in arrays}
    family = _family(given, name)
    _check(given, family, name)
    shapedirs = given["shapedirs"]
    columns = list(range(BETAS))
    if family == "smplx":
        first = _FULL_SHAPE_SPACE if shapedirs.shape[-1] > _FULL_SHAPE_SPACE else BETAS
        columns += range(first, first + EXPRESSIONS)
    if shapedirs.shape[-1] <= columns[-1]:
        raise InputError(
            f"{name} has only {shapedirs.shape[-1]} shape columns; {family} needs {len(columns)}."
        )
    extras = {key: given[key] for key in _OPTIONAL if key in given}
    if family != "smpl" and "hands_meanl" not in extras:  # SMPL-H as downloaded leaves the hands to MANO
        extras |= {key: open_body().extras[key] for key in _HANDS}

    def floats(array: NDArray) -> NDArray:
        return np.ascontiguousarray(array, np.float32)

    return Body(
        name="open" if str(arrays.get("body_name")) == "open" else family,
        family=family,
        gender=_gender(name),
        template=floats(given["v_template"]),
        faces=given["f"].astype(np.int64),
        shapedirs=floats(shapedirs[..., columns]),
        posedirs=floats(given["posedirs"]) if given["posedirs"].any() else None,
        regressor=floats(given["J_regressor"]),
        weights=floats(given["weights"]),
        extras=extras,
    )


def body_arrays(body: Body) -> dict[str, Any]:
    """The body under the keys of the official files."""
    joints = len(body.parents)
    no_correctives = np.zeros((*body.template.shape, 9 * (joints - 1)), np.int8)
    return {
        "v_template": body.template,
        "f": body.faces,
        "shapedirs": body.shapedirs,
        "posedirs": no_correctives if body.posedirs is None else body.posedirs,
        "J_regressor": body.regressor,
        "weights": body.weights,
        "kintree_table": np.array([body.parents, range(joints)]),
        **body.extras,
    }


def write_body(body: Body, path: Path) -> None:
    with atomic_write(path) as file:
        np.savez(file, **body_arrays(body))


def _gender(name: str) -> str:
    path = PurePath(name.lower())
    for text in (path.stem, path.parent.name):
        words = set(re.split("[^a-z]+", text))
        for gender in GENDERS:
            if gender in words or (gender[0] in words and "basicmodel" in words):
                return gender
    return "neutral"


def _family(given: Mapping[str, NDArray], name: str) -> Family:
    tree = given["kintree_table"]
    for family, parents in PARENTS.items():
        if tree.shape == (2, len(parents)) and tuple(tree[0, 1:]) == parents[1:]:
            return family
    joints = tree.shape[-1] if tree.ndim else 0
    raise NotABody(f"{name} has a skeleton of {joints} joints that is not SMPL's, SMPL-H's or SMPL-X's.")


def _check(given: Mapping[str, NDArray], family: Family, name: str) -> None:
    V, J = given["v_template"].size // 3, len(PARENTS[family])
    shapes = {
        "v_template": (V, 3),
        "f": (given["f"].size // 3, 3),
        "shapedirs": (V, 3, *given["shapedirs"].shape[-1:]),
        "posedirs": (V, 3, 9 * (J - 1)),
        "J_regressor": (J, V),
        "weights": (V, J),
        "hands_meanl": (45,),
        "hands_meanr": (45,),
        "lmk_faces_idx": (51,),
        "lmk_bary_coords": (51, 3),
    }
    for key, array in given.items():
        if array.shape != shapes.get(key, array.shape):
            raise InputError(f"{name}: {key!r} has shape {array.shape}, where {family} has {shapes[key]}.")
        if array.dtype.kind not in "iuf" or (array.dtype.kind == "f" and not np.isfinite(array).all()):
            raise InputError(f"{name}: {key!r} holds something other than finite numbers.")
    if max(*surface_vertex_ids(family).values(), given["f"].max(initial=0)) >= V:
        raise InputError(f"{name} has only {V} vertices, too few for its faces or for {family}'s landmarks.")


def surface_vertex_ids(family: Family) -> dict[str, int]:
    return vertex_ids["smplx" if family == "smplx" else "smplh"]
