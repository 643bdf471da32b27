"""The parent side of a probe: start it, hold it to its limits, and record how it ended."""
