"""The fastest edge that passes the whole budget, along with every slower one.

The pause item at an edge time covers the octave above it, and so every slower edge. Its threshold
is therefore a root, which takes few solves. Above that root only the load as played can still fail.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle

import numpy as np

from pdn.analysis.sensitivity.result import EdgeMargins
from pdn.analysis.solving.assessment import Assessment
from pdn.analysis.solving.excerpt import Excerpt
from pdn.analysis.solving.model_cache import ModelCache
from pdn.analysis.solving.problem import Problem
from pdn.analysis.solving.threshold import OCTAVE, least_safe, slowest_edge, stepped
from pdn.inference.settings import MAX_SPREAD
from pdn.inference.spec import Workload
from pdn.load.program import Load

_FASTEST_ON_A_MESH, _FASTEST_ON_A_LADDER = 1e-9, 1e-12  # s, where the scan stops
_AHEAD = 8  # each new model holds for edges this much faster than the last
_STRIDES = 4, 2  # which bisect the three octaves of a model
_RESOLUTION = 1.01  # the ratio within which a root is found
LOCKSTEP = (
    "edge times are scanned with so many clusters in lockstep and their variation in common, which"
    " is the hard case; with skew, sign-off may pass a faster edge"
)


def in_lockstep(workload: Workload, load: Load) -> Workload | None:
    """Move every cluster together, with all the scatter of the workload's `load` as jitter.

    A model of many clusters that run apart grows too fast with the speed of their edges. Returns
    None if jitter cannot be so large, or for skewed bursts, which can be worse than bursts in step.
    """
    jitter = load.most_scatter - 1
    if jitter > MAX_SPREAD or (workload.burst and workload.skew):
        return None
    return workload.changed({"skew": 0, "variation": 0, "jitter": jitter})


def fast_edge_cache(cache: ModelCache, workload: Workload) -> ModelCache | None:
    """Build the model that the scan of a passing design starts with, if it can be foreseen."""
    if not (cache.network.dies[0].width and workload.edge_time):
        return None
    edge_time = max(workload.edge_time / _AHEAD, min(_FASTEST_ON_A_MESH, workload.edge_time))
    load = workload.changed({"edge_time": edge_time}).load(cache.network.load_voltage)
    if not load.may_pause or load.variation:
        return None
    cache.linear(Problem.of(cache.network, load))
    return cache


def scan_edges(
    cache: ModelCache,
    workload: Workload,
    excerpt: Excerpt,
    base: Assessment,
    check: Callable[[], None],
) -> tuple[float | None, tuple[EdgeMargins, ...]]:
    """Find the fastest safe edge on the excerpt, and confirm it on the whole load.

    `base` is the whole load at its stated edge time. Returns the margins that were found, too.
    """
    stated, voltage = workload.edge_time, cache.network.load_voltage
    if not stated:
        return None, ()
    least = min(_FASTEST_ON_A_MESH if cache.network.dies[0].width else _FASTEST_ON_A_LADDER, stated)
    tried, modelled = {stated: _margins(stated, base)}, stated

    def load_at(edge_time: float) -> Load:
        check()
        return workload.changed({"edge_time": edge_time}).load(voltage)

    def judge(edge_time: float) -> Assessment:
        nonlocal modelled
        if edge_time == stated:
            return base
        if edge_time < modelled:
            modelled = max(min(modelled / _AHEAD, edge_time), least)
            cache.expect([load_at(modelled)])
        # The bumps' limits are the whole load's, as an excerpt has other means.
        found = cache.judge(excerpt.cut(load_at(edge_time)), two_cores=True)
        found = found.with_limits(base.current_limits)
        tried[edge_time] = _margins(edge_time, found)
        return found

    most = slowest_edge(load_at(stated), stated)
    if not base.paused:
        fastest = least_safe(lambda edge: judge(edge).verdict == "pass", stated, least, most)
        whole = cache.judge(load_at(fastest)) if fastest and excerpt.places else None
    elif root := _root(judge, stated, least, most):
        edge_time, at_root = root

        def plays(edge: float) -> bool:
            return _played_again(cache, at_root, excerpt.cut(load_at(edge))).verdict == "pass"

        def in_whole(edge: float) -> Assessment | None:
            return _played_again(cache, at_root, load_at(edge)) if excerpt.places else None

        # The octave above the root is always tried, and the root is mostly the answer.
        octave = [edge for k in range(1, OCTAVE + 1) if (edge := stepped(edge_time, k)) < most]
        cache.expect(map(load_at, octave[-1:]))  # so that no model depends on which core is first
        with ThreadPoolExecutor(2) as pool:
            whole_at_root = pool.submit(in_whole, edge_time)
            played = {edge_time: True} | dict(zip(octave, pool.map(plays, octave), strict=True))

        def passes(edge: float) -> bool:
            as_played = played[edge] if edge in played else plays(edge)
            return as_played or judge(edge).verdict == "pass"

        fastest = least_safe(passes, edge_time, edge_time, most)
        whole = in_whole(fastest) if fastest and fastest != edge_time else whole_at_root.result()
    else:
        fastest = whole = None

    if fastest and whole and whole.verdict != "pass":
        more = Excerpt.of(cache, load_at(fastest), whole.solution, np.inf).places - excerpt.places
        wider = Excerpt(excerpt.places | more) if more else Excerpt()
        return scan_edges(cache, workload, wider, base, check)
    return fastest, tuple(edge for _, edge in sorted(tried.items()))


def _margins(edge_time: float, found: Assessment) -> EdgeMargins:
    return EdgeMargins(edge_time, found.verdict, *found.margins.tolist())


def _played_again(cache: ModelCache, judged: Assessment, load: Load) -> Assessment:
    """Return an assessment's pauses and errors, with another load played on every rail."""
    first, *further = (
        replace(own, solution=rail.solve(load))
        for own, rail in zip(judged.rails, (cache, *cache.further), strict=True)
    )
    return replace(first, further=tuple(further))


def _root(
    judge: Callable[[float], Assessment], stated: float, least: float, most: float
) -> tuple[float, Assessment] | None:
    """Return an edge time that passes, just above one that fails or at `least`, and its budget.

    Octaves bracket it, and the Illinois variant of false position closes in.
    """
    fast = slow = stated
    failed = passed = judge(stated)
    while passed.verdict != "pass":
        if slow >= most:
            return None
        fast, failed, slow = slow, passed, min(2 * slow, most)
        passed = judge(slow)
    strides = cycle(_STRIDES)
    while failed.verdict == "pass":
        if fast <= least:
            return fast, failed
        slow, passed, fast = fast, failed, max(fast / next(strides), least)
        failed = judge(fast)

    if slow > 2 * fast:
        found = judge(middle := slow / 2)
        if found.verdict == "pass":
            slow, passed = middle, found
        else:
            fast, failed = middle, found

    short, spare, moved = -_slack(failed), _slack(passed), None
    while slow > _RESOLUTION * (fast := max(fast, _failing_pause(failed))):
        # Ringing falls as one over the edge time.
        guess = (short + spare) / (short / slow + spare / fast)
        guess = np.clip(guess, fast * _RESOLUTION**0.5, slow / _RESOLUTION**0.5)
        found = judge(edge_time := float(f"{guess:.4g}"))
        damping = 0.5 if found.verdict == moved else 1.0
        if (moved := found.verdict) == "pass":
            slow, passed, spare, short = edge_time, found, _slack(found), damping * short
        else:
            fast, failed, short, spare = edge_time, found, -_slack(found), damping * spare
    return slow, passed


def _slack(found: Assessment) -> float:
    return float(found.tightest.slack.min())


def _failing_pause(failed: Assessment) -> float:
    """Return the edge time of the pause that fails, below which none can pass; or zero."""
    rail = failed.tightest
    side = int(rail.slack.argmin())
    if rail.paused and rail.paused.solution.reached[side] > rail.solution.reached[side]:
        return rail.paused.worst(side)[0].edge_time
    return 0.0
