"""Comparisons with outside references, and benchmarks."""
