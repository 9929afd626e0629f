"""Impedance, sweeps of cadence, and the worst load within limits."""
