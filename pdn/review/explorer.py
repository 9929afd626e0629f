"""What the page's zooming timeline holds, for assets/explorer.js. Values are in SI units.

A *track* is a time axis: the run is one, and each pause has its own. A *view* is a solved stretch
of a track, either as the worst in each bin or as frames. The page draws each time from the
view that suits the zoom.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pdn.analysis.signoff.currents import Current, pause_current, stretch_current
from pdn.analysis.signoff.pictures import leading_side
from pdn.analysis.signoff.result import Signoff
from pdn.analysis.signoff.surface import by_die
from pdn.analysis.signoff.timeline import binned, end_of, most_bins, worst_between
from pdn.base.arrays import Array, Floats
from pdn.base.text import printable
from pdn.load.divisions import Subdivision, divisions
from pdn.load.outline import outline
from pdn.plots import style
from pdn.plots.load import PHASE_COLOURS
from pdn.review.depths import MOST_STEPS, Depth, Event, depths, kernel_bounds, marked_events
from pdn.review.packing import Maps

MAX_BYTES = 7_000_000  # of packed maps; with the pictures and the inputs, a page stays under 15 MB
_RUN_BINS = 640  # one for each token of a usual request
_BIN_CELLS = 1024  # in a bin's maps of all the dies; frames have every node, if there is room
_KERNEL_CELLS = 256  # the same in a whole token, which has many more bins
_MOST_PARTS = 700  # of one level in one view: about a pixel each
_QUANTUM = 1 / 8  # of the solver's error


@dataclass(eq=False)
class _View:
    time: Floats  # the bounds of bins, or the times of frames
    worst: Array  # (bins or frames, 2), droop and overshoot over every die
    dies: list[Maps]
    current: Current


@dataclass(eq=False)
class _Track:
    origin: str  # what its times count from; empty for the run itself
    views: dict[tuple[float, float] | str, _View]  # bins by their ends; others by a name
    parts: dict[str, dict[float, Subdivision]]  # by level, and then by their start


def explorer_data(run: Signoff) -> dict[str, Any]:
    """Solve the stretches that the page can zoom into, and return them ready for JSON."""
    found, load = marked_events(run), run.rail_load
    ends = [end_of(run), *(e.time[-1] for e in found if e.key not in run.pauses)]
    whole = Depth("whole run", 0.0, float(max(ends)))
    tracks, events = [_Track("", {}, {})], []
    for event in found:
        if event.key in run.pauses:
            tracks.append(_pause_track(run, event))
            number, path = len(tracks) - 1, [Depth("pause", *event.time[[0, -1]].tolist())]
        else:
            number, path = 0, depths(load, whole, event)
            _add_views(tracks[0], run, path, event)
            if event.key.endswith(event.side):  # a phase's worst, and no mere change of phase
                _add_token(tracks[0], run, event.moment)
        place = {"track": number, "view": list(tracks[number].views).index(event.key)}
        events.append(_described(run, event) | place | {"depths": path})

    views = [view for track in tracks for view in track.views.values()]
    packed = dict(zip(views, _packed(views, _QUANTUM * run.error), strict=True))
    return {
        "events": events,
        "first": _deciding(run, found),
        "tracks": [
            {
                "origin": track.origin,
                "parts": {level: sorted(own.values()) for level, own in track.parts.items()},
                "views": [_as_json(view) | {"dies": packed[view]} for view in track.views.values()],
            }
            for track in tracks
        ],
        "dies": [_outline(run, name) for name in run.dies],
        "limits": [run.max_droop, run.max_overshoot] if run.limits else None,
        "allowed": run.load_limits if run.limits else None,
        "moving": _moving_limits(run),
        "colours": {
            "within": style.WITHIN if run.limits else style.UNJUDGED,
            "over": style.OVER,
            "phases": PHASE_COLOURS,
        },
    }


def _moving_limits(run: Signoff) -> dict[str, Any] | None:
    """Return limits that count from a load line, if the load that is drawn is this rail's own."""
    if run.limits or run.further:
        return None
    return {"ohms": run.limit_load_line, "limits": run.load_limits}


def _add_views(track: _Track, run: Signoff, path: list[Depth], event: Event) -> None:
    load = run.rail_load
    for depth in path:
        ends = depth.start, depth.stop
        if depth is path[-1]:
            track.views[event.key] = _frames(run, event, stretch_current(load, *ends))
        elif ends in track.views:
            continue
        else:
            wanted = (_RUN_BINS,) if depth is path[0] else ()
            bounds, worst = binned(run, *ends, *wanted)
            pool = math.ceil(math.sqrt(run.die_nodes / _BIN_CELLS))
            dies = [maps.pooled(pool) for maps in _by_die(run, worst)]
            track.views[ends] = _View(bounds, worst.max(axis=2), dies, stretch_current(load, *ends))
        _add_parts(track, divisions(load, *ends, _MOST_PARTS))


def _add_token(track: _Track, run: Signoff, moment: float) -> None:
    """Hold the whole token of a moment, with a bin for each kernel."""
    load, bounds = run.rail_load, kernel_bounds(run.rail_load, moment)
    if bounds is None or (key := f"kernels from {bounds[0]}") in track.views:
        return
    pool, step = math.ceil(math.sqrt(run.die_nodes / _KERNEL_CELLS)), most_bins(run)
    worst, maps = [], []
    for first in range(0, bounds.size - 1, step):
        nodes = worst_between(run, bounds[first : first + step + 1])
        worst.append(nodes.max(axis=2))
        maps.append([die.pooled(pool) for die in _by_die(run, nodes)])
    dies = [Maps(np.vstack([m.volts for m in own]), own[0].pool) for own in zip(*maps, strict=True)]
    ends = bounds[0], bounds[-1]
    time, amperes = outline(load, *ends, MOST_STEPS)
    current = Current(time, amperes) if time[0] == ends[0] else stretch_current(load, *ends)
    track.views[key] = _View(bounds, np.vstack(worst), dies, current)
    _add_parts(track, divisions(load, *ends, MOST_STEPS))


def _add_parts(track: _Track, levels: dict[str, list[Subdivision]]) -> None:
    for level, parts in levels.items():
        for part in parts:
            # Two views can place one part a rounding error apart.
            start = float(f"{part.start:.11g}")
            labelled = part._replace(label=printable(part.label))
            track.parts.setdefault(level, {})[start] = labelled


def _pause_track(run: Signoff, event: Event) -> _Track:
    pause, (start, stop) = run.pauses[event.key], event.time[[0, -1]].tolist()
    parts = (
        Subdivision(0.0, pause.length, "pause"),
        Subdivision(pause.length, stop, printable(pause.kernel)),
    )
    return _Track(
        "the start of the pause",
        {event.key: _frames(run, event, pause_current(pause, start, stop))},
        {"kernel": {part.start: part for part in parts}},
    )


def _frames(run: Signoff, event: Event, current: Current) -> _View:
    worst = np.column_stack([event.droop.max(axis=1), -event.droop.min(axis=1)])
    return _View(event.time, worst, _by_die(run, event.droop[:, None]), current)


def _by_die(run: Signoff, volts: Array) -> list[Maps]:
    return [*map(Maps, by_die(volts, tuple(maps.grid for maps in run.dies.values())))]


def _packed(views: list[_View], quantum: float) -> list[list[dict[str, Any]]]:
    """Pack every view's maps. While they are too large, join the cells of the largest views."""
    packed = [[maps.packed(quantum) for maps in view.dies] for view in views]
    while True:
        sizes = [sum(len(maps["packed"]) for maps in own) for own in packed]
        can_shrink = [any(maps.volts[0, 0].size > 1 for maps in view.dies) for view in views]
        if sum(sizes) <= MAX_BYTES or not any(can_shrink):
            return packed
        largest = int(np.argmax(np.multiply(sizes, can_shrink)))
        view = views[largest]
        view.dies = [maps.pooled(2) for maps in view.dies]
        packed[largest] = [maps.packed(quantum) for maps in view.dies]


def _as_json(view: _View) -> dict[str, Any]:
    droop, overshoot = np.round(view.worst.astype(float), 9).T.tolist()
    time, line, band = view.current
    return {
        "time": view.time.tolist(),
        "droop": droop,
        "overshoot": overshoot,
        "load": {"time": time.tolist(), "line": _short(line)},
        "band": band
        and {"time": band[0].tolist(), "low": _short(band[1]), "high": _short(band[2])},
    }


def _short(amperes: Floats) -> list[float]:
    return [float(f"{value:.5g}") for value in amperes.tolist()]


def _described(run: Signoff, event: Event) -> dict[str, Any]:
    signed = event.droop[abs(event.time - event.moment).argmin()]
    signed = signed if event.side == "droop" else -signed
    allowed = run.load_limits[event.side == "overshoot"]
    return {
        "key": event.key,
        "name": printable(event.name),
        "side": event.side,
        "time": event.moment,
        "volts": event.volts,
        "over": bool(run.limits and event.volts > allowed),
        "die": int(np.argmax([maps.volts.max() for maps in _by_die(run, signed)])),
    }


def _deciding(run: Signoff, events: list[Event]) -> int:
    """Return the event to open on: the run's worst on its leading side."""
    side = leading_side(run)
    played = [e.volts if e.side == side and e.key not in run.pauses else -np.inf for e in events]
    return int(np.argmax(played))


def _outline(run: Signoff, name: str) -> dict[str, Any]:
    grid = run.dies[name].grid
    blocks = [asdict(block) | {"name": printable(block.name)} for block in grid.blocks]
    size = {"width": grid.width, "height": grid.height}
    return size | {"x": grid.x.tolist(), "y": grid.y.tolist(), "blocks": blocks}
