"""asv's suite (docs/asv.md). To add a benchmark, copy a class.

A class names a workload, whose set-up and call its docstring shows, and the sizes to run it at.
Each size runs in a child process under a memory budget, so an overflow is a result, not a crash.
"""
