"""Shares the `--set` options out among the workloads of a sweep."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from k2scale.errors import unknown
from k2scale.runner.catalog import find_workload
from k2scale.runner.declaration import Declaration
from k2scale.runner.options import convert_options


def share_options(references: Sequence[str], given: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """For each workload, the options that it has. All that needs no build is checked."""
    workloads = {reference: find_workload(reference) for reference in references}
    shares = {
        reference: {key: given[key] for key in given if key in _option_names(workload)}
        for reference, workload in workloads.items()
    }
    for reference, workload in workloads.items():
        convert_options(workload, shares[reference])
    unclaimed = {k: v for k, v in given.items() if not any(k in each for each in shares.values())}
    # The options of a `setup` that the file imports are known only once it is loaded.
    opaque = [reference for reference, each in workloads.items() if "setup" not in each.functions]
    if unclaimed and not opaque:
        names = " or ".join(workload.name for workload in workloads.values())
        known = dict.fromkeys(key for each in workloads.values() for key in _option_names(each))
        raise unknown(f"{names} option", next(iter(unclaimed)), known)
    for reference in opaque:
        shares[reference].update(unclaimed)
    return shares


def _option_names(workload: Declaration) -> list[str]:
    return [*workload.options, *workload.open_options]
