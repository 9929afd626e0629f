"""Boards: from a spec to a circuit with die geometry."""
