"""The envelope of a chip that responds, on two cores where no two edges are alike.

A circuit forgets. So the second half of a long load can start from a short lead-in, while the first
half is still being played. A clock or a regulator's limit can remember for longer than the modes.
The two states are therefore compared where they meet, and the second half is played again if they
differ.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdn.base.arrays import Floats
from pdn.base.errors import InputError, UnstableError
from pdn.transient import _playback as kernel
from pdn.transient._watch import EXTREMES, Watch
from pdn.transient.envelope import Envelope
from pdn.transient.halves import in_halves
from pdn.transient.loaded_plant import LoadedPlant
from pdn.transient.playback import Checkpoint, Playback, Played
from pdn.transient.protocol import Progress
from pdn.transient.search import last_token_start
from pdn.transient.watcher import Watchers

_LONGEST_LEAD_IN = 0.2  # of the time before it; past this, little is gained


class LimitMet(Exception):
    """The load meets a regulator's limit that the plant only watches."""


class Searched(NamedTuple):
    """A stretch that has been played."""

    blocks: list[Played]
    envelope: Envelope  # with no error, and minus infinity in the bins outside the stretch
    playback: Playback  # at its end


@dataclass(frozen=True, eq=False)
class RespondingSearch:
    """One search between the bin boundaries `bins`, in seconds."""

    loop: LoadedPlant
    watchers: Watchers
    bins: Floats
    feedthrough: Floats | None
    bin_tolerance: float | None  # V, if the bins have a looser search of their own
    stop_at_limit: bool  # raise `LimitMet`

    @property
    def is_whole(self) -> bool:
        return bool(self.bins[0] == 0 and self.bins[-1] == self.loop.drive.duration)

    def run(self, start: Checkpoint | None, advance: Progress) -> Searched:
        """Search from the state at the first boundary."""
        load, end = self.loop.drive.load, float(self.bins[-1])
        if not (self.is_whole and (load.jitter or load.variation or self.loop.drive.recorded)):
            return self._between(start, end, advance)

        def half(opens: float, stop: float, tell: Progress) -> Searched | None:
            guess = self._lead_in(opens)
            return self._between(guess, stop, tell) if guess or not opens else None

        earlier, *rest = in_halves(half, load, np.array([0, end]), advance)
        assert earlier
        if not rest:
            return earlier
        # Each of the two states has the error of its own time steps.
        later, allowed = rest[0], 2 * self.loop.tolerance
        if not later or earlier.playback.distance(later.blocks[0].start) > allowed:
            later = self._between(earlier.playback.checkpoint(), end, advance)
        envelope = earlier.envelope.joined(later.envelope)
        return Searched(earlier.blocks + later.blocks, envelope, later.playback)

    def _between(self, start: Checkpoint | None, stop: float, advance: Progress) -> Searched:
        bins, binned = self.bins, self.watchers.of(self.feedthrough)
        watcher, watch, second = binned, binned.arrays(EXTREMES), None
        if self.bin_tolerance:
            binned = self.watchers.of(self.feedthrough, tolerance=self.bin_tolerance)
            second = binned.arrays(EXTREMES)
        if self.is_whole and (second or bins.size == 2):
            self._search_last_token(watch)
        playback = Playback(self.loop, watch, start, binned=second)
        stops = np.union1d(bins, self.loop.drive.load.duration)
        stops = np.append(stops[(playback.time < stops) & (stops < stop)], stop)
        blocks, by_bin = [], np.full((bins.size - 1, 2, watcher.output_count), -np.inf)
        for block in playback.play(stops, advance):
            if block.totals[kernel.LIMITED_EDGES] and self.stop_at_limit:
                raise LimitMet
            blocks.append(block)
            following = np.searchsorted(bins[1:], block.stop)
            if block.stop in (stop, bins[following + 1]):
                by_bin[following] = binned.end_bin() + (binned.tolerance - watcher.tolerance)
        by_phase, time = watcher.records()
        return Searched(blocks, Envelope(by_phase, by_bin, time, 0.0), playback)

    def _search_last_token(self, watch: Watch) -> None:
        """Search the last token ahead of the rest, as `Search` does, for speed alone."""
        load = self.loop.drive.load
        opens, end = last_token_start(load), np.array([load.duration])
        if opens is None or self.loop.plant.limited:
            return
        if start := self._lead_in(opens):
            # This guess is never checked, so it serves only where no clock acts.
            trial = Playback(self.loop, self.watchers.blind(), start)
            if not any(own.totals[kernel.TIME_LOST] for own in trial.play(end)):
                list(Playback(self.loop, watch, start).play(end))

    def _lead_in(self, time: float) -> Checkpoint | None:
        """Guess the state at a time, from the load's DC point one ring-out before."""
        if not (ring_out := self.loop.drive.hold) < _LONGEST_LEAD_IN * time:
            return None
        leading = Playback(self.loop, self.watchers.blind())
        leading.time = time - ring_out
        with suppress(InputError, UnstableError):  # the jump from that point is no part of the load
            list(leading.play(np.array([time])))
            return leading.checkpoint()
        return None
