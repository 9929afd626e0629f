"""An extracted network's file as admittances at the places where it is tied, and their fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pdn.arrays import Bools, Complexes, Floats, Ints
from pdn.circuit.branches import GROUND
from pdn.errors import InputError, suggest
from pdn.formats.touchstone import is_touchstone, read_touchstone
from pdn.hardware.extracted import MAIN_BAND, OPEN, RETURN, Extracted, Tie, live
from pdn.hardware.fitted.multiport import Branches, Target, fit_multiport
from pdn.hardware.fitted.sampling import pin_impedances
from pdn.units import format_quantity

DC = 1e-3  # Hz; low enough to stand for direct current
# Even steps on top of the logarithmic ones resolve the planes' resonances.
SWEEP = np.concatenate([[DC], np.geomspace(100, 1e8, 121), np.linspace(1.1e8, 1e9, 90)])
_BAND = 4  # the fit is closest up to this many times the frequency at which the load takes over


@dataclass(frozen=True, eq=False)
class Extraction:
    """A file's data at its distinct ties, and the passive branches that stand for it."""

    frequency: Floats  # Hz, above zero
    admittance: Complexes  # S, (frequencies, ties, ties)
    lowest: float  # Hz, where the DC resistance was read
    branches: Branches


def read_extraction(
    spec: Extracted, ties: list[Tie], supply: Bools, load: Callable[[Floats], Complexes]
) -> Extraction:
    """Read and fit a network that feeds capacitors whose admittance is `load(frequency)`."""
    try:
        with np.errstate(all="ignore"):
            read = _from_touchstone if is_touchstone(spec.file) else _from_spice
            frequency, admittance = read(spec, ties)
            lowest, conductance = float(frequency[0]), _conductance(spec, frequency, admittance)
    except np.linalg.LinAlgError as error:
        raise InputError(
            f'{spec.file}: some ports are shorted together; keep one, and mark the rest "{OPEN}"'
        ) from error
    frequency, admittance = frequency[frequency > DC], admittance[frequency > DC]
    if frequency.size < 8:
        raise InputError(f"{spec.file}: too few frequencies to fit; save at least 10 a decade")

    loop = abs(admittance[:, ~supply][:, :, ~supply].sum(axis=(1, 2)))
    takes_over = frequency[abs(load(frequency)) < loop].max(initial=frequency[0])
    if takes_over == frequency[-1] < MAIN_BAND:
        raise InputError(
            f"{spec.file}: ends at {format_quantity(takes_over, 'Hz')}, where the load still sees "
            "it past its capacitors; extend the sweep to 100 MHz or more"
        )
    band = 10 ** (np.ceil(2 * np.log10(_BAND * takes_over)) / 2)  # in steps, so that fits recur
    kept = _thinned(frequency, 11 + 40 // supply.size, 40 + 400 // supply.size)
    # A fit can thread resonances between its points, so some are held back for judging it.
    kept = kept[(kept % 4 != 2) | (kept == kept[-1])]
    hertz = np.append(frequency[kept[0]] / 1000, frequency[kept])
    wanted = np.concatenate([conductance[None], (admittance + admittance.mT)[kept] / 2])
    branches = _fitted(hertz.tobytes(), wanted.tobytes(), tuple(supply), min(band, MAIN_BAND))
    kept = _thinned(frequency, 40, 400)
    return Extraction(frequency[kept], admittance[kept], lowest, branches)


@lru_cache(maxsize=32)
def _fitted(frequency: bytes, admittance: bytes, supply: tuple[bool, ...], band: float) -> Branches:
    matrices = np.frombuffer(admittance, dtype=complex).reshape(-1, len(supply), len(supply))
    return fit_multiport(Target(np.frombuffer(frequency), matrices, np.array(supply)), band)


def _thinned(frequency: Floats, each_decade: int, evenly: int) -> Ints:
    low, high = max(frequency[0], min(10, frequency[-1] / 1e4)), frequency[-1]
    steps = np.geomspace(low, high, round(each_decade * np.log10(high / low)) + 2)
    steps = np.append(steps, np.linspace(low, high, evenly))
    return np.unique(np.searchsorted(frequency, steps).clip(max=frequency.size - 1))


def _conductance(spec: Extracted, frequency: Floats, admittance: Complexes) -> Floats:
    """Return the DC conductances, from the resistance between the ports at the lowest frequency."""
    lowest, at = admittance[0], format_quantity(frequency[0], "Hz")
    if not np.isfinite(admittance).all():
        raise np.linalg.LinAlgError
    apart = np.linalg.svd(np.ones((1, len(lowest))))[2][1:].T
    between = apart.T @ (lowest + lowest.T) / 2 @ apart
    sizes = np.linalg.svd(between, compute_uv=False)
    loops = np.linalg.inv(between) if sizes[-1] > 1e-9 * max(sizes[0], 1) else -np.eye(sizes.size)
    if min(np.linalg.eigvalsh([loops.real, loops.real + loops.imag]).ravel()) <= 0:
        raise InputError(
            f"{spec.file}: at {at}, no resistance joins all the ports in use; mark those of other "
            f'nets "{OPEN}", or start the sweep lower'
        )
    if abs(lowest.sum()) > 0.2 * sizes[-1]:
        raise InputError(
            f"{spec.file}: at {at}, much of the current flows to the return, which hides the DC "
            "resistance; start the sweep lower, and extract it with no regulator or load model"
        )
    return np.asarray(apart @ np.linalg.inv(loops.real) @ apart.T)


def _check_count(spec: Extracted, found: int, what: str, ties: list[Tie]) -> None:
    if found != len(ties):
        raise InputError(
            f"{spec.file}: has {found} {what}, but ports lists {len(ties)}; list each in order, "
            f'with "{OPEN}" for any that is unused'
        )


def _at_ties(admittance: Complexes, ties: list[Tie], shunt: float) -> Complexes:
    """Leave ports open, or share a tie's current among them. The shunt keeps Z finite meanwhile."""
    shares = np.array([[tie == place for place in live(ties)] for tie in ties], dtype=float)
    shares /= shares.sum(axis=0)
    loaded = admittance + shunt * (shares @ shares.T + 1e-12 * np.eye(len(ties)))
    impedance = shares.T @ np.linalg.solve(loaded, shares)
    return np.asarray(np.linalg.inv(impedance) - shunt * np.eye(shares.shape[1]), dtype=complex)


def _from_touchstone(spec: Extracted, ties: list[Tie]) -> tuple[Floats, Complexes]:
    if spec.subcircuit or Tie(RETURN) in ties or any(port.pins for port in spec.ports):
        raise InputError(f'{spec.file}: not a SPICE file; drop subcircuit, pins and "{RETURN}"')
    data = read_touchstone(spec.file)
    _check_count(spec, data.ports, "ports", ties)
    return data.frequency, _at_ties(data.admittance, ties, 1.0)


def _from_spice(spec: Extracted, ties: list[Tie]) -> tuple[Floats, Complexes]:
    from pdn.formats.spice.subcircuit import read_subcircuit

    model = read_subcircuit(spec.file, spec.subcircuit)
    unknown = {"0": GROUND} | dict(zip(model.pins, model.terminals.tolist(), strict=True))
    named = [port.pins for port in spec.ports if port.pins]
    if len(named) not in (0, len(ties)) or ties.count(Tie(RETURN)) > (not named):
        raise InputError(
            f'{spec.file}: either list the pins in order, with at most one "{RETURN}", or give '
            'every port its own pair, as in pins = ["vdd", "vss"]'
        )
    for pin in (pin.lower() for pair in named for pin in pair):
        if pin not in unknown:
            raise InputError(f"{spec.file}: has no pin {pin}; {suggest(pin, model.pins)}")
    pairs = [(unknown[plus.lower()], unknown[minus.lower()]) for plus, minus in named]
    if not named:
        _check_count(spec, len(model.pins), f"pins ({' '.join(model.pins)})", ties)
        common = dict(zip(ties, model.terminals.tolist(), strict=True)).get(Tie(RETURN), GROUND)
        pairs = [(pin, common) for pin in model.terminals.tolist()]
    used = [number for number, tie in enumerate(ties) if tie.to not in (OPEN, RETURN)]
    impedance = pin_impedances(spec.file, model.circuit, [pairs[n] for n in used], SWEEP, 1.0)
    admittance = np.linalg.inv(impedance) - np.eye(len(used))
    return SWEEP, _at_ties(admittance, [ties[n] for n in used], 1.0)
