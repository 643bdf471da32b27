"""What is on record about k2. No measuring command may read it."""

from pathlib import Path

_IN_WHEEL = Path(__file__).with_name("records")

ATLAS = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[3] / "results" / "atlas"
"""The atlas's store. A wheel carries the checkout's `results/atlas`."""
