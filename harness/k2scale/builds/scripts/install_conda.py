"""Install one conda package: CHANNEL NAME VERSION PREFIX DOWNLOADS [--alone]."""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(channel: str, name: str, version: str, prefix: str, downloads: str) -> None:
    records = await rattler.solve(
        [channel],
        [f"{name}={version}"],
        gateway=rattler.Gateway(cache_dir=Path(downloads, "repodata")),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    if "--alone" in sys.argv:
        records = [record for record in records if record.name.normalized == name]
    await rattler.install(records, prefix, Path(downloads, "packages"), show_progress=False)


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(install(*sys.argv[1:6]))
    except Exception as error:  # rattler's errors have no common base.
        print(error, flush=True)
        status = 1
    os._exit(status)  # rattler's threads can crash an interpreter that is shutting down.
