"""Which rails are on each level, and which of them feeds each block.

A level's own keys describe one rail: the board's first, or on a die the one that it names. Each
table in its `rails` adds another. A block draws from the rail whose `feeds` names it, and else from
its die's own. Of what would be left to the first rail, each further one takes its `share`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, get_args

from pdn.base.errors import InputError, suggest
from pdn.hardware.dies import Block, Die, Kind
from pdn.hardware.levels import GridRail, Plane, PlaneRail
from pdn.hardware.placement import BumpSites, Placed
from pdn.hardware.rail import FurtherRail

_KINDS: tuple[str, ...] = get_args(Kind)


def rails_on(placed: Placed, first: str) -> list[str]:
    """Return the rails that have metal on a level, starting with the one that it describes."""
    own = placed.level.rail if isinstance(placed.level, Die) else None
    return list(dict.fromkeys([own or first, *placed.level.rails]))


def kinds_fed(rail: FurtherRail) -> tuple[str, ...]:
    """Return the kinds of load that a rail feeds."""
    return tuple(kind for kind in _KINDS if kind in map(str.casefold, rail.feeds))


def rail_stacks(
    stack: tuple[Placed, ...], first: str, further: Mapping[str, FurtherRail]
) -> dict[str, tuple[Placed, ...]]:
    """Return each rail's levels, as a board of that rail alone would state them.

    Raises `InputError` for a rail with no path to a die, or a block that no rail can feed.
    """
    _check_names(stack, first, further)
    if not further and not any(placed.level.rails for placed in stack):
        return {first: stack}
    _check_feeds(stack, further)
    on = {placed.name: rails_on(placed, first) for placed in stack}
    stacks: dict[str, list[Placed]] = {rail: [] for rail in (first, *further)}
    for placed in stack:
        _check_paths(placed, stack, on)
        blocks, loaded = {}, set(on[placed.name])
        if isinstance(placed.level, Die):
            blocks = _blocks_by_rail(placed, placed.level, stack, first, further)
            passing = {
                rail for above in stack if above.on == placed.name for rail in on[above.name]
            }
            loaded -= passing - {*blocks, *_own_shares(placed, stack, first, further)}
        for rail in on[placed.name]:
            own = _for_rail(placed, rail, rail == on[placed.name][0], blocks.get(rail, ()))
            stacks[rail].append(replace(own, judged=rail in loaded))
    for rail, levels in stacks.items():
        if stack:
            _check_dies(rail, levels, first)
    return {rail: tuple(levels) for rail, levels in stacks.items()}


def even_shares_of(
    stack: tuple[Placed, ...], first: str, further: Mapping[str, FurtherRail]
) -> dict[str, float]:
    """Return each rail's share of a power that is spread evenly over the dies, or a ladder's."""
    totals = dict.fromkeys((first, *further), 0.0)
    if not stack:
        return totals | _shares_of_first(first, further)
    for placed in stack:
        if isinstance(placed.level, Die):
            for rail, share in _own_shares(placed, stack, first, further).items():
                totals[rail] += share * placed.level.width * placed.level.height
    return {rail: area / sum(totals.values()) for rail, area in totals.items()}


def _shares_of_first(first: str, further: Mapping[str, FurtherRail]) -> dict[str, float]:
    shares = {name: rail.share for name, rail in further.items() if rail.share}
    return {first: 1 - sum(shares.values())} | shares


def _own_shares(
    placed: Placed, stack: Sequence[Placed], first: str, further: Mapping[str, FurtherRail]
) -> dict[str, float]:
    """Return how the rails share whatever a die draws that no `feeds` names."""
    own, *others = rails_on(placed, first)
    if own != first:
        return {own: 1.0}
    if not _has_floorplan(placed) and any(map(_has_floorplan, stack)):
        return {own: 1.0}  # it only carries others, as a passive base die does
    shares = _shares_of_first(first, further)
    for rail in (rail for rail in shares if rail not in (own, *others)):
        raise _no_metal(f"rails.{rail}.share", placed, rail)
    return shares


def _has_floorplan(placed: Placed) -> bool:
    die = placed.level
    return isinstance(die, Die) and bool(die.block or die.array or die.floorplan)


def _blocks_by_rail(
    placed: Placed,
    die: Die,
    stack: Sequence[Placed],
    first: str,
    further: Mapping[str, FurtherRail],
) -> dict[str, list[Block]]:
    present, own_shares = rails_on(placed, first), _own_shares(placed, stack, first, further)
    blocks: dict[str, list[Block]] = {}
    for block in die.blocks:
        named = [name for name, rail in further.items() if _matches(rail.feeds, die, block)]
        if len(named) > 1:
            raise InputError(
                f"rails.{named[1]}.feeds: {block.name} is also fed by {named[0]}; name it once"
            )
        if named and named[0] not in present:
            raise _no_metal(f"rails.{named[0]}.feeds", placed, named[0])
        shares = {named[0]: 1.0} if named else own_shares
        for number, (rail, share) in enumerate(shares.items()):
            # The block's own decap is across the rail that chiefly feeds it.
            own = {"activity": block.activity * share, "decap": None if number else block.decap}
            blocks.setdefault(rail, []).append(block.model_copy(update=own))
    return blocks


def _matches(patterns: Sequence[str], die: Die, block: Block) -> bool:
    names = [name for name in (block.name, block.cluster) if name]
    names += [f"{die.name}.{name}" for name in names]
    return any(
        pattern == block.kind or any(fnmatchcase(name.casefold(), pattern) for name in names)
        for pattern in map(str.casefold, patterns)
    )


def _for_rail(placed: Placed, rail: str, is_own: bool, blocks: Sequence[Block]) -> Placed:
    """Return a level with one rail's keys in place of its own."""
    level = placed.level
    table = level.rails.get(rail) or (PlaneRail() if isinstance(level, Plane) else GridRail())
    update: dict[str, Any] = {"rails": {}}
    if isinstance(table, GridRail) and not is_own:
        if not table.sheet_resistance:
            raise InputError(f"{placed.key}.rails.{rail}.sheet_resistance: missing; add this key")
        update |= {"layers": (), "decap": 0.0, "decap_esr": None}
    elif not is_own:
        update["pairs"] = 1
    update |= {key: value for key, value in table if value is not None and key != "bumps"}
    if isinstance(table, PlaneRail):
        update["cutouts"] = (*level.holes, *table.cutouts)
    if isinstance(level, Die):
        update |= {"block": tuple(blocks), "array": (), "floorplan": None}
    if not level.bumps:
        return replace(placed, level=level.model_copy(update=update))
    if not (is_own or table.bumps.share):
        raise InputError(
            f"{placed.key}.rails.{rail}.bumps.share: missing; give the rail its share of the sites"
        )
    share, keep_outs = table.bumps.share or level.bumps.share, level.bumps.keep_outs
    keep_outs += table.bumps.keep_outs
    update["bumps"] = level.bumps.model_copy(update={"share": share, "keep_outs": keep_outs})
    own = level.model_copy(update=update)
    sites = BumpSites((share or 1.0) / 2, placed.boxes((*keep_outs, *own.holes)))
    return replace(placed, level=own, sites=(sites,))


def _check_names(stack: Sequence[Placed], first: str, further: Mapping[str, FurtherRail]) -> None:
    known = [first, *further]
    for placed in stack:
        for rail in (rail for rail in rails_on(placed, first) if rail not in known):
            key = f"rails.{rail}" if rail in placed.level.rails else "rail"
            raise InputError(
                f"{placed.key}.{key}: no rail is named {rail!r}; add [rails.{rail}], or"
                f" {suggest(rail, known)}"
            )
    if (total := sum(rail.share for rail in further.values())) >= 1:
        raise InputError(f"rails: their shares add up to {total:g}; leave some for [rail]")


def _check_feeds(stack: Sequence[Placed], further: Mapping[str, FurtherRail]) -> None:
    dies = [placed.level for placed in stack if isinstance(placed.level, Die)]
    blocks, fed = [(die, block) for die in dies for block in die.blocks], dict[str, str]()
    for name, rail in further.items():
        for pattern in rail.feeds:
            if (kind := pattern.casefold()) in _KINDS:
                if fed.setdefault(kind, name) != name:
                    raise InputError(
                        f"rails.{name}.feeds: {kind} is also fed by {fed[kind]}; name it once"
                    )
            elif not any(_matches([pattern], die, block) for die, block in blocks):
                fix = suggest(pattern, [*_KINDS, *(block.name for _, block in blocks)])
                raise InputError(f"rails.{name}.feeds: no kind or block is {pattern!r}; {fix}")


def _check_paths(placed: Placed, stack: Sequence[Placed], on: Mapping[str, list[str]]) -> None:
    for rail in on[placed.name] if placed.on else ():
        if rail not in on[str(placed.on)]:
            beneath = next(lower for lower in stack if lower.name == placed.on)
            raise InputError(
                f"{beneath.key}.rails.{rail}: missing, so that rail has no supply path to the"
                f" {placed.name}; add this table"
            )


def _check_dies(rail: str, levels: Sequence[Placed], first: str) -> None:
    dies = [placed for placed in levels if isinstance(placed.level, Die) and placed.judged]
    if not dies:
        raise InputError(
            f"{'rail' if rail == first else f'rails.{rail}'}: no die is on this rail; add"
            f' [die.rails.{rail}], or give a die rail = "{rail}"'
        )
    for placed in dies:
        if isinstance(placed.level, Die) and not placed.level.decap:
            raise InputError(
                f"{placed.key}.rails.{rail}.decap: missing; a rail needs it where it has a load"
            )


def _no_metal(key: str, placed: Placed, rail: str) -> InputError:
    return InputError(
        f"{key}: puts load on the {placed.name}, where the rail has no metal; add"
        f" {placed.key}.rails.{rail}"
    )
