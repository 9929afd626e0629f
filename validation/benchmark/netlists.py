"""Netlists, and other simulators."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np

import pdn
from pdn.base.text import read_text
from pdn.base.units import format_quantity
from pdn.formats.spice.deck import read_deck
from pdn.load.drive import Drive
from validation import decks, ngspice
from validation.benchmark.bench import GIGABYTE, Row, best
from validation.checks import ibm_grids

SIDE = 578  # two resistors and a load at each node make a million elements
EDGES = 4
STEPPED_ONLY = "5ee2dd2"  # a release that stepped every netlist
GRID_SIDE = 250  # two meshes of this side have 125,000 nodes
ROOT = Path(__file__).parents[2]


def run(bench):
    yield _against_ngspice(bench)
    yield from _voltspot(bench)
    yield _long_netlist(bench)
    earlier = _earlier_release(bench)
    yield from _shared_shapes(bench, earlier)
    yield _large_grid(bench)
    yield from _long_pwl(bench, earlier)


def _against_ngspice(bench):
    """pdn solves the whole request. ngspice takes a few decode edges, in steps that it chooses."""
    job = "Speed per edge against ngspice, die 32 x 32"
    if not shutil.which(ngspice.PROGRAM):
        return f"| {job} | skipped | | | needs ngspice: put it on the PATH, or set NGSPICE |"
    banner = subprocess.run([ngspice.PROGRAM, "-v"], capture_output=True, text=True).stdout
    peer = re.search(r"ngspice-\S+", banner)[0] + (" with KLU" if "KLU" in banner else ", no KLU")
    whole = bench.variant("board.die.mesh=32")

    drive = Drive.direct(pdn.workload("llama3-70b-chat").load)
    times = [drive.duration / 2]
    for _ in range(EDGES + 1):
        times.append(drive.edge_before(times[-1])[0])
    window = {"start": times[-1], "stop": times[1], "settings": {"board.die.mesh": 32}}
    exact = pdn.export("gpu-700w", "llama3-70b-chat", bench.folder / "window.cir", **window)
    span = times[1] - times[-1]
    deck = re.sub(r"(?m)^\.tran .*", f".tran {span / 50} {span} uic", exact.path.read_text())
    found = {}
    seconds = best(lambda: found.update(ngspice.run(deck.replace("reltol=1e-5", ""))), 1)
    error = max(abs(found["droop"] - exact.droop), abs(found["overshoot"] - exact.overshoot))
    ours = whole.seconds / whole.json["edges"]
    bound = format_quantity(whole.json["error"], "V", 2)
    detail = (
        f"{peer}: {seconds / EDGES:.2g} s an edge, off by {format_quantity(error, 'V', 2)}; "
        f"pdn: {format_quantity(ours, 's', 2)}, within {bound}"
    )
    return Row(job, seconds / EDGES / ours, "x", at_least=300_000, detail=detail)


def _voltspot(bench):
    job = "VoltSpot's example"
    if bench.data is None:
        yield f"| {job} | skipped | | | needs the folder of public data |"
        return
    folder = bench.data.resolve() / "voltspot"
    script = (
        "import pathlib, sys; from validation.checks.voltspot import example, worst_by_cycle; "
        "worst_by_cycle(example(pathlib.Path(sys.argv[1])))"
    )
    stepped = bench.python("-c", script, folder, PYTHONPATH=str(ROOT)).seconds
    yield Row(f"{job}, 10,000 steps", stepped / bench.yardstick, " yardsticks", 12_000)


def _long_netlist(bench):
    """The quickest solve that can follow a reading is an operating point."""
    random, path = np.random.default_rng(0), bench.folder / "grid.cir"
    with path.open("w") as deck:
        deck.write("grid\n.op\n")
        for x, y in np.ndindex(SIDE, SIDE):
            east, north, load = random.uniform(0.1, 1, 3)
            deck.write(f"Rx{x}_{y} n1_{x}_{y} n1_{x + 1}_{y} {east:e}\n")
            deck.write(f"Ry{x}_{y} n1_{x}_{y} n1_{x}_{y + 1} {north:e}\n")
            deck.write(f"I{x}_{y} n1_{x}_{y} 0 {load:.4f}m\n")
            if x % 20 == y % 20 == 0:
                deck.write(f"V{x}_{y} n1_{x}_{y} 0 1.8\n")
    reading = best(lambda: read_deck(path))
    solving = best(lambda: pdn.spice(path), 2) - reading
    detail = f"{reading:.1f} s to read, {solving:.1f} s for its operating point"
    job = "Reading a million-element netlist, against its solve"
    return Row(job, reading / solving, "x", 1, detail=detail)


def _earlier_release(bench):
    """Unpack it from the repository's history, if that is there."""
    command = ["git", "-C", ROOT, "archive", "-o", bench.folder / "earlier.tar", STEPPED_ONLY]
    if not shutil.which("git") or subprocess.run(command, capture_output=True).returncode:
        return None
    shutil.unpack_archive(bench.folder / "earlier.tar", bench.folder / "earlier", filter="data")
    environment = {"PYTHONPATH": str(bench.folder / "earlier")}
    _spice(bench, decks.long_pwl(10), **environment)  # to compile it
    return environment


def _spice(bench, deck, *options, **settings):
    (bench.folder / "deck.cir").write_text(deck)
    return bench.pdn("spice", "deck.cir", "--json", *options, **settings)


def _gain(job, bench, deck, ours, earlier, at_least, detail):
    job += f", against commit {STEPPED_ONLY}"
    if earlier is None:
        return f"| {job} | skipped | | | needs git, and the repository's history |"
    theirs = _spice(bench, deck, **earlier).seconds
    detail = f"{ours.seconds:.2f} s against {theirs:.2f} s; {detail}"
    return Row(job, theirs / ours.seconds, "x", at_least=at_least, detail=detail)


def _shared_shapes(bench, earlier):
    if bench.data is None:
        yield "| Twelve copies of ibmpg1t | skipped | | | needs the folder of public data |"
        return
    deck = read_text(bench.data / "ibmpg" / "ibmpg1t.spice.bz2")
    twelve = decks.copies(deck, 12)
    ours = _spice(bench, twelve)
    _spice(bench, twelve, "--csv", "twelve.csv", runs=1)
    table = np.genfromtxt(bench.folder / "twelve.csv", delimiter=",", names=True, deletechars="")
    nodes, times, volts = ibm_grids.waveforms(bench.data)
    columns = [table[f"v({node}_{copy})"] for copy in range(12) for node in nodes]
    found = np.column_stack([np.interp(times, table["time"], column) for column in columns])
    error = format_quantity(abs(found - np.tile(volts, 12)).max(), "V", 2)
    detail = f"all {len(columns)} outputs are within {error} of IBM's waveforms"
    yield _gain("Twelve copies of ibmpg1t", bench, twelve, ours, earlier, 4, detail)

    short = _spice(bench, deck).seconds
    long = _spice(bench, re.sub(r"(?m)^\.tran .*", ".tran 10p 1u", deck)).seconds
    detail = f"{long:.2f} s for 100,000 rows, and {short:.2f} s for 1,000"
    yield Row("ibmpg1t for 100 times as long", long / short, "x", 2, detail=detail)


def _large_grid(bench):
    timed = _spice(bench, decks.power_grid(GRID_SIDE))
    job = "A seeded grid of 125,000 nodes with 25 source shapes, 1,000 rows"
    detail = f"{timed.seconds:.1f} s, {timed.memory / GIGABYTE:.2f} GB"
    return Row(job, timed.seconds / bench.yardstick, " yardsticks", 25_000, detail=detail)


def _long_pwl(bench, earlier):
    job, deck = "A PWL of 100,000 points", decks.long_pwl(100_000)
    short, long = _spice(bench, decks.long_pwl(10_000)), _spice(bench, deck)
    detail = f"{long.memory / GIGABYTE:.2f} GB against {short.memory / GIGABYTE:.2f} GB"
    yield Row(f"{job}, against one of 10,000", long.seconds / short.seconds, "x", 11, detail=detail)
    yield _gain(job, bench, deck, long, earlier, 5, f"by the {long.json['engine']} engine")
