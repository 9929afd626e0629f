"""Each analysis as a chapter, with the one line that stands for it on the first page."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from pdn.analysis.signoff.result import Signoff
from pdn.analysis.solving.verdict import Verdict, judge
from pdn.errors import InputError
from pdn.units import format_quantity, millivolts

_TITLES = {
    "impedance": "Impedance",
    "sweep": "Cadence sweep",
    "worst-case": "Worst case",
    "corners": "Corners",
    "sensitivity": "Sensitivity",
    "fix": "Fix",
    "change": "Change",
    "capture": "Bench capture",
}
_SEVERITY = "fail", "inconclusive", "pass"


class Chapter(NamedTuple):
    title: str
    result: Any
    standing: Verdict | None  # against the rail's limits, where the result says
    finding: str


def chapter(result: Any) -> Chapter:
    if (kind := getattr(result, "kind", None)) not in _TITLES:
        name = type(result).__name__
        raise InputError(f"a report cannot hold a {name}; give a sign-off or another analysis")
    return Chapter(_TITLES[kind], result, *_finding(result))


def overall(run: Signoff | None, chapters: Iterable[Chapter]) -> Verdict | None:
    """Only a sign-off and its corners judge the design under its real workload."""
    verdicts = [c.standing for c in chapters if c.standing and c.result.kind == "corners"]
    return min([*verdicts, *([run.verdict] if run else [])], key=_SEVERITY.index, default=None)


def _finding(result: Any) -> tuple[Verdict | None, str]:
    match result.kind:
        case "corners":
            margin = result.worst.margin
            least = "" if margin is None else f" The worst has a margin of {millivolts(margin)}."
            passed = f"{result.count('pass'):,} of {len(result.cases):,} cases pass."
            return result.verdict, passed + least
        case "sweep":
            rate = format_quantity(result.worst.rate, "Hz", 4)
            return _bound(result, result.worst, f"at a {result.swept} rate of {rate}")
        case "worst-case":
            return _bound(result, result.figures[-1], "for any load within the limits")
    return None, result.sections()[0]


def _bound(result: Any, worst: Any, when: str) -> tuple[Verdict, str]:
    margins = worst.droop_margin, worst.overshoot_margin
    least = f"On this mesh, the least margin is {millivolts(min(margins))}, {when}."
    if result.linear:
        return judge(margins[0], margins[1], result.error), least
    return "inconclusive", f"No bound is claimed, as the regulator can meet its limits. {least}"
