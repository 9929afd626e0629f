"""Ties a load's channels to a board's floorplan."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pdn.analysis.solving.division import divide
from pdn.base.arrays import Floats, Sparse
from pdn.circuit.system import System
from pdn.hardware.network import Network
from pdn.load.drive import Drive
from pdn.load.program import Load
from pdn.transient.spaced import MANY_CLUSTERS


@dataclass(frozen=True, eq=False)
class Problem:
    """A board and a load, ready for an engine. The first group of outputs is the die nodes.

    On a board with several rails, the ports load them all, and the outputs are those of one.
    """

    network: Network
    system: System
    drive: Drive
    notes: tuple[str, ...] = ()  # what tying the load to this board assumed, for the user to see
    error: float = 0.0  # V, already made in turning a regulator's limits or a load's law linear

    @classmethod
    def of(cls, network: Network, load: Load) -> "Problem":
        rails = network.every_rail()
        blocks = [block for rail in rails for block in rail.blocks]
        block_maps = sparse.hstack([rail.block_maps for rail in rails], format="csc")
        clusters = list(dict.fromkeys(block.cluster for block in blocks if block.cluster))
        scattered = bool(load.skew or load.variation)
        clock = network.response.clock if network.response else None
        apart = scattered or bool(clock and clock.by_cluster)
        # Clusters that move together, on one clock, share a port.
        cluster_of = np.array(
            [clusters.index(b.cluster) if apart and b.cluster else -1 for b in blocks]
        )
        maps, channels, members, notes = [], [], [], []
        for number, channel in enumerate(load.channels):
            on_blocks, evenly = divide(network, channel, load.basis)
            if (pattern := network.patterns.get(channel.casefold())) is not None:
                maps.append(pattern)
                channels.append(number)
                members.append(-1 if clusters else 0)
                continue
            if evenly.any():
                spread = evenly @ np.array([rail.uniform_map for rail in rails])
                maps.append(sparse.csc_array(spread[:, None]))
                channels.append(number)
                members.append(-1 if clusters else 0)
                if blocks and load.current[:, number].any():
                    notes.append(f"no block is of kind {channel}: its current is spread evenly")
            for cluster in np.unique(cluster_of[on_blocks > 0]):
                own = sparse.csc_array((on_blocks * (cluster_of == cluster))[:, None])
                maps.append(block_maps @ own)
                channels.append(number)
                members.append(cluster if clusters else 0)
        if scattered and not clusters:
            notes.append("the floorplan has no clusters: the die moves as one, with no skew")
        system = cls.outputs_of(network, sparse.hstack(maps, format="csc"))
        drive = Drive(load, np.array(channels), np.array(members, dtype=np.int64))
        if network.rails and not (system.drawn * np.abs(drive.limits[:2])).any():
            notes.append(f"rail {network.rail} carries none of this load")
        return cls(network, system, drive, tuple(notes))

    @staticmethod
    def outputs_of(network: Network, ports: Sparse) -> System:
        """Return the system that reads a rail's die nodes, and senses its regulator's signals."""
        limits = network.max_droop, network.max_overshoot
        sensed = (loop.demand, loop.heading) if (loop := network.regulator) else ()
        return System.at_nodes(
            network.circuit, ports, network.die_nodes, sensed, network.offset, limits
        )

    @property
    def drawn(self) -> Floats:
        """Amperes drawn from this rail for each unit at each port."""
        return self.system.drawn

    @property
    def drawn_by_channel(self) -> Floats:
        """Amperes drawn from this rail for each ampere of each of the load's channels."""
        channels = len(self.drive.load.channels)
        return np.bincount(self.drive.channel, self.drawn, channels).astype(float)


def clusters_apart(network: Network, load: Load) -> int:
    """Return how many clusters run apart, by their skew or their variation."""
    clusters = {block.cluster for rail in network.every_rail() for block in rail.blocks} - {""}
    return len(clusters) if load.skew or load.variation else 0


def has_many_clusters(network: Network, load: Load) -> bool:
    """Say whether so many run apart that a model of them in lockstep costs far less."""
    return clusters_apart(network, load) > MANY_CLUSTERS
