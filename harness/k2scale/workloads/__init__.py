"""The built-in workloads, one operation a file. Files that start with `_` are their helpers."""
