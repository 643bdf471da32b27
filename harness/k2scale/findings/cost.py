"""How a whole process's memory grows with the size, and so where it meets a machine's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from k2scale.findings.deciding import Estimate
from k2scale.growth import MEMORY_NOISE, PowerLaw
from k2scale.units import MIB

LEAST_MEMORY_ERROR = 0.15
"""Small probes cannot vouch for more than this at a thousand times their size."""

# An allocator keeps tens of MiB of freed blocks, which bends a freely fitted exponent by a tenth.
# Carried to a hundred times the size, that is a large error, so the power is one of these.
_POWERS = (1.0, 1.5, 2.0, 3.0)
_LEAST_GROWTH = 64 * MIB
_WORST_MISFIT = 0.25


def fit_memory(resident: Mapping[int, float]) -> PowerLaw | None:
    """The law through the smallest and the largest size, with the power that suits those between.

    None where memory has hardly grown, or no size between them bears the law out.
    """
    if not resident:
        return None
    first, last = min(resident), max(resident)
    growth = resident[last] - resident[first]
    between = [size for size in resident if 0.05 < (size - first) / max(1, last - first) < 0.8]
    if growth < _LEAST_GROWTH or not between:
        return None

    def misfit(law: PowerLaw) -> float:
        return max(abs(law.at(size) - resident[size]) for size in between) / growth

    ends = (first, resident[first]), (last, resident[last])
    best = min((PowerLaw.through(*ends, power) for power in _POWERS), key=misfit)
    return best if misfit(best) <= _WORST_MISFIT else None


def extend_peaks(peaks: Sequence[tuple[float, int]], far: float) -> Estimate:
    """The peak at `far`, from three or more measured at ascending scales.

    The allocator's slack may have moved any of them, so the estimate is the higher of two lines:
    that through the last two, and that from the first. Where they bend by more than noise, a term
    that is still small may prevail further on, so the interval also holds their parabola.
    """
    (first, first_peak), *_, (middle, middle_peak), (last, last_peak) = peaks
    slope = max(0, last_peak - middle_peak) / (last - middle)
    bend = (slope - (middle_peak - first_peak) / (middle - first)) / (last - first)
    if abs(bend) * (middle - first) * (last - middle) <= MEMORY_NOISE:
        bend = 0
    if last_peak - first_peak <= MEMORY_NOISE:
        slope = 0
    line = last_peak + slope * (far - last)
    parabola = line + bend * (far - last) * (far - middle)
    chord = last_peak + (far - last) * (last_peak - first_peak) / (last - first) if slope else line
    low, _, high = sorted((line, parabola, chord))
    margin = 1 + LEAST_MEMORY_ERROR
    return Estimate(max(last_peak, low / margin), max(line, chord), high * margin)
