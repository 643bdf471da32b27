"""A standalone script that shows an onset, made from the workload's own source."""

from k2scale.reproducer.script import write_reproducer

__all__ = ["write_reproducer"]
