"""A fabric from Slurm's topology. That says what hangs under what, and nothing of speeds or cable counts."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from flowmodel.errors import ScenarioError
from flowmodel.fabric.cabling import require_cables
from flowmodel.fabric.graph import Fabric, Unknown
from flowmodel.formats.common.imported import numbered_fabric, with_aliases
from flowmodel.formats.common.text import place
from flowmodel.formats.slurm.switches import Switch, read_switches
from flowmodel.notes import Note
from flowmodel.units import format_rate, format_time
from flowmodel.wording import count, listed

_ABOVE_THE_BLOCKS = "all blocks"
_NO_COUNTS = (
    "{} does not say how many cables join its switches, and rates, times and costs depend on that. "
    "Give a leaf's cables down per cable up, such as 'oversubscription: 1' for a full fabric."
)


class Cluster(NamedTuple):
    network: Fabric
    hosts: dict[str, Sequence[int]]
    """Each node's endpoints."""
    blocks: dict[str, list[str]]
    """Each block's nodes."""


def read_slurm(
    path: Path,
    speed: float,
    delay: float,
    oversubscription: Sequence[float] | None,
    nics: int = 1,
    topology: str | None = None,
    others: Mapping[str, int] | None = None,
) -> Cluster:
    """Each node has ``nics`` endpoints, or as many as ``others`` says. They are numbered leaf by leaf, and the
    node is an alias of the first."""
    given, racks, read = read_switches(path, topology)
    switches = _with_nodes_below(given, _bottom_up(path, given))
    empty = [name for name in given if name not in switches]
    blocks = {name: switch.nodes for name, switch in switches.items() if switch.is_block}
    if len(blocks) > 1 and oversubscription:
        switches[_ABOVE_THE_BLOCKS] = Switch([], list(blocks))
    leaves = defaultdict(list)
    for name, switch in switches.items():
        for node in switch.nodes:
            leaves[node].append(name)
    first = [0, *accumulate((others or {}).get(node, nics) for node in leaves)]
    require_cables(n_nics := first[-1])
    hosts: dict[str, Sequence[int]] = dict(zip(leaves, map(range, first, first[1:]), strict=True))
    access = defaultdict(list)
    for node, above in leaves.items():  # A node under several leaves shares its NICs out among them.
        for cable in range(n := max(len(hosts[node]), len(above))):
            access[above[cable * len(above) // n]].append(hosts[node][cable * len(hosts[node]) // n])
    number = {name: index for index, name in enumerate(switches, n_nics)}
    bundles = _bundles(switches, _bottom_up(path, switches), access, oversubscription)
    cables = []
    for name, switch in switches.items():
        cables += [(nic, number[name], speed, delay) for nic in access[name]]
        for child in switch.switches:
            require_cables(len(cables) + bundles[child])
            cables += [(number[child], number[name], speed, delay)] * bundles[child]
    fabric = numbered_fabric(n_nics, n_nics + len(switches), cables)
    notes = [
        *read,
        Note(
            "slurm-defaults",
            f"{path.name} gives no speeds, delays or NICs, and LinkSpeed has no unit. Each node has "
            f"{count(nics, 'NIC')}{', or those of its own kind,' * bool(others)} on its "
            f"{'block, which is one switch' if blocks else 'switch'}; every cable "
            f"carries {format_rate(speed)} and takes {format_time(delay)}.",
            about="bandwidth",
        ),
    ]
    if empty:
        notes.append(
            Note(
                "switches-left-out",
                f"Left out of {path.name}, for they hold no node: {listed(empty, 5)}.",
                about="method",
            )
        )
    is_flat = not any(switch.switches for switch in switches.values())
    if oversubscription and is_flat:
        notes.append(
            Note(
                "no-effect",
                f"'fabric.oversubscription' has no effect here, because no switch of {path.name} is under another.",
                "fabric.oversubscription",
            )
        )
    if not oversubscription and (len(blocks) > 1 or not is_flat):
        fabric = replace(fabric, unknown=Unknown("oversubscription", _NO_COUNTS.format(path.name)))
    fabric = _named(fabric, hosts, list(switches)).with_notes(notes, _roots(path, switches))
    return Cluster(fabric, hosts, blocks or {name: rack.nodes for name, rack in racks.items() if rack.nodes})


def _bottom_up(path: Path, switches: dict[str, Switch]) -> list[str]:
    for switch in switches.values():
        for child in switch.switches:
            if child not in switches:
                raise ScenarioError(
                    f"the switch {child!r} is not defined. Add it, or remove it from this list.",
                    place=place(path, switch.line),
                )
    try:
        return list(TopologicalSorter({name: s.switches for name, s in switches.items()}).static_order())
    except CycleError as error:
        cycle = error.args[1]
        message = f"{' is under '.join(map(repr, cycle[:9]))}, in a circle. List only a switch's children."
        raise ScenarioError(message, place=place(path, switches[cycle[0]].line)) from None


def _with_nodes_below(switches: dict[str, Switch], order: list[str]) -> dict[str, Switch]:
    """Without the switches and blocks that only hold a place."""
    kept: dict[str, Switch] = {}
    for name in order:
        children = [child for child in switches[name].switches if child in kept]
        if children or switches[name].nodes:
            kept[name] = replace(switches[name], switches=children)
    return {name: kept[name] for name in switches if name in kept}


def _bundles(
    switches: dict[str, Switch],
    order: list[str],
    access: dict[str, list[int]],
    ratios: Sequence[float] | None,
) -> dict[str, int]:
    """The cables from each switch to each of its parents."""
    bundles = dict.fromkeys(switches, 1)
    if not ratios:
        return bundles
    parents = Counter(child for switch in switches.values() for child in switch.switches)
    level: dict[str, int] = {}
    for name in order:
        switch = switches[name]
        level[name] = max((level[child] + 1 for child in switch.switches), default=0)
        if parents[name]:
            below = len(access[name]) + sum(bundles[child] for child in switch.switches)
            ratio = ratios[level[name]] if level[name] < len(ratios) else 1
            exact = min(below / ratio / parents[name], 1e18)
            bundles[name] = max(1, math.ceil(exact - 1e-9))
    if len(ratios) > max(1, *level.values()):
        raise ScenarioError(
            f"{count(len(ratios), 'ratio')} will not fit a file with {count(max(level.values()), 'level')} "
            "of switches below the top. Give at most one for each.",
            "oversubscription",
        )
    return bundles


def _named(fabric: Fabric, hosts: Mapping[str, Sequence[int]], switches: list[str]) -> Fabric:
    standard, n = fabric.nodes.ids.tolist(), fabric.n_endpoints
    labels = standard[:n] + switches
    if len(set(labels)) < len(labels):
        labels = standard
    theirs = {*hosts, *switches}
    aliases = [(host, nics[0]) for host, nics in hosts.items()] + list(
        zip(switches, range(n, len(labels)), strict=True)
    )
    aliases += [(name, node) for node, name in enumerate(standard) if name not in theirs]
    descriptions = [host for host, nics in hosts.items() for _ in nics] + switches
    names = [
        f"{host} nic{nic}" if len(nics) > 1 else host
        for host, nics in hosts.items()
        for nic in range(len(nics))
    ]
    fabric = replace(fabric, nodes=replace(fabric.nodes, labels=labels))
    return with_aliases(fabric, aliases, descriptions, names + switches)


def _roots(path: Path, switches: dict[str, Switch]) -> Iterator[Note]:
    children = {child for switch in switches.values() for child in switch.switches}
    roots = [name for name, switch in switches.items() if name not in children and not switch.is_block]
    if len(roots) > 1:
        yield Note(
            "several-roots",
            f"{path.name} has {count(len(roots), 'switch')} with no parent ({listed(roots, 5)}). "
            "Nodes can talk only where switches join them."
            " Add a switch above them if they are joined.",
        )
