"""A page, its plots and its exports, built from a store alone."""

from k2scale.report.writer import write_report

__all__ = ["write_report"]
