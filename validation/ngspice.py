"""Runs stock ngspice on a deck. The variable NGSPICE names another build."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

PROGRAM = os.environ.get("NGSPICE", "ngspice")


def run(deck: str) -> dict[str, float]:
    """Return each figure that the deck prints as `name = value`."""
    with tempfile.TemporaryDirectory() as folder:
        printed = _batch(deck, Path(folder))
    return {name: float(value) for name, value in re.findall(r"(?m)^(\w+) *= *(\S+)$", printed)}


def vectors(deck: str, *names: str) -> np.ndarray:
    """Return the time or frequency, then each real vector, as rows. `deck` has no `.end`."""
    script = ["set wr_singlescale numdgt=12", "run", f"wrdata out.txt {' '.join(names)}", "quit"]
    with tempfile.TemporaryDirectory() as folder:
        _batch("\n".join([deck, ".control", *script, ".endc", ".end"]), Path(folder))
        return np.loadtxt(Path(folder) / "out.txt", ndmin=2).T


def _batch(deck: str, folder: Path) -> str:
    (folder / "deck.cir").write_text(deck + "\n", encoding="utf-8")
    command = [PROGRAM, "-n", "-b", "deck.cir"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode or re.search("aborted|too small|singular", done.stderr):
        raise RuntimeError(f"ngspice failed:\n{done.stderr[-2000:]}")
    return done.stdout
