"""Packs the atlas for git, and regenerates the summary that `check` and `explain` ship with."""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace

from k2scale.records import Bisection, Evidence, Limit, Probe, Record
from k2scale.runner.transcript import anonymize
from k2scale.store import Store
from k2scale.store.codec import to_json

_SYSTEM_FOLDER = re.compile(r"(?:/usr)?/lib/[\w-]+/")


def pack(store: Store) -> None:
    """One file a workload. Output is most of the bytes, so only probes at an onset keep it."""
    records = sorted(store.records(), key=lambda record: record.time)
    at_onsets = {o.probe_id for each in records if isinstance(each, Limit) for o in each.onsets}
    files: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if isinstance(record, Probe):
            record = replace(record, evidence=_packed(record.evidence, record.id in at_onsets))
        conditions = record if isinstance(record, Bisection) else record.conditions
        files[conditions.workload.name].append(record)
    loose = set(store.root.rglob("*.jsonl"))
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


def _packed(evidence: Evidence, at_onset: bool) -> Evidence:
    def kept(text: str | None) -> str:
        return _SYSTEM_FOLDER.sub("", anonymize(text or "", []))

    brief = replace(
        evidence, line=kept(evidence.line) or None, exception=None, stdout="", stderr=""
    )
    if not at_onset:
        return brief
    return replace(
        brief,
        exception=kept(evidence.exception) or None,
        stdout=kept(evidence.stdout),
        stderr=kept(evidence.stderr),
    )
