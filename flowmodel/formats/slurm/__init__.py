"""Slurm's topologies and accounting records."""
