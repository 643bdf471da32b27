"""Real asv in a folder of its own, with the checkout's configuration and suite."""

import json
import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


class Asv:
    def __init__(self, folder, cache, **changes):
        self.folder = folder
        # A home of its own has no machine file, so asv would ask for one.
        self.env = {**os.environ, "HOME": str(folder), "K2SCALE_CACHE": str(cache)}
        self.conf = json.loads((CHECKOUT / "asv.conf.json").read_text())
        self.configure(benchmark_dir=str(CHECKOUT / "benchmarks"), **changes)
        for name in (".config", ".cache", ".pip"):
            (folder / name).symlink_to(Path.home() / name)

    def configure(self, **changes):
        self.conf.update(changes)
        (self.folder / "asv.conf.json").write_text(json.dumps(self.conf))

    def __call__(self, *args, status=0):
        done = subprocess.run(
            [sys.executable, "-m", "asv", *args],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        assert (done.returncode, done.stderr) == (status, ""), done.stdout + done.stderr
        return done.stdout

    def benchmarks(self, folder="results/asv"):
        found = json.loads((self.folder / folder / "benchmarks.json").read_text())
        return {name: result for name, result in found.items() if name != "version"}

    def site(self):
        self("publish")
        return json.loads((self.folder / ".asv/html/index.json").read_text())["benchmarks"]

    def results(self, commit):
        (path,) = self.folder.glob(f"results/asv/*/{commit[:8]}*-*.json")
        return {name: row[0] for name, row in json.loads(path.read_text())["results"].items()}
