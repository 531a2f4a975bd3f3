"""Pickles as data: arrays and plain containers come through, and no code from the file runs."""

import codecs
import pickle
from collections import OrderedDict
from typing import IO, Any

import numpy as np
import scipy.sparse

from smplifyx_cam.errors import InputError


class _Record:
    """Takes the place of a class whose pickled attributes are all that we need."""

    state: dict[str, Any]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state

    def value(self) -> Any:
        raise NotImplementedError


class _ChumpyArray(_Record):
    def value(self) -> np.ndarray:
        return np.asarray(_resolved(self.state["x"]))


class _ChumpySelection(_Record):
    def value(self) -> np.ndarray:
        taken = np.ravel(_resolved(self.state["a"]))[self.state["idxs"]]
        return taken.reshape(self.state.get("preferred_shape") or -1)


class _SparseColumns(_Record):
    layout = scipy.sparse.csc_array

    def value(self) -> np.ndarray:
        parts = tuple(self.state[key] for key in ("data", "indices", "indptr"))
        matrix = self.layout(parts, shape=self.state.get("_shape") or self.state["shape"])
        matrix.check_format(full_check=True)  # scipy trusts its indices from here on
        return matrix.toarray()


class _SparseRows(_SparseColumns):
    layout = scipy.sparse.csr_array


def _new_record(cls: type, *_: object) -> _Record:
    if not issubclass(cls, _Record):
        raise pickle.UnpicklingError(f"it asks to build a {cls.__name__}")
    return cls()


def _encode(text: str, _: str) -> bytes:
    return codecs.encode(text, "latin1")


def _empty_array(*_: object) -> np.ndarray:
    return np.empty(0, np.int8)


# Keyed by top-level package and name, since NumPy and SciPy have moved these between modules.
_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "_reconstruct"): _empty_array,
    # Only ever an argument of `_reconstruct`. The real class could be called to forge object pointers.
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): np.dtype,
    ("numpy", "scalar"): lambda dtype, raw: np.frombuffer(_bytes(raw), dtype)[0],
    ("numpy", "_frombuffer"): lambda raw, dtype, shape, order: np.frombuffer(raw, dtype).reshape(
        shape, order=order
    ),
    ("chumpy", "Ch"): _ChumpyArray,
    ("chumpy", "Select"): _ChumpySelection,
    **{("scipy", f"csc_{kind}"): _SparseColumns for kind in ("matrix", "array")},
    **{("scipy", f"csr_{kind}"): _SparseRows for kind in ("matrix", "array")},
    **{(module, "_reconstructor"): _new_record for module in ("copy_reg", "copyreg")},
    **{(module, kind.__name__): kind for module in ("__builtin__", "builtins") for kind in (set, object)},
    ("_codecs", "encode"): _encode,
    ("collections", "OrderedDict"): OrderedDict,
}


def _bytes(raw: str | bytes) -> bytes:
    """Python 2 wrote bytes as `str`."""
    return raw.encode("latin1") if isinstance(raw, str) else raw


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = (module.partition(".")[0], name)
        if key not in _ALLOWED:
            raise pickle.UnpicklingError(
                f"it refers to {module}.{name}, and only arrays and plain data are read"
            )
        return _ALLOWED[key]


def _resolved(value: Any) -> Any:
    if isinstance(value, _Record):
        return value.value()
    if isinstance(value, dict):
        return {key: _resolved(item) for key, item in value.items()}
    return value


def load_pickle(file: IO[bytes], name: str) -> Any:
    """Read a Python 2 or 3 pickle. Chumpy objects and sparse matrices in its dicts become NumPy arrays."""
    try:
        return _resolved(_DataUnpickler(file, encoding="latin1").load())
    except EOFError:
        raise InputError(f"{name} is cut short; download it again.") from None
    except Exception as error:  # a damaged pickle can fail in any way at all
        raise InputError(f"{name} cannot be read: {error}.") from None
