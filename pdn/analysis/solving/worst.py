"""The place and the moment of a peak."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Worst:
    """Where and when droop or overshoot was worst."""

    volts: float
    die: str
    x: float  # m from the die's lower left corner
    y: float
    block: str
    time: float  # s
    phase: str
    token: int | None
    layer: int | None
    kernel: str
