"""Vendors' and field solvers' data, fitted with circuits that are passive by construction."""
