"""A multiport as series R-L-C branches behind ideal transformers, and its fit to admittances.

    Y(s) = sum_k a_k a_k' / (1 + s L_k + S_k / s)

Each term is passive whatever the real vector `a_k`, and enough terms come as close as need be to
any passive, reciprocal network. Each round adds the branches that would remove most of the error,
from a grid of shapes and the resonances that scikit-rf's vector fitting finds, and then adjusts
every value.
"""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from pdn.arrays import Bools, Complexes, Floats

_GOAL = 0.0015  # for each port: the worst error in any entry of Z at which to stop
_MOST_TAPS = 4000
_MOST_ROUNDS = 30
_PROGRESS = 0.03
_MOST_QUALITY = 2000.0


class Branches(NamedTuple):
    taps: Floats  # (branches, ports), in root siemens
    shapes: Floats  # (branches, 2): L and S = 1/C for one ohm; S is zero if it conducts at DC

    def admittance(self, frequency: Floats) -> Complexes:
        each = _admittances(self.shapes, frequency)
        return np.asarray((self.taps.T * each[:, None, :]) @ self.taps)


@dataclass(frozen=True, eq=False)
class Target:
    """What a fit must match. At DC, no current flows from the ports to the return."""

    frequency: Floats  # Hz; the first is low enough to stand for DC
    admittance: Complexes  # S, (frequencies, ports, ports), symmetric
    supply: Bools  # the ports on the regulator's side


def fit_multiport(target: Target, band: float) -> Branches:
    """Match Z closely up to `band` Hz and ever more loosely above, and match DC exactly."""
    fit, goal = _Fit(target, band), _GOAL * target.supply.size
    rounds = [fit.first_guess()]
    scores: list[float] = []
    while len(rounds) <= _MOST_ROUNDS and rounds[-1].taps.size < _MOST_TAPS:
        rounds.append(fit.adjusted(fit.extended(fit.extended(rounds[-1]))))
        errors = fit.errors(rounds[-1])
        if errors.max() < goal:
            return fit.finished(rounds[-1])
        # In logarithms, a band that nothing can fit does not hide progress in the others.
        scores.append(np.log(np.hypot(errors, goal)).mean())
        if len(scores) > 6 and min(scores[-6:]) > min(scores[:-6]) - _PROGRESS:
            break
    # Branches that only follow noise are left out.
    return fit.finished(rounds[1 + np.argmax(np.array(scores) <= min(scores) + _PROGRESS)])


class _Fit:
    """Least squares on `W dY W'`, which is the relative change in Z.

    Taps are held as patterns of port voltages. The first raises all ports together, so branches
    that conduct at DC leave it alone. The others are uncoupled at DC.
    """

    def __init__(self, target: Target, band: float) -> None:
        self.frequency, supply = target.frequency, target.supply
        others = np.linalg.svd((~supply)[None].astype(float))[2][1:].T
        self.conductance, turn = np.linalg.eigh(others.T @ target.admittance[0].real @ others)
        basis = np.column_stack([np.ones(supply.size), others @ turn])
        self.wanted, self.to_ports = basis.T @ target.admittance @ basis, np.linalg.inv(basis)

        # Z is taken with both a stiff and a weak regulator, so that one fit serves any.
        loop = abs(target.admittance[:, ~supply][:, :, ~supply].sum(axis=(1, 2)))
        regulator = np.outer([1e3, 1 / 30], np.minimum.accumulate(loop))
        impedance = np.linalg.inv(target.admittance + regulator[..., None, None] * np.diag(supply))
        weight = impedance / np.sqrt(abs(np.einsum("...ii->...i", impedance)))[..., None]
        taper = (band / self.frequency[:, None, None]).clip(0.02, 1) ** 0.25
        self.weights = weight @ self.to_ports.T * taper
        self.weight = np.linalg.qr(np.hstack(self.weights), mode="r") / np.sqrt(2)
        spacing = np.gradient(np.log(self.frequency)).clip(1e-3, 0.2)  # dense points count for less
        self.weight *= (spacing[:, None, None] / 0.2) ** 0.125
        self.metric = (_adjoint(self.weight) @ self.weight).real

        low, high = 2 * np.pi * self.frequency[[1, -1]]
        self.bounds = np.array([[1e-5 / high, low / 100], [1e4 / low, 1e4 * high]])
        self.shapes = np.vstack([_grid(low, high), self._resonances()])

    def first_guess(self) -> Branches:
        flat = abs(np.einsum("fii->fi", self.wanted)[:, 1:]) > self.conductance / 1.5
        corner = 2 * np.pi * self.frequency[flat.cumprod(axis=0).sum(axis=0) - 1]
        taps = np.pad(np.diag(np.sqrt(self.conductance)), ((0, 0), (1, 0)))
        return Branches(taps, np.column_stack([1 / corner, 0 * corner]))

    def cost(self, model: Branches) -> float:
        return float((abs(self._residual(model)) ** 2).sum())

    def errors(self, model: Branches) -> Floats:
        error = model.admittance(self.frequency) - self.wanted
        return np.asarray(abs(self.weights @ error @ self.weights.mT).max(axis=(0, 2, 3)))

    def extended(self, model: Branches) -> Branches:
        """Add branches of the one shape that does most good, in each direction where it does."""
        count, size = self.wanted.shape[:2]
        each, conducts = _admittances(self.shapes, self.frequency), self.shapes[:, 1] == 0
        pull = _adjoint(self.weight) @ self._residual(model) @ self.weight.conj()
        pull = -(each.conj().T @ pull.reshape(count, -1)).real.reshape(-1, size, size)
        # A quadratic stands in for the quartic cost of a direction, to make an eigenproblem.
        root, power = np.sqrt(np.einsum("fii->fi", self.metric)), abs(each.T) ** 2
        stiffness = self.metric * root[:, :, None] * root[:, None, :]
        stiffness = (power @ stiffness.reshape(count, -1)).reshape(-1, size, size)
        root = np.einsum("kii->ki", stiffness) ** 0.25
        stiffness *= (1 + 1e-9 * np.eye(size)) / (root[:, :, None] * root[:, None, :])
        for matrix, keep in (pull, 0), (stiffness, np.eye(size)[0]):
            matrix[conducts, 0] *= keep
            matrix[conducts, :, 0] *= keep
        whiten = np.linalg.inv(np.linalg.cholesky(stiffness))
        slope, turn = np.linalg.eigh(whiten @ pull @ whiten.mT)
        taps, slope = turn.mT @ whiten, slope.clip(min=0)
        shortlist = np.argsort(-(slope**2).sum(axis=1))[:24]
        taps, slope = taps[shortlist], slope[shortlist]
        spread = np.einsum("kai,fij,kaj->kaf", taps, self.metric, taps, optimize="greedy")
        amount = slope / (spread**2 * power[shortlist, None]).sum(axis=2)
        gain = amount * slope
        best = gain.sum(axis=1).argmax()
        useful = gain[best] > 0.05 * gain[best].max()
        taps = (taps[best] * np.sqrt(amount[best, :, None]))[useful]
        shapes = np.tile(self.shapes[shortlist[best]], (len(taps), 1))
        taps[shapes[:, 1] == 0, 0] = 0
        return Branches(np.vstack([model.taps, taps]), np.vstack([model.shapes, shapes]))

    def adjusted(self, model: Branches) -> Branches:
        """Take Levenberg-Marquardt steps in the taps and the logarithms of the shapes."""
        damping, cost, split = 1e-3, self.cost(model), model.taps.size
        absent = model.shapes == 0
        fixed = np.append(np.outer(absent[:, 1], np.arange(model.taps.shape[1]) == 0), absent)
        # Patience gets a fit out of narrow valleys, but only a small one can afford it.
        least_steps, stalled = (6, 0.997) if split < 300 else (2, 0.8)
        for step in range(50):
            curvature, gradient = self._normal_equations(model)
            curvature[fixed], curvature[:, fixed], gradient[fixed] = 0, 0, 0
            diagonal = curvature.diagonal().copy()
            scale = diagonal + fixed
            scale[split:] += 1e-2 * scale[split:].reshape(-1, 2).max(axis=1).repeat(2) + 1e-6
            while True:
                np.fill_diagonal(curvature, diagonal + damping * scale)
                move = -lapack.sposv(curvature.T, gradient)[1].astype(float)
                shapes = model.shapes * np.exp(move[split:].clip(-1, 1)).reshape(-1, 2)
                shapes = shapes.clip(*self.bounds) * (model.shapes > 0)
                shapes /= np.sqrt(shapes.prod(axis=1) / _MOST_QUALITY**2).clip(min=1)[:, None]
                trial = Branches(model.taps + move[:split].reshape(model.taps.shape), shapes)
                if (ratio := self.cost(trial) / (cost + 1e-300)) < 1:
                    break
                if (damping := 6 * damping) > 1e5:
                    return model
            model, cost, damping = trial, cost * ratio, max(damping / 6, 1e-6)
            if step >= least_steps and ratio > stalled:
                break
        return model

    def finished(self, model: Branches) -> Branches:
        """Return a model in terms of ports, with its DC conductance corrected."""
        taps, conducts, root = model.taps.copy(), model.shapes[:, 1] == 0, self.conductance**0.5
        left, _, right = np.linalg.svd(taps[conducts, 1:] / root, full_matrices=False)
        taps[conducts, 1:] = left @ right * root
        return Branches(taps @ self.to_ports, model.shapes)

    def _residual(self, model: Branches) -> Complexes:
        error = model.admittance(self.frequency) - self.wanted
        return np.asarray(self.weight @ error @ self.weight.mT)

    def _normal_equations(self, model: Branches) -> tuple[Floats, Floats]:
        """Return J'J and J'r, without J, which would have a row for every entry at every frequency.

        With `b = W a y`, a tap moves the residual by `w b' + b w'`, where `w` is a column of `W`,
        and a shape moves it by `2 t b b'`.
        """
        (count, size), frequencies = model.taps.shape, self.frequency.size
        s, w = 2j * np.pi * self.frequency[:, None, None], self.weight
        b = w @ model.taps.T * _admittances(model.shapes, self.frequency)[:, None]
        t = -model.shapes * s ** np.array([1, -1]) / 2
        w, b, t = (values.astype(np.complex64) for values in (w, b, t))  # a step needs few digits
        ww, bb, wb = _adjoint(w) @ w, _adjoint(b) @ b, _adjoint(w) @ b

        def flat(values: Complexes) -> Floats:
            return np.vstack([values.real, values.imag]).reshape(2 * frequencies, -1)

        taps = (flat(bb).T @ flat(ww.conj())).reshape(count, count, size, size).swapaxes(1, 2)
        taps = taps + (flat(wb).T @ flat(wb)).reshape(size, count, size, count).transpose(
            3, 0, 1, 2
        )
        by_branch = t.swapaxes(0, 1)
        mixed = bb.T @ (wb.transpose(2, 0, 1)[..., None] * by_branch[:, :, None]).reshape(
            count, frequencies, -1
        )
        mixed = 2 * mixed.real.reshape(count, -1, 2).swapaxes(0, 1).reshape(count * size, -1)
        shapes = ((bb**2).swapaxes(0, 1)[..., None] * t).reshape(count, frequencies, -1)
        shapes = 2 * (_adjoint(by_branch) @ shapes).real.reshape(2 * count, -1)
        curvature = np.block([[taps.reshape(count * size, -1), mixed], [mixed.T, shapes]])
        pulled = self._residual(model) @ b.conj()
        along = t.conj() * (b.conj() * pulled).sum(axis=1)[..., None]
        gradient = np.append((_adjoint(w) @ pulled).real.sum(axis=0).T, along.real.sum(axis=0))
        return curvature, gradient

    def _resonances(self) -> Floats:
        """Return the shapes of the sharp resonances in the top five decades."""
        from skrf import Frequency, Network
        from skrf.vectorFitting import VectorFitting

        poles, side = [np.empty(0, dtype=complex)], min(self.wanted.shape[1], 3)
        for top in self.frequency[-1] * 0.1 ** np.arange(5):
            window = (self.frequency <= 1.2 * top) & (self.frequency >= top / 12)
            if window.sum() < 12:
                continue
            root = np.sqrt(np.median(np.einsum("fii->fi", self.metric[window]), axis=0))
            data = (self.wanted[window] * np.outer(root, root)).reshape(window.sum(), -1)
            # Real mixtures of the entries have the same poles, and a few of them show them all.
            mixtures = np.linalg.svd(np.vstack([data.real, data.imag]), full_matrices=False)[2]
            data = (data @ mixtures[: side**2].T).reshape(-1, side, side)
            sweep = Frequency.from_f(self.frequency[window], "Hz")
            fitting = VectorFitting(Network(frequency=sweep, s=data))
            with warnings.catch_warnings(action="ignore"):
                most = min(60, window.sum() // 2)
                fitting.auto_fit(model_order_max=most, target_error=1e-3, enforce_dc=False)
            poles.append(fitting.poles)
        sharp = np.concatenate(poles)
        sharp = sharp[sharp.imag > -2 * sharp.real]
        return _resonators(abs(sharp), 1 / np.maximum(-2 * sharp.real / abs(sharp), 1e-3))


def _adjoint(matrices: Complexes) -> Complexes:
    return matrices.conj().mT


def _admittances(shapes: Floats, frequency: Floats) -> Complexes:
    s = 2j * np.pi * frequency[:, None]
    return np.asarray(1 / (1 + s * shapes[:, 0] + shapes[:, 1] / s))


def _resonators(omega: Floats, quality: Floats | float) -> Floats:
    return np.column_stack([quality / omega, quality * omega])


def _grid(low: float, high: float) -> Floats:
    """Return shapes that cover a band, given in rad/s: R-L, R-C, and resonant ones."""

    def corners(start: float, stop: float, each_decade: float) -> Floats:
        return np.geomspace(start, stop, round(each_decade * np.log10(stop / start)) + 2)

    slow = corners(low, 100 * high, 2.5)
    return np.vstack(
        [
            np.column_stack([1 / slow, 0 * slow]),
            np.column_stack([0 * slow, slow]),
            _resonators(corners(low, 3 * high, 5), 1.0),
            _resonators(corners(low, 3 * high, 10), 3.0),
            _resonators(corners(high / 1e4, 2 * high, 25), 15.0),
            _resonators(corners(high / 1e3, 2 * high, 60), 80.0),
            _resonators(corners(1.1 * high, 4 * high, 8), 100.0),
        ]
    )
