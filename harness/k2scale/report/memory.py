"""What the report says of each operation's memory, and of the allocations that look avoidable."""

from __future__ import annotations

from typing import Any

from k2scale.findings.avoidable import Avoidable, AvoidableFacts
from k2scale.findings.footprints import LEAST_STEP, Footprint, FootprintHistory
from k2scale.findings.wording import clip
from k2scale.formulas import describe_point
from k2scale.records import Basis
from k2scale.report import words

ABOUT_AVOIDABLE = (
    "Each row is one cause, as read in k2 of July 2025. Its share of an operation's peak is "
    "predicted by a replay. Its saving was measured on the CPU, by checked probes of a private "
    "copy of k2 without the fix and with it. A saving differs from the share where the peak moves "
    "to another moment, and savings in one operation do not add up."
)
ABOUT_FORMULAS = (
    "A formula gives the bytes that an operation adds to its inputs, at its peak on the CPU. It is "
    "predicted by a replay of the allocations of small runs, and holds near the sizes shown. A "
    f"change is listed where two builds' intervals lie more than {LEAST_STEP:.0%} apart."
)


def title(history: FootprintHistory) -> str:
    label, platform = clip(history.newest.conditions.workload.label, 100), history.platform.name
    return f"{label} [{platform}]" if platform else label


def point(history: FootprintHistory) -> str:
    """An axis at 0 is turned off."""
    values = history.newest.prediction.point
    unit = clip(history.newest.conditions.workload.unit, 48)
    text = clip(describe_point({name: value for name, value in values.items() if value}), 200)
    return f"{text}; the size counts {unit}" if "size" in values else text


def largest_holder(footprint: Footprint) -> str:
    if not footprint.holders:
        return ""
    holder = footprint.holders[0]
    line = f" at {clip(holder.location, 80)}" if holder.location else ""
    return f"{footprint.share(holder.bytes):.0%} in {clip(holder.function, 120)}{line}"


def changes(history: FootprintHistory) -> list[str]:
    first, last = history.footprints[0], history.newest
    if first is last:
        return ["no other build has a formula"]
    return [
        f"×{step.ratio:.2f} from {step.before.build_name} to {step.after.build_name}"
        for step in history.steps
    ] or [f"none shown from {first.build_name} to {last.build_name}"]


def saving(facts: AvoidableFacts) -> str:
    before, after = map(words.amount, (facts.before_bytes, facts.after_bytes))
    return f"from {before} to {after} in {facts.workloads[0]} at size {facts.size:,}"


def statement(facts: AvoidableFacts) -> str:
    return f"{facts.cause} {facts.fix} That took the memory {saving(facts)} (measured)."


def export_footprints(history: FootprintHistory) -> dict[str, Any]:
    workload = history.newest.conditions.workload
    return {
        "workload": workload.name,
        "label": workload.label,
        "machine": history.platform.machine.id,
        "point": history.newest.prediction.point,
        "basis": Basis.PREDICTED,
        "builds": [
            {
                "version": footprint.conditions.build.version,
                "peak_formula": footprint.prediction.formula,
                "operation_bytes": footprint.bytes,
                "holders": list(map(vars, footprint.holders)),
            }
            for footprint in history.footprints
        ],
        "changes": [
            {
                "before": step.before.conditions.build.version,
                "after": step.after.conditions.build.version,
                "ratio": step.ratio,
            }
            for step in history.steps
        ],
    }


def export_avoidable(found: Avoidable) -> dict[str, Any]:
    facts = found.facts
    return {
        "name": facts.name,
        "function": facts.function,
        "location": facts.source.location,
        "url": facts.source.url,
        "cause": facts.cause,
        "cases": [{**vars(case), "basis": Basis.PREDICTED} for case in found.cases],
        "fix": facts.fix,
        "saving": {
            "label": facts.workloads[0],
            "size": facts.size,
            "before_bytes": facts.before_bytes,
            "after_bytes": facts.after_bytes,
            "basis": Basis.MEASURED,
        },
    }
