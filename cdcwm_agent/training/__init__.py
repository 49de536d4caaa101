"""The training loop, whole runs, checking a method, and judging a run from logs."""
