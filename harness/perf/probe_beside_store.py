"""What a tiny `k2scale probe` costs beside 100,000 unrelated records, and beside none.

The records lie as the first release wrote them. Each run gets a store that no command has seen.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RECORDS = 100_000
ROUNDS = 5
WORKLOAD = "def setup(size, device): return size\ndef run(size): pass\n"


def probe(folder: Path, store: Path) -> tuple[float, str]:
    command = [sys.executable, "-m", "k2scale", "probe", "tiny.py", "--size", "1", "--json"]
    command += ["--python", sys.executable, "--results", str(store)]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def write_records(folder: Path, model: str, files: int) -> None:
    """Probes of other workloads, in the same build and on the same machine."""
    record = json.loads(model)
    folder.mkdir()
    for number in range(files):
        record["workload"]["name"] = f"other-{number}.py"
        with (folder / f"20260101T000000-{number:08x}.jsonl").open("w") as file:
            for size in range(RECORDS // files):
                record.update(size=size, id=f"{number:08x}{size:08x}")
                print(json.dumps(record, separators=(",", ":")), file=file)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tiny.py").write_text(WORKLOAD)
        model = probe(folder, folder / "first")[1]
        for files in (1, 2_000):
            store = folder / f"in-{files}"
            write_records(store, model, files)
            alone, beside = [], []
            for turn in range(ROUNDS):
                alone.append(probe(folder, folder / f"empty-{files}-{turn}")[0])
                beside.append(probe(folder, store)[0])
                for written in (store / "local").iterdir():
                    written.unlink()
            none, many = statistics.median(alone), statistics.median(beside)
            print(
                f"{RECORDS:,} records in {files:,} files: {many:.2f} s, against {none:.2f} s "
                f"beside none, or {many / none:.2f} times (medians of {ROUNDS})"
            )


if __name__ == "__main__":
    main()
