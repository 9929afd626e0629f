"""Runs a few cards as a deck."""

import tempfile
from pathlib import Path

import pdn


def run(cards, title="title\n", files=None, **options):
    """`cards` may use " | " for a line break. `files` maps further file names to their text."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"deck.cir": title + cards, **(files or {})}.items():
            path = Path(folder) / name
            path.parent.mkdir(exist_ok=True)
            path.write_text(text.replace(" | ", "\n") + "\n", encoding="utf-8")
        return pdn.spice(Path(folder) / "deck.cir", **options)


def volts(cards, node="a", **options):
    """Return a node's voltage at the operating point."""
    return run(f"{cards} | .op", **options)[f"v({node})"][0]
