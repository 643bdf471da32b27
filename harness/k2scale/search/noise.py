"""How far an onset may move from run to run, with no change in the library."""

from __future__ import annotations

import math

from k2scale.records import Onset, Outcome

NOISE = {Outcome.OOM: 1.1, Outcome.TIMEOUT: 1.5}
"""Memory and time vary between runs: onsets that differ by a smaller factor are the same."""


def beyond_noise(onset: Onset) -> int:
    """The size that another build must pass to be surely better than this onset."""
    noise = NOISE.get(onset.outcome)
    return onset.size if noise is None else math.ceil(onset.size * noise)
