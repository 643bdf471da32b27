"""Graphs saved by `torch.save(fsa.as_dict(), path)`, loaded as weights only, in a child process.

A pickle can run any code, and torch.load cannot be made safe for these files: its weights-only
mode refuses k2's ragged tensors, and torch 1.13 ignores a restricted `pickle_module`. So the file
is read here. Nothing that it names is imported: tensors become numpy arrays, and each of k2's
classes an inert holder. That also reads the files of every k2 and torch alike.
"""

from __future__ import annotations

import collections
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from k2scale.errors import BadInputError
from k2scale.graphs.arrays import Array
from k2scale.graphs.files.fields import PICKLE_MARKS
from k2scale.graphs.graph import Graph, require_valid
from k2scale.text import open_bytes

_STORAGE_TYPES = {
    "IntStorage": "<i4",
    "LongStorage": "<i8",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
    "HalfStorage": "<f2",
    "BFloat16Storage": "V2",
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
}
_BLOCK_BYTES = 2**19
_OLD_FORMAT_MARK = 0x1950A86A20F9469CFC6C
_HOW_TO_SAVE = "Save the graph with torch.save(fsa.as_dict(), path)."


class _K2Object:
    """Keeps the pickled state of a ragged tensor or a symbol table."""

    state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _RefusedNameError(Exception):
    pass


def _view(storage: Array, offset: int, shape: Any, strides: Any, *_: Any) -> Array:
    # numpy checks that the view lies inside the storage.
    dtype, step = storage.dtype, storage.itemsize
    return np.ndarray(shape, dtype, storage, offset * step, [stride * step for stride in strides])


# The unpickler in C sizes a table by an index in the file, so one bad byte can cost gigabytes.
class _WeightsUnpickler(pickle._Unpickler):
    """Tensors come out as views of `storages`, which the caller fills afterwards."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.storages: dict[str, Array] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] in ("k2", "_k2"):
            return _K2Object
        if module == "torch" and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return _view
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        raise _RefusedNameError(f"{module}.{name}")

    def persistent_load(self, pid: Any) -> Array:
        _, dtype, key, _device, elements = pid[:5]
        if dtype not in _STORAGE_TYPES.values():
            raise ValueError(dtype)
        return self.storages.setdefault(key, np.zeros(elements, dtype))


def is_pickle(path: Path) -> bool:
    """Tell by content. A pipe is left unread, and taken to be text."""
    if not path.is_file():
        return False
    with open_bytes(path) as file:
        return bool(file.read(8).startswith(PICKLE_MARKS))


def read_pickled_graph(path: Path) -> Graph:
    saved = _load(path)
    if not isinstance(saved, dict) or "arcs" not in saved:
        raise BadInputError(f"{path} holds no graph. {_HOW_TO_SAVE}")
    arcs = _arc_table(_int32(saved["arcs"], path), path)
    aux = saved.get("aux_labels")
    if aux is None:
        graph = Graph(arcs)
    elif isinstance(aux, _K2Object) and isinstance(aux.state, tuple) and len(aux.state) == 3:
        graph = Graph(arcs, _int32(aux.state[2], path).ravel(), _int32(aux.state[0], path).ravel())
    else:
        graph = Graph(arcs, _int32(aux, path).ravel())
    require_valid(graph, path)
    return graph


def _load(path: Path) -> Any:
    with open_bytes(path) as file:
        try:
            return _load_archive(file) if file.peek(2).startswith(b"PK") else _load_stream(file)
        except _RefusedNameError as error:
            raise BadInputError(
                f"{path} was not loaded: it would call {str(error)!r}, and a graph needs "
                f"only tensors. {_HOW_TO_SAVE}"
            ) from error
        except MemoryError as error:
            raise BadInputError(
                f"{path} needs more memory than there is, or is damaged. Try a larger machine."
            ) from error
        except Exception as error:  # A damaged pickle can raise anything.
            raise BadInputError(
                f"{path} is cut off (truncated) or damaged, or was not written by torch.save. "
                "Copy or make it again."
            ) from error


def _load_archive(file: Any) -> Any:
    """The format since torch 1.6: a zip of one pickle and a file for each storage."""
    with zipfile.ZipFile(file) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{folder}/data.pkl") as member:
            unpickler = _WeightsUnpickler(member)
            saved = unpickler.load()
        for key, storage in unpickler.storages.items():
            with archive.open(f"{folder}/data/{key}") as member:
                _fill(storage, member)
    return saved


def _load_stream(file: Any) -> Any:
    """The older format: three pickles of header, the object, its storages' keys, and their data."""
    mark, _version, _platform = (_WeightsUnpickler(file).load() for _ in range(3))
    if mark != _OLD_FORMAT_MARK:
        raise ValueError(mark)
    unpickler = _WeightsUnpickler(file)
    saved = unpickler.load()
    keys = _WeightsUnpickler(file).load()
    if set(keys) != set(unpickler.storages):
        raise ValueError(keys)
    for key in keys:
        file.read(8)  # The storage's length again.
        _fill(unpickler.storages[key], file)
    return saved


def _fill(storage: Array, file: Any) -> None:
    content = storage.view(np.uint8)
    for start in range(0, len(content), _BLOCK_BYTES):
        part = content[start : start + _BLOCK_BYTES]
        if file.readinto(part.data) != len(part):
            raise EOFError


def _int32(tensor: Any, path: Path) -> Array:
    # A view with a stride of 0 can claim far more elements than the file holds.
    if not isinstance(tensor, np.ndarray) or tensor.dtype != np.int32 or _is_inflated(tensor):
        raise BadInputError(f"The arcs and labels in {path} are not int32 tensors. {_HOW_TO_SAVE}")
    return np.ascontiguousarray(tensor)


def _is_inflated(tensor: Array) -> bool:
    return tensor.base is not None and bool(tensor.size > tensor.base.size)


def _arc_table(saved: Array, path: Path) -> Array:
    if saved.ndim == 2 and saved.shape[1] == 4:
        return saved
    # An FsaVec is flat: the number of graphs, a zero, two row splits, and the arcs.
    header = 6
    if saved.ndim == 1 and len(saved) >= header and saved[0] == 1 and len(saved) % 4 == 2:
        return saved[header:].reshape(-1, 4)
    raise BadInputError(f"{path} does not hold exactly one graph. {_HOW_TO_SAVE}")
