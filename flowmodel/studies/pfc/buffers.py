"""Each port's headroom, what it leaves of its switch's buffer, and whether ECN fires before PFC."""

from typing import Any

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.link.pfc.headroom import GRAIN, SIGNAL_SPEED, PortHardware
from flowmodel.mechanisms.link.pfc.spec import DynamicPfc, StaticPfc
from flowmodel.notes import Note
from flowmodel.results.text import Row
from flowmodel.routing.turns import MOST_PRIORITIES
from flowmodel.transport.ports import Ports
from flowmodel.units import GBPS, format_rate, format_size
from flowmodel.wording import count

LEAST_POOL_PACKETS = 2
"""A buffer fits if this many packets of the pool are left."""


class Budget:
    """The switches' buffers once headroom is set aside. Ports are the links that a switch may pause."""

    def __init__(
        self,
        fabric: Fabric,
        ports: Ports,
        hardware: PortHardware,
        delay: FloatArray,
        priorities: int,
        buffer: float | None,
    ) -> None:
        """Without a ``buffer``, each switch has the pool of ``ports`` beside its headroom."""
        self.fabric, self.ports, self.hardware, self.priorities = fabric, ports, hardware, priorities
        self.links = np.flatnonzero(ports.pausing)
        self.switch, self.speed, self.delay = (
            fabric.head[self.links],
            fabric.capacity[self.links],
            delay[self.links],
        )
        self.headroom = hardware.headroom(self.speed, self.delay)
        self.reserve = float(ports.pfc.reserve) if isinstance(ports.pfc, DynamicPfc) else 0.0
        self.switches = np.unique(self.switch)
        self.per_priority = self._sum(self.headroom + self.reserve)
        set_aside = priorities * self.per_priority
        self.buffer = ports.pool + set_aside if buffer is None else np.full(fabric.n_nodes, buffer)
        self.pool = self.buffer - set_aside
        self.room = self.buffer - LEAST_POOL_PACKETS * hardware.lossless_mtu
        self._check_fit()

    def _sum(self, per_port: FloatArray) -> FloatArray:
        return np.bincount(self.switch, per_port, self.fabric.n_nodes).astype(float)

    def _check_fit(self) -> None:
        short = (self.priorities * self.per_priority - self.room)[self.switches]
        if short.max(initial=0.0) <= 0:
            return
        node = self.switches[short.argmax()]
        cable, most = self.longest_cable()[node], self.most_priorities()[node]
        ways = [f"a buffer of at least {self.buffer[node] + short.max():.0f}B"]
        ways += [f"cables of at most {cable:,.0f} m"] * bool(cable >= 1)
        ways += [f"at most {count(most, 'lossless priority')}"] * bool(most)
        raise ScenarioError(
            f"{format_size(self.buffer[node])} is {format_size(short.max())} too small for "
            f"{self.fabric.nodes.name(node)}: its {np.count_nonzero(self.switch == node)} ports need "
            f"{format_size(self.priorities * self.per_priority[node])} of headroom and reserves. "
            f"Use {', or '.join(ways)}, or a smaller share of small packets (--small-packets).",
            "switches",
            "buffer",
        )

    def most_priorities(self) -> IntArray:
        fitting = np.clip(self.room, 0, MOST_PRIORITIES * self.per_priority) // np.maximum(
            self.per_priority, 1
        )
        return fitting.astype(int)

    def longest_cable(self) -> FloatArray:
        """Per node, the metres that fit if all of its cables are as long. Rounding to whole KiB is allowed for."""
        fixed = self._sum(self.hardware.headroom(self.speed, 0 * self.delay) + GRAIN + self.reserve)
        per_metre = self._sum(2 * self.speed * self.hardware.waste / SIGNAL_SPEED)
        spare = np.maximum(self.room / self.priorities - fixed, 0)
        return np.floor(np.divide(spare, per_metre, out=np.zeros(spare.size), where=per_metre > 0))

    def _tier(self, nodes: IntArray) -> list[str]:
        return [self.fabric.nodes.tiers[tier] for tier in self.fabric.nodes.tier[nodes]]

    def headroom_rows(self) -> list[Row]:
        """A row for each kind of port."""
        fabric = self.fabric
        at, alike = kinds(fabric.nodes.tier[self.switch], fabric.tier[self.links], self.speed, self.delay)
        speed, delay = self.speed[at], self.delay[at]
        return records(
            tier=self._tier(self.switch[at]),
            cables=[fabric.tiers[tier] for tier in fabric.tier[self.links[at]]],
            example=[fabric.link_name(link) for link in self.links[at]],
            ports=alike,
            gbps=speed / GBPS,
            cable_m=delay * SIGNAL_SPEED,
            round_trip_bytes=2 * speed * delay,
            in_flight_bytes=self.hardware.in_flight(speed, delay),
            headroom_bytes=self.headroom[at].astype(np.int64),
        )

    def port_columns(self) -> dict[str, AnyArray]:
        names, ends = self.fabric.nodes.ids, self.fabric.end_columns(self.links ^ 1)
        return {
            "switch": names[self.switch],
            "peer": names[self.fabric.tail[self.links]],
            "index": self.fabric.parallel_index[self.links],
            "gbps": self.speed / GBPS,
            "cable_m": self.delay * SIGNAL_SPEED,
            "headroom_bytes": self.headroom.astype(np.int64),
            **dict(zip(("switch_name", "port", "peer_name", "peer_port"), ends.values(), strict=False)),
        }

    def buffer_rows(self) -> list[Row]:
        """A row for each kind of switch."""
        switches = self.switches
        at, alike = kinds(self.fabric.nodes.tier[switches], self.buffer[switches], self.pool[switches])
        nodes = switches[at]
        return records(
            tier=self._tier(nodes),
            example=[self.fabric.nodes.name(node) for node in nodes],
            switches=alike,
            buffer_bytes=self.buffer[nodes],
            set_aside_bytes=self.priorities * self.per_priority[nodes],
            left_bytes=self.pool[nodes],
            longest_cable_m=self.longest_cable()[nodes],
            most_priorities=self.most_priorities()[nodes],
        )

    def pause_thresholds(self) -> tuple[FloatArray, FloatArray]:
        """Per node, the least that a port holds when it pauses: if it fills alone, and if all ports do."""
        pfc, alone = self.ports.pfc, np.full(self.fabric.n_nodes, np.inf)
        if isinstance(pfc, StaticPfc):
            return np.minimum(pfc.xoff, self.pool), np.minimum(
                pfc.xoff, self.pool / np.maximum(self._ones(), 1)
            )
        alpha = self.ports.pfc_alpha[self.links]
        together, pool = alone.copy(), self.pool[self.switch]
        np.minimum.at(alone, self.switch, self.reserve + pool * alpha / (1 + alpha))
        np.minimum.at(
            together, self.switch, self.reserve + pool * alpha / (1 + self._sum(alpha)[self.switch])
        )
        return alone, together

    def _ones(self) -> FloatArray:
        return self._sum(np.ones(self.links.size))

    def ecn_rows(self) -> list[Row]:
        """A row for each tier and speed of marking port, at the switch that pauses soonest."""
        fabric, (alone, together) = self.fabric, self.pause_thresholds()
        links = np.flatnonzero(np.isfinite(self.ports.kmin[: fabric.network.n_links]))
        links = links[np.isin(fabric.tail[links], self.switches)]
        links = links[np.argsort(alone[fabric.tail[links]], kind="stable")]
        at, _ = kinds(fabric.nodes.tier[fabric.tail[links]], fabric.capacity[links])
        links = links[at]
        nodes, kmin, kmax = fabric.tail[links], self.ports.kmin[links], self.ports.kmax[links]
        return records(
            tier=self._tier(nodes),
            gbps=fabric.capacity[links] / GBPS,
            kmin_bytes=kmin,
            kmax_bytes=kmax,
            pause_bytes=alone[nodes],
            pause_bytes_all_busy=together[nodes],
            ecn_first=kmin < alone[nodes],
            marks_all_first=kmax < alone[nodes],
            ecn_first_all_busy=kmin < together[nodes],
        )

    def warnings(self, headroom_given: bool) -> list[Note]:
        found = [
            Note(
                "pfc-before-ecn",
                f"PFC fires before ECN on {row['tier']} ports of {format_rate(row['gbps'] * GBPS)}: kmin is "
                f"{format_size(row['kmin_bytes'] - row['pause_bytes'])} above the pause threshold."
                " Lower 'kmin' or raise 'pfc_alpha' under 'switches.ports'.",
            )
            for row in self.ecn_rows()
            if not row["ecn_first"]
        ]
        short = self.headroom - self.ports.headroom[self.links]
        if headroom_given and short.max(initial=0.0) > 0:
            found.append(
                Note(
                    "short-headroom",
                    f"The scenario gives {np.count_nonzero(short > 0):,} ports less headroom than this hardware "
                    f"needs: {format_size(short.max())} less on {self.fabric.link_name(self.links[short.argmax()])}."
                    " Raise 'headroom', or leave it out.",
                )
            )
        return found


def kinds(*columns: AnyArray) -> tuple[IntArray, IntArray]:
    """The first place and the count of each distinct combination."""
    key = np.zeros(columns[0].size, np.int64)
    for column in columns:
        values, which = np.unique(column, return_inverse=True)
        key = np.unique(key * values.size + which, return_inverse=True)[1]
    _, first, alike = np.unique(key, return_index=True, return_counts=True)
    return first, alike


def records(**columns: Any) -> list[Row]:
    values = [np.asarray(column).tolist() for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
