"""A sign-off in words, for the terminal, notebooks and the report."""

from typing import TYPE_CHECKING

from pdn.analysis.solving.worst import Worst
from pdn.display import Section, noted
from pdn.units import format_quantity, millivolts

if TYPE_CHECKING:
    from pdn.analysis.signoff.result import Signoff


def describe(run: "Signoff") -> list[Section]:
    limits = [
        ("", "worst", "limit", "margin"),
        ("droop", *map(millivolts, (run.droop, run.max_droop, run.droop_margin))),
        ("overshoot", *map(millivolts, (run.overshoot, run.max_overshoot, run.overshoot_margin))),
        ("static IR drop", millivolts(run.static_drop), "", ""),
    ]
    edge = "an assumed edge time" if run.edge_is_assumed else "a fastest edge"
    return [
        f"{run.verdict.upper()}: {run.workload} on {run.board},"
        f" with {edge} of {format_quantity(run.edge_time, 's')}",
        limits,
        [
            f"Worst droop:     {place(run.worst_droop, run)}",
            f"Worst overshoot: {place(run.worst_overshoot, run)}",
        ],
        phase_table(run),
        [*remarks(run), *noted(run.notes)],
    ]


def phase_table(run: "Signoff") -> list[tuple[str, ...]]:
    return [("phase", "time", "peak load", "static drop", "droop", "overshoot")] + [
        (
            phase.name,
            format_quantity(phase.duration, "s"),
            format_quantity(phase.peak_current, "A"),
            *map(millivolts, (phase.static_drop, phase.droop, phase.overshoot)),
        )
        for phase in run.phases
    ]


def remarks(run: "Signoff") -> list[str]:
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
    if run.verdict == "inconclusive":
        lines.append("A margin is within those errors: use a finer mesh or a smaller tolerance.")
    return lines


def loop_sentence(crossover: float, phase_margin: float) -> str:
    return (
        f"The regulator's loop crosses over at {format_quantity(crossover, 'Hz')},"
        f" with a phase margin of {phase_margin:.0f} degrees."
    )


def place(worst: Worst, run: "Signoff") -> str:
    """Say where and when, leaving out whatever the board or the workload does not have."""
    on_mesh = run.dies[worst.die].grid.width > 0
    where = [
        worst.die if len(run.dies) > 1 else "",
        f"x {worst.x * 1e3:.2f} mm, y {worst.y * 1e3:.2f} mm" if on_mesh else "the load",
        worst.block and f"block {worst.block}",
    ]
    when = [
        format_quantity(worst.time, "s", 10 if worst.time > 1e-3 else 6),
        worst.phase,
        "" if worst.token is None else f"token {worst.token}",
        "" if worst.layer is None else f"layer {worst.layer}",
        worst.kernel,
    ]
    return "; at ".join(", ".join(filter(None, parts)) for parts in (where, when))
