"""`probe`, `limit`, `scale` and `first-run` from a bare checkout, with only the library installed.

    python harness/k2scale/bare.py limit torch-index --device cuda --results DIR

The interpreter that runs this is the build. It prints JSON, and writes an ordinary store.
"""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    runpy.run_path(str(folder / "worker" / "boot.py"))["load_package"]()
    from k2scale.cli.bare import main

    sys.exit(main())
