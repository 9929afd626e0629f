"""The cheapest whole numbers that pass, from few trials of a function that need not be monotonic.

Where trials have slopes, `planes.py` goes first. The rest is constrained Bayesian optimisation
(Gardner et al., ICML 2014). A Gaussian process models each margin, and the next trial is the point
with the largest expected saving. No smooth model sees a lone pass between two anti-resonances, so
if few cheaper points are left, all of them are tried.

With `c` the cost of a point, `c*` that of the cheapest pass so far, and `mu` and `sigma` each
margin's posterior mean and standard deviation, the acquisition function is

    (1 - c / c*) * product over the margins of Phi(mu / sigma),

where `Phi` is the normal distribution function. Between points `u` and `v`, whose axes are
logarithms of the counts scaled to 0..1, the prior covariance is Matern 3/2 plus a linear trend:

    k(u, v) = (1 + r) exp(-r) + 1 + u . v,    r = sqrt(3) |u - v| / length_scale.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from math import ceil

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr

from pdn.analysis.fix.planes import Point, best_of, cut_down
from pdn.base.arrays import Floats, Ints

_WORTH_A_TRIAL = 3e-4  # the expected saving, as a share of the best cost
_LENGTH_SCALES = 0.25, 0.5, 1.0, 2.0, 4.0  # to choose from, where each axis spans 1
_SIGMA_FACTOR = 1.5  # on the model's spread, which is too sure of itself near kinks
_NUGGET = 1e-7  # variance added at each point, to keep the covariance positive definite
_LINEAR_MARGIN = 0.25  # of the limit; margins beyond it are compressed, as only the sign decides
_BASE_TRIALS, _TRIALS_A_BANK = 40, 30  # rounds at most; the search usually stops itself sooner
# The acquisition function is maximised by random search, in rounds that scatter around the best.
_CANDIDATES, _SURVIVORS, _SCATTER_ROUNDS = 600, 12, 4
_AXES_MOVED = 0.7  # the share of a candidate's counts that vary, as good fixes leave banks alone


@dataclass(eq=False)
class CountSearch:
    """Remembers its trials, so that a search with corrected margins goes on from the last."""

    present: Ints  # parts of each kind already there
    room: Ints  # how many more of each may be added
    price: Floats
    few: int  # points that can be tried one by one
    tried: list[Point] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._random = np.random.default_rng(0)
        # Impedance goes as a power of the count, so the model works in its logarithm.
        self._base = np.maximum(self.present, 0.1 * self.room)
        self._span = np.log1p(self.room / self._base)
        # Even among parts that cost nothing, fewer is better.
        self._price = self.price + 1e-6 * (self.price.max() or 1)
        self._add(np.vstack([0 * self.room, self.room]))
        self._concave, self._searched = True, False  # concave until the trials show otherwise

    def cheapest(
        self,
        margins: Callable[[Point], Floats],
        slopes: Callable[[Point, int], Floats] | None = None,
    ) -> Point:
        """Return the cheapest addition whose margins are all above zero, or the nearest miss.

        Margins are in units of their limit, and minus infinity where there is no answer. `slopes`
        are as for `cut_down`.
        """
        if slopes and self._concave:
            again, self._searched = self._searched, True
            if point := cut_down(self.tried, self.room, self._price, margins, slopes, again):
                return point
            self._concave = False
        self._add(np.vstack([np.diag(self.room), self._counts(0.5)]))
        found = [margins(point) for point in self.tried]
        for _ in range(_BASE_TRIALS + _TRIALS_A_BANK * self.room.size):
            known = np.array(found)
            points = self._most_promising(known) or self._one_fewer(known) or self._cheaper(known)
            if not points:
                break
            for point in points:
                self.tried.append(point)
                found.append(margins(point))
                if found[-1].min() > 0:
                    break
        return self.tried[self._best(np.array(found))]

    def _add(self, points: Ints) -> None:
        self.tried = list(dict.fromkeys([*self.tried, *map(tuple, points.tolist())]))

    def _one_fewer(self, margins: Floats) -> list[Point]:
        """Return the untried points that have one part fewer than the cheapest pass."""
        best = self._best(margins)
        if margins[best].min() <= 0:
            return []
        fewer = (self.tried[best] - np.eye(self.room.size, dtype=int)).clip(0).tolist()
        return [point for point in map(tuple, fewer) if point not in self.tried]

    def _ceiling(self, margins: Floats) -> float:
        """Return the cost to beat."""
        best = self._best(margins)
        return float(self._price @ (self.tried[best] if margins[best].min() > 0 else 2 * self.room))

    def _cheaper(self, margins: Floats) -> list[Point]:
        """Return every untried point that costs less, cheapest first; or none, if many do."""
        ceiling = self._ceiling(margins)
        points: list[tuple[float, Point]] = [(0.0, ())]
        for room, price in zip(self.room, self._price, strict=True):
            longer = (
                (cost + count * price, (*point, count))
                for cost, point in points
                for count in range(min(room + 1, ceil((ceiling - cost) / price)))
            )
            points = list(islice(longer, self.few + 1))
            if len(points) > self.few:
                return []
        return [point for _, point in sorted(points) if point not in self.tried]

    def _best(self, margins: Floats) -> int:
        return best_of(np.array(self.tried), margins, self._price)

    def _most_promising(self, margins: Floats) -> list[Point]:
        tried, best = np.array(self.tried), self._best(margins)
        ceiling = self._ceiling(margins)
        floor = margins[np.isfinite(margins)].min(initial=-1.0)
        compressed = np.arcsinh(np.maximum(margins, floor) / _LINEAR_MARGIN)
        models = [_GaussianProcess(self._unit(tried), side) for side in compressed.T]

        points, size = tried[[best, -1]], self.room.size
        shape = _CANDIDATES, size
        cloud = self._random.random(shape) * (self._random.random(shape) < _AXES_MOVED)
        for _ in range(_SCATTER_ROUNDS):
            points = np.vstack([points, self._near(points), self._counts(cloud)])
            cloud = cloud[:0]  # only the first round looks everywhere
            saving = 1 - points @ self._price / (ceiling or 1)
            fresh = (saving > 0) & (cdist(points, tried).min(axis=1) > 0)
            if not (ceiling and fresh.any()):
                return []
            points = points[fresh]
            acquisition = np.log(saving[fresh]) + sum(
                m.log_probability(self._unit(points)) for m in models
            )
            points = points[np.argsort(-acquisition)[:_SURVIVORS]]
        return [tuple(points[0].tolist())] if acquisition.max() > np.log(_WORTH_A_TRIAL) else []

    def _near(self, points: Ints) -> Ints:
        """Scatter around points, at every scale from a single part to the whole range."""
        random, shape = self._random, (_CANDIDATES, self.room.size)
        centres = random.choice(points, _CANDIDATES)
        scale = 10 ** random.uniform(-2.5, -0.3, (_CANDIDATES, 1))
        moved = self._counts(self._unit(centres) + scale * random.standard_normal(shape))
        moved += random.integers(-1, 2, shape) * (random.random(shape) < 0.3)
        return np.where(random.random(shape) < _AXES_MOVED, moved, centres).clip(0, self.room)

    def _unit(self, counts: Ints) -> Floats:
        return np.asarray(np.log1p(counts / self._base) / self._span)

    def _counts(self, unit: Floats | float) -> Ints:
        counts = np.rint(self._base * np.expm1(np.clip(unit, 0, 1) * self._span))
        return np.asarray(counts, dtype=np.int64)


class _GaussianProcess:
    """A Matern 3/2 process over a linear trend, with its length scale chosen by likelihood."""

    def __init__(self, points: Floats, values: Floats) -> None:
        self._points, fits = points, []
        for length_scale in _LENGTH_SCALES:
            factor = cho_factor(
                self._kernel(points, length_scale) + _NUGGET * np.eye(len(points)), True
            )
            weights = cho_solve(factor, values)
            variance = values @ weights / len(values) + 1e-12
            misfit = len(values) * np.log(variance) / 2 + np.log(factor[0].diagonal()).sum()
            fits.append((misfit, length_scale, factor[0], weights, variance))
        _, self._length_scale, self._lower, self._weights, self._variance = min(
            fits, key=lambda f: f[0]
        )

    def log_probability(self, points: Floats) -> Floats:
        """Return the log of the chance that the value at each point is above zero."""
        shared = self._kernel(points, self._length_scale)
        known = (solve_triangular(self._lower, shared.T, lower=True) ** 2).sum(axis=0)
        unknown = np.maximum(2 + (points**2).sum(axis=1) - known, _NUGGET)
        spread = _SIGMA_FACTOR * np.sqrt(self._variance * unknown)
        return np.asarray(log_ndtr(shared @ self._weights / spread))

    def _kernel(self, points: Floats, length_scale: float) -> Floats:
        r = 3**0.5 * cdist(points, self._points) / length_scale
        return np.asarray((1 + r) * np.exp(-r) + 1 + points @ self._points.T)
