"""The sizes that a workload is benchmarked at when asv.conf.json names none."""

from __future__ import annotations

from k2scale.runner.declaration import Declaration

# The sizes to time, and the top of the search for the limit. The first must pass in every build
# under the default budget, as asv cannot compare a failure. The second keeps a probe to seconds.
_BUILTIN = {
    "arc-sort": ([10**4, 10**5, 10**6], 10**7),
    "compose-hlg": ([10**3, 10**4, 10**5], 10**6),
    "compose-lg": ([10**3, 10**4, 10**5], 3 * 10**5),
    "connect": ([10**4, 10**5, 10**6], 10**7),
    "ctc-topo": ([100, 300, 1000], 3000),
    "cupy-spgemm": ([10**4, 10**5, 10**6], 10**7),
    "determinize": ([10**3, 10**4, 10**5], 10**6),
    "index-fsa": ([1, 4, 8], 2**12),
    "index-ragged": ([10**5, 10**6, 10**7], 2**27),
    "index-skewed": ([10**3, 10**4, 5 * 10**4], 2**22),
    "intersect-dense": ([1, 2, 4], 16),
    "intersect-device": ([10**3, 10**4, 10**5], 10**6),
    "pipeline": ([10**2, 10**3, 10**4], 10**5),
    "remove-epsilon": ([10**3, 10**4, 10**5], 10**6),
    "serialize": ([10**4, 10**5, 10**6], 10**7),
    "torch-index": ([10**5, 10**6, 10**7], 2**27),
}
_OTHER = (100, 1000)


def usual_sizes(workload: Declaration) -> tuple[list[int], int | None]:
    """Any other workload gets small sizes, and the range that `k2scale limit` would search."""
    if workload.name in _BUILTIN:
        return _BUILTIN[workload.name]
    return sorted({max(size, workload.smallest) for size in _OTHER}), None
