"""The load, within limits on current and slew, that drives a reduced model furthest.

With the current linear between chosen times, a node's voltage at the last of them is linear in the
currents, so the worst load solves a linear programme.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdn.arrays import Floats
from pdn.errors import InputError
from pdn.solver._rogue import best_levels
from pdn.solver.modes import Excitation, response_form
from pdn.solver.reduce import Model
from pdn.solver.response import paired

MAX_VALUES = 2**25  # times, by modes or by pairs of ports
_GRID_ERROR = 5e-4  # of the answer, for the last halving of the time steps
_NODE_ERROR = 2e-3  # of the answer; a node is passed over if it cannot be worse by this much
_CAPPED_SOLVES = 12  # past this many, nodes are bounded by the prices at hand
_CLIMB = 16


class Limits(NamedTuple):
    low: Floats  # A, (ports,)
    high: Floats
    slew: Floats  # A/s
    cap: float = np.inf  # A, on the sum of the ports

    @property
    def capped(self) -> bool:
        return bool(self.high.sum() > self.cap)

    @property
    def edges(self) -> Floats:
        """Seconds to cross its range, for each port that has one."""
        return np.asarray((self.high - self.low)[self.slew > 0] / self.slew[self.slew > 0])


@dataclass(frozen=True, eq=False)
class Wave:
    """A load that starts from its DC operating point, and does its worst at its last instant."""

    bound: float  # V, which no load within the limits passes at any node of the model
    reached: float  # V
    node: int
    time: Floats  # s
    current: Floats  # A, (times, ports)


def worst_wave(
    model: Model, limits: Limits, sign: int, check: Callable[[], object] = lambda: None
) -> Wave:
    """Find the largest `sign` times the voltage, over every node and every load."""
    ago = _Spacing(model, limits)
    node = int((sign * model.basis @ model.static @ (limits.low + limits.high)).argmax())
    programme = _Programme(model, limits, sign, ago(count := ago.enough))
    node = programme.climb(node)
    while True:
        finer = _Programme(model, limits, sign, ago(count := 2 * count))
        gained, size = finer.relaxed(node) - programme.relaxed(node), finer.size(node)
        if gained <= 4 * _GRID_ERROR * size:
            break
        programme = finer
    bound = programme.search(node, _NODE_ERROR * size, check)
    # The error falls as the square of the step, so what one halving gains is most of it.
    finer.climb(programme.node)
    gained = max(finer.best - programme.best, gained, 0)
    current = limits.low + finer.level.T[::-1] * (limits.high - limits.low)
    return Wave(
        bound + 1.5 * gained, finer.best, finer.node, finer.ago[-1] - finer.ago[::-1], current
    )


class _Spacing:
    """Chooses times before the worst instant, closest where the modes still bend the most."""

    def __init__(self, model: Model, limits: Limits) -> None:
        rate, decay, span = abs(model.poles), -model.poles.real, limits.high - limits.low
        edge = limits.edges.min()
        seen = abs(model.basis[:: len(model.basis) // 64 + 1] @ model.shape).max(axis=0)
        step = seen * (abs(model.gain) * np.minimum(span, limits.slew / rate[:, None])).sum(axis=1)
        travel = step * rate / decay + 1e-300
        size = abs(model.basis @ model.static @ span).max() + travel.max(initial=0)
        horizon = (np.log(1e5 * travel / size + 1) / decay).max(initial=2 * edge)
        self._ago = np.append(0, np.geomspace(edge / 64, horizon, 2048))
        # A step d long loses about (rate d)^2 / 12 of a mode, so even out the cube root of that.
        bend = np.exp(-np.outer(self._ago[1:], decay)) @ (step * rate**3)
        effort = np.cumsum(np.diff(self._ago) * np.cbrt(bend))
        needed = np.sqrt(effort[-1] ** 3 / (12 * 0.02 * size))
        self._effort = np.append(0, effort * needed / (effort[-1] or 1) + np.arange(1, 2049) / 16)
        self.enough = int(self._effort[-1])
        self._most = MAX_VALUES // max(model.poles.size, span.size ** (1 + limits.capped), 8)

    def __call__(self, count: int) -> Floats:
        if count > self._most:
            raise InputError(
                f"the board rings for so long that the worst case is over the limit of"
                f" {self._most:,} time steps; give its parts their resistance"
            )
        even = np.linspace(0, self._effort[-1], count + 1)
        return np.asarray(np.interp(even, self._effort, self._ago))


class _Programme:
    """The programme on one set of times. Levels run from 0 to 1 across each port's range."""

    def __init__(self, model: Model, limits: Limits, sign: int, ago: Floats) -> None:
        self.model, self.limits, self.ago = model, limits, ago
        self._basis, self._span = sign * model.basis, limits.high - limits.low
        self._floor = self._basis @ model.static @ limits.low
        self._stride = np.outer(limits.slew / (self._span + 1e-300), np.diff(ago))
        self._share = self._span / (limits.cap - limits.low.sum())
        turned = np.outer(np.diff(ago), model.poles)
        mean = np.exp(np.outer(ago[:-1], model.poles)) * np.expm1(turned) / turned
        self._modal = np.diff(mean, axis=0, prepend=0, append=0)  # of the level at each time
        self._prices = [np.zeros(ago.size)]
        self.best, self.node, self.level = -np.inf, 0, np.empty(0)

    def relaxed(self, node: int) -> float:
        """Return a node's worst with no cap."""
        return float(self._floor[node] + self._priced(self._weight(node), self._prices[0])[0])

    def size(self, node: int) -> float:
        """Return a voltage to judge errors by: a node's own worst, unless that is near zero."""
        return max(abs(worst := self.relaxed(node)), (worst - self._floor[node]) / 4)

    def climb(self, node: int) -> int:
        """Go from the worst load for a node to the worst node for that load, and on to the top."""
        visited = set[int]()
        while node not in visited and len(visited) < (2 if self.limits.capped else _CLIMB):
            visited.add(node)
            self._solve(node)
            node = self.node
        return node

    def search(self, node: int, slack: float, check: Callable[[], object]) -> float:
        """Return a bound for every node. Each one solved also bounds those that respond alike."""
        model, (low, high, slew, _) = self.model, self.limits
        load = Excitation.of(low, high, slew, 2 * self.ago[-1])
        moving = np.zeros((len(self._basis), 0))
        if len(self._basis) > 1:
            form = response_form(paired(model), model.basis.T @ model.basis, load)
            squares, directions = np.linalg.eigh(form)
            moving = model.basis @ (directions * np.sqrt(abs(squares)))
        static, length = self._basis @ model.static * self._span, (moving**2).sum(axis=1)
        upper, bound = np.full(len(moving), np.inf), self.best
        while upper[node] > self.best + slack:
            check()
            bound = max(bound, value := self._upper(node, self.best + slack))
            # Distances by one product, with room for what that loses to rounding.
            apart = (1 + 1e-12) * (length + length[node]) - moving @ (2 * moving[node])
            near = value + np.sqrt(apart) + self._floor - self._floor[node]
            open_ = np.flatnonzero((upper > self.best) & (near < upper))
            near = near[open_] + np.maximum(static[open_] - static[node], 0).sum(axis=1)
            upper[open_], upper[node] = np.minimum(upper[open_], near), -np.inf
            node = int(upper.argmax())
        return float(max(bound, upper.max()))

    def _upper(self, node: int, enough: float) -> float:
        """Bound a node. Any prices on the cap give a bound, so try those at hand first."""
        if not self.limits.capped:
            return self._solve(node)
        weight, value = self._weight(node), np.inf
        for price in reversed(self._prices):
            if (value := min(value, self._floor[node] + self._priced(weight, price)[0])) <= enough:
                return value
        return min(value, self._solve(node)) if len(self._prices) <= _CAPPED_SOLVES else value

    def _solve(self, node: int) -> float:
        weight = self._weight(node)
        value, level = self._priced(weight, self._prices[0])
        if (self._share @ level).max() > 1:
            from pdn.solver.capped import solve_capped

            level, price = solve_capped(weight, self._stride, self._share)
            self._prices.append(price)
            value = self._priced(weight, price)[0]
        if self._floor[node] + value > self.best:
            model, amperes = self.model, self._span[:, None] * level
            state = (amperes @ self._modal * model.gain.T).sum(axis=0)
            volts = self._floor + self._basis @ (
                model.static @ amperes[:, 0] + (model.shape @ state).real
            )
            if volts.max() > self.best:
                self.best, self.node, self.level = float(volts.max()), int(volts.argmax()), level
        return float(self._floor[node] + value)

    def _priced(self, weight: Floats, price: Floats) -> tuple[float, Floats]:
        """Solve each port alone, charging `price` for its share of the cap."""
        net = weight - np.outer(self._share, price) if price.any() else weight
        level = best_levels(net, self._stride)
        return float(np.vdot(net, level) + price.sum()), level

    def _weight(self, node: int) -> Floats:
        residue = self._basis[node] @ self.model.shape * (self.model.gain * self._span).T
        weight = np.ascontiguousarray(residue.conj()).view(float) @ self._modal.view(float).T
        weight[:, 0] += self._basis[node] @ self.model.static * self._span
        return np.asarray(weight)
