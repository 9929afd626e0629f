"""Fine meshes and many channels. Each row is a whole `pdn signoff`, with its result stored."""

import numpy as np

from pdn.analysis.common.inputs import open_design
from pdn.analysis.signoff.memory import signoff_bytes
from pdn.hardware.board import Board
from validation.benchmark.bench import GIGABYTE, PRESET, Row


def run(bench):
    write_tiles(bench.folder, 32, 200)
    tiles = bench.pdn("signoff", "tiles.toml", "tiles.csv", *PRESET[3:], runs=1)
    job, detail = "32 x 32 independent tiles, 200 rows", f"{tiles.seconds:.1f} s"
    yield Row(job, tiles.seconds / bench.yardstick, " yardsticks", 100_000, detail=detail)
    yield memory(tiles, None, bench.folder / "tiles.toml", bench.folder / "tiles.csv", None)

    for mesh, times, gigabytes in (256, 16, 4), (512, None, 3), (1024, None, 12):
        fine = bench.variant(f"board.die.mesh={mesh}", runs=1)
        ratio, detail = fine.seconds / bench.preset.seconds, f"{fine.seconds:.1f} s"
        yield Row(f"Die {mesh} x {mesh}, against the preset", ratio, "x", times, detail=detail)
        yield memory(fine, gigabytes, *PRESET[1:3], {"board.die.mesh": mesh})


def memory(timed, gigabytes, *inputs):
    design = open_design(*inputs)
    estimate = signoff_bytes(design.network, design.waveform.load, "auto", 32, False)
    detail = f"estimated: {estimate / GIGABYTE:.2f} GB more than the opened board takes"
    return Row("Its memory", timed.memory / GIGABYTE, " GB", gigabytes, detail=detail)


def write_tiles(folder, side, rows):
    """Cover the preset's die with tiles, each drawing a random current in rows 100 ns apart."""
    names, width, height = [f"b{k}" for k in range(side**2)], 32e-3 / side, 25e-3 / side
    size = {"width": 0.9999 * width, "height": 0.9999 * height}
    blocks = [
        {"name": name, "x": k % side * width, "y": k // side * height} | size
        for k, name in enumerate(names)
    ]
    board = Board.open("gpu-700w", {"die.array": [], "die.block": blocks})
    (folder / "tiles.toml").write_text(board.to_toml())
    amperes = np.random.default_rng(0).uniform(200, 650, (rows, side**2)) / side**2
    table, header = np.column_stack([100 * np.arange(rows), amperes]), ["time (ns)", *names]
    np.savetxt(folder / "tiles.csv", table, "%.5g", ",", header=",".join(header), comments="")
