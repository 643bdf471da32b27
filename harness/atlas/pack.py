"""Packs the atlas for git, and regenerates the summary that `check` and `explain` ship with."""

from __future__ import annotations

import json
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace

from k2scale.records import Bisection, Limit, Probe, Record
from k2scale.store import Store
from k2scale.store.codec import to_json


def pack(store: Store) -> None:
    """One file a workload. Output is most of the bytes, so only probes at an onset keep it."""
    records = sorted(store.records(), key=lambda record: record.time)
    at_onsets = {o.probe_id for each in records if isinstance(each, Limit) for o in each.onsets}
    files: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if isinstance(record, Probe) and record.id not in at_onsets:
            brief = replace(record.evidence, exception=None, stdout="", stderr="")
            record = replace(record, evidence=brief)
        conditions = record if isinstance(record, Bisection) else record.conditions
        files[conditions.workload.name].append(record)
    loose = set(store.root.glob("*.jsonl"))
    for name, kept in files.items():
        path = store.root / f"{name}.jsonl"
        draft = path.with_suffix(".draft")
        draft.write_text(
            "".join(json.dumps(to_json(each), separators=(",", ":")) + "\n" for each in kept)
        )
        loose.discard(draft.replace(path))
    for path in loose:
        path.unlink()
    subprocess.run([sys.executable, "-m", "k2scale.forecast.summary", store.root], check=True)
