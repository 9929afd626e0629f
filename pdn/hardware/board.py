"""A board: its spec, with what can be asked of its circuit."""

from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from pdn.circuit.branches import CircuitBuilder
from pdn.hardware.assembly import assemble
from pdn.hardware.coarse_ports import with_bad_end
from pdn.hardware.network import Network, naming_rail
from pdn.hardware.placement import check_size
from pdn.hardware.regulator import Compensator, Regulator
from pdn.hardware.sites import Sites
from pdn.hardware.spec import BoardSpec

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DESIGN_MESH = 10  # a loop is designed on it, so that every mesh of a board gets the same one
_JUDGING_MESH = 4  # enough to show an extracted network the impedance that it sits in


class Board(BoardSpec):
    """The path from the regulator to the dies, in loop values: supply plus return.

    Current passes through `regulator`, each `stage`, `pcb`, `package`, `interposer` and `die`,
    skipping any that are left out. docs/boards.md has every key.

    Examples
    --------
    >>> board = Board.open("gpu-700w").changed({"die.mesh": 8})
    >>> board.network().dies[0].nodes.shape
    (8, 8)
    """

    def network(self) -> Network:
        """Build the circuit, and check the fit of any extracted networks in their place.

        Returns
        -------
        Network
        """
        check_size(self.stack)
        board = self.compensated()
        network = assemble(board)
        if all(spec.is_subcircuit for spec in board.extracted.values()):
            return with_bad_end(network, board)
        coarse = assemble(board.with_meshes(lambda _: _JUDGING_MESH))
        notes, misfit = Sites(CircuitBuilder(), board).judge(coarse)
        return with_bad_end(replace(network, notes=(*network.notes, *notes), misfit=misfit), board)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the stack from the side, above a plan of each meshed level.

        Returns
        -------
        Axes
            Those of the side view.
        """
        from pdn.hardware.picture import plot_stack

        return plot_stack(self, ax)

    def compensated(self) -> Self:
        """Fix a compensator that is left to `bandwidth`, so that later changes do not retune it.

        Returns
        -------
        Board
            This board, if it has no such regulator.
        """
        bucks = {
            own.name: buck
            for own in self.supplies
            if (buck := own.regulator) and buck.phases and not buck.compensator
        }
        if not bucks:
            return self
        trials = {}
        for name, buck in bucks.items():
            with naming_rail(name if self.rails else ""):
                trials[name] = _with(buck, buck.trial_compensator())
        network = assemble(self.with_meshes(lambda _: _DESIGN_MESH).with_regulators(trials))
        return self.with_regulators(_designed(bucks, network))


def _with(buck: Regulator, compensator: Compensator) -> Regulator:
    return buck.model_copy(update={"compensator": compensator})


def _designed(bucks: dict[str, Regulator], trial: Network) -> dict[str, Regulator]:
    """Design each loop from the gain round it, in a network that has its `trial_compensator`."""
    from pdn.linalg.solves import phasors

    loops = {rail.rail: rail.regulator for rail in trial.every_rail() if rail.regulator}
    injected = np.zeros((trial.circuit.unknowns, len(bucks)))
    injected[[loops[name].demand for name in bucks], range(len(bucks))] = 1
    bandwidths = {buck.bandwidth for buck in bucks.values() if buck.bandwidth}
    answers = {hertz: phasors(trial.circuit, hertz, injected, once=True) for hertz in bandwidths}
    designed = {}
    for column, (name, buck) in enumerate(bucks.items()):
        assert buck.bandwidth
        returned = answers[buck.bandwidth][loops[name].command, column]
        designed[name] = _with(buck, buck.derived_compensator(-returned / (1 + returned)))
    return designed
