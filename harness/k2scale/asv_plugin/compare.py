"""`asv compare` for results of two environments, of which one is an existing one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, product
from typing import Any

from asv.console import log
from asv.results import iter_results_for_machine_and_hash

from k2scale.asv_plugin.repos import is_existing


def across_environments(
    print_table: Callable[..., Any], conf: Any, before: str, after: str, **options: Any
) -> Any:
    """asv pairs results of one environment only, but an existing one may have no other commit."""
    if "resultset_1" not in options:
        old, new = (_results(conf, commit, options) for commit in (before, after))
        if pairs := _pairs(old, new):
            labels = [f"{first.env_name} -> {second.env_name}" for first, second in pairs]
            caution = "The environments differ, so a change may come from torch or the compiler:"
            log.warning("\n".join([caution, *labels]))
            firsts, seconds = zip(*pairs, strict=True)
            options.update(resultset_1=_rows(firsts, labels), resultset_2=_rows(seconds, labels))
    return print_table(conf, before, after, **options)


def _results(conf: Any, commit: str, options: dict[str, Any]) -> dict[str, Any]:
    """By environment, those of releases first."""
    every = iter_results_for_machine_and_hash(conf.results_dir, options["machine"], commit)
    ordered = sorted(every, key=lambda results: (is_existing(results), results.env_name))
    wanted = options["env_names"]
    return {found.env_name: found for found in ordered if not wanted or found.env_name in wanted}


def _pairs(old: dict[str, Any], new: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Empty where two commits share an environment, as that is the fairer comparison."""
    commits = {results.commit_hash[:8] for results in (*old.values(), *new.values())}
    if len(commits) == 1:
        pairs = list(combinations(old.values(), 2)) if new else []
    else:
        pairs = [] if old.keys() & new.keys() else list(product(old.values(), new.values()))
    return [pair for pair in pairs if any(map(is_existing, pair))]


def _rows(side: Iterable[Any], labels: list[str]) -> Iterator[tuple[Any, ...]]:
    """In the form that asv's table takes, with a pair's label for the environment."""
    for results, label in zip(side, labels, strict=True):
        for name in results.get_all_result_keys():
            params = results.get_result_params(name)
            yield (
                name,
                params,
                results.get_result_value(name, params),
                results.get_result_stats(name, params),
                results.get_result_samples(name, params),
                results.benchmark_version.get(name),
                results.params["machine"],
                label,
            )
