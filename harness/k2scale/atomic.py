"""Writing a file that other processes may be reading."""

import tempfile
from pathlib import Path


def write_atomically(path: Path, text: str) -> None:
    """A reader finds the old text or the new one, never a part. The folder is made if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A temporary file would be readable by its owner alone, and caches are shared.
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
