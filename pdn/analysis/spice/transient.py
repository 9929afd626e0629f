"""A netlist's transient, by whichever engine meets the tolerance with the least work.

Neither knows beforehand how far it must refine. So they take turns: the one that expects to need
the least more time goes on. The `.tran` step only says where to print.
"""

from pdn.analysis.spice.problem import MAX_SAMPLES, Attempt, Response, TransientProblem
from pdn.analysis.spice.reduced import obstacle, reduced
from pdn.analysis.spice.stepped import stepped
from pdn.formats.spice.deck import MAX_POINTS

ENGINES = ("auto", "reduced", "stepper")


def solve_transient(problem: TransientProblem, engine: str, floats: bool) -> tuple[Response, str]:
    """Return the response, and the name of the engine that gave it.

    `floats` says whether some node has no DC path to ground.
    """
    reason = obstacle(problem, floats)
    if reason and engine == "reduced":
        raise problem.refusal(f"the reduced engine cannot hold {reason}; use auto or stepper")
    attempts: dict[Attempt, str] = {}
    if engine != "reduced":
        attempts = dict.fromkeys(stepped(problem), "stepper")
    if engine != "stepper" and not reason:
        attempts[reduced(problem)] = "reduced"

    seconds = dict.fromkeys(attempts, 0.0)
    while seconds:
        quickest = min(seconds, key=seconds.__getitem__)
        outcome = next(quickest, None)
        if isinstance(outcome, Response):
            return outcome, attempts[quickest]
        if outcome is None:
            del seconds[quickest]
        else:
            seconds[quickest] = outcome
    if engine == "reduced":
        raise problem.refusal("no reduced model reaches the tolerance; use auto or stepper")
    raise problem.refusal(
        f"reaching the tolerance takes over the limit of {MAX_POINTS:,} steps or "
        f"{MAX_SAMPLES:,} samples; name fewer nodes in .print, or stop sooner"
    )
