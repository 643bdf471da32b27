"""Which recorded builds fail by a rule, and which pass at the same size."""

from __future__ import annotations

from collections.abc import Sequence

from k2scale.forecast.summary import KnownLimit
from k2scale.records import Basis


def advise_on_builds(rule: str, operation: str | None, limits: Sequence[KnownLimit]) -> str | None:
    """Say what the records show for the workload that is most like the failure."""
    limits = [limit for limit in limits if limit.package == "k2"]
    failing = [limit for limit in limits if limit.rule == rule and limit.size is not None]
    if not failing:
        return None
    stem = (operation or "").replace("_", "-")
    related = [limit for limit in failing if stem and limit.workload.startswith(stem)] or failing
    like = min(related, key=lambda limit: (limit.basis is not Basis.MEASURED, _subject(limit)))
    history = [limit for limit in limits if _subject(limit) == _subject(like)]
    history.sort(key=lambda limit: limit.date or "")
    failed = [limit for limit in history if limit in failing][-1]
    size = failed.size or 0
    passing = [limit for limit in history if (limit.largest_ok or 0) >= size]
    later = [limit for limit in passing if history.index(limit) > history.index(failed)]

    record = f"{_subject(like)} fails this way at {size:,} on {failed.version} ({failed.basis})"
    if later:
        return f"Move to {later[0].version} or later: {record}, and passes there."
    if passing:
        return f"Only older builds are known to pass, up to {passing[-1].version}: {record}."
    return f"No recorded build, up to {history[-1].version}, is known to pass: {record}."


def _subject(limit: KnownLimit) -> str:
    settings = [f"{key}={value}" for key, value in sorted(limit.options.items())]
    return " ".join([limit.workload, *settings]) + ("" if limit.device == "cpu" else " on a GPU")
