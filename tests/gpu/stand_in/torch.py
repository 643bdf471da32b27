"""As much of torch as torch-index uses: numpy arrays that count against a stand-in card."""

import numpy as np
from fake_libraries import MIB, make_torch

_card = make_torch()
cuda, version, uint8 = _card.cuda, _card.version, np.uint8


class Tensor:
    _mib = 0

    def __init__(self, array):
        mib = -(-array.nbytes // MIB)
        _card.pool.allocate(mib)
        self._array, self._mib = array, mib

    def __del__(self):
        _card.pool.free(self._mib)

    def __len__(self):
        return len(self._array)

    def __getitem__(self, index):
        return Tensor(self._array[getattr(index, "_array", index)])

    def __lt__(self, bound):
        return Tensor(self._array < bound)

    def __mod__(self, period):
        return Tensor(self._array % period)

    def to(self, dtype):
        return Tensor(self._array.astype(dtype))

    def repeat(self, times):
        # A view first, so that the card refuses before the host's memory is touched.
        held = Tensor(np.broadcast_to(self._array, (times, len(self))))
        return Tensor(held._array.flatten())

    def cpu(self):
        return self

    long = cpu


def arange(*bounds, device=None):
    return Tensor(np.arange(*bounds))


def equal(first, second):
    return np.array_equal(first._array, second._array)
