"""Each analysis as a chapter, with the finding that stands for it on the first screen."""

import tomllib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pdn.analysis.impedance.result import Impedance
from pdn.analysis.signoff.result import Signoff
from pdn.analysis.solving.verdict import Verdict, judge
from pdn.base.display import Section
from pdn.base.errors import InputError
from pdn.base.keys import dotted, split_key
from pdn.base.units import format_quantity, millivolts
from pdn.review.decision import resonance_words
from pdn.review.designs import Inputs, is_remeshed, mismatch

if TYPE_CHECKING:  # a page without them need not wait for their imports
    from pdn.analysis.fix.result import Fix
    from pdn.analysis.sensitivity.result import Sensitivity

_TITLES = {
    "impedance": "Impedance",
    "sweep": "Cadence sweep",
    "worst-case": "Worst case",
    "corners": "Corners",
    "sensitivity": "Sensitivity",
    "fix": "Fix",
    "guardband": "Guard band",
    "change": "Change",
    "capture": "Bench capture",
}
_CHANGE_THE_DESIGN = "fix", "guardband"
_SEVERITY = "fail", "inconclusive", "pass"
_SLOPES_NAMED = 2


class Chapter(NamedTuple):
    """A result other than the sign-off."""

    title: str
    result: Any
    standing: Verdict | None  # against the rail's limits, where the result says
    finding: str
    mismatch: str = ""  # how its design differs from the page's, as in "another board (...)"
    applied: bool = False  # a fix whose outcome is the page's design

    @property
    def body(self) -> list[Section]:
        """Its words and tables. The verdict of a changed design must not read as this one's."""
        sections = list(self.result.sections())
        return [self.finding, *sections[1:]] if self.result.kind in _CHANGE_THE_DESIGN else sections


def chapters_of(results: Sequence[Any], run: Signoff | None) -> list[Chapter]:
    """Set each result against the sign-off's design, or without one, against the first result's."""
    for result in results:
        if getattr(result, "kind", None) not in _TITLES:
            name = type(result).__name__
            raise InputError(f"a report cannot hold a {name}; give a sign-off or another analysis")
    records = [run.inputs] if run else [own for result in results for own in _records(result)]
    # An impedance has no workload, so the first result that has one sets the page's.
    reference = max(records, key=lambda own: "workload" in own or "workloads" in own, default=None)
    return [_chapter(result, reference) for result in results]


def overall(run: Signoff | None, chapters: Iterable[Chapter]) -> Verdict | None:
    """Only a sign-off and its corners judge the design under its real workload."""
    verdicts = [c.standing for c in chapters if c.standing and c.result.kind == "corners"]
    return min([*verdicts, *([run.verdict] if run else [])], key=_SEVERITY.index, default=None)


def fixed_kind(fix: "Fix") -> str:
    """Say which spec a fix changes: "board" or "workload"."""
    return "workload" if any(key.startswith("workload.") for key in fix.settings) else "board"


def _chapter(result: Any, reference: Inputs | None) -> Chapter:
    chapter = Chapter(_TITLES[result.kind], result, *_finding(result))
    if reference is None or not _records(result):
        return chapter
    differs = min((mismatch(own, reference) for own in _records(result)), key=len)
    if differs and result.kind == "fix" and result.spec:
        fixed = result.inputs | {fixed_kind(result): result.spec}
        if not mismatch(fixed, reference):
            finding = f"This design already has the change: {_changes(result)}."
            return chapter._replace(finding=finding, applied=True)
    if not differs and result.kind != "change" and is_remeshed(result.inputs, reference):
        return chapter._replace(finding=f"{chapter.finding} This was solved on another mesh.")
    return chapter._replace(mismatch=differs)


def _records(result: Any) -> list[Inputs]:
    if result.kind == "change":
        return [result.after.inputs, result.before.inputs]
    return [result.inputs] if hasattr(result, "inputs") else []


def _finding(result: Any) -> tuple[Verdict | None, str]:
    match result.kind:
        case "corners":
            worst = result.worst
            passed = f"{result.count('pass'):,} of {len(result.cases):,} cases pass."
            if worst.margin is None:
                return result.verdict, f"{passed} {worst.title}: {worst.problem}"
            margin = millivolts(worst.margin)
            return (
                result.verdict,
                f"{passed} The worst is {worst.title}, with a margin of {margin}."
                + "".join(f" {sentence}" for sentence in worst.objections),
            )
        case "sweep":
            rate = format_quantity(result.worst.rate, "Hz", 4)
            standing, least = _bound(result, result.worst, f"at a {result.swept} rate of {rate}")
            return standing, f"{least} {result.finding}"
        case "worst-case":
            return _bound(result, result.figures[-1], "for any load within the limits")
        case "impedance":
            return None, _peaks(result)
        case "sensitivity":
            return None, _slopes(result)
        case "fix":
            return None, _remedy(result)
        case "guardband":
            finding = f"{result.finding[0].upper()}{result.finding[1:]}"
            if result.slowdown:
                finding += f" The clock then costs {100 * result.slowdown:.2g}% of the throughput."
            return None, finding
    return None, result.sections()[0]  # a comparison opens with its finding


def _bound(result: Any, worst: Any, when: str) -> tuple[Verdict, str]:
    margins = worst.droop_margin, worst.overshoot_margin
    least = f"On this mesh, the least margin is {millivolts(min(margins))}, {when}."
    if result.linear:
        return judge(margins[0], margins[1], result.error), least
    return "inconclusive", f"No bound is claimed, as the regulator can meet its limits. {least}"


def _peaks(result: Impedance) -> str:
    words = "It has no peak in this band."
    if peak := max(result.peaks, key=lambda peak: peak.impedance, default=None):
        ohms = format_quantity(peak.impedance, "Ohm")
        words = f"The highest peak is {ohms} at {resonance_words(peak)}."
    if band := max(result.over_target, key=lambda band: band["ratio"], default=None):
        low, high = (format_quantity(band[end], "Hz") for end in ("low", "high"))
        return f"{words} It is up to {band['ratio']:.3g} times its target, from {low} to {high}."
    return words + (" It meets the target." if result.target else "")


def _slopes(result: "Sensitivity") -> str:
    moves = [
        f"{f'{slope.change / slope.value:.0%} more' if slope.value else 'one part in'} {slope.key}"
        f" {'adds' if slope.droop > 0 else 'takes off'} {millivolts(abs(slope.droop))}"
        for slope in sorted(result.slopes, key=lambda slope: -abs(slope.droop))[:_SLOPES_NAMED]
    ]
    words = f"What moves the droop most: {', and '.join(moves)}."
    if result.fastest_edge:
        return f"{words} Edges of {format_quantity(result.fastest_edge, 's')} and slower pass."
    return words + (" No edge time passes along with every slower one." if result.edges else "")


def _remedy(fix: "Fix") -> str:
    if not fix.signoff or fix.verdict != "pass":
        # The first limit is the nearest miss; if another remedy could pass, the last one names it.
        hopeful = any(option.passes for option in fix.options)
        return " ".join(
            ["No allowed change passes.", *fix.limits[:1], *fix.limits[1:][-1:] * hopeful]
        )
    margin = millivolts(min(fix.signoff["droop_margin"], fix.signoff["overshoot_margin"]), 1)
    if not fix.remedy:
        return f"No change is needed: the margin is {margin}."
    changes = _changes(fix)
    is_nominal = set(fix.corners) <= {"nominal"}
    corners = " with nominal parts" if is_nominal else ", and it passes at the corners"
    return f"{changes[:1].upper()}{changes[1:]}. The margin is then {margin}{corners}."


def _changes(fix: "Fix") -> str:
    """Word each changed key, as in "add 118 board_mlcc, 190 to 308"."""
    specs = {kind: tomllib.loads(fix.inputs[kind]) for kind in ("board", "workload")}
    before = dict(dotted(specs))
    after = dict(dotted(specs | {fixed_kind(fix): tomllib.loads(fix.spec or "")}))
    words = []
    for key, value in fix.settings.items():
        if key.endswith(".count"):
            old = before.get(key, 1)
            words.append(f"add {value - old:,} {_counted_part(key)}, {old:,} to {value:,}")
        elif key.startswith("workload."):
            old = f", from {before[key]}" if key in before else ""
            words.append(f"set {key} to {after.get(key, value)}{old}")
    return "; ".join(words + (["retune the regulator"] if fix.retuned else []))


def _counted_part(key: str) -> str:
    """Name the bank or the stage of a `count`. A stage's key counts from 0, and its name from 1."""
    match split_key(key)[1:]:
        case [*rail, "stage", stage, "shunt", "count"]:
            name = int(stage) + 1 if stage.isdecimal() else stage
            return f"to stage {name}" + (f" of rail {rail[-1]}" if rail else "")
        case steps:
            return steps[1]
