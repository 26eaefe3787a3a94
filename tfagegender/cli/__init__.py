"""The command line: absl flags and nothing else."""
