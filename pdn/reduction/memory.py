"""The bytes that a reduction takes at its peak, counted from its largest arrays."""

from pdn.base.memory import require_memory
from pdn.circuit.system import System
from pdn.linalg.factor import factor_bytes
from pdn.reduction.basis import MEMORY_REMEDY, storage_type
from pdn.reduction.combinations import worth_combining
from pdn.reduction.excitation import Excitation
from pdn.reduction.krylov import cached_factors

_WORKING_VECTORS = 45  # of the circuit's states: a block, its steps, and their copies
_USUAL_SHIFTS = 7
_BYTES_PER_PAIR = 300  # of modes: the bound holds a few complex matrices of twice the order


def reduction_bytes(system: System, order: int) -> float:
    """Estimate the peak, for a basis of that `order`."""
    circuit, ports = system.circuit, system.B.shape[1]
    order, states = min(order, circuit.states), circuit.states
    basis = order * (storage_type(states).itemsize * states + 8 * system.C.shape[0])
    dc = 8 * ports * (states + circuit.unknowns + 2 * system.C.shape[0])
    factors = 2 + min(cached_factors(circuit), _USUAL_SHIFTS)
    working = 8 * _WORKING_VECTORS * states + factors * factor_bytes(circuit)
    return float(basis + dc + working + _BYTES_PER_PAIR * order**2)


def usual_order(system: System, load: Excitation) -> int:
    """Return about the order at which the presets converge. Faster edges go higher."""
    ports = load.amplitude.size
    return 175 if worth_combining(system, load) else min(100 + 15 * ports, 400 + 2 * ports)


def require_room(system: System, order: int, held: int = 0) -> None:
    """Refuse to start on a basis of that `order`, or to grow to it from one that is `held`."""
    size = reduction_bytes(system, order) - (reduction_bytes(system, held) if held else 0)
    require_memory(size, "reducing this circuit", MEMORY_REMEDY)
