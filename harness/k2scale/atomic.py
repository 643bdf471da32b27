"""Writing a file that other processes may be reading."""

from __future__ import annotations

import tempfile
from pathlib import Path


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader finds the old content or the new, never a part. The folder is made if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A temporary file would be readable by its owner alone, and caches are shared.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
