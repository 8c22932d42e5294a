"""A link list: a row for each two-way cable, in a CSV file or a DataFrame."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import PlainValidator, WithJsonSchema

from flowmodel.arrays import AnyArray, FloatArray, IntArray
from flowmodel.fabric.cabling import require_cables
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.nodes import named_nodes
from flowmodel.fabric.ports import port_key
from flowmodel.fabric.topology import Topology
from flowmodel.formats.csv import cable_plan
from flowmodel.formats.csv.columns import CsvTable, Names, plain_ids, without_guards
from flowmodel.formats.csv.headings import ANY_PORT, FAR_NODE, FAR_PORT, NEAR_NODE, NEAR_PORT, Column
from flowmodel.formats.csv.table import Frame, read_table
from flowmodel.notes import Note
from flowmodel.units import Rate, Time
from flowmodel.wording import count

_NODE = "(?:node|device|end|endpoint)"
_SWITCH = "(?:switch|leaf|tor)(?:name)?"
_OF = "(?:link|cable|port|line|data)?"
_CABLES = "(?:n|num|numberof|parallel)?(?:cables|links)"
_SIGNS_OF_SPEED = "speed|band|^bw|bw$|capac|^rate|bps|bit"
_COLUMNS = (
    Column("a", ("a", f"{NEAR_NODE}|{_NODE}1|u", f"(?:{_NODE}|host|server|system)(?:name)?", _SWITCH), True),
    Column("b", ("b", f"{FAR_NODE}|{_NODE}2|v", _SWITCH), True),
    Column("a_port", (NEAR_PORT, ANY_PORT), takes_first=True),
    Column("b_port", (FAR_PORT, ANY_PORT), takes_first=True),
    Column("speed", (f"{_OF}(?:speed|bandwidth|bw|capacity|rate)|",), False, Rate, _SIGNS_OF_SPEED),
    Column("delay", (f"{_OF}(?:oneway|prop|propagation)?(?:delay|latency)",), False, Time, "delay|laten|rtt"),
    Column("cables", (f"{_CABLES}|(?:cable|link)?(?:count|qty|quantity)|parallel|multiplicity",)),
    Column("status", ("(?:link|oper|cable)?(?:status|state)|enabled|active|up",)),
)
_WORKING = ("up", "connected", "active", "enabled", "ok", "yes", "true", "1", "linkup", "")


class LinkTable(Topology):
    """A pandas DataFrame with the columns of a CSV link list. ``Scenario(fabric=frame)`` is short for it."""

    kind: Literal["table"] = "table"
    table: Annotated[Any, PlainValidator(lambda given: Frame.of(given)), WithJsonSchema({"not": {}})]
    """The DataFrame, from Python."""
    endpoints: tuple[str, ...] | None = None
    """The endpoints in rank order. By default, the nodes named ``h<number>``."""

    def build(self) -> Fabric:
        return read_link_list(self.table, self.speed, self.delay, self.endpoints)


class Cables(NamedTuple):
    """A link list's cables, each once. A figure is NaN, and a text is empty, where the list does not give it."""

    table: CsvTable
    row: IntArray
    """The first that lists each."""
    labels: list[str]
    a: IntArray
    """Places in ``labels``, as ``b`` has."""
    b: IntArray
    ports: AnyArray
    """Those at the ``a`` ends, and those at the ``b`` ends."""
    speed: FloatArray
    delay: FloatArray
    tiers: AnyArray | None
    """None unless the list is a cable plan."""


def read_cables(source: Path | Frame) -> Cables:
    table = read_table(source, (*_COLUMNS, *cable_plan.COLUMNS))
    a, b, labels = _ends(table)
    _require_working(table)
    ports, spelt = _ports(table)
    first = _first_listings(table, a, b, labels, ports, spelt)
    speeds, delays = table.numbers("speed", np.nan, positive=True), table.numbers("delay", np.nan)
    if plan := cable_plan.planned(table):
        speeds, delays = (
            np.where(np.isnan(own), its, own) for own, its in ((speeds, plan.speed), (delays, plan.delay))
        )
    speeds, delays = _agreed(table, "speed", speeds, first), _agreed(table, "delay", delays, first)
    cables = _agreed(table, "cables", table.numbers("cables", np.nan, positive=True), first, 1)
    if (cables % 1).any():
        raise table.error(int((cables % 1).argmax()), "cables", "cables come whole. Give a number such as 2.")
    cables[first != np.arange(first.size)] = 0
    require_cables(int(cables.sum()))
    if twice := np.count_nonzero(cables == 0):
        text = f"{count(twice, 'row')} of the link list repeat a cable between the same two ports."
        table.assumptions.append(Note("repeated-cables", text))
    rows = np.arange(first.size).repeat(cables.astype(int))
    ports[(spelt == 0) | (cables != 1)] = (
        ""  # a row that stands for several cables does not say which has its ports
    )
    tiers = plan.tier[rows] if plan else None
    return Cables(table, rows, labels, a[rows], b[rows], ports[:, rows], speeds[rows], delays[rows], tiers)


def read_link_list(
    source: Path | Frame, speed: float, delay: float, endpoints: Sequence[str] | None = None
) -> Fabric:
    """The fabric in a link list. ``speed`` and ``delay`` fill in what it does not say."""
    table, _, labels, a, b, ports, speeds, delays, tiers = read_cables(source)
    stated = frozenset(
        key for key, each in (("speed", speeds), ("delay", delays)) if not np.isnan(each).any()
    )
    speeds[np.isnan(speeds)], delays[np.isnan(delays)] = speed, delay
    found = cable_plan.plan_endpoints(labels, a, b) if tiers is not None and endpoints is None else None
    nodes, number = named_nodes(labels, a, b, found or endpoints)
    fabric = replace(Fabric.of_cables(nodes, number[a], number[b], speeds, delays), stated=stated)
    if {"a_port", "b_port"} & table.columns.keys():
        fabric = fabric.with_ports(*ports)
    if tiers is not None:
        fabric = cable_plan.with_planned_tiers(fabric, tiers)
    if found:
        text = f"The endpoints are the {count(len(found), 'node')} that the plan never lists under 'b', in its order."
        fabric = cable_plan.with_hosts(fabric).with_notes([Note("plan-endpoints", text, "fabric.endpoints")])
    return fabric.with_notes(table.assumptions, [*table.warnings, *_dead_ends(table, fabric)])


def _ends(table: CsvTable) -> tuple[IntArray, IntArray, list[str]]:
    """Each row's two nodes, numbered in the order in which they first appear, and their names."""
    names = table.names("a", "b")
    if (plain := without_guards(plain_ids(names.distinct))) != names.distinct:
        names = Names(names.codes, plain).merged()
    codes, labels = names.codes, names.distinct
    a, b = codes[::2], codes[1::2]
    if (a == b).any():
        row = int((a == b).argmax())
        raise table.error(row, "b", f"the cable joins {labels[a[row]]!r} to itself. Name another node.")
    text = "\n".join(labels)
    if text != text.lower() and len(set(text.lower().split("\n"))) < len(labels):
        folded = Names.of(text.lower().split("\n"))
        second = int(np.argmax(folded.codes != np.arange(len(labels))))
        at = int(np.argmax(codes == second))
        message = (
            f"{labels[second]!r} and {labels[folded.codes[second]]!r} differ only in case. Write them alike."
        )
        raise table.error(at // 2, "ab"[at % 2], message)
    return a, b, labels


def _require_working(table: CsvTable) -> None:
    states = table.names("status", required=False) if "status" in table.columns else Names.of([])
    for code, state in enumerate(states.distinct):
        if state.lower() not in _WORKING:
            message = f"the cable is {state!r}. Remove the row, or this column if every cable is to count."
            raise table.error(states.first(code), "status", message)


def _ports(table: CsvTable) -> tuple[AnyArray, IntArray]:
    """The ports of the ``a`` ends and of the ``b`` ends as written, and a code for each spelling; 0 names none."""
    if not {"a_port", "b_port"} & table.columns.keys():
        return np.full((2, len(table)), "", object), np.zeros((2, len(table)), int)
    ports = Names.of(table.text("a_port", False) + table.text("b_port", False))
    written = without_guards(plain_ids(ports.distinct))
    spelt = Names.of(["", *map(port_key, written)]).codes[1:]
    return np.array(written, object)[ports.codes].reshape(2, -1), spelt[ports.codes].reshape(2, -1)


def _first_listings(
    table: CsvTable, a: IntArray, b: IntArray, labels: list[str], written: AnyArray, spelt: IntArray
) -> IntArray:
    """For each row, the first that lists the same cable. Only ports tell a second listing from a parallel cable."""
    first, has_ports = np.arange(a.size), (spelt > 0).all(axis=0)
    if has_ports.any():
        rows = np.flatnonzero(has_ports)
        ends = (np.stack([a, b]) * (spelt.max() + 1) + spelt).T[rows].ravel()
        _, earliest, inverse = np.unique(ends, return_index=True, return_inverse=True)
        seen, far = earliest[inverse], ends[np.arange(ends.size) ^ 1]
        if (clash := far != far[seen]).any():
            at = int(clash.argmax())
            row, side = rows[at // 2], at % 2
            raise table.error(
                row,
                f"{'ab'[side]}_port",
                f"port {written[side, row]!r} of {labels[(a, b)[side][row]]!r} has another cable on line "
                f"{table.line(rows[seen[at] // 2])}. Mend one row, or name each lane of a split port, as in 1/1.",
            )
        first[rows] = rows[seen[::2] // 2]
    if not has_ports.all():
        pairs, reverse = a * len(labels) + b, b * len(labels) + a
        known = np.sort(pairs)
        doubtful = ~has_ports & (known[np.searchsorted(known, reverse) % known.size] == reverse)
        if doubtful.any():
            row = int(doubtful.argmax())
            raise table.error(
                row,
                "a",
                f"{labels[a[row]]!r} to {labels[b[row]]!r} is listed the other way round on line "
                f"{table.line(int(np.argmax(pairs == reverse[row])))}, which is ambiguous: one cable seen from both "
                "ends, or two parallel cables. Add the columns a_port and b_port, or list each cable once and "
                "parallel ones in the same direction.",
            )
    return first


def _agreed(
    table: CsvTable, column: str, values: FloatArray, first: IntArray, default: float = np.nan
) -> FloatArray:
    """Each cable's value, from whichever of its listings gives one."""
    given = np.flatnonzero(~np.isnan(values))
    agreed = np.full(values.size, float(default))
    agreed[first[given][::-1]] = values[given][::-1]
    if (differs := np.abs(agreed[first[given]] - values[given]) > 1e-9 * values[given]).any():
        row = given[differs.argmax()]
        raise table.error(
            row, column, f"{table.where(first[row])} gives this cable another value. Make them agree."
        )
    return agreed


def _dead_ends(table: CsvTable, fabric: Fabric) -> list[Note]:
    """A switch with one cable is most often a misspelt name, or an endpoint that was not listed."""
    lone = fabric.n_endpoints + np.flatnonzero(np.bincount(fabric.tail)[fabric.n_endpoints :] == 1)
    if not lone.size:
        return []
    return [
        Note(
            "dead-ends",
            f"{Path(table.path).name} has {count(lone.size, 'switch')} with just one cable, the first being "
            f"{fabric.nodes.name(lone[0])!r}. Check the spelling, or list it under 'endpoints'.",
        )
    ]
