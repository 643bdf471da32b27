"""Find the size at which k2 and other sparse graph libraries overflow or run out of memory."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from k2scale import aliases

if TYPE_CHECKING:
    import pandas as pd

__version__ = "0.1.0"
__all__ = ["__version__", "load_results"]

aliases.install()


def load_results(store: str | os.PathLike[str] = "results", kind: str = "probe") -> pd.DataFrame:
    """Return a store's records of one kind (`probe`, `limit` or `bisection`), one a row."""
    # Imported late: this package is also loaded inside builds, which have no pandas.
    from k2scale.store.columns import load_frame

    return load_frame(store, kind)
