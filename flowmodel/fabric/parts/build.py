"""A network as it would be built: its parts, the racks that they stand in, and the cables between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from flowmodel.arrays import FloatArray, IntArray, distinct
from flowmodel.fabric.graph import BACKPLANE, Fabric
from flowmodel.fabric.layouts import LONG_HAUL, ON_CHIP
from flowmodel.fabric.parts.bill import Bill, Use
from flowmodel.fabric.parts.catalogue import Adapter, Breakout, Catalogue
from flowmodel.fabric.parts.devices import Devices, devices_of
from flowmodel.fabric.parts.floor import Floor, lay_out, overloaded
from flowmodel.fabric.parts.media import Choice, Media, Modules, optics_allowance
from flowmodel.fabric.parts.ports import SLACK, Choices, Ports
from flowmodel.fabric.parts.racks import Racks
from flowmodel.fabric.topologies.sites import FIBRE_DELAY
from flowmodel.notes import Note
from flowmodel.units import format_rate
from flowmodel.wording import count


@dataclass(frozen=True, eq=False)
class Build:
    """One fabric, built from a catalogue. Each step is worked out when it is first asked for."""

    fabric: Fabric
    catalogue: Catalogue
    choices: Choices
    declared_ports: IntArray
    """The least ports of each switch."""
    racks: Racks
    stock: Sequence[float]
    """The lengths in which cables are sold."""
    own_racks: Floor | None = None
    before: "Build | None" = None
    """The same fabric before it grew. What that has stays in its racks and ports."""
    warnings: Sequence[Note] = ()

    @property
    def network(self) -> Fabric:
        return self.fabric.network

    @cached_property
    def ports(self) -> Ports:
        before = self.before.ports if self.before else None
        return Ports(self.network, self.catalogue, self.choices, self.declared_ports, before)

    @cached_property
    def devices(self) -> Devices:
        watts = self._bare_watts + optics_allowance(self.ports, self.catalogue)
        return devices_of(self.ports, self.fabric.servers, self.catalogue, watts, self.racks.endpoints)

    @cached_property
    def floor(self) -> Floor:
        devices = self.devices
        rack = np.full(devices.watts.size, -1)
        start = self.own_racks or Floor(rack)
        if self.before:
            start, old = self.before.floor, self.before.devices
            rack[devices.of_node[self.ports.renumbered(np.arange(old.of_node.size))]] = start.rack[
                old.of_node
            ]
        for name, its_rack in start.kept_for.items():
            if (device := self.device_named(name)) >= 0:
                rack[device] = its_rack
        return lay_out(self.racks, devices, replace(start, rack=rack))

    def device_named(self, name: str) -> int:
        """The device with this name, or with a node or a tray of this name; else -1."""
        servers, node = self.fabric.servers, self.network.nodes.get_own(name)
        if name in self._by_name:
            return self._by_name[name]
        if servers and name in servers.by_name:
            gpu = np.array(servers.by_name[name][:1])
            node = int(servers.nic_on(gpu, servers.rail_of(gpu))[0])
        return int(self.devices.of_node[node]) if node >= 0 else -1

    @cached_property
    def _by_name(self) -> dict[str, int]:
        return {name: device for device, name in enumerate(self.devices.names.tolist())}

    @cached_property
    def runs(self) -> FloatArray:
        """The metres that each physical cable must span."""
        ports, network = self.ports, self.network
        runs = self.floor.runs(self.racks, self.devices, ports.node[::2], ports.node[1::2])
        far = network.in_tier(LONG_HAUL)[::2][ports.of_graph]
        runs[far] = np.round(network.delay[2 * ports.of_graph[far]] / FIBRE_DELAY, 6)
        runs[ports.is_inner] = 0
        return runs

    @cached_property
    def media(self) -> Media:
        runs, old = self.runs, self.ports.old_cable
        if self.before:  # a cable that is there already stays, if it is long enough
            runs = np.where(old >= 0, np.maximum(runs, self.before.media.length[old]), runs)
        return Media(self.ports, runs, self.stock, self.catalogue)

    @cached_property
    def _modules(self) -> list[Modules]:
        return list(self.media.modules())

    def _nics(self) -> Iterator[tuple[Choice, IntArray]]:
        for (rate,), endpoints in distinct(self.ports.adapters[1]):
            fitting = (
                Choice(*nic) for nic in self.catalogue.preferred(Adapter) if nic[1].speed >= rate * SLACK
            )
            yield next(fitting, Choice(f"NIC of {format_rate(rate)}", None)), endpoints

    @cached_property
    def _bare_watts(self) -> FloatArray:
        """What each NIC and switch draws without its optics. What the catalogue does not say counts as nothing."""
        watts = np.zeros(self.network.n_nodes)
        for _, model, switches, cards in self.ports.by_model():
            watts[switches] = cards * (model.watts or 0)
        for choice, endpoints in self._nics():
            watts[endpoints] = self.ports.adapters[0][endpoints] * _watts(choice)
        return watts

    @cached_property
    def watts(self) -> FloatArray:
        """What each device draws, with its modules and half of each active cable."""
        of_cable = np.array([*map(_watts, self.media.choices), 0])[self.media.choice]
        at_ends = of_cable.repeat(2) / 2
        for choice, ends in self._modules:
            at_ends[ends] += _watts(choice)
        nodes = self._bare_watts + np.bincount(self.ports.node, at_ends, self.network.n_nodes)
        return self.devices.gpu_watts + np.bincount(self.devices.of_node, nodes)

    def bill(self) -> Bill:
        """The parts of the network, by tier."""
        bill, ports, network = Bill(), self.ports, self.network
        self._switches(bill)
        for choice, endpoints in self._nics():
            bill.add(*choice, "nic", ports.adapters[0][endpoints].sum(), Use(network.nodes.tiers[0]))
        tier, media = network.tier[2 * ports.of_graph], self.media
        for (code, place, length, speed), these in distinct(tier, media.choice, media.length, ports.speed):
            if place >= 0:
                name, part = media.choices[place]
                bill.add(name, part, "cable", these.size, Use(network.tiers[code], length, speed))
        for choice, ends in self._modules:
            self._by_tier(bill, choice, "transceiver", tier[ends // 2])
        breakout = next(iter(self.catalogue.preferred(Breakout)), ("breakout", None))
        self._by_tier(bill, Choice(*breakout), "breakout", tier[self._split_ports() // 2])
        bill.assumptions += self._assumptions()
        bill.advice += [*self.warnings, *self._overloads()]
        return bill

    def _by_tier(self, bill: Bill, choice: Choice, kind: str, tiers: IntArray) -> None:
        for code, quantity in enumerate(np.bincount(tiers).tolist()):
            bill.add(*choice, kind, quantity, Use(self.network.tiers[code]))

    def _split_ports(self) -> IntArray:
        """One end of a cable in each port that is split."""
        sockets, per_cage = self.ports.sockets, self.ports.sharing[1].max()
        ends = np.flatnonzero((sockets.lanes > 1) & ~self.ports.is_inner.repeat(2))[::-1]
        port = (
            sockets.cage[ends] * per_cage + sockets.port[ends] % self.ports.sharing[1][self.ports.node[ends]]
        )
        first = np.full(port.max(initial=-1) + 1, -1)
        first[port] = ends
        return first[first >= 0]

    def _switches(self, bill: Bill) -> None:
        ports, nodes = self.ports, self.network.nodes
        for name, model, switches, cards in ports.by_model():
            for (tier,), these in distinct(nodes.tier[switches]):
                bill.add(name, model, "switch", these.size, Use(nodes.tiers[tier]), cards[these].sum())
        lacking = ports.switches[ports.model[ports.switches] < 0]
        for (tier, role, *links), these in distinct(
            nodes.tier[lacking], ports.roles[lacking].astype(str), *ports.links[lacking].T
        ):
            needs = " and ".join(
                f"{n} × {format_rate(rate)}" for n, rate in zip(links, ports.rates, strict=True) if n
            )
            kind = " ".join(filter(None, [role, self.choices.network]))
            bill.add(
                f"{kind} switch with {needs or 'any ports'}",
                None,
                "switch",
                these.size,
                Use(nodes.tiers[tier]),
            )

    def _assumptions(self) -> Iterator[Note]:
        if BACKPLANE in self.network.tiers:
            yield Note(
                "chassis-price",
                "A chassis is priced as its chips, and the links between them need no cables.",
                about="price",
            )
        if ON_CHIP in self.network.tiers:
            yield Note(
                "router-on-chip",
                "The routers are part of the chips, so no switch or NIC is priced for them.",
                about="price",
            )
        if bundles := np.count_nonzero(self.ports.bundle > 1):
            fastest = format_rate(self.ports.rates[-1])
            yield Note(
                "bundled-links",
                f"{bundles:,} links are faster than {fastest}, so each is priced as several.",
                about="price",
            )

    def _overloads(self) -> Iterator[Note]:
        floor, spec = self.floor, self.racks
        over = np.flatnonzero(overloaded(spec, self.devices, floor, self.watts))
        if over.size:
            inside = floor.rack == over[0]
            yield Note(
                "rack-overloaded",
                f"The limits of {spec.watts / 1e3:g} kW and {spec.units} units are exceeded in "
                f"{count(over.size, 'rack')}. The first is {floor.names[over[0]]}, which holds "
                f"{self.devices.names[inside.argmax()]} and needs {self.watts[inside].sum() / 1e3:,.1f} kW and "
                f"{self.devices.units[inside].sum():g} units."
                " Raise the limits under 'cost.racks', or put less in each rack.",
                "cost.racks",
            )


def _watts(choice: Choice) -> float:
    return (choice.part and choice.part.watts) or 0.0
