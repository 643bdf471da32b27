"""Append-only, versioned records in a folder of JSON lines."""

from k2scale.store.codec import FORMAT
from k2scale.store.folder import Store

__all__ = ["FORMAT", "Store"]
