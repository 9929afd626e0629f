"""A return that is a net of its own, which every rail on a level shares.

Unless the board states it, the return is each rail's mirror, all joined. With loop sheets `Z_r`,
each side of a pair has half, so the return has

    1 / Z_return = sum over rails of 2 / Z_r

for its resistance and for its inductance alike. A supply plane's resistance is that of its copper.
Every other value of a supply is `Z_r - Z_return`, so each rail keeps the loop that it states, and
sharing a return only ever adds the other rails' drop to it. That is the bad end for inductance,
some of which lies in a field that no other rail shares.

With one rail and nothing stated, both sides have `Z / 2`, which is the loop form exactly.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pdn.base.arrays import Bools, Floats
from pdn.base.errors import InputError
from pdn.circuit.branches import GROUND, Taps
from pdn.circuit.labels import Role
from pdn.hardware.graph import SOURCE, Graph
from pdn.hardware.levels import COPPER_RESISTIVITY, GridGround, GroundBumps, Plane, Sheet, Silicon
from pdn.hardware.network import PartRecord
from pdn.hardware.parts.bumps import stamp_bumps
from pdn.hardware.parts.metal import Links, stamp_capacitance, stamp_sheets
from pdn.hardware.parts.supply import Series, Stage, StageReturn, stage_names
from pdn.hardware.placement import BumpSites, Placed
from pdn.hardware.rail import RailSupply
from pdn.hardware.spreading import parallel_sheets


def return_stack(
    stack: tuple[Placed, ...], rail_stacks: Mapping[str, tuple[Placed, ...]]
) -> tuple[Placed, ...]:
    """Return the levels as the return has them: with its own bumps, and no rail's cut-outs."""
    mirrored: dict[str, list[BumpSites]] = {placed.name: [] for placed in stack}
    for placed in (placed for own in rail_stacks.values() for placed in own):
        mirrored[placed.name] += placed.bump_sites
    return tuple(_as_return(placed, mirrored[placed.name]) for placed in stack)


def stamp_with_return(
    ground: Graph, rails: Sequence[Graph], stages: Sequence[Stage]
) -> tuple[list[PartRecord], list[StageReturn]]:
    """Add every rail's levels, and the whole of the return.

    Parameters
    ----------
    ground, rails
        The return's graph and each rail's, on the same mesh lines.
    stages
        Those of the first rail, which state the return's lumped part.

    Returns
    -------
    records
    returns
        For each rail's `stamp_supply`.
    """
    records, returns = _stamp_stages(ground, stages)
    end = Taps.of(returns[-1].end if returns else GROUND)
    for name, placed in ground.stack.levels.items():
        present = [rail for rail in rails if name in rail.stack.levels]
        records += _stamp_metal(ground, present, placed)
        for graph in (*present, ground) if placed.on else ():
            own, beneath = graph.stack.levels[name], str(placed.on)
            records += stamp_bumps(graph, own, beneath, graph.stack.meshes[beneath])
        if not placed.on and placed.level.bumps:
            records += stamp_bumps(ground, placed, (SOURCE, *stage_names(stages))[-1], end)
        elif not placed.on:
            # Each supply floats across its rail, so only this sets the return's potential. The
            # return's currents add up to nothing, so none flows in it.
            mesh, label = ground.stack.meshes[name], records[-1].label
            corner = mesh.nodes[mesh.solid][:1]
            ground.builder.add_branches(label, corner, GROUND, ground.sheets[name].resistance)
    return records, returns


def check_ground(
    rail_stacks: Mapping[str, tuple[Placed, ...]], supplies: Sequence[RailSupply]
) -> None:
    """Refuse a return that leaves a rail's supply nothing, or that has nowhere to be."""
    for rail, stack in rail_stacks.items():
        for placed in stack:
            _check_level(rail, placed)
    first, levels = supplies[0], rail_stacks[supplies[0].name]
    for supply in supplies[1:]:
        for number in (n for n, stage in enumerate(supply.stages) if stage.ground):
            raise InputError(
                f"{supply.key}stage.{number}.ground: the return is shared; state it in the"
                " board's own [[stage]]"
            )
    for number, ground in enumerate(stage.ground for stage in first.stages):
        if not ground or ground == Series():
            continue
        if levels and not levels[0].level.bumps:
            raise InputError(
                f"stage.{number}.ground: each supply lands on the {levels[0].name} with a return of"
                " its own; drop it, or give that level bumps"
            )
        for supply in supplies:
            _check_stage(supply, number, ground, len(first.stages))


def _check_level(rail: str, placed: Placed) -> None:
    level, key = placed.level, placed.key
    if level.bumps and level.bumps.node_pitch:
        raise InputError(
            f"{key}.bumps.node_pitch: such pads are one rail with a mirrored return; give a pitch"
        )
    if level.ground and level.ground.bumps != GroundBumps() and not level.bumps:
        raise InputError(f"{key}.ground.bumps: the level has no bumps; add them, or drop these")
    if isinstance(level, Silicon) and (ground := level.ground):
        too_large = {
            "sheet_resistance": (ground.sheet_resistance or 0) >= level.sheet_resistance,
            "sheet_inductance": (ground.sheet_inductance or 0) > level.sheet_inductance,
        }
        for field in (field for field, refused in too_large.items() if refused):
            raise InputError(
                f"{key}.ground.{field}: leaves nothing for the supply of rail {rail}, whose {field}"
                " is that of supply plus return; raise that, or lower this"
            )


def _check_stage(supply: RailSupply, number: int, ground: Series, stages: int) -> None:
    if len(supply.stages) != stages:
        raise InputError(
            f"{supply.key}stage: has {len(supply.stages)}, but the shared return has {stages};"
            " give every rail as many stages"
        )
    loop = supply.stages[number].series or Series()
    if loop == ground or loop.resistance < ground.resistance or loop.inductance < ground.inductance:
        raise InputError(
            f"{supply.key}stage.{number}.series: is supply plus return, so it must be more than"
            f" stage.{number}.ground; raise it"
        )


def _as_return(placed: Placed, mirrored: list[BumpSites]) -> Placed:
    level = placed.level
    if not level.bumps:
        return placed
    own = level.ground.bumps if level.ground else GroundBumps()
    if own.share:
        mirrored = [BumpSites(own.share, placed.boxes(level.bumps.keep_outs))]
    sites = tuple(
        BumpSites(share, boxes + placed.boxes(own.keep_outs)) for share, boxes in mirrored
    )
    values = own.model_dump(include={"share", "resistance", "inductance"}, exclude_none=True)
    bumps = level.bumps.model_copy(update=values)
    return replace(placed, level=level.model_copy(update={"bumps": bumps}), sites=sites)


def _stamp_stages(
    ground: Graph, stages: Sequence[Stage]
) -> tuple[list[PartRecord], list[StageReturn]]:
    records, returns, end, net = [], [], GROUND, SOURCE
    for number, (name, stage) in enumerate(zip(stage_names(stages), stages, strict=True)):
        shared = stage.ground if stage.ground != Series() else None
        if shared:
            start, end = end, int(ground.builder.add_nodes(1)[0])
            label = ground.own_label(f"{name} series", Role.SERIES, name, f"stage.{number}.ground")
            branches = ground.add_conductor(label, end, start, shared.resistance, shared.inductance)
            records.append(PartRecord(label, (name, net), branches))
        returns.append(StageReturn(shared, end))
        net = name
    return records, returns if records else []


def _stamp_metal(ground: Graph, rails: Sequence[Graph], placed: Placed) -> list[PartRecord]:
    """Add one level's sheets for each rail and, last, for the return."""
    name, heating = placed.name, placed.level.heating
    mesh, own = ground.stack.meshes[name], [rail.stack.levels[name] for rail in rails]
    start, end, squares = mesh.links()
    cells = mesh.cells(start), mesh.cells(end)
    ends = np.array([[rail.stack.meshes[name].nodes[at] for at in cells] for rail in rails])
    # One more column stands for a link that every rail has, which is what a bump sees.
    present = np.pad((ends != GROUND).all(axis=1), ((0, 0), (0, 1)), constant_values=True)
    scale = np.array([[heating], [1.0]]) * np.append(squares, 1.0)

    links: list[list[Links]] = [[] for _ in range(len(rails) + 1)]  # the return's are the last
    sheets: list[list[Sheet]] = [[] for _ in links]
    for layer in range(max(len(each.level.sheets) for each in own)):
        nets = [n for n, each in enumerate(own) if layer < len(each.level.sheets)]
        shared = _return_sheet(placed.level, [own[n].level for n in nets], layer, present[nets])
        for net in nets:
            loop = np.array(own[net].level.sheets[layer])[:, None]
            supply, has = loop - shared, np.flatnonzero(present[net, :-1])
            if isinstance(placed.level, Plane):
                supply[0] = loop[0] / 2
            supply *= scale
            links[net].append(Links(*ends[net][:, has], *supply[:, has]))
            sheets[net].append(Sheet(*supply[:, -1]))
        shared *= scale
        links[-1].append(Links(start, end, *shared[:, :-1]))
        sheets[-1].append(Sheet(*shared[:, -1]))

    records: list[PartRecord] = []
    for net, (rail, level) in enumerate(zip(rails, own, strict=True)):
        supply_mesh = rail.stack.meshes[name]
        rail.count_against(supply_mesh.nodes[supply_mesh.solid], mesh.nodes[supply_mesh.solid])
        rail.sheets[name] = parallel_sheets(sheets[net])
        records += stamp_sheets(rail, level, links[net]), *stamp_capacitance(rail, level)
    ground.sheets[name] = parallel_sheets(sheets[-1])
    return [*records, stamp_sheets(ground, placed, links[-1])]


def _return_sheet(
    level: Plane | Silicon, rails: Sequence[Plane | Silicon], layer: int, present: Bools
) -> Floats:
    """Return the return's ohms and henries a square at 20 degC, (2, links).

    `present` is (rails, links). Where no rail has metal, the return is the weakest one's mirror.
    """
    mirrors = np.array([rail.sheets[layer] for rail in rails]).T / 2  # (2, rails)
    if isinstance(level, Plane) and level.ground and level.ground.copper:
        pairs = np.array([rail.pairs for rail in rails if isinstance(rail, Plane)])
        mirrors[0] = COPPER_RESISTIVITY / (level.ground.copper * pairs)
    with np.errstate(divide="ignore"):  # a sheet with no inductance leaves the return none
        joined = 1 / np.where(present, 1 / mirrors[:, :, None], 0).sum(axis=1)
    sheet = np.minimum(joined, mirrors.max(axis=1, keepdims=True))
    if isinstance(level, Plane) and level.ground and level.ground.planes:
        copper = level.ground.copper or level.copper
        sheet[0] = COPPER_RESISTIVITY / (copper * level.ground.planes)
    if isinstance(level.ground, GridGround) and layer == 0:
        stated = level.ground.sheet_resistance, level.ground.sheet_inductance
        for row, value in enumerate(stated):
            if value is not None:
                sheet[row] = value
    return np.asarray(sheet)
