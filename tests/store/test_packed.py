"""Packed files, as the atlas has them, and the wheel that carries it."""

import lzma
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from report.made_up import ladder, on, store_of

from k2scale.atlas import ATLAS
from k2scale.records import Probe
from k2scale.records.store import Store

IN_WHEEL = """
import io, sys
sys.path.insert(0, ".")
import k2scale
from k2scale.atlas import ATLAS
print(ATLAS)
print(k2scale.explain_log(io.BytesIO(b"Check failed: byte_offset >= 0 (-18034616 vs. 0)")))
"""


def packed(folder, records):
    (plain,) = store_of(folder, records).root.rglob("*.jsonl")
    path = plain.with_suffix(".jsonl.xz")
    path.write_bytes(lzma.compress(plain.read_bytes()))
    plain.unlink()
    return path


def test_a_packed_file_reads_as_the_plain_one(tmp_path):
    probes = ladder(on())
    packed(tmp_path, probes)
    assert Store(tmp_path).read(Probe) == probes


def test_a_damaged_packed_file_costs_only_its_own_records(tmp_path, caplog):
    torn = packed(tmp_path / "a", ladder(on()))
    torn.write_bytes(torn.read_bytes()[:40])
    (tmp_path / "junk.jsonl.xz").write_text("This is not what its name says.")
    whole = ladder(on("2.0"))
    packed(tmp_path / "b", whole)
    assert Store(tmp_path).read(Probe) == whole
    assert caplog.text.count("torn or damaged") == 2


def test_the_wheel_carries_the_whole_atlas(tmp_path):
    builder = WheelBuilder(str(Path(__file__).parents[2]))
    (wheel,) = builder.build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    output = subprocess.check_output([sys.executable, "-c", IN_WHEEL], cwd=tmp_path, text=True)
    place, explanation = output.splitlines()
    shipped = (tmp_path / place).resolve()
    assert tmp_path.resolve() in shipped.parents and "Array2" in explanation
    for pattern in ("*.xz", "*.py"):
        names = [{path.name for path in root.rglob(pattern)} for root in (shipped, ATLAS)]
        assert names[0] == names[1] != set()
