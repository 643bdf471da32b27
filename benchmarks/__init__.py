"""asv's suite (docs/asv.md). To add a benchmark, copy a class.

A class names a workload and the sizes to run it at. Each size runs in a child process under a
memory budget, so an overflow is a result, not a crash.

The lines after `>>>` are what is timed. Their variables are the fields of the `inputs` that the
workload's `setup` returns. tests/asv/test_shown_calls.py runs them beside the workload's `run`,
and fails unless both make the same calls with the same arguments.
"""
