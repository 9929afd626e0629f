"""Exported windows against ngspice.

`pdn export` writes each window with the state that the whole request has reached by then, and stock
ngspice runs the deck. The pdn column comes from the reduced model of the whole request, which
shares no stepping with ngspice. Dies and packages are meshed 4 x 4, and boards 3 x 3.
"""

import tempfile
from pathlib import Path

import numpy as np

import pdn
from pdn.inference.spec import Workload
from pdn.load.drive import Drive
from validation import ngspice
from validation.checks import regulator
from validation.evidence import worst_of

PROGRAM = ngspice.PROGRAM
SMALL = {"board.die.mesh": 4, "board.package.mesh": 4, "board.pcb.mesh": 3}


def compared(what, board, workload, limit=1e-4, **options):
    """Export a window, run it, and return the worse of droop and overshoot as a row."""
    with tempfile.TemporaryDirectory() as folder:
        ours = pdn.export(board, workload, Path(folder) / "deck.cir", **options)
        theirs = ngspice.run(ours.path.read_text(encoding="utf-8"))
    pairs = [theirs["droop"], theirs["overshoot"]], [ours.droop, ours.overshoot]
    return worst_of(what, *pairs, "V", limit)


def run():
    request = Workload.open("llama3-70b-chat", {"output_tokens": 3})
    load = request.load(0.8)
    onset, transition = (
        next(span.start for span in load.spans if span.phase == phase)
        for phase in ("prefill", "decode")
    )
    # A run is the layers of one token, so its repeats give the start and length of a layer.
    layers = (load.runs["repeat"] > 1).nonzero()[0][-1]
    first, last = load.run_start[layers : layers + 2]
    layer = (last - first) / load.runs["repeat"][layers]
    # Light kernels and a host gap separate the phases: the release is prefill's last large fall.
    time, amperes = Drive.direct(load).points(0, transition)
    fall = -np.diff(amperes.sum(axis=1))
    release = time[np.flatnonzero(fall > 0.9 * fall.max())[-1]]
    windows = {
        "worst droop and overshoot": (None, None),
        "prefill onset": (onset - 1e-6, onset + 4e-6),
        "end of prefill": (release - 2e-6, release + 3e-6),
        "start of decode": (transition - 1e-6, transition + 4e-6),
    }
    for board in ("gpu-700w", "gpu-700w-lean"):
        for name, (start, stop) in windows.items():
            options = {"settings": SMALL, "start": start, "stop": stop}
            yield compared(f"{board}, {name}", board, request, **options)
    options = {"settings": SMALL, "start": first + layer, "stop": first + 2 * layer}
    yield compared("gpu-700w, one decode layer", "gpu-700w", request, **options)
    yield compared("gpu-1000w-dual, worst", "gpu-1000w-dual", request, settings=SMALL)
    options = {"settings": SMALL | {"workload.output_tokens": 3}}
    yield compared("sram-300w, worst", "sram-300w", "llama3-8b-sram", **options)
    release = [0, 1e-6, 1.2e-6, 40e-6], [650, 650, 50, 50]
    what = "A release that holds the regulator at zero duty"
    yield compared(what, regulator.board(2400), release, start=2e-6, stop=20e-6)
