"""Runs the analyses of a SPICE deck."""
