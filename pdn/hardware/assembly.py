"""From a board spec to its network."""

import numpy as np
from scipy import sparse

from pdn.arrays import Floats, Ints, Sparse
from pdn.circuit.branches import GROUND, Circuit, CircuitBuilder, Taps
from pdn.errors import InputError
from pdn.hardware.geometry import Mesh, centres
from pdn.hardware.levels import Die
from pdn.hardware.network import DieGrid, Network, PlacedBlock
from pdn.hardware.spec import Board, Capacitors, Series, Stage
from pdn.hardware.stack import Stack


def assemble(board: Board) -> Network:
    builder = CircuitBuilder()
    stack = Stack(builder, board.stack)
    end = _add_supply(builder, board, stack)
    for name, bank in board.bank.items():
        nodes, shares = stack.spread(bank.level, bank.place, f"bank.{name}.place")
        add_capacitors(builder, name, bank, nodes, shares)
    circuit = builder.build()
    if any(placed.level.holes for placed in stack.levels.values()):
        _check_islands(circuit, stack)

    dies = [(p.level, stack.meshes[p.name]) for p in board.stack if isinstance(p.level, Die)]
    grids = [_grid(die, mesh, prefix=f"{die.name}." * (len(dies) > 1)) for die, mesh in dies]
    uniform = np.zeros(circuit.unknowns)
    for _, mesh in dies:
        uniform[mesh.nodes] = mesh.area
    if not dies:
        grids = [DieGrid("load", 0.0, 0.0, np.zeros(1), np.zeros(1), end.nodes, ())]
        uniform[end.nodes] = 1
    rail, regulator = board.rail, board.regulator
    return Network(
        board.name,
        circuit,
        tuple(grids),
        _block_maps(dies, circuit.unknowns),
        uniform / uniform.sum(),
        rail.voltage,
        rail.max_droop,
        rail.max_overshoot,
        offset=regulator.set_point - rail.voltage if regulator and regulator.set_point else 0.0,
        limit_load_line=regulator.load_line if regulator and rail.limits_from != "voltage" else 0.0,
    )


def add_capacitors(
    builder: CircuitBuilder, part: str, bank: Capacitors, at: Ints | Taps, shares: Floats
) -> None:
    """Share a bank among nodes, in fractions of a capacitor if need be."""
    if bank.count:
        count = bank.count * shares
        inductance = (bank.esl + bank.mounting) / count
        builder.add_branches(
            part, at, GROUND, bank.esr / count, inductance, bank.capacitance * count
        )


def _add_supply(builder: CircuitBuilder, board: Board, stack: Stack) -> Taps:
    """Add the regulator and the lumped stages, and join their end to the lowest level."""
    stages = [
        s.model_copy(update={"name": s.name or f"stage {n}"}) for n, s in enumerate(board.stage, 1)
    ]
    rungs = [(f"{stage.name} series", stage) for stage in stages]
    if regulator := board.regulator:
        inductance = regulator.load_line / (2 * np.pi * regulator.bandwidth)
        series = Series(resistance=regulator.load_line, inductance=inductance)
        rungs.insert(0, ("regulator", Stage(series=series)))
    lowest = [placed for placed in stack.levels.values() if placed.on is None]
    direct = bool(lowest) and not lowest[0].level.bumps
    solid = [n for n, (_, s) in enumerate(rungs) if s.series and s.series != Series()]
    if not solid and (direct or not lowest):
        raise InputError("stage: the load sits on the ideal source; give a stage a series part")

    end = _node(GROUND)
    for number, (part, stage) in enumerate(rungs):
        if stage.series and number in solid:
            if direct and number == solid[-1]:
                place = regulator.place if regulator else "around"
                after = stack.feed(lowest[0].name, place, "regulator.place")
            else:
                after = _node(builder.add_nodes(1)[0])
            builder.add_branches(part, after, end, stage.series.resistance, stage.series.inductance)
            end = after
        if stage.shunt and end.nodes[0, 0] != GROUND:  # across the ideal source it does nothing
            add_capacitors(builder, f"{stage.name} shunt", stage.shunt, end, np.ones(1))
    for placed in [] if direct else lowest:
        stack.add_bumps(placed, end)
    return end


def _node(index: int) -> Taps:
    return Taps(np.array([[index]]), np.ones((1, 1)))


def _check_islands(circuit: Circuit, stack: Stack) -> None:
    """Refuse cut-outs that leave metal with no DC path to the rest."""
    from scipy.sparse.csgraph import connected_components

    # The supply's one branch touches every island beneath it, but cannot set their voltages.
    metal = [n for n, part in enumerate(circuit.parts) if part != "regulator"]
    paths = abs(circuit.incidence[:, (circuit.elastance == 0) & np.isin(circuit.part, metal)])
    _, island = connected_components(paths @ paths.T, directed=False)
    main = island[list(stack.meshes.values())[-1].nodes[0, 0]]
    for name, mesh in stack.meshes.items():
        if not mesh.solid.any() or (island[mesh.nodes[mesh.solid]] != main).any():
            raise InputError(f"{name}.cutouts: they cut off part of the {name}; leave it a path")


def _grid(die: Die, mesh: Mesh, prefix: str) -> DieGrid:
    blocks = tuple(
        PlacedBlock(
            prefix + b.name,
            b.kind or "",
            b.cluster and prefix + b.cluster,
            *(b.x, b.y, b.width, b.height),
            weight=b.activity * b.width * b.height,
        )
        for b in die.blocks
    )
    x, y = (centres(lines) - lines[0] for lines in (mesh.x_lines, mesh.y_lines))
    return DieGrid(die.name, die.width, die.height, x, y, mesh.nodes, blocks)


def _block_maps(dies: list[tuple[Die, Mesh]], unknowns: int) -> Sparse:
    nodes, shares = [np.empty(0, dtype=np.int64)], [np.empty(0)]
    for die, mesh in dies:
        for block in die.blocks:
            cells, share = mesh.shares(block.on(mesh.outline))
            nodes.append(mesh.nodes[cells][share > 0])
            shares.append(share[share > 0])
    starts = np.cumsum([column.size for column in nodes])
    entries = np.concatenate(shares), np.concatenate(nodes), starts
    return sparse.csc_array(entries, shape=(unknowns, starts.size - 1))
