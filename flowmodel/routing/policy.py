"""What a routing policy is asked, and what it answers."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from flowmodel.arrays import BoolArray, FloatArray, IntArray, KeyArray, joined, offsets
from flowmodel.errors import ScenarioError, UnreachableError
from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.balancing.spec import BY_ENTROPY, IN_TURN
from flowmodel.notes import Note
from flowmodel.spec import Family
from flowmodel.transport.transport import Transport


class Pairs(NamedTuple):
    """Row ``row[i]`` of a demand has ``streams[i]`` streams that go as that from ``src[i]`` to ``dst[i]`` does."""

    row: IntArray
    src: IntArray
    dst: IntArray
    streams: FloatArray

    def take(self, which: BoolArray | slice) -> "Pairs":
        return Pairs(*(column[which] for column in self))


@dataclass(frozen=True, eq=False)
class Demand:
    """Streams, each between two different endpoints, and groups in which everyone sends to everyone."""

    src: IntArray
    dst: IntArray
    key: KeyArray
    """What a switch hashes. It derives from the seed, and differs between queue pairs."""
    size: FloatArray
    """Bytes, for the policies that follow load."""
    task: IntArray
    """The task of the workload that each stream belongs to."""
    groups: tuple[IntArray, ...] = ()
    group_size: FloatArray = field(default_factory=lambda: np.empty(0))
    """The bytes between each two members of each group."""
    group_task: IntArray = field(default_factory=lambda: np.empty(0, int))
    pilot: "Callable[[Paths], tuple[FloatArray, FloatArray]] | None" = None
    """Each task's start and finish in a rough run over the given paths. None if all are taken to run at once."""
    pinned: tuple[IntArray, csr_array] | None = None
    """The tasks that have paths of their own, and the bytes that each puts on each link."""
    pinned_load: FloatArray | None = None
    """The bytes that flows with paths of their own put on each link, if there are any. Such a link keeps
    a column to itself."""
    background: BoolArray | None = None
    """Which tasks are a constant load, served first, if any are. The ``size`` of those is per second."""
    lump: bool = True
    """Whether links may share a column. If not, column ``l`` is link ``l``."""
    loop_free: bool = False
    """Whether a stream's links must form no cycle, because an engine will follow them hop by hop."""
    via: IntArray | None = None
    """For each connection of NCCL's, the endpoint by whose NIC it leaves, on every port. Otherwise -1."""
    back_via: IntArray | None = None
    """For the ACKs of such connections, the endpoint by whose NIC they arrive."""
    group_pxn: tuple[bool, ...] = ()
    """Whether each group sends on its receivers' rails. None does by default."""

    @property
    def apart(self) -> BoolArray | None:
        """The links that must keep columns to themselves."""
        return None if self.pinned_load is None else self.pinned_load > 0

    @classmethod
    def between(cls, src: IntArray, dst: IntArray, key: KeyArray | None = None) -> "Demand":
        """A byte from each ``src`` to its ``dst``, all as one task."""
        key = np.zeros(src.size, np.uint64) if key is None else key
        return cls(src, dst, key, np.ones(src.size), np.zeros(src.size, int))

    @property
    def row_size(self) -> FloatArray:
        """``size`` and then ``group_size``. Likewise ``row_task``."""
        return np.concatenate([self.size, self.group_size])

    @property
    def row_task(self) -> IntArray:
        return np.concatenate([self.task, self.group_task])

    def members(self) -> tuple[IntArray, FloatArray]:
        """For each stream and then each member of each group, its row and the streams that it sends."""
        sizes = np.array([members.size for members in self.groups], int)
        row = np.append(np.arange(self.src.size), self.src.size + np.arange(sizes.size).repeat(sizes))
        return row, np.append(np.ones(self.src.size), (sizes - 1).repeat(sizes))

    def pairs(self, place: IntArray) -> "Pairs":
        """The streams, and for each group a pair for every two places. One member speaks for each place."""
        parts = [Pairs(np.arange(self.src.size), self.src, self.dst, np.ones(self.src.size))]
        for row, members in enumerate(self.groups, self.src.size):
            _, first, count = np.unique(place[members], return_index=True, return_counts=True)
            a, b = np.nonzero(~np.eye(first.size, dtype=bool))
            parts.append(
                Pairs(np.full(a.size, row), members[first[a]], members[first[b]], count[a] * count[b])
            )
        return joined(*parts)

    def places(self, place: IntArray) -> IntArray:
        """How many places each group has, which tells how many ``pairs`` it would be."""
        return np.array([np.unique(place[members]).size for members in self.groups], int)

    def only_groups(self) -> "Demand":
        """This demand without its streams."""
        return replace(
            self, **{name: getattr(self, name)[:0] for name in ("src", "dst", "key", "size", "task")}
        )


@dataclass(frozen=True, eq=False)
class Paths:
    """One row per stream and then one per group, over columns of links."""

    matrix: csr_array
    """The share of a stream that crosses each column. For a group, the sum over its ordered pairs."""
    delay: FloatArray
    """The delay of each row's longest path."""
    column: IntArray | None = None
    """Each link's column, where links that always carry equal loads were lumped."""
    assumptions: tuple[Note, ...] = ()
    warnings: tuple[Note, ...] = ()

    @classmethod
    def of_load(cls, load: FloatArray, delay: float, column: IntArray | None = None) -> "Paths":
        """One row, from what it puts on each column."""
        return cls(csr_array(load[None, :]), np.array([delay]), column)

    @classmethod
    def empty(cls, n_rows: int, n_links: int) -> "Paths":
        """Rows that cross no link."""
        return cls(csr_array((n_rows, n_links)), np.zeros(n_rows))

    @property
    def link_columns(self) -> IntArray:
        """Each link's column, whether or not any were lumped."""
        return np.arange(self.matrix.shape[1]) if self.column is None else self.column

    def take(self, which: IntArray) -> "Paths":
        return Paths(self.matrix[which], self.delay[which], self.column)

    def then(self, other: "Paths") -> "Paths":
        """Each row followed by the same row of ``other``."""
        return Paths(self.matrix + other.matrix, self.delay + other.delay, self.column)

    def replacing(self, which: IntArray, other: "Paths") -> "Paths":
        order = np.arange(self.delay.size)
        order[which] = self.delay.size + np.arange(which.size)
        return stacked([self, other]).take(order)

    def mixed(
        self, owner: IntArray, share: FloatArray, n_owners: int, row: IntArray | None = None
    ) -> "Paths":
        """For each owner, the sum of its rows times their shares. Term ``i`` is ``row[i]``, or else row ``i``."""
        used = np.flatnonzero(share)
        owner, row, delay = owner[used], used if row is None else row[used], np.zeros(n_owners)
        np.maximum.at(delay, owner, self.delay[row])
        matrix = csr_array((share[used], (owner, row)), (n_owners, self.delay.size)) @ self.matrix
        return replace(self, matrix=matrix, delay=delay)

    def per_link(self) -> csr_array:
        """The matrix with a column for every physical link."""
        return self.matrix if self.column is None else self.gathered(np.arange(self.column.size))

    def gathered(self, onto: IntArray) -> csr_array:
        """The same, with each link's load moved ``onto`` another."""
        column = self.link_columns
        share = 1 / np.bincount(column)[column]
        return self.matrix @ csr_array((share, (column, onto)), (self.matrix.shape[1], onto.size))


def stacked(parts: Sequence[Paths]) -> Paths:
    """The rows of all the parts, with the columns and the notes of the last."""
    matrix = vstack([part.matrix for part in parts], format="csr")
    return replace(parts[-1], matrix=matrix, delay=np.concatenate([part.delay for part in parts]))


def access_paths(fabric: Fabric, demand: Demand, uplink: IntArray) -> Paths:
    """What each row puts on its endpoints' own links. ``uplink`` is each endpoint's one link, or -1 for none."""
    (row, sent), n_rows = demand.members(), demand.src.size + len(demand.groups)
    src, dst = (uplink[np.concatenate([ends, *demand.groups])] for ends in (demand.src, demand.dst))
    links, starts = np.column_stack([src, dst ^ 1]), np.searchsorted(row, np.arange(n_rows + 1))
    has = links >= 0
    entries = sent.repeat(2)[has.ravel()], links[has], offsets(has.ravel())[2 * starts]
    delay = np.maximum.reduceat(fabric.delay[links] * has, starts[:-1]).sum(axis=1)
    return Paths(csr_array(entries, (n_rows, fabric.n_links)), delay)


def in_columns(matrix: csr_array, column: IntArray, width: int) -> csr_array:
    """The matrix with each of its columns moved to its place in ``column``."""
    return csr_array((matrix.data, column[matrix.indices], matrix.indptr), (matrix.shape[0], width))


class Policy(Family):
    """How traffic finds its way. A flow's own ``path`` overrides it."""

    hashes: ClassVar[bool] = False
    """Whether the luck of single streams matters, so that groups are listed pair by pair where affordable."""

    is_oblivious: ClassVar[bool] = False
    """Whether a stream's paths are the same whatever other streams there are, so that it can be routed apart."""

    schedules: ClassVar[bool] = False
    """Whether packets wait at their ingress for a grant from the egress."""

    engines: ClassVar[tuple[str, ...]] = ("flow", "ode", "packet")
    """The engines that can follow it."""

    @property
    def queue_pairs(self) -> int:
        """The equal parts, each with a key of its own, into which every stream is split."""
        return 1

    @property
    def cell_growth(self) -> float:
        """The bytes on a link between switches for each byte of a packet."""
        return 1.0

    @property
    def flowlet_gap(self) -> float:
        """The silence after which a flow may change its path, if it moves by the flowlet."""
        return 0.0

    @property
    def widest(self) -> "Policy":
        """A policy whose routes have every link that this one's packets may take."""
        return self

    def misfit(self, fabric: Fabric) -> str | None:
        """Why this policy cannot route this fabric, if it cannot."""
        return None

    def choice(self, transport: Transport) -> int:
        """How a packet chooses among its next hops, in an engine that has queues."""
        return BY_ENTROPY if transport.congestion.n_entropies else IN_TURN

    def needs_queues(self, fabric: Fabric) -> bool:
        """Whether queues can change the answer even if ``route`` overloads no link."""
        return False

    @abstractmethod
    def route(self, fabric: Fabric, demand: Demand) -> Paths:
        """The paths, or the error of ``unreachable`` for a pair that has none."""


def check_fit(policy: Policy, fabric: Fabric) -> None:
    """Refuse a policy that cannot route this fabric, and name those that can."""
    if reason := policy.misfit(fabric.network):
        defaults = (kind.model_construct() for kind in Policy.kinds.values())
        fitting = sorted(other.kind for other in defaults if not other.misfit(fabric.network))  # type: ignore[attr-defined]
        raise ScenarioError(f"{reason.rstrip('.')}. These fit this fabric: {', '.join(fitting)}.", "routing")


def unreachable(fabric: Fabric, src: int, dst: int) -> UnreachableError:
    """The error for a pair of endpoints that no path joins."""
    cause = "Restore a failed cable or switch" if not fabric.alive.all() else "Add a cable that joins them"
    return UnreachableError(
        f"no path leads from {fabric.nodes.name(src)} to {fabric.nodes.name(dst)}; routes never pass through "
        f"another endpoint. {cause}, or leave this pair out."
    )
