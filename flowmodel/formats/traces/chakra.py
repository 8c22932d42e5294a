"""Chakra execution traces: one file for each rank, named ``NAME.RANK.et``."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flowmodel.errors import ScenarioError
from flowmodel.fabric.servers.spec import Gpu
from flowmodel.formats.common.messages import Message
from flowmodel.formats.common.schedule import Collective, Schedule, Step
from flowmodel.formats.common.text import place
from flowmodel.formats.traces.chakra_calls import arguments, callers, process_groups
from flowmodel.formats.traces.chakra_nodes import COLLECTIVE, COMPUTE, RECEIVE, SEND, Node, read_nodes
from flowmodel.notes import Note
from flowmodel.units import Rate
from flowmodel.wording import count
from flowmodel.workload.training.accelerator import GPUS

_KINDS = (
    *("all-reduce", "reduce", "all-gather", "gather", "scatter", "broadcast", "all-to-all"),
    *("reduce-scatter", "reduce-scatter", "barrier"),
)
"""By ``comm_type``."""
_ROOT = {"broadcast": "comm_src", "scatter": "comm_src", "reduce": "comm_dst", "gather": "comm_dst"}
_ABOUT_TRAFFIC = re.compile(r"^comm_|^pg_|rank|root|group|peer|split|involve|npus")
_UNDERSTOOD = {
    *("comm_type", "comm_size", "comm_src", "comm_dst", "comm_tag", "comm_priority", "comm_group"),
    *("pg_name", "pg_desc", "involved_dim"),
}
_FILE = re.compile(r"(.*[._])([0-9]{1,9})(\.et(?:\.gz)?)")


def rank_files(path: Path) -> dict[int, Path]:
    """The files beside ``path`` whose names differ from its own only in the rank."""
    own = _FILE.fullmatch(path.name)
    found = ((_FILE.fullmatch(other.name), other) for other in path.parent.iterdir())
    return {
        int(match[2]): other
        for match, other in found
        if own and match and match.group(1, 3) == own.group(1, 3)
    }


def read_chakra(path: Path, n_ranks: int | None = None, gpu: Gpu | None = None) -> Schedule:
    """``path`` is any one rank's file. If it is the only one, it stands for ``n_ranks``."""
    files = rank_files(path)
    if not files:
        raise ScenarioError(
            "the name gives no rank. Name the files NAME.0.et, NAME.1.et, ...", place=place(path)
        )
    files = files if len(files) > 1 else {0: path}
    trace = _Trace(len(files), n_ranks if len(files) == 1 and n_ranks else len(files), gpu)
    for rank in range(len(files)):
        if rank not in files:
            message = f"there is no file for rank {rank} beside it, though there is for {max(files)}. Add it."
            raise ScenarioError(message, place=place(path))
        trace.add_rank(rank, files[rank])
    return trace.finish(path)


class _Group(NamedTuple):
    name: str
    ranks: tuple[int, ...] | None
    """None if the trace does not say, so that they are those that call it."""


@dataclass
class _Call:
    """One collective, as its ranks have described it so far."""

    step: int
    kind: str
    root: int | None
    sizes: dict[int, int] = field(default_factory=dict)
    splits: dict[int, list[int]] = field(default_factory=dict)


class _Trace:
    def __init__(self, n_files: int, n_ranks: int, gpu: Gpu | None) -> None:
        self._n_files, self._everyone, self._gpu = n_files, tuple(range(n_ranks)), gpu
        self._schedule = Schedule()
        self._calls: defaultdict[_Group, list[_Call]] = defaultdict(list)
        self._made: Counter[tuple[_Group, int]] = Counter()
        """How many collectives each rank has called in each group."""
        self._channels: dict[_Group, int] = {}
        self._notes: dict[Note, None] = {}
        self._nodes: dict[int, Node] = {}
        self._declared: dict[str, list[int] | int] = {}

    def add_rank(self, rank: int, path: Path) -> None:
        nodes, steps = sorted(read_nodes(path), key=lambda node: node.id), dict[int, int]()
        self._nodes, self._declared = {node.id: node for node in nodes}, {}
        try:
            for node in nodes:
                self._declared |= process_groups(node)
            for node in nodes:
                if node.id in steps:
                    raise ScenarioError("two nodes have this id. Give each its own.")
                steps[node.id] = self._add(
                    rank, node, Step(f"{rank}:{node.id}", f"{path.name}, node {node.id}")
                )
            for node in nodes:
                if missing := [other for other in node.waits_for if other not in steps]:
                    raise ScenarioError(
                        f"it waits for node {missing[0]}, which the file lacks. Give the whole trace."
                    )
                self._schedule.edges += [(steps[other], steps[node.id]) for other in node.waits_for]
        except ScenarioError as error:
            raise ScenarioError(error.message, place=f"{path.name}, node {node.id}") from None
        self._schedule.edges += [(steps[a], steps[b]) for a, b in _stream_order(nodes, path)]

    def _add(self, rank: int, node: Node, step: Step) -> int:
        on_cpu = bool(node.attributes.get("is_cpu_op"))
        # A CPU operator that only launches a kernel may have the kernel's type, but has no size.
        if node.type not in (SEND, RECEIVE, COLLECTIVE) or (on_cpu and "comm_size" not in node.attributes):
            step.duration = node.duration_us / 1e6 or self._roofline(node)
            if step.duration and _stream(node) is None:
                step.resource = (rank, on_cpu, node.type == COMPUTE)
            return self._schedule.add(step)
        above = callers(node, self._nodes)
        group = self._group(rank, node)
        if node.attributes.get("comm_priority"):
            self._notes[
                Note(
                    "trace-priority",
                    "The trace's comm_priority has no effect: collectives share links evenly.",
                )
            ] = None
        if node.type == COLLECTIVE:
            return self._collective(rank, node, step, group, above)
        return self._message(rank, node, step, group, arguments(above))

    def _roofline(self, node: Node) -> float:
        """The time of a node that states its work in place of a duration."""
        operations, n_bytes = _number(node, "num_ops", 0), _number(node, "tensor_size", 0)
        if not (operations or n_bytes):
            return 0.0
        if node.type != COMPUTE:
            raise ScenarioError(
                "this memory node has no duration, and remote memory is not modelled. Give it one."
            )
        if not ((gpu := self._gpu) and gpu.tflops and gpu.name in GPUS):
            raise ScenarioError(
                "this node states its work but no duration, and the scenario has no known GPU to time it on. "
                "Give a preset as 'server', or record the durations."
            )
        text = f"Nodes with work but no duration run at the {gpu.name}'s peak, as a roofline."
        self._notes[Note("roofline", text, about="compute")] = None
        return max(operations / gpu.tflops / 1e12, n_bytes / Rate(GPUS[gpu.name]["memory_bandwidth"]))

    def _group(self, rank: int, node: Node) -> _Group:
        given = node.attributes
        if odd := [name for name in given.keys() - _UNDERSTOOD if _ABOUT_TRAFFIC.search(name)]:
            raise ScenarioError(
                f"the attribute {min(odd)[:60]!r} may choose ranks or change the traffic, and is not part of "
                "Chakra. Name each group with pg_name, and remove it."
            )
        dimensions = given.get("involved_dim", ())
        if not (isinstance(dimensions, tuple) and all(dimensions)):
            raise ScenarioError(
                "involved_dim keeps this to some dimensions of an ASTRA-sim network, whose sizes the trace "
                "does not give. Name each group with pg_name in its place."
            )
        name = given.get("pg_name", "")
        name = given.get("comm_group", "") if name == "" else name
        if not isinstance(name, int | str):
            raise ScenarioError("pg_name or comm_group is not one name or number. Give each group one.")
        name = str(name)
        parts = [ranks for ranks in self._declared.values() if isinstance(ranks, list)]
        if not name and node.inputs and any(1 < len(ranks) < self._n_files for ranks in parts):
            raise ScenarioError(
                "the job has several process groups, but this kernel has no pg_name. Record it with a PyTorch "
                "whose profiler names the group of each collective."
            )
        whole = [size for size in self._declared.values() if isinstance(size, int)]
        n_traced = max([*whole, *(max(ranks) + 1 for ranks in parts)], default=0)
        declared = self._declared.get(name, None if name and (name != "0" or self._n_files > 1) else 0)
        if self._n_files == 1 and (isinstance(declared, int) or declared == list(range(n_traced))):
            if len(self._everyone) == 1 and n_traced != 1:
                raise ScenarioError(
                    "this rank communicates, but its file is the only one. Put the other ranks' files beside "
                    f"it, or let it stand for them all with a count such as 'ranks: {n_traced or 8}'."
                )
            return _Group(name, self._everyone)
        if n_traced > self._n_files:
            raise ScenarioError(
                f"the job had {n_traced:,} ranks, but there is a file for only {self._n_files:,}. Add the others."
            )
        if not isinstance(declared, list):
            return _Group(name, None if declared is None else self._everyone)
        if rank not in declared or min(declared) < 0 or len(set(declared)) < len(declared):
            raise ScenarioError(
                f"the process group {name[:60]!r} is declared with other ranks. Give traces of one run."
            )
        return _Group(name, tuple(declared))

    def _named_rank(self, node: Node, attribute: str, group: _Group, in_group: Any) -> int | None:
        """The rank that an attribute names, or else PyTorch's call, which counts within the group."""
        if attribute in node.attributes:
            return _number(node, attribute)
        ranks = group.ranks or (self._everyone if group.name == "0" else ())
        return ranks[in_group] if isinstance(in_group, int) and 0 <= in_group < len(ranks) else None

    def _message(self, rank: int, node: Node, step: Step, group: _Group, call: dict[str, Any]) -> int:
        own, other = ("src", "dst") if node.type == SEND else ("dst", "src")
        peer = self._named_rank(node, f"comm_{other}", group, call.get(other))
        if peer is None:
            raise ScenarioError(
                f"{node.name[:60]!r} has no comm_{other}, which Chakra's converter does not write, and no c10d "
                "call above it names a rank of a known process group. Add that attribute."
            )
        if peer >= self._n_files or self._n_files < len(self._everyone):
            raise ScenarioError(
                f"it names rank {peer}, but sends and receives need a file for every rank. Add them."
            )
        if node.attributes.get(f"comm_{own}", rank) != rank:
            raise ScenarioError(
                f"its comm_{own} is not {rank}, whose file this is. Move it to that rank's file."
            )
        tag = _number(node, "comm_tag", 0)
        if f"comm_{other}" not in node.attributes:  # NCCL has no tags, and matches within a group.
            tag = self._channels.setdefault(group, -2 - len(self._channels))
        index = self._schedule.add(step)
        if node.type == SEND:
            step.src, step.dst, step.size = rank, peer, _number(node, "comm_size")
            self._schedule.sends[index] = Message(rank, peer, tag)
        else:
            self._schedule.receives[index] = Message(peer, rank, tag)
        return index

    def _collective(self, rank: int, node: Node, step: Step, group: _Group, above: list[Node]) -> int:
        """The n-th collective that each rank calls in a process group is one step for them all."""
        if (code := _number(node, "comm_type")) >= len(_KINDS):
            raise ScenarioError(
                f"Chakra has no collective with comm_type {code}. Use 0 to {len(_KINDS) - 1}."
            )
        kind, given = _KINDS[code], arguments(above)
        is_all_to_all = any("alltoall" in op.name.replace("_", "") for op in above)
        if "SendRecv" in node.name and above and not is_all_to_all:
            raise ScenarioError(
                "this kernel is a batch of sends and receives, which Chakra's converter calls an all-to-all "
                "and gives no peers. Record the job with single sends and receives."
            )
        root = self._named_rank(node, _ROOT[kind], group, given.get("root_rank")) if kind in _ROOT else None
        calls, turn = self._calls[group], self._made[group, rank]
        self._made[group, rank] += 1
        if turn == len(calls):
            calls.append(_Call(self._schedule.add(Step(step.name, step.place, resource=group)), kind, root))
        call = calls[turn]
        shared = self._schedule.steps[call.step]
        if (kind, root) != (call.kind, call.root):
            what = call.kind + " with another root" * (kind == call.kind)
            raise ScenarioError(f"this {kind} meets the {what} of {shared.place}. Give traces of one run.")
        call.sizes[rank] = 0 if kind == "barrier" else _number(node, "comm_size")
        if splits := given.get("input_split_sizes"):
            if not (isinstance(splits, list) and all(isinstance(n, int) and 0 <= n < 2**63 for n in splits)):
                raise ScenarioError("its input_split_sizes are not counts. Convert the trace again.")
            call.splits[rank] = splits
        return call.step

    def finish(self, path: Path) -> Schedule:
        schedule, n_ranks = self._schedule, len(self._everyone)
        for group, calls in self._calls.items():
            ranks = group.ranks or tuple(calls[0].sizes)
            for call in calls:
                step = schedule.steps[call.step]
                try:
                    step.size, step.collective = self._traffic(call, group, ranks)
                except ScenarioError as error:
                    raise ScenarioError(error.message, place=step.place) from None
        ranks_are = (
            f"The trace has {count(n_ranks, 'rank')}, one for each file named like {path.name}."
            if n_ranks == self._n_files
            else f"{path.name} stands for each of {n_ranks:,} ranks."
        )
        model = (
            f"{ranks_are} Nodes wait for their data_deps. A rank's CPU and each of its GPU's streams compute one node "
            "at a time, for as long as the trace says; the network sets the time of everything that is sent."
        )
        schedule.assumptions += [Note("trace-model", model, about="method"), *self._notes]
        return schedule

    def _traffic(self, call: _Call, group: _Group, ranks: tuple[int, ...]) -> tuple[float, Collective | None]:
        """A collective's whole size, and who sends what. ``comm_size`` is what one rank puts in."""
        kind, n = call.kind, len(ranks)
        if lagging := [rank for rank in ranks[: self._n_files] if rank not in call.sizes]:
            raise ScenarioError(
                f"rank {lagging[0]} never joins this collective. Give whole traces of one run."
            )
        sizes = np.array([call.sizes.get(rank, call.sizes.get(0)) for rank in ranks], float)
        if n == 1 and group.ranks is None and sizes.any():
            raise ScenarioError(
                f"no other file calls the process group {group.name[:60]!r}, so nothing would be sent. "
                "Add the files of its other ranks."
            )
        if n == 1 or not sizes.any():
            return 0, None
        if call.root is None and kind in _ROOT:
            self._notes[
                Note(
                    "default-root",
                    f"The trace names no root for its {kind}, so that is the group's first rank.",
                    about="method",
                )
            ] = None
        elif call.root is not None and call.root not in ranks:
            raise ScenarioError(f"the root, rank {call.root}, is not in the group. Give traces of one run.")
        root = 0 if call.root is None else ranks.index(call.root)
        is_even = sizes.min() == sizes.max() and all(len(set(split)) == 1 for split in call.splits.values())
        if kind in ("gather", "scatter"):
            each, hub = np.arange(n), np.full(n, root)
            pairs = (each, hub, sizes) if kind == "gather" else (hub, each, np.full(n, sizes[root] / n))
        elif kind == "all-to-all" and not is_even:
            splits = [call.splits.get(rank, [1] * n) for rank in ranks]
            if n > self._n_files or any(len(split) != n for split in splits):
                raise ScenarioError(
                    "this all-to-all is uneven, so it needs a file for each of its ranks. Add them."
                )
            parts = np.array(splits, float)
            sent = sizes[:, None] * parts / np.maximum(parts.sum(axis=1, keepdims=True), 1)
            pairs = (np.arange(n).repeat(n), np.tile(np.arange(n), n), sent.ravel())
        elif is_even or kind == "broadcast":
            size = sizes.max() * (n if kind == "all-gather" else 1)
            return size, Collective(kind, ranks[root:] + ranks[:root])
        else:
            raise ScenarioError(
                f"the ranks give this {kind} {sizes.min():,.0f} to {sizes.max():,.0f} bytes, so they cannot be "
                "in one call. Give traces of one run, with a pg_name for each group."
            )
        moves = (pairs[0] != pairs[1]) & (pairs[2] > 0)
        src, dst, sent = (column[moves] for column in pairs)
        if not src.size:
            return 0, None
        size = max(np.bincount(end, sent).max() for end in (src, dst))
        return size, Collective(kind, ranks, (src, dst, sent / size))


def _stream(node: Node) -> Hashable:
    return None if node.attributes.get("is_cpu_op") else node.attributes.get("stream")


def _stream_order(nodes: list[Node], path: Path) -> list[tuple[int, int]]:
    """The ids of kernels that follow one another on a stream, found by replaying the rank as it was recorded."""
    if all(_stream(node) is None for node in nodes):
        return []
    index, replay = {node.id: n for n, node in enumerate(nodes)}, Schedule()
    for node in nodes:
        step = Step(
            node.name[:60], f"{path.name}, node {node.id}", duration=node.duration_us, resource=_stream(node)
        )
        replay.edges += [(index[other], len(replay.steps)) for other in node.waits_for]
        replay.add(step)
    return [(nodes[before].id, nodes[after].id) for before, after in replay.turns(1)]


def _number(node: Node, name: str, default: int | None = None) -> int:
    value = node.attributes.get(name, default)
    if not isinstance(value, int) or value < 0:
        raise ScenarioError(f"{node.name[:60]!r} has no {name} that is a whole number of 0 or more. Add one.")
    return value
