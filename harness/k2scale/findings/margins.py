"""The interval of a prediction: how far from its predicted size an overflow may begin."""

from __future__ import annotations

import math
from typing import NamedTuple

from k2scale.records import Onset, Outcome, Site

LAG_ELEMENTS = 64
"""The most that one turn of an unrolled vector loop takes."""
LEAST_ERROR = 0.1
"""Small runs cannot vouch for more than this, however well an estimate fits them."""
_DEFAULT_ERROR = 0.25
"""For an estimate that was stored without an error of its own."""
_LARGEST_ERROR = 1000
_WALL_NOISE = {Outcome.OOM: 1.1, Outcome.TIMEOUT: 1.5}


class Interval(NamedTuple):
    low: int
    high: int
    """By this size the value has surely come."""

    def holds(self, size: int) -> bool:
        return self.low <= size <= self.high


def interval(size: int, error: float) -> Interval:
    """Around a size that a law with this error predicts. An exact law has an error of 0."""
    if error:
        return Interval(math.floor(size / (1 + error)), math.ceil(size * (1 + error)))
    # The instructions of one site may trail its first by some elements, as a loop's index does.
    lag = min(LAG_ELEMENTS, 2 + size // 1000)
    return Interval(size - lag, size + lag)


def noise_of(outcome: Outcome) -> float:
    """The factor by which an onset with this outcome moves from run to run."""
    return _WALL_NOISE.get(outcome, 1)


def beyond_noise(onset: Onset) -> int:
    """The size that another build must pass to be surely better than this onset."""
    return math.ceil(onset.size * noise_of(onset.outcome)) if onset.outcome.is_wall else onset.size


def error_of(site: Site) -> float:
    return 0 if site.exact else site.error or _DEFAULT_ERROR


def likely_error(site: Site) -> float:
    """For telling one limit from another, which a wide interval would never do.

    Two builds are traced on the same inputs, so their estimates share most of their drift.
    """
    return min(error_of(site), _DEFAULT_ERROR)


def extrapolation_error(miss: float, lowest: float, highest: float, target: float) -> float:
    """The error at `target` of an estimate that was fitted to values from `lowest` to `highest`.

    It missed those by the share `miss`, and may drift as much again over each such span.
    """
    spans = math.log(max(target / highest, 1)) / math.log(max(highest / lowest, 2))
    drift = min((1 + spans) * math.log1p(miss), math.log1p(_LARGEST_ERROR))
    return max(LEAST_ERROR, round(math.expm1(drift), 2))
