"""Pickles as data: arrays and plain containers come through, and no code from the file runs."""

import codecs
import io
import math
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import scipy.sparse

from smplifyx_cam.errors import InputError


class _Record:
    """Takes the place of a class whose pickled attributes are all that we need."""

    state: Any

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def value(self) -> Any:
        raise NotImplementedError


class _ChumpyArray(_Record):
    def value(self) -> np.ndarray:
        return np.asarray(_resolved(self.state["x"]))


class _ChumpySelection(_Record):
    def value(self) -> np.ndarray:
        taken = np.ravel(_resolved(self.state["a"]))[_resolved(self.state["idxs"])]
        return taken.reshape(self.state.get("preferred_shape") or -1)


class _SparseColumns(_Record):
    layout = scipy.sparse.csc_array

    def value(self) -> np.ndarray:
        parts = tuple(_resolved(self.state[key]) for key in ("data", "indices", "indptr"))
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


class _Dtype(_Record):
    """NumPy's own trusts a pickled state, which could pass raw bytes off as pointers to objects."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))

    def __setstate__(self, state: Any) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])

    def value(self) -> np.dtype:
        return self.dtype


def _from_buffer(raw: str | bytes, dtype: _Dtype, shape: tuple = (), order: Any = "C") -> np.ndarray:
    return np.frombuffer(bytearray(_bytes(raw)), dtype.value()).reshape(shape, order=order)


class _Array(_Record):
    def __init__(self, *_: object) -> None:
        pass

    def value(self) -> np.ndarray:
        *_, shape, dtype, is_fortran, raw = self.state
        if isinstance(raw, list):
            return np.fromiter(map(_resolved, raw), object).reshape(shape)
        return _from_buffer(raw, dtype, shape, "F" if is_fortran else "C")


# Keyed by top-level package and name, since NumPy and SciPy have moved these between modules.
_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "_reconstruct"): _Array,
    # Only ever an argument of `_reconstruct`. The real class could be called to forge object pointers.
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): _Dtype,
    ("numpy", "scalar"): lambda dtype, raw: _from_buffer(raw, dtype)[()],
    ("numpy", "_frombuffer"): _from_buffer,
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
    return raw.encode("latin1") if isinstance(raw, str) else bytes(memoryview(raw))


class _JoblibArray(_Record):
    """joblib writes an array's bytes straight after the record that describes it."""

    file: IO[bytes]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("numpy_array_alignment_bytes"):
            self.file.read(self.file.read(1)[0])
        flat = _read_numbers(self.file, state["dtype"].value(), math.prod(state["shape"]))
        self.array = flat.reshape(state["shape"], order=state["order"])

    def value(self) -> np.ndarray:
        return self.array


class _TorchTensor(_Record):
    """The legacy format fills a tensor's storage only after the whole pickle has been read."""

    def __init__(self, storage: SimpleNamespace, offset: int, shape: tuple, strides: tuple, *_: Any) -> None:
        self.storage, self.offset, self.shape, self.strides = storage, offset, shape, strides

    def value(self) -> np.ndarray:
        flat, size = self.storage.numbers, self.storage.numbers.itemsize
        # The constructor checks that the view lies inside the buffer.
        view: np.ndarray = np.ndarray(
            self.shape, flat.dtype, flat, self.offset * size, [s * size for s in self.strides]
        )
        if self.storage.kind == "BFloat16Storage":
            return (view.astype(np.uint32) << 16).view(np.float32)
        return view


class _Inert:
    """Stands for any object in a checkpoint that is not data, and drops whatever it is given."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    __call__ = __setitem__ = __setstate__ = append = extend = add = __init__


_TORCH_STORAGES = {
    f"{name}Storage": np.dtype(code)
    for name, code in zip(
        ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"),
        ("<f8", "<f4", "<f2", "<u2", "<i8", "<i4", "<i2", "i1", "u1", "?"),
        strict=True,
    )
}
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_ALLOWED |= {
    **{("torch", kind): kind for kind in _TORCH_STORAGES},
    ("torch", "_rebuild_tensor_v2"): _TorchTensor,
    ("torch", "_rebuild_parameter"): lambda tensor, *_: tensor,
    ("torch", "_load_from_bytes"): lambda raw: _read_legacy_torch(io.BytesIO(raw), inert=False),
}


class _DataUnpickler(pickle._Unpickler):
    """The one in Python. That in C reads ahead into joblib's and torch's bytes, and one index can fill the memory."""

    # A bytearray is read as bytes: its own reader would first fill as much memory as the file claims.
    dispatch = pickle._Unpickler.dispatch | {
        pickle.BYTEARRAY8[0]: pickle._Unpickler.dispatch[pickle.BINBYTES8[0]]
    }

    def __init__(self, file: IO[bytes], inert: bool = False) -> None:
        whole = SimpleNamespace(read=partial(_read_exactly, file), readline=file.readline)
        super().__init__(whole, encoding="latin1")
        self.file, self.inert = file, inert
        self.storages: dict[str, SimpleNamespace] = {}

    def find_class(self, module: str, name: str) -> Any:
        key = (module.partition(".")[0], name)
        if key == ("joblib", "NumpyArrayWrapper"):
            return type(name, (_JoblibArray,), {"file": self.file})
        if self.inert and (key not in _ALLOWED or name == "_reconstructor"):
            return type("Inert", (_Inert,), {})
        if key not in _ALLOWED:
            raise pickle.UnpicklingError(
                f"it refers to {module}.{name}, and only arrays and plain data are read"
            )
        return _ALLOWED[key]

    def persistent_load(self, pid: Any) -> SimpleNamespace:
        _, kind, key, _, count, *_ = pid
        return self.storages.setdefault(key, SimpleNamespace(kind=kind, count=count))


def _read_exactly(file: IO[bytes], size: int) -> bytes:
    if len(raw := file.read(size)) < size:
        raise EOFError
    return raw


def _read_numbers(file: IO[bytes], dtype: np.dtype, count: int) -> np.ndarray:
    return np.frombuffer(bytearray(_read_exactly(file, count * dtype.itemsize)), dtype)


def _read_legacy_torch(file: IO[bytes], inert: bool) -> Any:
    magic, _version, _system = (_DataUnpickler(file).load() for _ in range(3))
    if magic != _TORCH_MAGIC:
        raise pickle.UnpicklingError("it is not a PyTorch file")
    unpickler = _DataUnpickler(file, inert)
    contents = unpickler.load()
    for key in _DataUnpickler(file).load():
        storage, count = unpickler.storages[key], int.from_bytes(file.read(8), "little")
        storage.numbers = _read_numbers(file, _TORCH_STORAGES[storage.kind], max(count, storage.count))
    return contents


def _read_zipped_torch(file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        unpickler = _DataUnpickler(io.BytesIO(archive.read(f"{folder}/data.pkl")), inert=True)
        contents = unpickler.load()
        for key, storage in unpickler.storages.items():
            with archive.open(f"{folder}/data/{key}") as member:
                storage.numbers = _read_numbers(member, _TORCH_STORAGES[storage.kind], storage.count)
    return contents


def _resolved(value: Any) -> Any:
    if isinstance(value, _Record):
        return value.value()
    if isinstance(value, dict):
        return {key: _resolved(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_resolved, value))
    return None if isinstance(value, _Inert) else value


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, zipfile.BadZipFile):
        raise InputError(f"{name} is cut short; download it again.") from None
    except Exception as error:  # a damaged pickle can fail in any way at all
        raise InputError(f"{name} cannot be read: {' '.join(str(error).split())}.") from None


def load_pickle(file: IO[bytes], name: str) -> Any:
    """Read a Python 2 or 3 pickle, or an uncompressed joblib dump.

    Chumpy objects, sparse matrices and torch tensors become NumPy arrays. Any other object is refused.
    """
    with _reading(name):
        return _resolved(_DataUnpickler(file).load())


def load_checkpoint(file: IO[bytes], name: str) -> Any:
    """Read what `torch.save` wrote. Tensors become NumPy arrays, and other objects, such as configs, None."""
    with _reading(name):
        zipped = file.read(2) == b"PK"
        file.seek(0)
        return _resolved(_read_zipped_torch(file) if zipped else _read_legacy_torch(file, inert=True))
