"""The questions users ask of a board and a workload, and their results."""
