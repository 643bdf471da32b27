"""Whether one build costs more than another, judged from noisy, interleaved samples.

Ranks are used throughout: a busy machine makes a few samples many times too large, which would
carry a mean anywhere.
"""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from k2scale.history.boundary import Judgement

Sampler = Callable[[], float]
"""Measures a build once. The value is positive, and lower is better."""

ERROR_RATE = 0.001
"""The chance, at one look and on one side, that an interval misses the true ratio."""
LOOKS = (7, 11, 17, 26, 40, 60, 90)
"""The samples per build at which a decision is tried. Seven is the fewest that can give one."""

_CRITICAL_Z = statistics.NormalDist().inv_cdf(1 - ERROR_RATE)


@dataclass(frozen=True)
class Ratio:
    """One build's cost over another's, with its confidence interval."""

    estimate: float
    low: float
    high: float
    samples: int

    def shows_increase(self, min_effect: float) -> bool:
        return self.low > 1 and self.estimate >= 1 + min_effect

    def rules_out_increase(self, min_effect: float) -> bool:
        return self.high < 1 + min_effect

    @property
    def inverse(self) -> Ratio:
        return Ratio(
            1 / self.estimate, 1 / self.high, 1 / self.low if self.low else math.inf, self.samples
        )

    def shows_change(self, min_effect: float) -> bool:
        return self.shows_increase(min_effect) or self.inverse.shows_increase(min_effect)

    def __str__(self) -> str:
        return (
            f"×{self.estimate:.2f}, between ×{self.low:.2f} and ×{self.high:.2f}, "
            f"from {self.samples} runs each"
        )


def estimate_ratio(base: Sequence[float], other: Sequence[float]) -> Ratio:
    """The Hodges-Lehmann estimate of `other / base`, with the Mann-Whitney test's interval."""
    ratios = sorted(above / below for above in other for below in base)
    spread = math.sqrt(len(ratios) * (len(base) + len(other) + 1) / 12)
    # In the tails the normal approximation errs on the wide side.
    outside = math.floor(len(ratios) / 2 - _CRITICAL_Z * spread)
    low, high = (ratios[outside], ratios[-1 - outside]) if outside >= 0 else (0.0, math.inf)
    return Ratio(statistics.median(ratios), low, high, len(other))


def measure_ratio(base: Sampler, other: Sampler, min_effect: float) -> Ratio:
    """Sample until an increase of `min_effect` is shown or ruled out, or the looks run out."""
    for base_samples, other_samples in _interleave(base, other):
        ratio = estimate_ratio(base_samples, other_samples)
        if ratio.shows_increase(min_effect) or ratio.rules_out_increase(min_effect):
            break
    return ratio


def measure_change(base: Sampler, other: Sampler, min_effect: float, most_samples: int) -> Ratio:
    """Sample until a change either way is shown or an increase is ruled out, if that is soon."""
    for base_samples, other_samples in _interleave(base, other):
        ratio = estimate_ratio(base_samples, other_samples)
        level = ratio.rules_out_increase(min_effect) and ratio.inverse.estimate < 1 + min_effect
        if ratio.shows_change(min_effect) or level or ratio.samples >= most_samples:
            break
    return ratio


def find_nearer_end(good: Sampler, bad: Sampler, candidate: Sampler) -> Judgement:
    """Which end `candidate` costs like. The ends are sampled again, as the load drifts."""
    for good_samples, bad_samples, samples in _interleave(good, bad, candidate):
        above_good = estimate_ratio(good_samples, samples)
        below_bad = estimate_ratio(samples, bad_samples)
        is_bad = above_good.estimate > below_bad.estimate
        near, far = (below_bad, above_good) if is_bad else (above_good, below_bad)
        if far.low > max(1, near.estimate):
            break
    return Judgement.BAD if is_bad else Judgement.GOOD


def _interleave(*samplers: Sampler) -> Iterator[list[list[float]]]:
    """Yield the samples so far at each look."""
    samples: list[list[float]] = [[] for _ in samplers]
    turns = list(zip(samplers, samples, strict=True))
    for rounds in range(1, LOOKS[-1] + 1):
        # In a fixed order, a periodic load or a warm cache would favour one build.
        random.shuffle(turns)
        for sampler, values in turns:
            values.append(sampler())
        if rounds in LOOKS:
            yield samples
