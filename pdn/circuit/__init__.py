"""Linear circuits as arrays. Knows nothing of boards or workloads."""
