"""The ``.topo`` files of htsim, which describe a fat tree of two or three tiers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from flowmodel.errors import ScenarioError, suggestion
from flowmodel.fabric.cabling import Cabling
from flowmodel.fabric.graph import Fabric
from flowmodel.formats.common.words import Cursor, whole
from flowmodel.notes import Note
from flowmodel.units import GBPS

_HEADER_KEYS = ("Nodes", "Tiers", "Podsize")
_TIER_KEYS = (
    *("Downlink_speed_Gbps", "Downlink_Latency_ns", "Radix_Down", "Radix_Up", "Oversubscribed", "Bundle"),
    *("Switch_Latency_ns", "Queue_Down", "Queue_Up"),
)
_KEYS = {key.lower(): key for key in (*_HEADER_KEYS, "Tier", *_TIER_KEYS)}
_MAY_BE_ZERO = ("Tier", "Downlink_Latency_ns", "Switch_Latency_ns")
Block = dict[str, int]


@dataclass(frozen=True)
class Tier:
    """A tier of switches and the cables below it. A radix counts every cable of a bundle."""

    down: int
    up: int
    bundle: int
    speed: float
    delay: float


@dataclass(frozen=True)
class Tree:
    hosts: int
    pod_size: int
    tiers: tuple[Tier, ...]

    def build(self) -> Fabric:
        """Cable it as htsim does."""
        leaf, spine = self.tiers[:2]
        pods, width = self.hosts // self.pod_size, leaf.up // spine.bundle
        plan = Cabling(leaf.speed, leaf.delay)
        hosts = plan.endpoints(self.hosts)
        leaves = plan.switches("leaf", self.hosts // leaf.down)
        spines = plan.switches("spine", pods * width)
        plan.connect(hosts, leaves.repeat(leaf.down))
        _connect(plan, leaves.reshape(pods, -1, 1), spines.reshape(pods, 1, width), spine)
        for core in self.tiers[2:]:
            cores = plan.switches("core", width * spine.up // core.bundle)
            _connect(plan, spines.reshape(pods, width, 1), cores.reshape(-1, width).T, core)
        return plan.fabric()

    def oversubscription(self) -> list[float]:
        """Downward over upward bandwidth, for each tier but the top."""
        pairs = zip(self.tiers, self.tiers[1:], strict=False)
        return [tier.down * tier.speed / (tier.up * above.speed) for tier, above in pairs]


def _connect(plan: Cabling, below: np.ndarray, above: np.ndarray, tier: Tier) -> None:
    plan.connect(below, above, parallel=tier.bundle, speed=tier.speed, delay=tier.delay)


def read_htsim_topology(path: Path, speed: float, delay: float) -> Fabric:
    with Cursor(path) as cursor:
        header, blocks = _blocks(cursor.lines())
        tiers = tuple(_tier(blocks, level, speed, delay) for level in range(len(blocks)))
        tree = Tree(header["Nodes"], header["Podsize"], tiers)
        _check_sizes(tree)
        fabric = tree.build()
    assumptions = []
    if any(block.get("Switch_Latency_ns") for block in blocks):
        assumptions.append(
            Note(
                "switch-latency",
                "Half of each switch's latency is added to the delay of each of its cables.",
                about="method",
            )
        )
    keys = {"speed": "Downlink_speed_Gbps", "delay": "Downlink_Latency_ns"}
    stated = frozenset(key for key, word in keys.items() if all(word in block for block in blocks))
    return replace(fabric, stated=stated).with_notes(assumptions, _warnings(path, tree, blocks))


def _blocks(lines: Iterator[str]) -> tuple[Block, list[Block]]:
    """The header, and the keywords of each tier."""
    header: Block = {}
    tiers: dict[int, Block] = {}
    current = None
    for line in lines:
        word, given, *_ = *line.split(), ""
        if (key := _KEYS.get(word.lower())) is None:
            known = list(_KEYS.values())
            raise ScenarioError(
                f"unknown keyword {word[:40]!r}.{suggestion(word[:40], known)} Use {', '.join(known)}."
            )
        value = whole(given, key, least=0 if key in _MAY_BE_ZERO else 1)
        if key == "Tier":
            current = tiers.setdefault(value, {})
            continue
        if (block := header if key in _HEADER_KEYS else current) is None:
            raise ScenarioError(f"{key} belongs to a tier. Put it after a line such as 'Tier 0'.")
        if block.setdefault(key, value) != value:
            raise ScenarioError(f"{key} is {value} here and {block[key]} above. Keep one.")
    for key in _HEADER_KEYS:
        _required(header, key, "the file")
    if header["Tiers"] not in (2, 3) or sorted(tiers) != list(range(header["Tiers"])):
        raise ScenarioError(
            f"Tiers is {header['Tiers']} and the file describes the tiers {sorted(tiers)[:9]}. "
            "Give 'Tiers 2' with tiers 0 and 1, or 'Tiers 3' with tiers 0, 1 and 2."
        )
    return header, [tiers[level] for level in sorted(tiers)]


def _required(block: Block, key: str, where: str) -> int:
    if key not in block:
        raise ScenarioError(f"{where} has no {key}. Add a line such as '{key} 2'.")
    return block[key]


def _tier(blocks: list[Block], level: int, speed: float, delay: float) -> Tier:
    block, where = blocks[level], f"tier {level}"
    # A path crosses two cables of every switch that it passes, so each takes half of the switch's latency.
    switching = sum(end.get("Switch_Latency_ns", 0) for end in blocks[max(level - 1, 0) : level + 1]) / 2e9
    return Tier(
        down=_required(block, "Radix_Down", where),
        up=_required(block, "Radix_Up", where) if level + 1 < len(blocks) else 0,
        bundle=block.get("Bundle", 1),
        speed=block["Downlink_speed_Gbps"] * GBPS if "Downlink_speed_Gbps" in block else speed,
        delay=switching + (block["Downlink_Latency_ns"] / 1e9 if "Downlink_Latency_ns" in block else delay),
    )


def _check_sizes(tree: Tree) -> None:
    leaf = tree.tiers[0]
    if leaf.bundle != 1:
        raise ScenarioError(f"tier 0 has Bundle {leaf.bundle}, but a host has one cable. Use 'Bundle 1'.")
    if len(tree.tiers) == 2 and tree.pod_size != tree.hosts:
        raise ScenarioError(
            f"Podsize is {tree.pod_size}, but two tiers make one pod. Use 'Podsize {tree.hosts}'."
        )
    pods = _exactly(tree.hosts, "Nodes", tree.pod_size, "Podsize")
    leaves = _exactly(tree.pod_size, "Podsize", leaf.down, "Radix_Down of tier 0")
    for level, tier in enumerate(tree.tiers[1:], 1):
        _exactly(
            tree.tiers[level - 1].up, f"Radix_Up of tier {level - 1}", tier.bundle, f"Bundle of tier {level}"
        )
        below, noun = (leaves, "leaves of a pod") if level == 1 else (pods, "pods")
        if tier.down != below * tier.bundle:
            raise ScenarioError(
                f"tier {level} has Radix_Down {tier.down}, but each of its switches has a bundle of "
                f"{tier.bundle} to each of the {below} {noun}. Use 'Radix_Down {below * tier.bundle}'."
            )


def _exactly(total: int, total_name: str, part: int, part_name: str) -> int:
    if total % part:
        raise ScenarioError(
            f"{total_name} is {total} and {part_name} is {part}. Make the first a multiple of the second."
        )
    return total // part


def _warnings(path: Path, tree: Tree, blocks: list[Block]) -> Iterator[Note]:
    for level, ratio in enumerate(tree.oversubscription()):
        if not np.isclose(stated := blocks[level].get("Oversubscribed", 1), ratio):
            yield Note(
                "stated-oversubscription",
                f"Tier {level} of {path.name} has Oversubscribed {stated}, but its radixes and speeds give "
                f"{ratio:.4g}, which is used. htsim would refuse the file."
                " Make the two agree.",
            )
    if any(key.startswith("Queue") for block in blocks for key in block):
        yield Note(
            "unread-queue-sizes",
            f"The queue sizes in {path.name} are not used. Set buffers under 'switches'.",
        )
