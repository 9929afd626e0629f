"""Measured or simulated activity as a load."""

import re
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from pdn.arrays import Floats
from pdn.errors import InputError
from pdn.formats import profiles, waveforms
from pdn.formats.profiles import Profile
from pdn.formats.requests import is_request_table
from pdn.formats.table import read_table
from pdn.formats.waveforms import Reading, Samples
from pdn.inference.accelerator import Accelerator, Shares
from pdn.load.program import KINDS, RUN, Activity, Load
from pdn.spec import FilePath, Fraction, Seconds, Spec, reads
from pdn.text import plain_suffix
from pdn.units import format_quantity

MAX_VALUE, MAX_TIME = 1e9, 1e10  # A or W, and s; seconds since 1970 still fit
SHORTEST_EDGE = 1e-18  # s; anything faster is a vertical edge, but for rounding
_TICK = 1e-9  # s; profilers resolve no finer, so closer times are the same time
Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise InputError(f"not a regular expression ({error}); correct it") from error
    return pattern


def _not_zero(scale: float) -> float:
    if not scale:
        raise InputError("is zero, which leaves no current; give the probe's amperes per volt")
    return scale


class KernelClass(Spec):
    """The activity of the kernels whose names match a pattern."""

    name: str
    pattern: Annotated[str, AfterValidator(_compiles)]  # searched for, in any letter case
    power: Fraction  # of the way from idle to the power limit
    shares: Shares


class KernelTable(Spec):
    """Classes of kernel; the first that matches a name counts."""

    preset_folder = "workloads/kernels"

    kernel: tuple[KernelClass, ...]


class Recording(Spec):
    """A waveform or a profile in a file, and what the file leaves unsaid."""

    file: FilePath
    column: Name | None = None  # the one column to take, as the current of the whole die
    scale: Annotated[float, reads(""), AfterValidator(_not_zero)] | None = (
        None  # for a voltage column, amperes per volt
    )
    interval: Annotated[Seconds, Field(gt=0)] | None = None  # between rows that have no times
    device: Name | None = None
    kernels: KernelTable | None = None

    def content(self) -> Samples | Profile:
        reading = Reading(self.column, self.scale, self.interval, self.device)
        match plain_suffix(self.file):
            case ".json":
                return profiles.read_pytorch_trace(self.file, self.device)
            case ".ptrace":
                return waveforms.read_ptrace(self.file, reading)
            case ".npy":
                return waveforms.read_npy(self.file, reading)
            case ".xlsx" | ".xls" | ".ods":
                raise InputError(f"{self.file}: is a workbook; save its sheet as CSV")
        table = None if plain_suffix(self.file) == ".jsonl" else read_table(self.file)
        if table is None or is_request_table(table):
            raise InputError(
                f"{self.file}: is a request trace, and needs a model to serve it; "
                "give it as in llama3-70b-chat --set workload.requests=FILE"
            )
        if profiles.is_kernel_table(table):
            return profiles.table_profile(table, self.device)
        return waveforms.table_samples(table, reading)


class Mapped(NamedTuple):
    load: Load  # in watts of the whole device
    unrecognised: float  # the share of kernel time that no class matched


def map_profile(
    profile: Profile, table: KernelTable | None, chip: Accelerator, edge_time: float, idle: float
) -> Mapped:
    """Give each kernel its class's power. Overlapping kernels add, up to the power limit."""
    # A kernel that we know nothing about is taken to be the heaviest.
    unknown = KernelClass(name="unrecognised", pattern="", power=1, shares=chip.split.tensor)
    classes = (*(table or KernelTable.open("default")).kernel, unknown)
    by_name = {
        name: next(n for n, known in enumerate(classes) if re.search(known.pattern, name, re.I))
        for name in set(profile.names)
    }
    kind = np.array([by_name[name] for name in profile.names])
    start, stop = _separated(profile, chip.launch_gap)
    ticks, position = np.unique(np.rint(np.append(start, stop) / _TICK), return_inverse=True)
    change = np.zeros((ticks.size, len(classes)))
    np.add.at(change, (position, np.tile(kind, 2)), np.repeat([1, -1], kind.size))
    running = np.vstack([np.zeros(len(classes)), np.cumsum(change, axis=0)])
    demand = running * [known.power for known in classes]
    demand /= np.maximum(demand.sum(axis=1, keepdims=True), 1)
    floor = chip.idle_power * chip.split.idle.fractions
    shares = np.array([known.shares.fractions for known in classes])
    power = floor + (chip.power_limit - chip.idle_power) * demand @ shares
    length = np.r_[idle, np.diff(ticks) * _TICK, idle]
    spans = (0, 1, 0), (1, ticks.size - 1, 1), (ticks.size, 1, 0)
    load = Load(
        KINDS,
        floor,
        length,
        np.full(length.size, edge_time),
        power,
        np.where(running.any(axis=1), 1 + demand.argmax(axis=1), 0),
        np.array([(first, n, 1, phase, -1, -1) for first, n, phase in spans if n], dtype=RUN),
        (Activity("gap"), *(Activity(known.name, True) for known in classes)),
        ("idle", "profile"),
    )
    unmatched = profile.duration[kind == len(classes) - 1].sum()
    return Mapped(load, float(unmatched / profile.duration.sum()))


def _separated(profile: Profile, gap: float) -> tuple[Floats, Floats]:
    """Put back the launch gap where a profiler counts it in the kernel, and so hides two edges."""
    start, stop = profile.start, profile.start + profile.duration
    starts = np.append(np.sort(start), np.inf)
    touching = starts[np.searchsorted(starts, stop - 3 * _TICK)] <= stop + 3 * _TICK
    return start, stop - touching * np.minimum(gap, profile.duration / 2)


def sampled_load(samples: Samples, edge_time: float | None) -> Load:
    """Join samples by straight lines or, given an edge time, step to each one and hold it."""
    if max(-samples.values.min(initial=0), samples.values.max(initial=0)) > MAX_VALUE:
        raise InputError(
            f"the waveform is over the limit of {MAX_VALUE:g} {samples.unit}; check its unit, "
            "and remove any over-range readings"
        )
    if np.abs(samples.time).max(initial=0) > MAX_TIME:
        raise InputError(f"the waveform is over the limit of {MAX_TIME:g} s; check its time unit")
    load = Load.from_points(samples.time, samples.values, samples.channels)
    if edge_time:
        return replace(load, ramp=np.full_like(load.ramp, edge_time))
    for row in np.flatnonzero(load.ramp < SHORTEST_EDGE):
        if (samples.values[row] != samples.values[row + 1]).any():
            moment = format_quantity(samples.time[row], "s", 6)
            raise InputError(f"the waveform jumps at {moment}; give the edge a duration")
    return load
