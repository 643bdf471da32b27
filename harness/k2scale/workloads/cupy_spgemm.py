"""Multiply two sparse matrices, with CuPy on a GPU and scipy on the CPU. Needs no k2."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from k2scale.graphs.arrays import Array, array_module, chunks, random_below, require_int32
from k2scale.workloads._checks import assert_count

UNIT = "stored entries"
VERSION = 1
LIBRARY = {"cpu": "scipy", "cuda": "CuPy"}
PRELOAD = ("numpy",)
GPU_PRELOAD = ("cupyx.scipy.sparse",)
WARM_UP_SIZE = 1000

Matrix = Any

# A row of the left matrix picks two neighbouring rows of the right, which overlap by half.
_INNER = 1024
_STEP = 16
_WIDTH = 2 * _STEP
_CHECKED_ROWS = 100


@dataclass(frozen=True)
class CupySpgemmInputs:
    left: Matrix
    right: Matrix


def setup(size: int, device: str) -> CupySpgemmInputs:
    require_int32(size, "stored entries")
    sparse, xp = _sparse_module(device), array_module(device)
    rows = (size + 1) // 2
    values, columns = xp.empty(size, dtype="float32"), xp.empty(size, dtype="int32")
    for part in chunks(size, xp):
        entries = xp.arange(part.start, part.stop)
        values[part] = 1 + entries % 7
        columns[part] = random_below(_INNER - 1, entries // 2, seed=0) + entries % 2
    splits = xp.arange(rows + 1, dtype="int32")
    splits[:-1] *= 2
    splits[-1] = size
    left = sparse.csr_matrix((values, columns, splits), shape=(rows, _INNER))

    entries = xp.arange(_INNER * _WIDTH, dtype="int32")
    values = (1 + entries % 5).astype("float32")
    columns = entries // _WIDTH * _STEP + entries % _WIDTH
    splits = xp.arange(_INNER + 1, dtype="int32") * _WIDTH
    right = sparse.csr_matrix((values, columns, splits), shape=(_INNER, (_INNER + 1) * _STEP))
    # CuPy would look for duplicates inside the first product.
    left.sum_duplicates()
    right.sum_duplicates()
    return CupySpgemmInputs(left, right)


def _sparse_module(device: str) -> Any:
    name, package = ("scipy.sparse", "scipy") if device == "cpu" else ("cupyx.scipy.sparse", "CuPy")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise NotImplementedError(f"cupy-spgemm on {device} needs {package}: {error}.") from error


def run(inputs: CupySpgemmInputs) -> Matrix:
    return inputs.left @ inputs.right


def check(inputs: CupySpgemmInputs, result: Matrix) -> None:
    assert_count(int(result.nnz), counts(int(inputs.left.nnz))["entries"], "stored entries")
    last = inputs.left.shape[0] - 1
    for row in {last * turn // _CHECKED_ROWS for turn in range(_CHECKED_ROWS + 1)}:
        weights = _dense_row(inputs.left, row)
        picked = np.flatnonzero(weights).tolist()
        expected = sum(weights[inner] * _dense_row(inputs.right, inner) for inner in picked)
        assert np.array_equal(_dense_row(result, row), expected), f"Row {row:,} is wrong."


def _dense_row(matrix: Matrix, row: int) -> Array:
    entries = slice(*matrix.indptr[row : row + 2].tolist())
    dense = np.zeros(matrix.shape[1])
    dense[matrix.indices[entries].tolist()] = matrix.data[entries].tolist()
    return dense


def counts(size: int) -> dict[str, int]:
    return {"products": size * _WIDTH, "entries": size * _WIDTH - size // 2 * _STEP}


def observed(result: Matrix) -> dict[str, int]:
    return {"entries": int(result.nnz)}
