"""Laws in all the axes of a workload, for `headroom`."""
