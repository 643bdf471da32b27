"""How long an LG of the size of a large real one takes to generate, and in how much memory."""

from __future__ import annotations

import timeit

from k2scale.graphs.lg import count_hlg_arcs, make_lg
from k2scale.worker.meter import measure

ARCS = 35_000_000
TARGET_SECONDS = 5
TARGET_OVERHEAD = 2
COUNTS = 1000


def main() -> None:
    with measure() as reading:
        graph = make_lg(ARCS)
    counting = timeit.timeit(lambda: count_hlg_arcs(2**40, 500, "standard"), number=COUNTS)
    print(f"LG of {graph.num_arcs:,} arcs and {graph.nbytes / 2**20:,.0f} MiB, measured:")
    print(f"  time         {reading.seconds:6.2f} s     target: at most {TARGET_SECONDS} s")
    overhead = reading.peak_bytes / graph.nbytes
    print(f"  peak memory  {overhead:6.2f} x LG  target: at most {TARGET_OVERHEAD} x")
    print(f"Counting H∘LG for 2^40 arcs, measured: {counting / COUNTS * 1e6:.1f} µs")


if __name__ == "__main__":
    main()
