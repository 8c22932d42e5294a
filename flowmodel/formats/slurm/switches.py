"""The switches or blocks that ``topology.conf`` or ``topology.yaml`` defines."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from flowmodel.errors import Key, ScenarioError, check_choice, suggestion
from flowmodel.fabric.hostlist import MOST_NAMES, expand
from flowmodel.formats.common.text import place, read_text
from flowmodel.formats.common.words import Cursor
from flowmodel.formats.common.yaml_text import parse_yaml
from flowmodel.notes import Note
from flowmodel.wording import listed

YAML_SIGN = r"^\s*-\s*[{\s]*topology\s*:"
_KEYS = ("SwitchName", "Switches", "Nodes", "LinkSpeed", "BlockName", "BlockSizes")
_SPACE_IN_A_SETTING = re.compile(r" ?([=,]) ?")
_YAML_KINDS = {
    "tree": ("switches", {"switch": "SwitchName", "children": "Switches", "nodes": "Nodes"}),
    "block": ("blocks", {"block": "BlockName", "nodes": "Nodes"}),
}
"""The list that each kind of topology has, and what ``topology.conf`` calls the keys of its entries."""


@dataclass(frozen=True)
class Switch:
    nodes: list[str]
    switches: list[str]
    line: int | None = None
    is_block: bool = False


class Definitions(NamedTuple):
    switches: dict[str, Switch]
    blocks: dict[str, Switch]
    """Those of another topology in the file, which group the nodes of a tree."""
    notes: list[Note]


def read_switches(path: Path, topology: str | None) -> Definitions:
    """``topology`` chooses among those of a ``topology.yaml``."""
    if re.search(YAML_SIGN, text := read_text(path), re.M):
        return _from_yaml(path, text, topology)
    if topology is not None:
        raise ScenarioError(
            f"{path.name} is no topology.yaml, so it has only one topology. Remove this key.", "topology"
        )
    with Cursor(path) as cursor:
        return Definitions(_switches(map(_settings, _joined(cursor.lines())), cursor), {}, [])


def _from_yaml(path: Path, text: str, chosen: str | None) -> Definitions:
    data, lines = parse_yaml(text, place(path))
    if not isinstance(data, list) or not all(
        isinstance(entry, dict) and "topology" in entry for entry in data
    ):
        raise ScenarioError(
            "this is not a list of topologies. Begin each with '- topology: NAME'.", place=place(path)
        )
    names = [str(entry["topology"]) for entry in data]
    kinds = {at: kind for at, entry in enumerate(data) for kind in _YAML_KINDS if entry.get(kind)}
    if chosen is not None:
        check_choice(chosen, names, "topology")
    defaults = [
        at for at, entry in enumerate(data) if str(entry.get("cluster_default")).lower() in ("true", "yes")
    ]
    at = (
        names.index(chosen)
        if chosen is not None
        else next(iter([*filter(kinds.get, defaults[:1]), *kinds, 0]))
    )
    if at not in kinds:
        raise ScenarioError(
            f"the topology {names[at]!r} is neither a tree nor blocks, and flat, ring and torus3d are not read."
            + f" Set 'topology' to one of {listed([names[other] for other in kinds], 8)}." * bool(kinds),
            place=place(path, lines[at,]),
        )

    def switches(at: int) -> dict[str, Switch]:
        with Cursor(path, lines[at,]) as cursor:
            return _switches(_entries(data[at][kinds[at]], (at, kinds[at]), lines, cursor), cursor)

    own, blocks, text = (
        switches(at),
        dict[str, Switch](),
        f"Of the topologies {listed(names, 8)} in {path.name}, {names[at]} is used",
    )
    nodes = {node for switch in own.values() for node in switch.nodes}
    for other in (other for other in kinds if (kinds[at], kinds[other]) == ("tree", "block") and not blocks):
        found = switches(other)
        if {node for block in found.values() for node in block.nodes} <= nodes:
            blocks, text = found, f"{text}, and the blocks of {names[other]} put any trays in racks"
    note = Note("slurm-topology", f"{text}.", "fabric.topology", about="method")
    return Definitions(own, blocks, [note] * (len(names) > 1))


def _entries(topology: Any, key: Key, lines: dict[Key, int], cursor: Cursor) -> Iterator[dict[str, str]]:
    """Each switch or block, with the keys that ``topology.conf`` would give it."""
    name, keys = _YAML_KINDS[str(key[-1])]
    entries = topology.get(name) if isinstance(topology, dict) else None
    if not isinstance(entries, list):
        raise ScenarioError(f"the {key[-1]} has no list of {name}. Add '{name}:' under it.")
    for at, entry in enumerate(entries):
        cursor.line, own = lines[*key, name, at], next(iter(keys))
        if not isinstance(entry, dict) or entry.get(own) is None:
            raise ScenarioError(f"the entry names no {own}. Begin it with '- {own}: NAME'.")
        for given in entry:
            check_choice(given, keys)
        values = {keys[given]: value for given, value in entry.items() if value is not None}
        yield {
            given: "".join((",".join(map(str, value)) if isinstance(value, list) else str(value)).split())
            for given, value in values.items()
        }


def _switches(entries: Iterable[dict[str, str]], cursor: Cursor) -> dict[str, Switch]:
    switches: dict[str, Switch] = {}
    room, block_of = MOST_NAMES, dict[str, str]()
    for settings in entries:
        if settings.keys() == {"BlockSizes"}:
            continue
        name = settings.get("SwitchName") or settings.get("BlockName")
        if not name:
            raise ScenarioError("the line names no switch. Begin it with SwitchName=NAME or BlockName=NAME.")
        if name in switches:
            raise ScenarioError(f"{name!r} is defined on line {switches[name].line} too. Keep one.")
        below = []
        for key in ("Nodes", "Switches"):
            names = expand(settings.get(key, ""), room)
            room -= len(names)
            below.append(list(dict.fromkeys(names)))
        switches[name] = Switch(below[0], below[1], cursor.line, "BlockName" in settings)
        if switches[name].is_block != next(iter(switches.values())).is_block or (
            switches[name].is_block and settings.keys() & {"SwitchName", "Switches"}
        ):
            raise ScenarioError(
                "Slurm reads either switches or blocks, and this file has both. Keep one kind."
            )
        for node in below[0] * switches[name].is_block:
            if block_of.setdefault(node, name) != name:
                raise ScenarioError(f"{node!r} is in the block {block_of[node]!r} too. List it in one.")
    if not any(switch.nodes for switch in switches.values()):
        raise ScenarioError("no line lists any nodes. Add one such as 'SwitchName=s0 Nodes=n[1-8]'.")
    return switches


def _joined(lines: Iterator[str]) -> Iterator[str]:
    """Lines, with those that end in a backslash joined to the next."""
    parts = []
    for line in lines:
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield "".join(parts)
            parts = []
    if parts:
        raise ScenarioError("the last line ends in a backslash. Add the line that continues it.")


def _settings(line: str) -> dict[str, str]:
    settings = {}
    for word in _SPACE_IN_A_SETTING.sub(r"\1", " ".join(line.split())).split():
        given, equals, value = word.partition("=")
        key = next((key for key in _KEYS if key.lower() == given.lower()), None)
        if key is None or not equals:
            raise ScenarioError(
                f"{word[:60]!r} is not KEY=VALUE with one of {', '.join(_KEYS)}."
                f"{suggestion(given[:60], _KEYS)} Rings and Include are not read: give a "
                "tree or blocks, in one file."
            )
        if key in settings:
            raise ScenarioError(f"{key} is given twice. Put each switch on a line of its own.")
        settings[key] = value.strip('"')
    return settings
