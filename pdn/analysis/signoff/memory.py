"""Refuses, before anything is solved, a sign-off that the free memory cannot hold."""

from pdn.analysis.solving.problem import Problem, has_many_clusters
from pdn.base.memory import require_memory
from pdn.hardware.network import Network
from pdn.load.program import Load
from pdn.transient.engines import engine_bytes

_FIXED = 150e6  # bytes of libraries and machine code that are still to be loaded
_KEPT = 0.65  # of the engine's peak, once it has been built
_SCREENING = 55e3  # bytes a node, measured, for the tables that many clusters are searched with
_COPIES_OF_BINS = 3  # in the search, in the envelope and in the result
_COPIES_OF_GAINS = 2  # of each branch's current for each port, while the bumps' are found
_TWICE_AS_FINE = 4  # times the nodes


def signoff_bytes(network: Network, load: Load, engine: str, bins: int, refine: bool) -> float:
    """Estimate the peak, beyond what the board and the load already take."""
    problem = Problem.of(network, load)
    solving = engine_bytes(problem.system, problem.drive, engine)
    nodes = sum(rail.die_nodes.size for rail in network.every_rail())
    by_bin = 8 * _COPIES_OF_BINS * bins * 2 * nodes
    gains = 8 * _COPIES_OF_GAINS * problem.drive.channel.size * network.circuit.resistance.size
    tables = _SCREENING * nodes * has_many_clusters(network, load)
    own = max(solving, _KEPT * solving + by_bin) + gains + tables
    return _FIXED + own + refine * _TWICE_AS_FINE * (solving + tables)


def require_signoff_memory(
    network: Network, load: Load, engine: str, bins: int, refine: bool
) -> None:
    remedy = "use a coarser mesh (board.die.mesh), fewer channels or clusters, or fewer bins"
    remedy += ", or do not refine" if refine else ""
    require_memory(signoff_bytes(network, load, engine, bins, refine), "this sign-off", remedy)
