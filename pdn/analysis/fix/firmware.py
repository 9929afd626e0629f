"""The firmware remedies: one workload key each, paid for in throughput, latency and energy."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pdn.analysis.fix.trials import Change, Margins, Slopes
from pdn.analysis.solving.threshold import least_safe, slowest_edge
from pdn.hardware.network import Network
from pdn.inference.settings import LEAST_MATRIX_ACTIVITY
from pdn.inference.spec import Workload
from pdn.inference.waveform import Waveform
from pdn.load.program import Load

SETTINGS_BY_REMEDY = {
    "ramp": ("edge_time", "s"),
    "stagger": ("skew", "s"),
    "floor": ("power_floor", "W"),
    "cadence": ("token_delay", "s"),
    "activity": ("matrix_activity", ""),
}
# A search on a logarithmic scale needs a start above zero. Less than these changes next to nothing.
_LEAST_FLOOR = 1 / 64  # of the range of power
_LEAST_SKEW = 1 / 4  # of the edge time
_LEAST_DELAY = 1 / 1024  # of the token period
_LEAST_THROTTLE = 1.01  # times as long that matrix arithmetic takes
_ROUGH_HALVINGS = 3  # of the range's logarithm, for a remedy that is only suggested


class Penalty(NamedTuple):
    throughput: float = 0.0  # the share that is lost
    energy: float = 0.0  # the share that is added
    latency: float = 0.0  # the share that is added, to the first token or between tokens

    @property
    def cost(self) -> float:
        """One delay shows in both throughput and latency, so only the larger of those counts."""
        return max(self.throughput, self.latency) + max(self.energy, 0.0)


@dataclass(frozen=True, eq=False)
class FirmwareSetting:
    """One key, searched upward from `least` to `most`. An activity goes by its inverse."""

    name: str
    workload: Workload
    waveform: Waveform  # as it stands
    least: float
    most: float
    _costs: dict[Change, float] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return f"workload.{SETTINGS_BY_REMEDY[self.name][0]}"

    def penalty(self, change: Change) -> Penalty:
        """Estimate what a change costs.

        Ramps and skew do not lengthen the load, so their delay is counted here: a kernel loses half
        of any added ramp, at the mean power, and waits out any added skew, at idle.
        """
        if not change:
            return Penalty()
        before, key, value = self.waveform, SETTINGS_BY_REMEDY[self.name][0], change[0][1]
        if self.name in ("floor", "cadence", "activity"):
            after = self.workload.changed({key: value}).waveform(before.voltage)
            # A workload that is cut at a duration loses tokens instead of taking longer.
            fewer = before.tokens / after.tokens if before.tokens and after.tokens else 1.0
            longer = fewer * after.load.duration / before.load.duration - 1
            energy = fewer * after.energy
            latency = _added_latency(before, after)
        else:
            delay = (value - getattr(self.workload, key)) * before.load.edges / 2
            delay /= 2 if self.name == "ramp" else 1
            watts = before.mean_power if self.name == "ramp" else _power_range(before)[0]
            longer, energy = delay / before.load.duration, before.energy + delay * watts
            latency = delay / _busy_time(before.load)
        added_energy = energy / before.energy - 1 if before.energy else 0.0
        return Penalty(longer / (1 + longer), added_energy, latency)

    def cost(self, change: Change) -> float:
        if change not in self._costs:
            self._costs[change] = self.penalty(change).cost
        return self._costs[change]

    def cheapest(self, margins: Margins, slopes: Slopes) -> Change:
        def passes(value: float) -> bool:
            return bool(margins(self._change(value)).min() > 0)

        safe = least_safe(passes, self.least, self.least, self.most)
        return self._change(safe or self.most)

    def roughly(self, margins: Margins) -> Change:
        """Bisect for a value that passes, with no care for nulls; or return the most."""
        fails, passes = self.least, self.most
        if margins(self._change(passes)).min() > 0:
            for _ in range(_ROUGH_HALVINGS):
                middle = float(f"{(fails * passes) ** 0.5:.3g}")
                if margins(self._change(middle)).min() > 0:
                    passes = middle
                else:
                    fails = middle
        return self._change(passes)

    def _change(self, value: float) -> Change:
        return ((self.key, float(f"{1 / value:.3g}") if self.name == "activity" else value),)


def firmware_settings(
    network: Network, workload: Workload, waveform: Waveform
) -> list[FirmwareSetting]:
    """Return the settings that this workload has on this board, each with its range."""
    load, edge, period = waveform.load, workload.edge_time, waveform.token_period
    lowest, highest = _power_range(waveform)
    ranges = {"floor": (lowest + _LEAST_FLOOR * (highest - lowest), highest)}
    if chip := workload.accelerator:
        ranges["floor"] = ranges["floor"][0], min(highest, chip.power_limit)
    if edge:
        ranges["ramp"] = edge, slowest_edge(load, edge)
    clusters = {block.cluster for block in network.blocks} - {""}
    if edge and len(clusters) > 1:
        ranges["stagger"] = max(workload.skew, _LEAST_SKEW * edge), slowest_edge(load, edge)
    if period:
        ranges["cadence"] = (
            max(workload.token_delay, _LEAST_DELAY * period),
            workload.token_delay + period,
        )
    if workload.model:
        ranges["activity"] = _LEAST_THROTTLE / workload.matrix_activity, 1 / LEAST_MATRIX_ACTIVITY
    return [
        FirmwareSetting(name, workload, waveform, *ranges[name])
        for name in SETTINGS_BY_REMEDY
        if name in ranges and ranges[name][0] < ranges[name][1]
    ]


def _added_latency(before: Waveform, after: Waveform) -> float:
    """Return the larger share by which the first token, or each later one, takes longer.

    Where requests arrive at their own pace, a delay fills idle time and costs no throughput.
    """
    pairs = (
        (before.time_to_first_token, after.time_to_first_token),
        (before.token_period, after.token_period),
    )
    return max([0.0, *(new / old - 1 for old, new in pairs if old and new)])


def _busy_time(load: Load) -> float:
    busy = sum(span.stop - span.start for span in load.spans if span.phase != "idle")
    return busy or load.duration


def _power_range(waveform: Waveform) -> tuple[float, float]:
    """Return the device's lowest and highest watts."""
    figures, watts_per_ampere = waveform.summary(), waveform.voltage / waveform.core_share
    lowest, highest = (
        figures[key] * watts_per_ampere for key in ("lowest_current", "peak_current")
    )
    return max(lowest, 0.0), highest
