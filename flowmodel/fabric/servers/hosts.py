"""Which of a file's hosts are servers, or trays of a rack, and which trays share a rack."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from flowmodel.arrays import components
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.servers.attach import attach_servers
from flowmodel.fabric.servers.servers import MISSING
from flowmodel.fabric.servers.spec import Server
from flowmodel.notes import Note
from flowmodel.wording import count, listed

Hosts = Mapping[str, Sequence[int]]
"""Each host's adapters, in the order of its GPUs."""
Racks = Mapping[str, Sequence[str]]
"""Each rack's trays."""
_NUMBER = re.compile(r"([0-9]{1,18})")
_WORD = re.compile(r"[A-Za-z]{2,}")
_TRAY_LETTERS = re.compile(r"(?<=[0-9])[-_.]?[A-Za-z]*[-_.]?$")
"""What lies between a rack's number and a tray's, such as the ``-c`` of ``rack01-c07``."""


def attach_hosts(network: Fabric, spec: Server, hosts: Hosts, racks: Racks | None = None) -> Fabric:
    """The fabric with servers on these hosts. ``racks`` is for a file that says which trays belong together."""
    others = {} if spec.has_trays else spec.kind_of()
    if spec.nics is None and (usual := {name: own for name, own in hosts.items() if name not in others}):
        network, spec = _with_the_nics_found(network, spec, usual)
    every, hosts = hosts, {name: own for name, own in hosts.items() if name not in others}
    nics, trays_per_rack = spec.host_nics, spec.gpus // spec.host_gpus
    if trays_per_rack == 1:
        fewest, most = nics, np.inf
    else:  # A tray may have lost a NIC, or have some for storage. One that is further off is another machine.
        fewest, most = (1, np.inf) if racks else (nics // 2 + 1, 2 * nics - 1)
    fitting = {name: adapters for name, adapters in hosts.items() if fewest <= len(adapters) <= most}
    if not fitting:
        found = Counter(map(len, hosts.values())).most_common(1)[0][0] if hosts else 0
        raise ScenarioError(
            f"a host of this server has {nics} NICs, but most hosts have {count(found, 'adapter')} on this fabric. "
            f"Set 'nics: {max(found, 1) * trays_per_rack}', or group the adapters with 'mapping'."
        )
    if trays_per_rack > 1 and not racks and not spec.mapping:
        fitting = {name: fitting[name] for name in _named_like_trays(list(fitting), trays_per_rack)}
    slots = _in_their_slots(network, fitting, nics)
    if trays_per_rack == 1:
        if racks and spec.mapping:
            raise ScenarioError(
                "this server has no trays. Remove the column 'rack', or set 'host.gpus'.", "mapping"
            )
        slots |= _slots_of_others(network, spec, {name: every[name] for name in others})
        return attach_servers(network, spec, {name: slots[name] for name in every if name in slots})
    evidence = "the file lists them"
    if racks is None:
        racks, evidence = _racks_found(network, fitting, trays_per_rack)
    racks = _within_size(racks, trays_per_rack)
    note = Note(
        "trays",
        f"{len(slots):,} hosts are trays of {count(spec.host_gpus, 'GPU')}, in racks as {evidence}. "
        "To group them otherwise, give 'server.mapping' with a 'rack' column.",
        about="method",
    )
    servers = {rack: [slot for tray in trays for slot in slots[tray]] for rack, trays in racks.items()}
    in_order = [tray for trays in racks.values() for tray in trays]
    return attach_servers(network.with_notes([note]), spec, servers, in_order)


def _slots_of_others(network: Fabric, spec: Server, hosts: Hosts) -> dict[str, list[int]]:
    """A server of another kind has as many slots for each GPU as ``spec`` has, and its NICs are spread over them."""
    slots, kind_of = {}, spec.kind_of()
    for at, kind in enumerate(spec.kinds[1:]):
        own = {name: adapters for name, adapters in hosts.items() if kind_of[name] == at + 1}
        if (most := max(map(len, own.values()))) < kind.n_nics:
            message = f"such a server has {kind.n_nics} NICs, but these hosts have at most {most}. Set 'nics: {most}'."
            raise ScenarioError(message, "others", at)
        whole = {name: adapters for name, adapters in own.items() if len(adapters) >= kind.n_nics}
        gaps = [MISSING] * (kind.gpus * spec.n_nics // (spec.gpus * kind.n_nics) - 1)
        for name, adapters in _in_their_slots(network, whole, kind.n_nics).items():
            slots[name] = [slot for adapter in adapters for slot in (adapter, *gaps)]
    return slots


def _with_the_nics_found(network: Fabric, spec: Server, hosts: Hosts) -> tuple[Fabric, Server]:
    """A dump shows one fabric. If no host has a NIC per GPU on it, take the commonest number that GPUs can share."""
    found, gpus = Counter(map(len, hosts.values())), spec.host_gpus
    sharing = spec.pcie.nics_per_switch if spec.pcie else 1
    fitting = [n for n, _ in found.most_common() if not (gpus % n or n % sharing)]
    if max(found) >= gpus or not fitting:
        return network, spec
    nics = fitting[0]
    warning = Note(
        "fewer-nics",
        f"No host has {gpus} adapters on this fabric, so a {'server' if gpus == spec.gpus else 'tray'} is taken to "
        f"have {nics}, like {count(found[nics], 'host')} here. Set 'server.nics' to choose.",
    )
    return network.with_notes(warnings=[warning]), spec.model_copy(update={"nics": nics * spec.gpus // gpus})


def _in_their_slots(network: Fabric, hosts: Hosts, nics: int) -> dict[str, list[int]]:
    """``nics`` slots for each host: its fastest adapters, with gaps where its devices lack a full host's names."""
    rate, descriptions = network.line_rate.tolist(), network.nodes.descriptions

    def device(adapter: int) -> str:
        return descriptions[adapter].partition(" ")[2] if descriptions else ""

    full = Counter(tuple(map(device, adapters)) for adapters in hosts.values() if len(adapters) == nics)
    slots = {}
    for name, adapters in hosts.items():
        fastest = set(sorted(adapters, key=lambda adapter: -rate[adapter])[:nics])
        kept = [adapter for adapter in adapters if adapter in fastest]
        slots[name] = kept + [MISSING] * (nics - len(kept))
        if len(adapters) < nics and len(own := {device(a): a for a in adapters}) == len(adapters):
            usual = next((names for names, _ in full.most_common() if own.keys() < set(names)), None)
            slots[name] = [own.pop(each, MISSING) for each in usual] if usual else slots[name]
    return slots


def _named_like_trays(hosts: list[str], size: int) -> list[str]:
    """Beside many hosts with the same words in their names, a stray ``login1`` or ``ufm-02`` is no tray."""
    words = [tuple(_WORD.findall(host)) for host in hosts]
    uses = Counter(words)
    if max(uses.values()) <= max(size, len(hosts)) / 2:
        return hosts
    return [host for host, own in zip(hosts, words, strict=True) if uses[own] > size / 4]


def _racks_found(network: Fabric, trays: Hosts, size: int) -> tuple[Racks, str]:
    """By the trays' names or else their leaves, where those show groups of about a rack. Else by their numbers."""
    by_name, by_leaves = defaultdict(list), _by_leaves(network, trays)
    for tray, (stem, _) in _stems_and_numbers(list(trays)).items():
        by_name[stem].append(tray)
    named = {_TRAY_LETTERS.sub("", stem) or "rack": members for stem, members in by_name.items()}
    named = named if len(named) == len(by_name) else by_name
    if len(named) > 1 and size / 2 < max(map(len, named.values())) <= size:
        return named, "their names show"
    if size / 2 < max(map(len, by_leaves.values())) <= size:
        return by_leaves, "they share leaves"
    if len(named) * 2 <= len(trays) or len(trays) == 1:
        return named, f"their names show, {size} at a time by number"
    if max(map(len, by_leaves.values())) <= size:
        return by_leaves, "they share leaves"
    raise _unknown_racks(list(trays))


def _stems_and_numbers(names: Sequence[str]) -> dict[str, tuple[str, int]]:
    """Each name cut at the last number that differs among names of its pattern.

    >>> _stems_and_numbers(["r1-c08-ib0", "r1-c09-ib0", "login"])
    {'r1-c08-ib0': ('r1-c', 8), 'r1-c09-ib0': ('r1-c', 9), 'login': ('login', 0)}
    """
    parts = {name: _NUMBER.split(name) for name in names}
    alike = defaultdict(list)
    for name, pieces in parts.items():
        alike[len(pieces)].append(name)
    found = {name: (name, 0) for name in names}
    for length, members in alike.items():
        varying = [at for at in range(1, length, 2) if len({parts[name][at] for name in members}) > 1]
        if (at := varying[-1] if varying else length - 2) > 0:
            found |= {name: ("".join(parts[name][:at]), int(parts[name][at])) for name in members}
    return found


def _by_leaves(network: Fabric, trays: Hosts) -> dict[str, list[str]]:
    """The sets of trays that have leaves in common."""
    node, first = np.arange(network.n_nodes), [adapters[0] for adapters in trays.values()]
    every = np.concatenate(list(trays.values()))
    node[every] = np.repeat(first, list(map(len, trays.values())))
    links = np.flatnonzero(np.isin(network.tail, every))
    ends = node[network.tail[links]], network.head[links]
    part = components(node.size, *ends)
    groups = defaultdict(list)
    for tray, adapter in zip(trays, first, strict=True):
        groups[part[adapter]].append(tray)
    return {f"rack{number}": members for number, members in enumerate(groups.values())}


def _within_size(racks: Racks, size: int) -> Racks:
    """A group of more than ``size`` trays is cut by their numbers, so that a gap leaves its own rack short."""
    cut = defaultdict(list)
    for rack, trays in racks.items():
        if len(trays) <= size:
            cut[rack] = list(trays)
            continue
        found = _stems_and_numbers(trays)
        numbers = [number for _, number in found.values()]
        first, has_gaps = min(numbers), max(numbers) - min(numbers) >= len(trays)
        is_one_series = len(set(numbers)) == len(trays) and len({stem for stem, _ in found.values()}) == 1
        if not is_one_series or (has_gaps and first > size):
            raise _unknown_racks(trays)
        first = min(first, 1) if first <= size and (has_gaps or len(trays) % size) else first
        for number, tray in sorted(zip(numbers, trays, strict=True)):
            cut[f"{rack}.{(number - first) // size}"].append(tray)
    return cut


def _unknown_racks(trays: Sequence[str]) -> ScenarioError:
    return ScenarioError(
        f"neither names nor cables tell which of these {len(trays):,} trays share a rack: {listed(trays, 4)}. "
        "Give 'mapping', a CSV file with the columns adapter, server (the tray) and rack."
    )
