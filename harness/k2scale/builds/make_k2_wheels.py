"""Regenerate k2_wheels.json by reading every k2 wheel that the index has for this platform.

Run `python -m k2scale.builds.make_k2_wheels [FIND_LINKS...]`. It downloads about 4 GB.
"""

from __future__ import annotations

import json
import sys
import tempfile
import zipfile
from dataclasses import asdict
from pathlib import Path

from k2scale.builds.env.installed import read_origin
from k2scale.builds.index.releases import Catalog
from k2scale.builds.index.wheels import sha256_of
from k2scale.builds.k2_quirks import KNOWN_WHEELS
from k2scale.builds.sources import Sources


def main() -> None:
    catalog = Catalog.read(Sources(find_links=tuple(sys.argv[1:])), "k2", max_age=0)
    lines = []
    for wheel in filter(None, (release.wheel for release in catalog.releases)):
        with tempfile.TemporaryDirectory() as folder:
            path = wheel.fetch(Path(folder), catalog.settings)
            with zipfile.ZipFile(path) as archive:
                name = next(
                    member for member in archive.namelist() if Path(member).match("_k2.*so")
                )
                origin = read_origin(Path(archive.extract(name, folder)))
            fields = {"file": path.name, **asdict(origin)}
            lines.append(f'"{sha256_of(path)}": {json.dumps(fields)}')
        print(lines[-1], file=sys.stderr)
    KNOWN_WHEELS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
