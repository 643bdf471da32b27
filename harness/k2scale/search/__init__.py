"""The sizes at which a workload fails on one build, and how its cost grows on the way."""
