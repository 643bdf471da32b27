"""Runs a search for each build and workload: in turn, side by side, or on Slurm."""
