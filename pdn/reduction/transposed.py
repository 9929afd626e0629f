"""A model of many ports and few outputs, from the transposed system.

    H(s) = C inv(Y(s)) B        H(s)' = B' inv(Y(s)') C'

The nodal matrix `Y` is symmetric but for its controlled sources. So the system with those
transposed, driven at the outputs and read at the ports, has the same poles and residues, and its
Krylov basis grows with the outputs. If each of its outputs is within `e` for an input of range
one, the sum over ports of range times `e` covers the original.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from pdn.base.arrays import Floats
from pdn.circuit.system import OutputGroup, System
from pdn.reduction.excitation import Excitation
from pdn.reduction.model import ReducedModel
from pdn.reduction.reduce import Reduction, reduce

_PORTS_FOR_EACH_OUTPUT = 16  # past which the transpose is far the smaller


def worth_transposing(system: System, swing: Floats) -> bool:
    """Say whether many ports move, by `swing` each, and the few outputs are plain unknowns."""
    plain = system.readout.weights is None and system.D is None
    return plain and int(np.count_nonzero(swing)) > _PORTS_FOR_EACH_OUTPUT * system.outputs


def reduce_adjoint(
    system: System, swing: Floats, slew: Floats, duration: float, spacing: float, tolerance: float
) -> Reduction:
    """Reduce the transposed system, whose ports are the outputs and whose outputs are the ports."""
    circuit, outputs = system.circuit, system.outputs
    transposed = System.of_unknowns(
        replace(circuit, controlled=sparse.csr_array(circuit.controlled.T)),
        sparse.csc_array(system.C[:, : circuit.unknowns].T),
        system.B.T,
        (OutputGroup("ports", "V", swing.size),),
    )
    one, rate = np.ones(outputs), (slew[swing > 0] / swing[swing > 0]).max(initial=0.0)
    load = Excitation.of(0 * one, one, rate * one, duration, spacing)
    return reduce(transposed, load, tolerance / (swing.sum() or 1))


def reduce_transposed(
    system: System, swing: Floats, slew: Floats, duration: float, tolerance: float
) -> ReducedModel:
    """Reduce to `tolerance` for ports of such ranges and slews, over `duration` seconds."""
    model = reduce_adjoint(system, swing, slew, duration, 0.0, tolerance).model
    gain, static = (model.basis @ model.shape).T, (model.basis @ model.static).T
    error = model.error * float(swing.sum())
    return ReducedModel(model.poles, gain, model.gain.T, static, np.eye(system.outputs), error)
