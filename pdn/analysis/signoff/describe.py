"""A sign-off in words, for the terminal, notebooks and the report."""

from pdn.analysis.signoff.record import SignoffRecord
from pdn.analysis.solving.budget import total
from pdn.analysis.solving.worst import Worst
from pdn.base.display import Section, noted
from pdn.base.units import format_quantity, millivolts


def describe(run: SignoffRecord) -> list[Section]:
    edge = "an assumed edge time" if run.edge_is_assumed else "a fastest edge"
    return [
        f"{run.verdict.upper()}: {run.workload} on {run.board},"
        f" with {edge} of {format_quantity(run.edge_time, 's')}",
        run.currents.objections() if run.currents else "",
        *(rail_sections(run) if run.further else one_rail(run)),
        *(run.currents.brief() if run.currents else ()),
        [*([] if run.further else remarks(run)), *noted(run.notes)],
    ]


def rail_sections(run: SignoffRecord) -> list[Section]:
    """Set the rails side by side, and then give each one's account."""
    sections: list[Section] = [rail_table(run)]
    for name, own in run.rails.items():
        heading = f"Rail {name}, {format_quantity(own.voltage, 'V')}: {own.verdict}"
        sections += [heading, *one_rail(own), remarks(own)]
    return sections


def rail_table(run: SignoffRecord) -> list[tuple[str, ...]]:
    """Give each rail's verdict, its figures as played, and its margins."""
    rows: list[tuple[str, ...]] = [
        ("rail", "verdict", "peak load", "droop", "overshoot", "droop margin", "overshoot margin")
    ]
    for name, own in run.rails.items():
        amperes = format_quantity(max(phase.peak_current for phase in own.phases), "A")
        volts = own.droop, own.overshoot, own.droop_margin, own.overshoot_margin
        rows.append((name, own.verdict, amperes, *map(millivolts, volts)))
    return rows


def one_rail(run: SignoffRecord) -> list[Section]:
    """Give a rail's budget, its worst moments and its phases."""
    return [
        budget_table(run),
        voltage_sentence(run),
        [
            f"Worst droop:     {millivolts(run.droop)}, {place(run.worst_droop, run)}",
            f"Worst overshoot: {millivolts(run.overshoot)}, {place(run.worst_overshoot, run)}",
            *pause_sentences(run),
            *clock_sentences(run),
        ],
        phase_table(run),
        *count_sections(run),
    ]


def budget_table(run: SignoffRecord) -> list[tuple[str, ...]]:
    """Lay out the budget as a sum, down to the margins."""
    rows = [(item.item, item.droop, item.overshoot) for item in run.budget_items]
    if len(rows) > 1:
        droop, overshoot = total(run.budget_items).tolist()
        rows.append(("total", droop, overshoot))
    rows.append(("limit", run.max_droop, run.max_overshoot))
    rows.append(("margin", run.droop_margin, run.overshoot_margin))
    cells = [(name, millivolts(droop), millivolts(overshoot)) for name, droop, overshoot in rows]
    return [("budget", "droop", "overshoot"), *cells]


def voltage_sentence(run: SignoffRecord) -> str:
    lowest, highest = (millivolts(v, 1) for v in (run.lowest_voltage, run.highest_voltage))
    static = millivolts(run.static_drop)
    return f"The die sees from {lowest} to {highest}. The static IR drop is {static}."


def pause_sentences(run: SignoffRecord) -> list[str]:
    """Describe each pause that does worse than the workload as played."""
    lines = []
    for name, pause in run.pauses.items():
        side = "overshoot" if "overshoot" in name else "droop"
        if pause.volts > getattr(run, side):
            amperes = (format_quantity(i, "A") for i in (pause.idle_current, pause.kernel_current))
            lines.append(
                f"Worst pause:     {millivolts(pause.volts)} of {side},"
                f" for {format_quantity(pause.length, 's')} before {pause.kernel}"
                f" ({' to '.join(amperes)} in {format_quantity(pause.edge_time, 's')})"
            )
    return lines


def count_sections(run: SignoffRecord) -> list[Section]:
    """Say how often a failing run fails, and then how often it passes each threshold asked for."""
    counts = sorted(run.counts, key=lambda count: not count.is_limit)
    return [pause_only_sentences(run), *(part for count in counts for part in count.sections())]


def pause_only_sentences(run: SignoffRecord) -> list[str]:
    played, limits = run.budget_items[0], {"droop": 0, "overshoot": 1}
    return [
        f"Only a pause fails it in {side}. As it is played, the workload stays within the"
        f" {millivolts(limit)} that the supply leaves."
        for side in run.failing_sides
        if getattr(played, side) <= (limit := run.load_limits[limits[side]])
    ]


def clock_sentences(run: SignoffRecord) -> list[str]:
    """Say what an adaptive clock did and what it cost, with the ranges that the errors leave."""
    if not (run.response and run.response.clock):
        return []
    if not run.most_clock_events:
        return ["Adaptive clock:  it never trips in the workload as played"]
    events = f"{run.clock_events:,} event{'s' * (run.clock_events != 1)}"
    if run.least_clock_events != run.most_clock_events:
        events += f" ({run.least_clock_events:,} to {run.most_clock_events:,})"
    times = run.time_lost, run.least_time_lost, run.most_time_lost
    lost, least, most = (format_quantity(time, "s") for time in times)
    lost += " lost" if least == most else f" lost ({least} to {most})"
    left = f"{100 * run.slowdown:.3g}% slower"
    if run.tokens_per_second:
        left += f", which leaves {run.tokens_per_second:,.1f} tokens a second"
    return [f"Adaptive clock:  {events}, {lost}; {left}"]


def phase_table(run: SignoffRecord) -> list[tuple[str, ...]]:
    return [("phase", "time", "peak load", "static drop", "droop", "overshoot")] + [
        (
            phase.name,
            format_quantity(phase.duration, "s"),
            format_quantity(phase.peak_current, "A"),
            *map(millivolts, (phase.static_drop, phase.droop, phase.overshoot)),
        )
        for phase in run.phases
    ]


def remarks(run: SignoffRecord) -> list[str]:
    """Say what was solved, and how far it can be trusted."""
    lines = [
        f"Solved {format_quantity(run.duration, 's')}"
        f" and {run.edges:,} edge{'s' * (run.edges != 1)} at"
        f" {run.die_nodes:,} die node{'s' * (run.die_nodes > 1)} with the {run.engine} engine.",
        f"Solver error {millivolts(run.error, 3)}, mesh error {millivolts(run.mesh_error, 3)}.",
    ]
    if run.crossover and run.phase_margin:
        lines.append(loop_sentence(run.crossover, run.phase_margin))
    if run.refined_change is not None:
        lines.append(
            f"A mesh twice as fine moves the answer by {millivolts(run.refined_change, 3)}."
        )
    if run.limit_load_line:
        lines.append(
            f"Margins count from a {format_quantity(run.limit_load_line, 'Ohm')} load line."
        )
    if run.verdict == "inconclusive" and run.is_within_errors:
        lines.append("A margin is within those errors, so this run cannot decide.")
    return lines


def loop_sentence(crossover: float, phase_margin: float) -> str:
    return (
        f"The regulator's loop crosses over at {format_quantity(crossover, 'Hz')},"
        f" with a phase margin of {phase_margin:.0f} degrees."
    )


def place(worst: Worst, run: SignoffRecord) -> str:
    """Say where and when, leaving out whatever the board or the workload does not have.

    The token, layer and kernel find a moment better than more digits would.
    """
    on_mesh = run.dies[worst.die].grid.width > 0
    where = [
        worst.die if len(run.dies) > 1 else "",
        f"x {worst.x * 1e3:.2f} mm, y {worst.y * 1e3:.2f} mm" if on_mesh else "the load",
        worst.block and f"block {worst.block}",
    ]
    when = [
        format_quantity(worst.time, "s", 5),
        worst.phase,
        "" if worst.token is None else f"token {worst.token}",
        "" if worst.layer is None else f"layer {worst.layer}",
        "" if worst.kernel == worst.phase else worst.kernel,
    ]
    return "; at ".join(", ".join(filter(None, parts)) for parts in (where, when))
