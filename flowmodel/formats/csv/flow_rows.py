"""Flows as columns, from a CSV file or from the scenario, checked and added to a workload."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from flowmodel.arrays import AnyArray, FloatArray, IntArray
from flowmodel.errors import ScenarioError, UnreachableError
from flowmodel.formats.csv.columns import CsvTable, Names, plain_ids
from flowmodel.formats.csv.headings import BLANK, FAR_NODE, NEAR_NODE, Column
from flowmodel.formats.csv.places import hosts_named
from flowmodel.formats.csv.table import Frame, read_table
from flowmodel.units import Size, Time
from flowmodel.workload.plan import Plan
from flowmodel.workload.waits import none_can_start

SRC = Column("src", ("src", NEAR_NODE), required=True)
DST = Column("dst", ("dst", FAR_NODE), required=True)
SIZE = "(?:flow|message|msg|transfer|data|total)?(?:size|volume|payload|bytes)|n(?:um)?bytes|data|"
_START = "(?:flow)?(?:start|begin|arrival|release)(?:time|at)?|tstart"
_COLUMNS = (
    SRC,
    DST,
    Column("bytes", (SIZE,), required=True, quantity=Size),
    Column("id", ("id", "flow(?:id|name|number|no)?", "name")),
    Column("start", (_START, "time|timestamp|t"), quantity=Time, signs="start|begin|arriv|time|offset|delay"),
    Column(
        "after",
        ("after", "depends(?:on)?|deps|dependenc(?:y|ies)|waitsfor|predecessors?"),
        signs="^dep|wait|trigg|prereq|parent",
    ),
    Column("path", ("path", "route"), signs="path|route|via"),
    Column(BLANK, (BLANK,), takes_first=True),
)


class Words(NamedTuple):
    """A list of words per flow, end to end."""

    owner: IntArray
    """Each word's flow."""
    words: Names

    @classmethod
    def of(cls, lists: Sequence[Sequence[str]]) -> Self:
        owner = np.arange(len(lists)).repeat(np.array([len(words) for words in lists], int))
        return cls(owner, Names.of([word for words in lists for word in words]))


@dataclass(frozen=True)
class FlowList:
    """Flows as they were written, and a way to say where a faulty one stands."""

    ids: AnyArray
    src: Names
    dst: Names
    size: FloatArray
    start: FloatArray
    after: Words
    path: Words
    error: Callable[[int, str, str], ScenarioError]

    def emit(self, plan: Plan) -> None:
        src = hosts_named(self.src, plan, lambda row, message: self.error(row, "src", message))
        dst = hosts_named(self.dst, plan, lambda row, message: self.error(row, "dst", message))
        if (src == dst).any():
            row = int((src == dst).argmax())
            raise self.error(row, "dst", f"{self.dst[row]} sends to itself. Name another host.")
        flows = plan.flows(src, dst, self.size, start=self.start)
        plan.name_flows(flows, self.ids)
        plan.order(flows[self._awaited()], flows[self.after.owner])
        if self.path.words:
            counts = np.bincount(self.path.owner, minlength=flows.size)
            plan.pin(flows[counts > 0], counts[counts > 0] - 1, self._links(plan, src, dst))

    def _awaited(self) -> IntArray:
        """The row that each word of ``after`` names."""
        owner, words = self.after
        if not words and self.ids.dtype.kind == "i" and (np.diff(self.ids) > 0).all():
            return owner
        ids = list(map(str, self.ids.tolist()))
        row_of = dict(zip(ids, range(len(ids)), strict=True))
        if len(row_of) < len(ids):
            row = next(row_of[name] for row, name in enumerate(ids) if row_of[name] != row)
            raise self.error(row, "id", f"an earlier flow is also {ids[row]!r}. Give each its own id.")
        rows = np.fromiter(map(row_of.get, words.distinct, repeat(-1)), np.int64, len(words.distinct))
        unknown = np.flatnonzero(rows < 0)
        rows[unknown] = [row_of.get(word, -1) for word in plain_ids([words.distinct[at] for at in unknown])]
        awaited = rows[words.codes]
        if (awaited < 0).any():
            at = int(awaited.argmin())
            raise self.error(
                owner[at], "after", f"no flow has the id {words[at]!r}. Name a flow of this list."
            )
        if (awaited >= owner).any() and (cycle := _cycle(owner, awaited, len(self.ids))):
            raise self.error(cycle[0], "after", none_can_start([ids[row] for row in cycle]))
        return awaited

    def _links(self, plan: Plan, src: IntArray, dst: IntArray) -> IntArray:
        fabric, words, owner = plan.fabric, self.path.words, self.path.owner
        nodes = fabric.nodes.get_all(words.distinct)[words.codes]
        if (nodes < 0).any():
            raise self.error(owner[nodes.argmin()], "path", fabric.nodes.unknown(words[int(nodes.argmin())]))
        last = np.append(owner[1:] != owner[:-1], True)
        ends = np.flatnonzero(last)
        begins, rows = np.append(0, ends[:-1] + 1), owner[ends]
        astray = nodes < fabric.n_endpoints
        astray[begins] = nodes[begins] != src[rows]
        astray[ends] = (nodes[ends] != dst[rows]) | (begins == ends)
        if astray.any():
            row = owner[astray.argmax()]
            written = " ".join(words[at] for at in np.flatnonzero(owner == row).tolist())
            ends_at = f"begin at {self.src[row]}, end at {self.dst[row]}"
            raise self.error(row, "path", f"{written!r} must {ends_at}, and pass only through switches.")
        hops = np.flatnonzero(~last)
        links = fabric.links_between(
            nodes[hops], nodes[1:][hops], lambda: plan.rng.integers(2**63, size=hops.size, dtype=np.uint64)
        )
        if (links < 0).any():
            at = hops[links.argmin()]
            row = owner[at]
            error = self.error(
                row,
                "path",
                f"no working cable joins {words[at]} and {words[at + 1]}, on the way from {self.src[row]} to "
                f"{self.dst[row]}. Mend the path, or leave it out to have the flow routed.",
            )
            raise UnreachableError(error.message, *error.key, place=error.place)
        return links


def _cycle(waiter: IntArray, awaited: IntArray, count: int) -> list[int]:
    """Rows of which each waits for the next and the last for the first, if there are such."""
    graph = csr_array((np.ones(waiter.size), (waiter, awaited)), (count, count))
    _, component = sparse.csgraph.connected_components(graph, connection="strong")
    inside = component[waiter] == component[awaited]
    following = dict(zip(waiter[inside].tolist(), awaited[inside].tolist(), strict=True))
    if not following:
        return []
    row, seen = min(following), dict[int, int]()
    while row not in seen:
        seen[row], row = len(seen), following[row]
    return list(seen)[seen[row] :]


def read_flow_list(source: Path | Frame, plan: Plan) -> FlowList:
    """The flows in a table with the columns ``src,dst,bytes`` and perhaps ``id,start_ns,after,path``."""
    table = read_table(source, _COLUMNS)
    after = Words(*table.words("after"))
    flows = FlowList(
        ids=table.ids("id" if "id" in table.columns or not after.words else BLANK),
        src=table.names("src"),
        dst=table.names("dst"),
        size=table.numbers("bytes", positive=True),
        start=table.numbers("start", 0.0),
        after=after,
        path=Words(*table.words("path")),
        error=table.error,
    )
    pass_on_notes(table, plan)
    return flows


def pass_on_notes(table: CsvTable, plan: Plan) -> None:
    plan.warn(*table.warnings)
    plan.assume(*table.assumptions)
