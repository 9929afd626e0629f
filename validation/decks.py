"""Netlists for the benchmark and the checks, written from a seed or from a public deck."""

import re
from itertools import pairwise

import numpy as np


def copies(deck: str, count: int) -> str:
    """Lay a flat deck of two-node elements out `count` times. Each copy prints as the deck does."""
    title, _, body = deck.partition("\n")
    cards = [line.split(maxsplit=3) for line in body.split("\n") if line[:1].isalpha()]
    lines = [title]
    for copy in range(count):
        for *names, rest in cards:
            lines.append(" ".join([*(n if n == "0" else f"{n}_{copy}" for n in names), rest]))
    nodes = re.findall(r"v\((\S+)\)", body)
    probes = " ".join(f"v({node}_{copy})" for copy in range(count) for node in nodes)
    return "\n".join([*lines, re.search(r"(?m)^\.tran .*", body)[0], f".print tran {probes}\n"])


def power_grid(side: int) -> str:
    """A supply and a ground mesh of `side` x `side` nodes, in the manner of IBM's transient decks.

    Three nodes in ten have a decap and a pulsed load, in one of 25 shapes. Blocks differ in power.
    """
    random = np.random.default_rng(0)
    delays = np.add.outer([0, 1e-9, 2e-9], 5e-11 * np.arange(5)).ravel()
    timings = [(d, period) for period in (2e-9, 3e-9) for d in delays if d < period - 1e-10]
    block_power = random.uniform(0.2, 1.8, (8, 8))
    lines = ["A power grid"]
    for net, volts in ("p", 1.8), ("g", 0):
        for x, y in np.ndindex(side, side):
            node, (east, north, chance) = f"{net}_{x}_{y}", random.uniform(0, 1, 3)
            if x + 1 < side:
                lines.append(f"Rx{node} {node} {net}_{x + 1}_{y} {0.05 + east:e}")
            if y + 1 < side:
                lines.append(f"Ry{node} {node} {net}_{x}_{y + 1} {0.05 + north:e}")
            if x % 20 == y % 20 == 10:
                lines.append(f"Rp{node} {node} x{node} 0.25\nL{node} x{node} y{node} 1n")
                lines.append(f"V{node} y{node} 0 {volts}")
            if chance < 0.3:
                power = block_power[8 * x // side, 8 * y // side] * random.uniform(0.5, 1.5)
                delay, period = timings[random.integers(len(timings))]
                pulse = f"pulse({8e-6 * power:g} {0.02 * power:g} {delay:g} 100p 100p 10p {period})"
                lines.append(f"I{node} {f'{node} 0' if volts else f'0 {node}'} {pulse}")
                lines.append(f"Rd{node} {node} z{node} {11 / power:g}")
                lines.append(f"C{node} z{node} 0 {44e-12 * power:g}")
    places = random.integers(side, size=(20, 2))
    probes = " ".join(f"v({'pg'[k % 2]}_{x}_{y})" for k, (x, y) in enumerate(places))
    return "\n".join([*lines, ".tran 10p 10n", f".print tran {probes}\n"])


def long_pwl(points: int) -> str:
    """A lumped supply under a recording of random currents, 10 ns apart."""
    amperes = np.random.default_rng(0).uniform(1, 5, points)
    return "\n".join(
        [
            "A long PWL\nV1 s 0 1\nR1 s a 1m\nL1 a n 100p\nR2 n b 2m\nC1 b 0 1u\nI1 n 0 PWL(",
            *(f"+ {10 * k}n {value:.4f}" for k, value in enumerate(amperes)),
            f"+ )\n.tran 10n {10 * points}n\n.print tran v(n)\n",
        ]
    )


FAMILIES = ("mesh", "stack", "line", "ladder", "lumped")


def random_deck(family: str, seed: int) -> tuple[str, float]:
    """Return a passive deck with no `.tran` card, and the seconds for which to run it."""
    random = np.random.default_rng([FAMILIES.index(family), seed])

    def value(low, high):
        return float(f"{np.exp(random.uniform(np.log(low), np.log(high))):.4g}")

    def shape(edge):
        if random.random() < 0.5:
            times = edge * np.cumsum(random.uniform(1, 12, 8))
            points = zip(times, random.uniform(0, 1, 8), strict=True)
            return "PWL(" + " ".join(f"{t:.5g} {level:.3f}" for t, level in points) + ")"
        delay, rise, fall, width = (edge * value(1, 5) for _ in range(4))
        return f"PULSE(0 1 {delay:g} {rise:g} {fall:g} {width:g} {edge * value(18, 60):g})"

    edge, cards = value(5e-11, 1e-9), []
    if family in ("mesh", "stack"):
        side = random.integers(7, 15)
        nodes = [f"n{k}" for k in range(side**2)]
        links = [(k, k + 1) for k in range(side**2) if (k + 1) % side]
        links += [(k, k + side) for k in range(side**2 - side)]
        inductive = random.random() < 0.5  # every cell is then a loop of inductors
        for k, (a, b) in enumerate(links):
            cards.append(f"R{k} n{a} m{k} {value(0.02, 0.5)}")
            cards.append(f"L{k} m{k} n{b} {value(1e-12, 2e-11) if inductive else 0}")
        for node in nodes:
            cards += [f"Rd{node} {node} d{node} {value(0.1, 5)}"]
            cards += [f"Cd{node} d{node} 0 {value(1e-11, 1e-9)}"]
        for k, node in enumerate(random.choice(nodes, 4, replace=False)):
            cards += [f"Rp{k} {node} p{k} {value(0.01, 0.3)}", f"Lp{k} p{k} s {value(1e-11, 1e-9)}"]
        cards += [f"K{k} Lp{k} Lp{k + 1} {random.uniform(-0.4, 0.4):.2f}" for k in range(3)]
        top = "s"
        for k in range(3 if family == "stack" else 0):
            cards += [f"Lb{k} {top} b{k} {value(1e-11, 1e-10) * 10**k}", f"Rb{k} b{k} t{k} 1m"]
            cards += [f"Rc{k} {top} c{k} {value(1e-3, 0.03)}", f"Cb{k} c{k} 0 {1e-7 * 30**k}"]
            top = f"t{k}"
    elif family == "line":
        nodes, top = [f"n{k}" for k in range(random.integers(40, 150))], "s"
        henries, farads, ohms = value(1e-11, 2e-10), value(1e-11, 2e-10), value(1e-3, 0.1)
        for k, (a, b) in enumerate(pairwise(nodes)):
            cards += [f"R{k} {a} m{k} {ohms}", f"L{k} m{k} {b} {henries}", f"C{k} {b} 0 {farads}"]
        cards.append(f"Rs s n0 {value(0.1, 3)}")
    else:
        count = random.integers(40, 90) if family == "ladder" else random.integers(2, 9)
        nodes, top = [f"n{k}" for k in range(count)], "s"
        for k, node in enumerate(nodes):
            parent = f"n{random.integers(max(k - 3, 0), k)}" if k else "s"
            cards += [
                f"R{k} {parent} m{k} {value(0.03, 10)}",
                f"L{k} m{k} {node} {value(1e-12, 1e-9)}",
            ]
            if random.random() < 0.8:  # elsewhere a load meets only inductors
                cards += [
                    f"Rd{k} {node} d{k} {value(0.03, 10)}",
                    f"C{k} d{k} 0 {value(1e-11, 1e-5)}",
                ]
        cards.append(f"K1 L0 L1 {random.uniform(-0.9, 0.9):.2f}")
    cards.append(f"Vs {top} 0 {shape(10 * edge) if random.random() < 0.3 else 1}")
    for k in range(random.integers(1, 7)):
        waveform = shape(edge)
        for node in random.choice(nodes, min(random.integers(1, 6), len(nodes)), replace=False):
            cards.append(f"I{k}{node} {node} 0 {waveform} m={value(0.01, 1)}")
    probes = [f"v({node})" for node in random.choice(nodes, min(6, len(nodes)), replace=False)]
    probes += ["i(vs)"] * (random.random() < 0.3)
    return "\n".join([f"{family} {seed}", *cards, f".print tran {' '.join(probes)}"]), 100 * edge
