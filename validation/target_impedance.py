"""Compares `pdn fix` with sizing the same banks to a flat target impedance.

Run it as `python -m validation.target_impedance`; it prints the table in docs/fixing.md.
"""

import numpy as np

import pdn
from pdn.analysis.fix.capacitors import MoreCapacitors
from pdn.base.units import format_quantity, millivolts

BOARD, WORKLOAD = "gpu-700w-lean", "llama3-70b-chat"


def main():
    board, workload = pdn.Board.open(BOARD), pdn.Workload.open(WORKLOAD)
    currents = workload.waveform(board.rail.voltage).summary()
    target = board.rail.max_droop / (currents["peak_current"] - currents["lowest_current"])
    band = np.geomspace(1e3, 0.35 / workload.edge_time, 200)
    print(f"Target: {format_quantity(target, 'Ohm')} up to {format_quantity(band[-1], 'Hz')}\n")

    def peak(settings):
        return abs(pdn.impedance(board, frequency=band, settings=settings).z).max()

    def margin(change):
        return np.array([board.rail.max_droop * (1 - peak(dict(change)) / target)])

    banks = MoreCapacitors(board, may_pause=True)
    designs = {
        "As it is": (),
        "Flat target": banks.cheapest(margin),
        "`pdn fix`": tuple(pdn.fix(board, workload, corners="nominal").settings.items()),
    }
    print("| Sizing | Added | Cost | Peak impedance | Droop | Verdict |\n" + "|---" * 6 + "|")
    for name, change in designs.items():
        run = pdn.signoff(board, workload, settings=dict(change))
        added = (f"{n - bank.count} `{bank.key.split('.')[-1]}`" for bank, n in banks.grown(change))
        cells = name, ", ".join(added), f"{banks.cost(change):.2f}"
        cells += format_quantity(peak(dict(change)), "Ohm"), millivolts(run.droop, 1), run.verdict
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
