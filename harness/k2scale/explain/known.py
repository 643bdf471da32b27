"""Matches a failure against the recorded limits, and says what the records show about it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from k2scale.atlas.known import Ceilings, KnownBound, KnownLimit, KnownVariant, Summary
from k2scale.explain.log import LogFinding
from k2scale.findings.results import group_by
from k2scale.probe.diagnose import rules
from k2scale.records import Basis

# Any operation can fail these ways. Older builds of k2 lack the check, and reach the allocator.
_NEGATIVE = (rules.NEGATIVE_SIZE.name, rules.NEGATIVE_ALLOCATION.name)
_ROW_SPLITS = (rules.ROW_SPLITS.name, rules.SUSPECT_SIZE.name)
_OWN_CHECK = (rules.BYTE_OFFSET, rules.HASH_BUCKETS, rules.MERGE_MAP, rules.ROW_SPLITS)
# A limit that moves by less than this is the same limit.
_SAME = 1.1
_MOST_LAWS = 2
# An operation that needs less than this share of another version's memory is worth a change.
_SAVING = 0.75

# Any other workload has the name of its operation.
_OPERATION_OF = {
    "compose_hlg": "compose",
    "compose_lg": "compose",
    "index_ragged": "index",
    "index_skewed": "index",
    "total_scores": "get_tot_scores",
}
# No probe of these reaches a limit, but each ends in `index-ragged`, whose probes do.
_INDEX_AUX_LABELS = ("compose", "intersect", "connect", "arc_sort", "determinize", "remove_epsilon")
# The probes' rules for a failure that prints nothing, and what each does to an operation.
_SILENT = {"wrong-result": "gives wrong results with no error", "signal": "crashes with no message"}
_NO_FORMULA = " No formula is known for it, and with another graph or shape it may come sooner."

# What a user does to make the choice that a workload's option makes. None is the default.
_REMEDIES: dict[tuple[str, object], str] = {
    ("topo", "modified"): "the modified topology, k2.ctc_topo(..., modified=True)",
    ("matching", None): "an arc-sorted first graph, with sorted_match_a=True",
    ("pruned", True): "k2.intersect_dense_pruned",
    ("engine", "openfst"): "OpenFst for this step",
}


def advise_on_operation(finding: LogFinding, summary: Summary) -> Iterator[str]:
    """Name the operation's limits that the log cannot rule out.

    Without a cause, that is all of them. An overflow rules out those with a message of their own.
    """
    operation, diagnosis = finding.stack.operation, finding.diagnosis
    is_open = diagnosis.cause is rules.Cause.UNKNOWN and diagnosis.rule is not rules.UNFINISHED
    if not is_open and diagnosis.cause is not rules.Cause.OVERFLOW:
        return
    workloads = {known.workload for known in summary.limits if _runs(known, operation)}
    onsets = (known for name in sorted(workloads) for known in summary.onsets_of(name, None))
    own = (known for known in onsets if _runs(known, operation))
    for alike in group_by(own, lambda limit: (limit.unit, bool(_silent_effect(limit)))).values():
        known = min(alike, key=lambda limit: (limit.basis is not Basis.MEASURED, limit.size))
        effect = _silent_effect(known)
        if effect or is_open:
            formula = known.bug and known.bug.formula
            caveat = f" With any input, it needs {formula}." if formula else _NO_FORMULA
            yield (
                f"{operation} has a limit of {known.size:,} {known.unit}: from there "
                f"`{known.label}` {effect or 'fails'} ({known.basis} on k2 {known.version})."
            ) + caveat
    if is_open and operation in _INDEX_AUX_LABELS:
        ceiling = Ceilings.recorded(summary, None).ragged_index
        yield (
            f"{operation} indexes any ragged aux_labels at least once for each arc of its result, "
            f"which limits that to {ceiling.count:,} arcs (derived): {ceiling.source}."
        )


def _silent_effect(known: KnownLimit) -> str | None:
    return _SILENT.get(known.signature.rule) if known.signature else None


def advise_on_limit(finding: LogFinding, summary: Summary) -> Iterator[str]:
    matches = [limit for limit in summary.limits if _matches(limit, finding)]
    observed = [limit for limit in matches if limit.basis is Basis.MEASURED]
    if not observed:
        return

    builds = Counter((limit.label, limit.size) for limit in observed)

    def likeness(known: KnownLimit) -> tuple[object, ...]:
        assert known.signature
        return (
            _shares_function(known, finding),
            known.signature.limit == finding.diagnosis.limit,
            known.signature.operation == finding.stack.operation,
            -len(known.options),
            builds[known.label, known.size],
            -(known.size or 0),
        )

    like = max(observed, key=likeness)
    yield _describe(like, finding)
    yield from _about_versions(like, summary)
    # A remedy for the stage is none for the operation that ends in it.
    operation = finding.stack.operation
    own = [limit for limit in matches if _runs(limit, operation)]
    yield from _remedies(own if own or operation else [like], summary)


def advise_on_axes(finding: LogFinding, summary: Summary) -> Iterator[str]:
    """Name the laws whose rehearsals failed as the log does, in the operation that it names."""
    matches = [limit for limit in summary.bounds if limit.bound.exact and _matches(limit, finding)]
    own = [limit for limit in matches if _runs(limit, finding.stack.operation)] or matches
    own = [limit for limit in own if _shares_function(limit, finding)] or own
    laws = group_by(own, lambda limit: (limit.function, *sorted(limit.bound.axes)))
    for known, *_ in list(laws.values())[:_MOST_LAWS]:
        axes = " or ".join(f"`{name}`" for name in known.bound.axes)
        yield (
            f"A rehearsal of `{known.label}` fails in this way in {known.function}, which needs "
            f"{known.bound.formula} (predicted on k2 {known.version}). If your values break that, "
            f"shrink {axes}; `k2scale headroom {known.workload}` says by how much."
        )


def _matches(known: KnownLimit | KnownBound, finding: LogFinding) -> bool:
    """The check must be the same, and the place too unless only one place has that check."""
    signature, rule = known.signature, finding.diagnosis.rule
    if signature is None or finding.diagnosis.cause is rules.Cause.NOT_SIZE:
        return False
    same_check = finding.check is not None and finding.check == signature.check
    if rule in (rules.MEMORY_FAULT, rules.DIED):
        same_check = signature.rule == "signal"
    elif rule.cause is rules.Cause.OVERFLOW or rule is rules.SUSPECT_SIZE:
        alike = next((pair for pair in (_NEGATIVE, _ROW_SPLITS) if rule.name in pair), [rule.name])
        same_check = same_check or signature.rule in alike
    is_own = rule in _OWN_CHECK or (finding.check == signature.check and rule is rules.UINT16_CAST)
    return same_check and (is_own or _same_place(known, finding))


def _same_place(known: KnownLimit | KnownBound, finding: LogFinding) -> bool:
    operation = finding.stack.operation
    recorded = known.signature.operation if known.signature else None
    if recorded is None and _runs(known, operation):  # A signal leaves no traceback.
        return True
    # Old builds pick graphs from a batch with `k2.index`.
    same = operation in (recorded, "index" if recorded == "index_fsa" else recorded)
    return _shares_function(known, finding) or (operation is not None and same)


def _shares_function(known: KnownLimit | KnownBound, finding: LogFinding) -> bool:
    innermost = known.signature.function if known.signature else None
    traced = (known.function or "").partition("<")[0].rpartition("::")[2]
    return innermost in finding.stack.functions or traced in finding.stack.functions


def _runs(variant: KnownVariant, operation: str | None) -> bool:
    name = variant.workload.replace("-", "_") + ("_pruned" if variant.options.get("pruned") else "")
    return operation is not None and operation == _OPERATION_OF.get(name, name)


def _describe(like: KnownLimit, finding: LogFinding) -> str:
    is_same = finding.diagnosis.rule in _OWN_CHECK or _shares_function(like, finding)
    opening = "It matches a recorded limit" if is_same else "This operation has a limit like it"
    where = f", in {like.cause}" if like.cause else ""
    return f"{opening}{where}: `{like.label}` fails from {like.size:,} {like.unit} ({like.basis})."


def _about_versions(like: KnownLimit, summary: Summary) -> Iterator[str]:
    """The builds that have its bug, as the report gives them, and then those that pass its size."""
    size = like.size or 0
    history = [known for known in summary.limits if known.label == like.label]
    onsets = [known for known in history if known.size]
    near = [known for known in onsets if size / _SAME <= (known.size or 0) <= size * _SAME]
    seen = {known.version for known in near if known.basis is not Basis.PREDICTED}
    passing = {known.version for known in history if known.largest_ok >= size} - seen
    having = summary.oldest_first({known.version for known in near} - passing)
    order = summary.oldest_first([*having, *passing])
    if bug := like.bug:
        span = bug.first if bug.first == bug.last else f"{bug.first} to {bug.last}"
        bases = ", ".join(f"{basis} on {count}" for basis, count in bug.builds.items())
        yield f"It is on record for k2 {span} (builds: {bases})."
        newest = summary.of_nearest(near, None)[0]
        if not bug.current and newest.cause not in (None, like.cause):
            yield (
                f"Later builds still fail at about that size, in {newest.cause}: k2 "
                f"{newest.version} from {newest.size:,} {newest.unit} ({newest.basis})."
            )

    later = order[order.index(having[-1]) + 1 :]
    earlier = order[: order.index(having[0])]
    if later:
        yield f"Move to k2 {later[0]} or later, {_how_far(later[0], size, onsets)}."
    elif earlier:
        older = f"k2 {earlier[-1]}, {_how_far(earlier[-1], size, onsets)}"
        yield f"No later build is known to fix it. The last without it is {older}."
    else:
        yield "No recorded build is known to pass at that size."
    sooner = {
        limit.version: limit.size
        for limit in onsets
        if limit.basis is Basis.PREDICTED and (limit.size or 0) * _SAME < size
    }
    versions = summary.oldest_first([*sooner, having[0]])
    if before := versions[: versions.index(having[0])]:
        last = before[-1]
        yield (
            f"Traces predict that k2 {last} fails sooner, from {sooner[last]:,} {like.unit}: "
            f"from there, move to k2 {having[0]} or later."
        )


def _how_far(version: str, size: int, onsets: Sequence[KnownLimit]) -> str:
    above = [e for e in onsets if e.version == version and (e.size or 0) > size]
    if not above:
        return "which passes at that size (measured)"
    known = min(above, key=lambda limit: limit.size or 0)
    return f"which passes at that size, and fails from {known.size:,} ({known.basis})"


def _remedies(failing: Sequence[KnownLimit], summary: Summary) -> Iterator[str]:
    """Those with which a failing variant was seen to pass, on the same version."""
    for (option, value), remedy in _REMEDIES.items():
        for known in failing:
            options = {k: v for k, v in {**known.options, option: value}.items() if v is not None}
            others = [
                limit
                for limit in summary.limits
                if (limit.workload, limit.version, limit.options)
                == (known.workload, known.version, options)
            ]
            size = known.size or 0
            fails_too = any(0 < (limit.size or 0) <= size * _SAME for limit in others)
            if not fails_too and any(limit.largest_ok >= size for limit in others):
                yield f"Or use {remedy}: that passes at {size:,} {known.unit} (measured)."
                break


def advise_on_memory(operation: str | None, summary: Summary) -> Iterator[str]:
    """Name a version on which the operation was measured to need clearly less."""
    costs = [
        cost
        for cost in summary.costs
        if _runs(cost, operation) and not cost.options and not cost.step
    ]
    for history in group_by(costs, lambda cost: cost.label).values():
        by_version = {cost.version: cost for cost in history}
        *older, newest = (by_version[name] for name in summary.oldest_first(by_version))
        rate = newest.bytes_per_arc
        # Small probes cost more for each arc, so only those of a like size are compared.
        alike = [cost for cost in older if cost.largest_arcs * 4 >= newest.largest_arcs]
        if worse := [cost for cost in alike if rate.high < _SAVING * cost.bytes_per_arc.low]:
            saving = 1 - rate.typical / worse[-1].bytes_per_arc.typical
            yield (
                f"If your k2 is {worse[-1].version} or older, move to {newest.version}: "
                f"`{newest.label}` needs {saving:.0%} less memory there (measured)."
            )
