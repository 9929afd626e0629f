"""Opens what a job is given, and makes sure that no output can overwrite it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

from pdn.analysis.common.options import chosen_rail
from pdn.analysis.common.provenance import provenance
from pdn.base.errors import InputError
from pdn.base.files import PICTURE, Output, check_outputs
from pdn.base.progress import stage
from pdn.base.spec import split_settings
from pdn.base.text import files_read
from pdn.hardware.board import Board
from pdn.hardware.network import Network
from pdn.inference.spec import Workload
from pdn.inference.waveform import Waveform

Settings: TypeAlias = Mapping[str, Any]  # values by dotted key, as `--set` gives them


@dataclass(frozen=True, eq=False)
class Supply:
    """A board, opened and built."""

    board: Board  # as it was given
    built: Board  # with its compensator fixed, so that another mesh does not retune it
    network: Network
    files: tuple[Path, ...]  # every one that was read

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed or fitted on the way, for every result to show."""
        return self.network.notes

    def on_rail(self, name: str | None) -> Self:
        """Choose the rail for a job that judges one at a time. A board of several needs a name."""
        names = self.network.rail_names
        network = self.network.for_rail(chosen_rail(self.network.name, names, name))
        if network.rails:
            note = f"these figures are for rail {network.rail} alone, of {', '.join(names)}"
            network = replace(network, notes=(*network.notes, note))
        return replace(self, network=network)

    def check_outputs(
        self, *outputs: Output | str | Path | None, plot: str | Path | None = None
    ) -> None:
        """Refuse, before the work, an output that has a wrong suffix, or cannot be written.

        Each output is a path with the suffixes that it takes, as in `(output, HDF5)`.
        """
        check_outputs((*outputs, (plot, PICTURE)), self.files)

    def record(self) -> dict[str, Any]:
        """Return a result's `inputs`."""
        return provenance(self.files, board=self.board)


@dataclass(frozen=True, eq=False)
class Design(Supply):
    """A board and the workload that it must carry."""

    workload: Workload
    waveform: Waveform

    @property
    def notes(self) -> tuple[str, ...]:
        return *self.waveform.notes, *self.network.notes

    def record(self) -> dict[str, Any]:
        found = provenance(self.files, board=self.board, workload=self.workload)
        if self.workload.given:  # its TOML does not hold the current, so two such loads look alike
            load = self.waveform.load
            arrays = load.initial, load.current, load.length, load.ramp, load.runs
            found["load"] = hashlib.sha256(b"".join(a.tobytes() for a in arrays)).hexdigest()
        return found


@stage("Building the board")
def open_supply(
    board: Board | str | Path, settings: Settings | None, several_rails: bool = False
) -> Supply:
    """Open and build a board. Only a job that minds `several_rails` is given one that has them."""
    with files_read() as read:
        board = Board.open(board, *split_settings(settings, "board"))
        if board.rails and not several_rails:
            raise InputError(
                f"{board.name}: has {len(board.supplies)} rails, and this job works on a board of"
                " one, as it would miss what the others add; give it a board of that rail alone"
            )
        built = board.compensated()
        network = built.network()
    return Supply(board, built, network, (*read, *board.files()))


@stage("Reading the inputs")
def open_design(
    board: Board | str | Path, workload: Any, settings: Settings | None, several_rails: bool = False
) -> Design:
    with files_read() as read:
        board, workload = open_specs(board, workload, settings)
        waveform = workload.waveform(board.rail.voltage)
        waveform.check_edges()
        supply = open_supply(board, None, several_rails)
    files = *read, *supply.files, *workload.files()
    return Design(board, supply.built, supply.network, files, workload, waveform)


def open_either(
    board: Board | str | Path, workload: Any, settings: Settings | None, rail: str | None
) -> Supply:
    """Return a `Design` on one rail, or with no workload, a `Supply` whose other rails are idle."""
    if workload is not None:
        return open_design(board, workload, settings, several_rails=True).on_rail(rail)
    supply = open_supply(board, settings, several_rails=True).on_rail(rail)
    return replace(supply, network=replace(supply.network, rails=(), even_share=1.0))


def open_specs(
    board: Board | str | Path, workload: Any, settings: Settings | None
) -> tuple[Board, Workload]:
    board_changes, workload_changes = split_settings(settings, "board", "workload")
    return Board.open(board, board_changes), Workload.open(workload, workload_changes)
