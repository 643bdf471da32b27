"""Searches as Slurm jobs. Only `pool` needs submitit."""
