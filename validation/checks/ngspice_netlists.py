"""Random netlists against ngspice.

Seeded circuits of R, L, C and K, with E, F, G and H in every second one, are driven at about a volt
by PULSE, PWL and SIN sources whose corners fall between the printed times. ngspice runs the same
text, held to a step fine enough to converge. Each row gives the worst node, time and circuit.
"""

import tempfile
from pathlib import Path

import numpy as np

import pdn
from validation import ngspice
from validation.evidence import Overlay, worst_of

PROGRAM = ngspice.PROGRAM
NODES = 7


def random_netlist(seed: int) -> str:
    rng = np.random.default_rng(seed)

    def value(low, high):
        return f"{np.exp(rng.uniform(np.log(low), np.log(high))):.5g}"

    def pair():
        return " ".join(f"n{k}".replace("n0", "0") for k in rng.choice(NODES + 1, 2, False))

    edges = " ".join(value(2e-9, 1e-8) for _ in range(4))
    corners = zip(np.cumsum(rng.uniform(3, 20, 6)), rng.uniform(-0.1, 0.1, 6), strict=True)
    cards = [
        f"random circuit {seed}",
        f"V1 in 0 DC 0.2 AC 1 PULSE(0.2 1 {edges} 47.3n)",
        f"Rin in n1 {value(0.5, 5)}",
        f"I1 {pair()} PWL({' '.join(f'{t:.4f}n {i:.4f}' for t, i in corners)})",
        f"I2 {pair()} AC 0.1 30 SIN(0.01 0.05 {value(2e7, 8e7)} 3.3n 1e7)",
    ]
    for k in range(1, NODES + 1):
        start, end = pair().split()
        cards += [
            f"Rt{k} n{k} {f'n{rng.integers(1, k)}' if k > 1 else 0} {value(3, 100)}",
            f"C{k} n{k} 0 {value(2e-10, 2e-9)}",
            f"Rl{k} {start} m{k} {value(0.2, 3)}",
            f"L{k} m{k} {end} {value(5e-9, 5e-8)}",
        ]
    cards += [f"K{k} L{k} L{k + 1} {rng.uniform(-0.5, 0.5):.3f}" for k in range(1, 5)]
    if seed % 2:
        cards += [f"E1 e 0 {pair()} 0.5", "Vm e m 0", "Re m n2 50", f"F1 {pair()} Vm 0.2"]
        cards += [f"G1 {pair()} {pair()} 2m", "H1 h 0 Vm 5", "Rh h n3 50"]
    return "\n".join(cards)


def solved(deck: str, names: list[str]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "deck.cir").write_text(deck)
        table = pdn.spice(Path(folder) / "deck.cir", probes=names).first
    return np.vstack([table.axis, table.values.T])


def run():
    volts = [f"v(n{k})" for k in range(1, NODES + 1)]
    parts = [name.replace("v", form) for name in volts for form in ("vr", "vi")]
    transients, sweeps = [], []
    for seed in range(8):
        deck = random_netlist(seed)
        time, *ours = solved(f"{deck}\n.tran 1n 100n", volts)
        steps, *theirs = ngspice.vectors(f"{deck}\n.tran 1n 100n 0 5p", *volts)
        transients.append([np.array([np.interp(time, steps, v) for v in theirs]), np.array(ours)])
        deck += "\n.ac dec 10 1k 3g"
        sweeps.append([ngspice.vectors(deck, *parts)[1:], solved(deck, parts)[1:]])
    overlay = Overlay(("Time", "s"), ("Voltage", "V"), time, *(v[-1] for v in transients[-1]))
    theirs, ours = (np.concatenate(side, axis=None) for side in zip(*transients, strict=True))
    yield worst_of("8 circuits, transient", theirs, ours, "V", 1e-4, overlay=overlay)
    yield worst_of("8 circuits, 1 kHz to 3 GHz", *zip(*sweeps, strict=True), "V", 1e-6)
