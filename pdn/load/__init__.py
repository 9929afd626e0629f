"""Current over time, kept as a compact program and expanded a chunk at a time."""
