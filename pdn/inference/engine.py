"""A model on an accelerator: what each forward pass runs, and how long it takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdn.arrays import Array, Bools, Floats
from pdn.inference.accelerator import Accelerator
from pdn.inference.kernels import Count, Kernels
from pdn.inference.roofline import Cost, kernel_cost

# One forward pass. Pairs and cached tokens are counted for three spans of attention: everything,
# the model's window, and the draft model's window.
PASS = np.dtype(
    [
        ("wait", "f8"),  # s of idle time before it
        ("prompt_tokens", "f8"),
        ("prompts", "f8"),  # sequences that it prefills
        ("decodes", "f8"),  # sequences that it decodes
        ("prefill_pairs", "f8", 3),
        ("prefill_cached", "f8", 3),
        ("decode_cached", "f8", 3),
    ]
)


class Stage(NamedTuple):
    """One model's part in each pass."""

    prefix: str  # of its kernels' names
    kernels: Kernels
    cost: Cost
    used: Bools  # (passes,)
    times: int


@dataclass(frozen=True, eq=False)
class Engine:
    """With a `draft`, each decode pass guesses `guesses` tokens and then checks them together."""

    chip: Accelerator
    devices: int
    target: Kernels
    draft: Kernels | None = None
    guesses: int = 0
    acceptance: float = 0.0
    delay: float = 0.0  # s of idle time added to each pass

    @property
    def gain(self) -> float:
        """The tokens that a sequence expects from a decode pass (Leviathan et al. 2023, eq. 1)."""
        return sum(self.acceptance**n for n in range(self.guesses + 1))

    @property
    def spans(self) -> Floats:
        """The three spans of attention in `PASS`, in tokens."""
        windows = self.target.model.window, self.draft.model.window if self.draft else None
        return np.array([span or np.inf for span in (None, *windows)])

    @property
    def stored(self) -> float:
        """Bytes of weights on one device."""
        return self.target.stored + (self.draft.stored if self.draft else 0)

    @property
    def steps(self) -> int:
        """The kernels and gaps in a decode pass."""
        drafted = self.guesses * self.draft.plays.sum() if self.draft else 0
        return int(2 * (self.target.plays.sum() + drafted))

    def stages(self, passes: Array) -> Iterator[Stage]:
        if self.draft:
            prefills, decodes = passes["prompts"] > 0, passes["decodes"] > 0
            yield Stage("draft ", self.draft, self._cost(self.draft, passes, 1, 0), prefills, 1)
            guess = self._cost(self.draft, passes, 0, 1)
            yield Stage("draft ", self.draft, guess, decodes, self.guesses)
        cost = self._cost(self.target, passes, 1, self.guesses + 1)
        yield Stage("", self.target, cost, np.ones(passes.size, dtype=bool), 1)

    def host_gap(self, passes: Array) -> Floats:
        """Return the idle seconds that end each pass."""
        sequences = passes["prompts"] + passes["decodes"]
        gap = self.chip.host_gap + self.delay + self.chip.host_gap_per_sequence * sequences
        return np.asarray(gap + self.chip.launch_gap)

    def time(self, passes: Array) -> Floats:
        """Return the seconds that each pass takes, with its host gap."""
        total = self.host_gap(passes)
        for _, kernels, cost, used, times in self.stages(passes):
            total += (cost.time + self.chip.launch_gap) @ kernels.plays * used * times
        return total

    def energy(self, passes: Array) -> Floats:
        """Return the joules that each pass takes on one device."""
        total = self.chip.idle_power * self.time(passes)
        for _, kernels, cost, used, times in self.stages(passes):
            above_idle = cost.energy.sum(axis=0) + self.chip.active_power * cost.time
            total += above_idle @ kernels.plays * used * times
        return total

    def _cost(self, kernels: Kernels, passes: Array, prefill: int, width: int) -> Cost:
        """Cost the prompts if `prefill`, and `width` new tokens for each decoding sequence."""
        counts = np.ones((passes.size, len(Count)))
        tokens = prefill * passes["prompt_tokens"] + width * passes["decodes"]
        counts[:, Count.TOKENS] = tokens
        counts[:, Count.SAMPLED] = prefill * passes["prompts"] + width * passes["decodes"]
        if experts := kernels.model.experts:  # routing is taken as uniform and independent
            missed = (1 - experts.active / experts.count) ** tokens
            counts[:, Count.EXPERTS] = experts.count * (1 - missed)
        spans = slice(0, 2) if kernels is self.target else slice(0, 3, 2)
        cached = prefill * passes["prefill_cached"] + bool(width) * passes["decode_cached"]
        counts[:, Count.PREFILL_PAIRS :: 3] = prefill * passes["prefill_pairs"][:, spans]
        counts[:, Count.DECODE_PAIRS :: 3] = width * passes["decode_cached"][:, spans]
        counts[:, Count.CACHED :: 3] = cached[:, spans]
        return kernel_cost(self.chip, kernels, counts, self.devices)
