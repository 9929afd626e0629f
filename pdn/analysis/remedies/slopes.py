"""How droop and overshoot move with each number in a design, by central differences."""

from collections.abc import Callable
from dataclasses import dataclass

from joblib import Parallel, delayed

from pdn.analysis.keys import matching, numbers, with_number
from pdn.analysis.remedies.excerpt import Excerpt
from pdn.analysis.rig import Rig
from pdn.arrays import Floats
from pdn.hardware.spec import Board
from pdn.inference.spec import Workload

SHARE = 0.1  # of a key's value: the change that slopes are quoted for
_STEP = 0.02  # either way: curvature and the solver's error both stay near 0.1% of a slope
_OF_A_BANK = "count", "capacitance_scale", "esr_scale", "esl", "mounting"
_OF_A_LEVEL = "copper", "dielectric", "decap", "decap_esr", "*resistance", "*inductance"
_OF_THE_REGULATOR = "load_line", "bandwidth", "phases", "compensator.*"


@dataclass(frozen=True)
class Slope:
    """What adding `change` to a key does to the worst droop and overshoot, in volts."""

    key: str
    value: float  # SI
    change: float  # a tenth of the value, or one part for an empty bank
    droop: float
    overshoot: float


def design_keys(board: Board, workload: Workload) -> dict[str, float]:
    """Return the value of each key that shapes the supply."""
    values = numbers(board, "board.")
    patterns = [f"board.{part}.{key}" for part in ("bank.*", "*.shunt") for key in _OF_A_BANK]
    patterns += [f"*.{key}" for key in _OF_A_LEVEL]
    patterns += [f"board.regulator.{key}" for key in _OF_THE_REGULATOR]
    chosen = {key for pattern in patterns for key in matching(pattern, values)}
    if board.regulator and board.regulator.compensator:
        chosen.discard("board.regulator.bandwidth")

    def acts(key: str) -> bool:
        part, _, name = key.rpartition(".")
        return name == "count" or bool(values[key] and values.get(f"{part}.count", 1))

    found = {key: value for key, value in values.items() if key in chosen and acts(key)}
    return found | ({"workload.edge_time": workload.edge_time} if workload.edge_time else {})


def slopes(
    board: Board,
    workload: Workload,
    excerpt: Excerpt,
    advance: Callable[[float], object] = lambda keys: None,
) -> list[Slope]:
    """Return a slope for each of the `design_keys`, largest first."""

    def extremes(key: str, value: float) -> Floats:
        specs = with_number({"board": board, "workload": workload}, key, value)
        assert isinstance(specs["board"], Board) and isinstance(specs["workload"], Workload)
        load = excerpt.cut(specs["workload"].load(board.rail.voltage))
        return Rig(specs["board"].network()).solve(load).extremes

    def slope(key: str, value: float) -> Slope:
        low, high = (value * (1 - _STEP), value * (1 + _STEP)) if value else (0, 1)
        change = SHARE * value or 1.0
        droop, overshoot = (extremes(key, high) - extremes(key, low)) * change / (high - low)
        advance(1)
        return Slope(key, value, change, float(droop), float(overshoot))

    jobs = (delayed(slope)(*item) for item in design_keys(board, workload).items())
    found: list[Slope] = Parallel(-1, require="sharedmem")(jobs)
    return sorted(found, key=lambda slope: -max(abs(slope.droop), abs(slope.overshoot)))
