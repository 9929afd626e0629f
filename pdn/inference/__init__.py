"""Workloads: from a model, an accelerator and its serving, or a recording, to a load."""
