"""From margins and errors to pass, fail or inconclusive."""

from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["pass", "fail", "inconclusive"]


def judge(droop_margin: float, overshoot_margin: float, error: float) -> Verdict:
    """Pass only if both margins clear the error. Written so that NaN can never pass."""
    if droop_margin > error and overshoot_margin > error:
        return "pass"
    return "fail" if droop_margin < -error or overshoot_margin < -error else "inconclusive"
