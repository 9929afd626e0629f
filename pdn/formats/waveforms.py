"""Sampled current or power: tables, oscilloscope exports, GPU logs, PWL, .ptrace and .npy."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pdn.base.arrays import Floats
from pdn.base.errors import InputError
from pdn.base.text import plain_suffix, read_bytes, read_text
from pdn.base.units import parse_quantity
from pdn.formats import gpu_logs
from pdn.formats.layout import SEQUENCE, is_value, scale_of
from pdn.formats.pwl import from_relative, parse_pwl
from pdn.formats.table import Table, read_table
from pdn.formats.table_writer import write_table
from pdn.load.program import MAX_CHANNELS, TOTAL

_TIME = "time", "t", "timestamp", "x-axis", "x", "seconds", "second", "s", "elapsed", "elapsed time"
_WHOLE = re.compile(  # names for the whole die's draw; any other name is a block's
    r"|((total|load|die|core|chip|gpu|supply|vdd)[ _]?)?(current|power)|power\.draw.*|total|load"
    r"|amp(ere)?s?|watts?|value|y|a|[ip](\(.*)?|[ip]_?(dd|vdd|cc|load|out|total|die|core)",
    re.I,
)
_PROBE = re.compile(
    r"(ch|channel|c)? ?\d|v_?(dd|cc|in|out|core|die|rail|sense)?(\(.*)?|.*volt.*", re.I
)
_WATTS = re.compile("power|watt|^pwr$|^powinst$", re.I)
_RIGOL_STEP = re.compile(r"tInc *= *(\S+)")
_RIGOL_SETTING = re.compile(r"(t0|tInc) *=")
_VERTICAL_UNITS = re.compile(r"(vertical|y) ?units?:?", re.I)
_SIGNED = re.compile(r"ix?\(.*|.*#branch|(ch|channel|c) ?\d", re.I)  # by a source or a probe
_ONE_GPU = re.compile(r"(gpu|card|device)[ _]?\d", re.I)
_UNIX_TIME = 1e9  # s; a time beyond this counts from 1970
_SLOW = 1e-5  # s; power sampled no faster than this is telemetry
_CAPTURE_ROWS, _PROBE_VOLTS = 100, 10.0  # the least that a scope saves, and the most a probe gives
_TELEMETRY = "slow telemetry averages over kernels, so the real steps are larger than these"


class Samples(NamedTuple):
    time: Floats  # s, increasing
    values: Floats  # (times, channels)
    channels: tuple[str, ...]
    unit: str = "A"  # or "W"
    telemetry: bool = False  # too slow to show edges; of a whole device, if in watts
    notes: tuple[str, ...] = ()  # what may not be as its writer meant it


class Reading(NamedTuple):
    """What a file leaves unsaid. The fields are keys of a workload's `recording` table."""

    column: str | None = None
    scale: float | None = None
    interval: float | None = None
    device: str | None = None

    def refuse(self, path: Path | str, kind: str, *keys: str) -> None:
        """Refuse any of `keys` that was given, since it would have no effect on a `kind`."""
        for key in keys:
            if getattr(self, key) is not None:
                raise InputError(f"{path}: recording.{key} does not apply to {kind}; remove it")


def is_waveform_table(table: Table, reading: Reading) -> bool:
    """Say from its first rows whether a table could be samples in time."""
    if not any(table.names):
        cells = [cell for cell in table.layout.first_row if cell]
        return all(map(is_value, cells)) and len(cells) >= (1 if reading.interval else 2)
    is_timed = any(scale_of(table.units[n], "s") for n in _clocks(table)) or SEQUENCE in table.units
    return bool(reading.interval or is_timed or gpu_logs.power_column(table) is not None)


def table_samples(table: Table, reading: Reading) -> Samples:
    """Read a table with a column of times, or of rows a stated interval apart."""
    clocks = _clocks(table) if any(table.names) else _bare_clock(table, reading)
    columns = _signals(table, clocks, reading)
    # Some oscilloscopes give each channel its own times, on its left.
    twins = [n for n in clocks if n < columns[0] and table.names[n] == table.names[clocks[0]]]
    clock = twins[-1] if twins else next(iter(clocks), None)
    units = {_unit(table, column, reading) for column in columns}
    if len(units) > 1:
        raise InputError(f"{table.path}: its columns differ in unit; set recording.column to one")
    unit = units.pop()
    time = None if clock is None else _times(table, clock, reading)
    is_log = _is_log(table, clock, time, unit)
    rows = gpu_logs.device_rows(table, columns, time, reading.device, is_log)
    if rows is None:
        reading.refuse(table.path, "a table that names no devices", "device")
    else:
        table, time = table.only(rows), None if time is None else time[rows]
    numbers = [table.numbers(column, unit) for column in columns]
    values = np.column_stack(numbers) if len(numbers) > 1 else numbers[0][:, None]
    if reading.scale is not None:
        values = values * reading.scale
    if time is None:
        time = np.arange(len(values), dtype=np.float64) * _interval(table, reading)
    time, values = _in_order(table.path, time, values, table.error)
    channels = tuple(table.names[column].removeprefix("'") for column in columns)
    is_chosen = reading.column or reading.scale or columns == [gpu_logs.power_column(table)]
    if len(channels) == 1 and (is_chosen or _WHOLE.fullmatch(channels[0])):
        channels = (TOTAL,)
    if is_log:
        telemetry = bool(np.median(np.diff(time)) > _SLOW)
    else:
        telemetry = unit == "W" and _is_slow(time, values)
    if telemetry and unit == "W" and sum(map(bool, map(_ONE_GPU.search, channels))) > 1:
        raise InputError(
            f"{table.path}: has a column for each GPU, {', '.join(channels[:8])}; "
            "set recording.column to one"
        )
    notes = [f"read from the sheet {table.sheet!r}"] if table.sheet else []
    if telemetry:
        notes.append(_TELEMETRY)
    elif clock is not None and not table.units[clock] and (np.diff(time) > _SLOW).all():
        notes.append("the times have no unit, so they are seconds, and all over 10 us apart")
    name = table.names[columns[0]]
    is_plain = _WHOLE.fullmatch(name) or _WATTS.search(name) or reading.scale
    if len(columns) == 1 and not is_plain and not table.units[columns[0]]:
        notes.append(f"the column {name!r} has no unit, so it is read in {unit}")
    if _reversal(values) and reading.scale is None and _SIGNED.fullmatch(name):
        raise InputError(
            f"{table.path}: column {name!r} is never positive, so the die would only give current "
            "back; set recording.scale to -1 to reverse it, or to 1 to keep it"
        )
    is_bare = not (name or table.units[columns[0]]) and reading.scale is None
    if is_bare and time[0] < 0 and time.size >= _CAPTURE_ROWS and abs(values).max() <= _PROBE_VOLTS:
        raise InputError(
            f"{table.path}: has no header and starts before time zero, like an oscilloscope's"
            " volts; set recording.scale to the probe's amperes per volt, or to 1 for amperes"
        )
    notes += _reversal(values)
    return Samples(time, values, channels, "W" if unit == "W" else "A", telemetry, tuple(notes))


def read_pwl(path: Path, reading: Reading) -> Samples:
    """Read pairs of seconds and amperes in SPICE's spelling."""
    reading.refuse(path, "PWL text", "device")
    pwl = parse_pwl(path, read_text(path))
    if pwl.is_voltage and reading.scale is None:
        raise InputError(f"{path}: is a voltage; set recording.scale to the amperes per volt")

    def error(row: int, message: str) -> InputError:
        return InputError(f"{path}, line {pwl.lines[row]}: {message}")

    time, values = _in_order(path, pwl.time, pwl.values[:, None] * (reading.scale or 1), error)
    return Samples(time, values, (TOTAL,), notes=tuple(_reversal(values)))


def read_ptrace(path: Path, reading: Reading) -> Samples:
    """Read a HotSpot or VoltSpot trace: each block's watts at the end of each interval, from 0."""
    reading.refuse(path, "a power trace", "device")
    table = read_table(path)
    if reading.interval is None:
        raise InputError(
            f"{path}: a power trace has no times; set recording.interval to the time between rows"
        )
    columns = _signals(table, [], reading)
    watts = np.column_stack([table.numbers(column, "W") for column in columns])
    watts = np.vstack([np.zeros(len(columns)), watts * (reading.scale or 1)])
    names = (TOTAL,) if reading.column else tuple(table.names[column] for column in columns)
    time = reading.interval * np.arange(len(watts), dtype=float)
    telemetry = reading.interval > _SLOW
    return Samples(time, watts, names, "W", telemetry, ((_TELEMETRY,) if telemetry else ()))


def read_npy(path: Path, reading: Reading) -> Samples:
    reading.refuse(path, "an array", "column", "device")
    try:
        return array_samples(np.lib.format.read_array(io.BytesIO(read_bytes(path))), reading)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, MemoryError) as error:
        raise InputError(f"{path}: not an array of numbers; write it with numpy.save") from error


def array_samples(array: ArrayLike, reading: Reading) -> Samples:
    """Take seconds and amperes as two columns or two rows, or amperes at a stated interval."""
    if isinstance(array, tuple) and len(set(map(np.shape, array))) > 1:
        raise InputError("the arrays differ in shape; give one current for each time")
    points = np.asarray(array)
    if points.dtype.kind not in "fiu":
        raise InputError("the array is not of real numbers; give seconds and amperes")
    if points.ndim == 1 and reading.interval:
        points = np.column_stack([reading.interval * np.arange(points.size), points])
    elif reading.interval:
        raise InputError("recording.interval applies only to an array of one column; remove it")
    if points.ndim != 2 or 2 not in points.shape:
        raise InputError(
            f"the array has shape {points.shape}; give two columns, seconds and amperes, "
            "or one column and recording.interval"
        )
    if points.size < 4:
        raise InputError("the array has fewer than two points; a waveform needs two or more")
    in_rows = len(points) == 2 and (points.shape[1] > 2 or isinstance(array, tuple))
    time, current = (points if in_rows else points.T).astype(float)
    return Samples(time, current[:, None] * (reading.scale or 1), (TOTAL,))


def write_waveform(
    path: str | Path, time: Floats, current: Floats, channels: tuple[str, ...]
) -> None:
    """Save amperes, of shape (times, channels), as a table that reads back as the same workload."""
    names = ["current" if name == TOTAL else f"{name} (A)" for name in channels]
    write_table(path, ["time", *names], np.column_stack([time, current]))


def _in_order(
    path: Path, time: Floats, values: Floats, error: Callable[[int, str], InputError]
) -> tuple[Floats, Floats]:
    """Drop rows that repeat the one before, and refuse any other time that does not increase."""
    if not (time[1:] > time[:-1]).all():
        step = np.diff(time)
        repeated = (step == 0) & (values[1:] == values[:-1]).all(axis=1)
        if (bad := np.flatnonzero((step <= 0) & ~repeated) + 1).size:
            fix = "sort the rows" if step[bad[0] - 1] else "give the edge a duration"
            raise error(int(bad[0]), f"the time is not after the one before; {fix}")
        time, values = time[np.append(True, ~repeated)], values[np.append(True, ~repeated)]
    if time.size < 2:
        raise InputError(f"{path}: has one point; a waveform needs two or more")
    return time, values


def _reversal(values: Floats) -> list[str]:
    is_reversed = values.max() <= 0 > values.min()
    note = "the load only gives current back; to reverse it, negate recording.scale"
    return [note] if is_reversed else []


def _is_log(table: Table, clock: int | None, time: Floats | None, unit: str) -> bool:
    """Say whether a logger wrote the rows: by a tool's column, or by the calendar's times."""
    if gpu_logs.power_column(table) is not None:
        return True
    if clock is None or time is None:
        return unit == "W" and (not any(table.names) or bool(gpu_logs.device_columns(table)))
    is_stamped = unit == "W" and clock == table.find("timestamp")
    return is_stamped or table.is_dated(clock) or bool(time[0] > _UNIX_TIME)


def _is_slow(time: Floats, values: Floats) -> bool:
    """Say whether three in four changes are between slow rows. A flat row is no edge."""
    gaps = np.diff(time)
    if gaps.max() <= _SLOW:
        return False
    changes = gaps[(values[1:] != values[:-1]).any(axis=1)]
    if not changes.size:
        return time.size > 2  # two rows state a constant; more are readings of one
    return bool(np.quantile(changes, 0.25, method="lower") > _SLOW)


def _clocks(table: Table) -> list[int]:
    """Return the columns of times under a header, the likeliest first."""
    columns = range(len(table.names))
    timed = [n for n in columns if table.units[n] and scale_of(table.units[n], "s")]
    dated = [n for n in columns if table.is_dated(n)]
    named = table.find(*_TIME)
    clock = next(iter(timed + dated), None) if named is None else named
    if clock is None:
        return []
    twins = [n for n in columns if table.names[n] == table.names[clock] != ""]
    return list(dict.fromkeys([clock, *twins, *dated]))


def _bare_clock(table: Table, reading: Reading) -> list[int]:
    dated = [n for n in range(len(table.names)) if table.is_dated(n)]
    return dated or ([] if reading.interval else [0])


def _signals(table: Table, clocks: list[int], reading: Reading) -> list[int]:
    if reading.column:
        if (chosen := table.choose(reading.column)) in clocks:
            raise InputError(
                f"{table.path}: column {reading.column} holds the times; set recording.column to "
                "another, counting from 1"
            )
        return [chosen]
    if not clocks and gpu_logs.power_column(table) is None:
        _interval(table, reading)  # a missing time column is the first thing to mend
    if len(table.names) > MAX_CHANNELS + 1:
        raise InputError(f"{table.path}: over the limit of {MAX_CHANNELS} channels; group them")
    if (power := gpu_logs.power_column(table)) is not None:
        return [power]
    columns = [n for n in range(len(table.names)) if n not in clocks]
    if any(table.names):  # Rigol puts settings, such as t0 = 0, after its channels' names
        columns = [
            n for n in columns if table.names[n] and not _RIGOL_SETTING.match(table.names[n])
        ]
    watts = [n for n in columns if _is_watts(table, n) and _WHOLE.fullmatch(table.names[n])]
    if len(watts) == 1 and (not any(table.names) or gpu_logs.device_columns(table, watts)):
        return watts  # a GPU's log, whose other columns are temperatures and the like
    named = [(n, name) for n in columns if (name := table.names[n])]
    whole = [n for n, name in named if _WHOLE.fullmatch(name) or _PROBE.fullmatch(name)]
    if len(whole) == 1 and not any(table.has_values(n) for n in columns if n not in whole):
        return whole  # beside it are only remarks
    names = [table.names[column] for column in columns]
    if not columns:
        raise InputError(f"{table.path}: has no column of current; write rows of time,current")
    if len(columns) > 1:
        if not all(names):
            raise InputError(
                f"{table.path}: has {len(table.names)} columns and no header; set recording.column "
                "to the number of one, counting from 1"
            )
        probes = [n for n in columns if _PROBE.fullmatch(table.names[n]) and table.units[n] != "A"]
        # Blocks may be lettered, but the whole die's draw is never added to another column.
        words = {name.lower() for name in names} - {"a", "p", "y", "pcore"}
        if probes or any(map(_WHOLE.fullmatch, words)):
            raise InputError(
                f"{table.path}: has the columns {', '.join(names)}; set recording.column to one"
            )
    return [
        table.column(name) if name else column for name, column in zip(names, columns, strict=True)
    ]


def _is_watts(table: Table, column: int) -> bool:
    written = table.units[column]
    return bool(scale_of(written, "W") if written else _WATTS.search(table.names[column]))


def _unit(table: Table, column: int, reading: Reading) -> str:
    name, written = table.names[column], table.units[column]
    for row in table.layout.above:  # oscilloscopes state their units among their settings
        if _VERTICAL_UNITS.fullmatch(row[0]) and not written:
            stated = next(filter(None, row[min(column, len(row) - 1) : 0 : -1]), "")
            written = stated.rpartition(":")[2].strip()  # as in CH1:V
    if not written:
        is_watts = _is_watts(table, column) or gpu_logs.is_bare_nvidia_log(table)
        written = "V" if _PROBE.fullmatch(name) else "W" if is_watts else "A"
    unit = next((unit for unit in "WV" if scale_of(written, unit)), "A")
    if unit == "V" and reading.scale is None:
        raise InputError(
            f"{table.path}: column {name!r} is a voltage; set recording.scale to the probe's "
            "amperes per volt"
        )
    return unit


def _interval(table: Table, reading: Reading) -> float:
    """Return the seconds between rows that have no times."""
    for match in filter(None, map(_RIGOL_STEP.fullmatch, table.names)):
        reading.refuse(table.path, "a table that states its own", "interval")
        return _step(table, match[1])
    if reading.interval is None:
        raise InputError(
            f"{table.path}: no time column among {', '.join(table.names[:8])}; name one time, "
            "or set recording.interval to the time between rows"
        )
    return reading.interval


def _step(table: Table, cell: str) -> float:
    try:
        return parse_quantity(cell, "s")
    except InputError:
        raise InputError(f"{table.path}: has no readable increment; add a time column") from None


def _times(table: Table, clock: int, reading: Reading) -> Floats:
    if table.units[clock] == SEQUENCE:  # Rigol numbers its rows, and gives the step in the header
        reading.refuse(table.path, "a table that states its own", "interval")
        names, cells = table.layout.above[-2:]
        settings = dict(zip(map(str.lower, names), cells, strict=False))
        return table.counts(clock) * _step(table, settings.get("increment", ""))
    time = table.times(clock)
    is_bare = not table.units[clock] and not table.is_dated(clock)
    if reading.interval and is_bare and time[0] in (0, 1) and (np.diff(time) == 1).all():
        return time * reading.interval  # the column only counts the rows
    reading.refuse(table.path, "a table that has times", "interval")
    is_pwl = not any(table.names) and plain_suffix(table.path) != ".csv"
    if is_pwl and re.search(rb"[\r\n][ \t]*\+", table.content):
        return from_relative(time, table.text(clock))
    return time
