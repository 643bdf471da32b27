"""`probe`, `limit`, `scale` and `first-run` from a bare checkout, with only the library installed.

    python harness/k2scale/bare.py limit torch-index --device cuda --results DIR

The interpreter that runs this is the build. It prints JSON, and writes an ordinary store.
"""

import sys

if __name__ == "__main__":
    try:
        import runpy
        from pathlib import Path

        folder = Path(__file__).resolve().parent
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
        runpy.run_path(str(folder / "worker" / "boot.py"))["load_package"]()
        from k2scale.cli import main
    except KeyboardInterrupt:
        sys.exit(130)
    main("k2scale.cli.bare")
