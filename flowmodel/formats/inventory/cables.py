"""A fabric from cables between named ports. Each port of a host is an endpoint."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import components
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.hostlist import matching
from flowmodel.fabric.ports import nic_name, port_key, without_domain
from flowmodel.formats.common.imported import numbered_fabric, with_aliases
from flowmodel.formats.common.text import place
from flowmodel.formats.inventory.devices import (
    End,
    Listing,
    hosts_among,
    spellings,
    without_management,
)
from flowmodel.notes import Note
from flowmodel.units import format_rate
from flowmodel.wording import count, listed, natural


class Choices(NamedTuple):
    """What the scenario adds to the file."""

    speed: float
    delay: float
    endpoints: Sequence[str] | None
    exclude: Sequence[str]


def fabric_of_listings(
    path: Path, listings: Sequence[Listing], choices: Choices, *, both_ends: bool
) -> Fabric:
    """With ``both_ends``, each device lists its own cables, as the first end, so that most are listed twice."""
    spelt = spellings(end.device for each in listings for end in (each.a, each.b))
    listings = [
        Listing(End(spelt[a.device], a.port), End(spelt[b.device], b.port), line, speed)
        for a, b, line, speed in listings
    ]
    excluded = matching(choices.exclude, spelt.values(), "exclude")
    wanted = [each for each in listings if not {each.a.device, each.b.device} & excluded]
    data = without_management(wanted)
    between = [each for each in data if each.a.device != each.b.device]
    if not between:
        raise ScenarioError("no cable is left that carries data. Give the whole list.", place=place(path))
    cables, one_sided = _once_each(path, between, both_ends)
    devices = {end.device for each in cables for end in (each.a, each.b)}
    hosts = matching(choices.endpoints, devices, "endpoints") if choices.endpoints else hosts_among(cables)
    fabric = _built(cables, hosts, choices, {name: own for name, own in spelt.items() if name != own})
    unused = sorted({end.device for each in wanted for end in (each.a, each.b)} - devices, key=natural)
    left_out = {
        "for management" + f", with {listed(unused, 5)}" * bool(unused): len(wanted) - len(data),
        "from a device back to itself": len(data) - len(between),
    }
    assumptions = [
        _reading(path, cables, hosts, devices - hosts, choices),
        *(
            Note("links-left-out", f"Left out of {path.name}: {count(number, 'line')} {reason}.")
            for reason, number in left_out.items()
            if number
        ),
    ]
    doubt = Note(
        "doubtful-cables",
        f"{path.name} has {count(len(one_sided), 'cable')} that the far end's own table lacks (first on line "
        f"{min(one_sided, default=0)}). Such a cable counts, but it may have gone down, or a table was cut short."
        " Check those ports.",
    )
    return fabric.with_notes(assumptions, [*[doubt] * bool(one_sided), *_separate_networks(path, fabric)])


def _once_each(path: Path, listings: Sequence[Listing], both_ends: bool) -> tuple[list[Listing], list[int]]:
    """Each cable once, and the lines of those that are missing from a table that should have them.

    A device may tell its neighbours a MAC address or an alias for a port. Listings that name no port of the far
    end's own table are therefore paired in order.
    """

    def key(end: End) -> tuple[str, str]:
        return end.device, port_key(end.port) or end.port.lower()

    near: dict[tuple[str, str], Listing] = {}
    for each in listings:
        if key((first := near.setdefault(key(each.a), each)).b) != key(each.b):
            raise _two_cables(path, each.a, first.line, each.line)
    reporters = {device for device, _ in near} if both_ends else set()
    cables, waiting = [], defaultdict[tuple[str, str], list[Listing]](list)
    back = {key(each.a): near[key(each.b)] for each in near.values() if key(each.b) in near}
    back |= {key(other.a): near[own] for own, other in back.items() if key(other.a) not in back}
    for own, each in near.items():
        if other := back.get(own):
            if other.b.device != each.a.device or back[key(other.a)] is not each:
                raise _two_cables(path, other.a, *sorted([other.line, each.line]))
            if each.line < other.line:
                cables.append(_merged(each, other))
        elif both_ends and (others := waiting[each.b.device, each.a.device]):
            cables.append(_merged(others.pop(0), each))
        else:
            waiting[each.a.device, each.b.device].append(each)
    single = [each for own in waiting.values() for each in own]
    used: dict[tuple[str, str], int] = {}
    for each in cables + single:
        for end in (each.a, each.b):
            if port_key(end.port) and used.setdefault(key(end), each.line) != each.line:
                raise _two_cables(path, end, *sorted([used[key(end)], each.line]))
    return cables + single, [each.line for each in single if each.b.device in reporters]


def _merged(one: Listing, other: Listing) -> Listing:
    """Each end is as its own device calls it, and the lower speed holds."""
    return Listing(one.a, other.a, one.line, min(filter(None, (one.speed, other.speed)), default=0.0))


def _two_cables(path: Path, end: End, first: int, line: int) -> ScenarioError:
    return ScenarioError(
        f"port {end.port!r} of {end.device!r} leads to one place here and to another on line {first}. Remove the "
        "line that is out of date, or name each lane of a split port, as in 1/1.",
        place=place(path, line),
    )


def _built(
    cables: Sequence[Listing], hosts: set[str], choices: Choices, other_names: dict[str, str]
) -> Fabric:
    """Switches are in the order of their names, and endpoints are numbered leaf by leaf and port by port."""

    def order(end: End) -> tuple[bool, list[str], list[str]]:
        return end.device not in hosts, natural(end.device), natural(end.port)

    cables = [each if order(each.a) < order(each.b) else each._replace(a=each.b, b=each.a) for each in cables]
    cables.sort(key=lambda each: (each.a.device not in hosts, order(each.b), order(each.a)))
    ends = [end for each in cables for end in (each.a, each.b)]
    nics = [at for at, end in enumerate(ends) if end.device in hosts]
    switches = sorted({end.device for end in ends} - hosts, key=natural)
    number = {name: node for node, name in enumerate(switches, len(nics))}
    node = np.array([number.get(end.device, -1) for end in ends])
    node[nics] = np.arange(len(nics))
    rows = [
        (a, b, each.speed or choices.speed, choices.delay)
        for (a, b), each in zip(node.reshape(-1, 2), cables, strict=True)
    ]
    fabric = numbered_fabric(len(nics), len(nics) + len(switches), rows)

    of_host = defaultdict[str, list[int]](list)
    # Where a host gives only MAC addresses, its NICs stay in the order of their leaves, which is that of the rails.
    for at in sorted(nics, key=lambda at: (natural(ends[at].device), natural(port_key(ends[at].port)))):
        of_host[ends[at].device].append(int(node[at]))
    full = [nic_name(*ends[at]) for at in nics]
    names = [
        ends[at].device if len(of_host[ends[at].device]) == 1 else own
        for at, own in zip(nics, full, strict=True)
    ]
    ids = fabric.nodes.ids.tolist()
    labels = (names if len(of_host) == len(nics) and set(names) & set(ids) else ids[: len(nics)]) + switches
    labels = labels if len(set(labels)) == len(labels) else ids
    own = {name: node for node, name in enumerate(names + switches)}
    aliases = [*own.items(), *((name, node) for node, name in enumerate(full))]
    aliases += [(name, node) for node, name in enumerate(ids) if name not in own]
    aliases += [(short, node) for name, node in own.items() if (short := without_domain(name)) not in own]
    aliases += [(name, own[usual]) for name, usual in other_names.items() if usual in own]
    fabric = replace(
        fabric.with_ports([each.a.port for each in cables], [each.b.port for each in cables]),
        nodes=replace(fabric.nodes, labels=labels, hosts=dict(of_host)),
        stated=frozenset({"speed"} if all(each.speed for each in cables) else ()),
    )
    return with_aliases(fabric, aliases, full + switches, names + switches)


def _reading(
    path: Path, cables: Sequence[Listing], hosts: set[str], switches: set[str], choices: Choices
) -> Note:
    def some(names: set[str], noun: str) -> str:
        return f"{count(len(names), noun)} ({listed(sorted(names, key=natural), 3)})"

    text = f"{path.name} has {some(hosts, 'host')} and {some(switches, 'switch')}"
    text += (
        "."
        if choices.endpoints
        else ", to judge by their names and ports; 'endpoints' lists the hosts otherwise."
    )
    text += " Each port of a host is an endpoint."
    if unknown := sum(not each.speed for each in cables):
        text += f" It gives no speed for {count(unknown, 'cable')}, so {format_rate(choices.speed)} is used."
    return Note("cable-list", text, about="bandwidth")


def _separate_networks(path: Path, fabric: Fabric) -> Iterator[Note]:
    links = np.flatnonzero(fabric.between_switches)
    network = components(fabric.n_nodes, fabric.tail[links], fabric.head[links])
    _, first = np.unique(network[fabric.n_endpoints :], return_index=True)
    if first.size > 1:
        yield Note(
            "separate-networks",
            f"The switches of {path.name} form {first.size:,} separate networks, those of "
            f"{listed(fabric.nodes.names[fabric.n_endpoints + first].tolist(), 5)}. If one is for storage or users, "
            "list its switches under 'exclude', or the hosts' ports on it count as NICs of the fabric.",
            "fabric.exclude",
        )
