"""Sweeps and impedance."""

import numpy as np
from scipy.sparse.linalg import splu

import pdn
from validation.benchmark.bench import Row, best

SAMPLED = 20  # of the peer's 1,000 frequencies, which all cost the same


def run(bench):
    swept = bench.pdn("sweep", "gpu-700w", "llama3-70b-chat", "--token-rate=20Hz:5kHz", "--json")
    detail = f"{len(swept.json['points'])} points in {swept.seconds:.2f} s"
    ratio = swept.seconds / bench.preset.seconds
    yield Row("A 200-point token-rate sweep against the preset", ratio, "x", 2, detail=detail)

    network = pdn.Board.open("gpu-700w").network()
    circuit, port = network.circuit, network.uniform_map.astype(complex)
    matrices = [
        circuit.nodal_matrix(circuit.admittance(2j * np.pi * hertz))
        for hertz in np.geomspace(100, 2e9, SAMPLED)
    ]
    peer = best(lambda: [splu(m, "MMD_AT_PLUS_A").solve(port) for m in matrices]) * 1000 / SAMPLED
    ours = best(lambda: pdn.impedance("gpu-700w"))
    whole = bench.pdn("impedance", "gpu-700w", "--json").seconds
    job = "A 1,000-point impedance curve against one `splu` per frequency"
    detail = f"{ours:.2f} s against {peer:.0f} s, scaled from {SAMPLED} frequencies"
    yield Row(f"{job}, start-up left out", peer / ours, "x", at_least=20, detail=detail)
    yield Row(f"{job}, whole process", peer / whole, "x", at_least=20, detail=f"{whole:.2f} s")
