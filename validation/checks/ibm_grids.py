"""IBM power grid benchmarks.

The decks and their reference solutions are from Nassif (DC) and from Li, Li and Nassif (transient).
`pdn spice` reads the compressed decks as published. Each row gives the node and time with the
largest error.
"""

import re
from pathlib import Path

import numpy as np

import pdn
from pdn.base.text import read_text
from validation.evidence import Overlay, worst_of

DATA = "ibmpg/"


def run(data: Path):
    folder = data / "ibmpg"
    solved = pdn.spice(folder / "ibmpg1.spice.bz2").first
    words = read_text(folder / "ibmpg1.solution.bz2").split()
    given = {f"v({n.lower()})": float(v) for n, v in zip(words[::2], words[1::2], strict=True)}
    reference = [given[name] for name in solved.names]
    yield worst_of(f"ibmpg1, DC, {len(reference):,} nodes", reference, solved.values[0], "V", 10e-6)

    nodes, time, reference = waveforms(data)
    for engine in "reduced", "stepper":
        solved = pdn.spice(folder / "ibmpg1t.spice.bz2", engine=engine)
        ours = np.column_stack([np.interp(time, solved["time"], solved[f"v({n})"]) for n in nodes])
        k = np.abs(ours - reference).max(axis=0).argmax()
        overlay = Overlay(("Time", "s"), ("Voltage", "V"), time, reference[:, k], ours[:, k])
        what = f"ibmpg1t, {len(nodes)} probes over 10 ns, {engine}"
        yield worst_of(what, reference, ours, "V", 60e-6, overlay=overlay)


def waveforms(data: Path):
    """Return ibmpg1t's printed nodes, its times, and IBM's voltages, (times, nodes)."""
    text = read_text(data / "ibmpg" / "ibmpg1t.output.bz2")
    blocks = re.findall(r"Node: (\S+)(.*?)END", text, re.S)
    time, volts = np.array([np.array(b.split(), float).reshape(-1, 2) for _, b in blocks]).T
    return [node for node, _ in blocks], time[:, 0], volts
