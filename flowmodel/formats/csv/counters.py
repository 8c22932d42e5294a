"""A CSV of port counters over time, as the rates of a fabric's links between one poll and the next."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import BoolArray, FloatArray, IntArray, joined
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.formats.csv.columns import CsvTable, plain_ids
from flowmodel.formats.csv.headings import ANY_PORT, Column
from flowmodel.formats.csv.table import Frame, read_table
from flowmodel.notes import Note, Notes
from flowmodel.units import Size, Time

WORD_BYTES = 4
"""InfiniBand's PortXmitData and PortRcvData count words of so many bytes."""
SHORT_COUNTER = 2.0**32
FASTEST = 1.25
"""Polls are not on time to the instant, so a link may seem to carry up to so many times its rate."""
LATEST_EPOCH = 1e11
"""A later time, in seconds from 1970, is in some smaller unit."""
MOST_LINES_NAMED = 200
_AMOUNT = "(?:ok)?(?:octets|bytes)?(?:total)?"
_COLUMNS = (
    Column("time", ("time|timestamp|datetime|date|t|ts|",), required=True, quantity=Time),
    Column("switch", ("(?:switch|device|node|host|system|sys)(?:name)?",), required=True),
    Column("port", (ANY_PORT,), required=True),
    Column(
        "tx_bytes",
        (f"(?:if(?:hc)?)?(?:tx|out|sent|transmit){_AMOUNT}|(?:bytes|octets)(?:out|sent|tx)",),
        quantity=Size,
    ),
    Column(
        "rx_bytes",
        (f"(?:if(?:hc)?)?(?:rx|in|received?){_AMOUNT}|(?:bytes|octets)(?:in|received|rx)",),
        quantity=Size,
    ),
    Column("PortXmitData", ("(?:port)?xmitdata(?:extended)?",)),
    Column("PortRcvData", ("(?:port)?rcvdata(?:extended)?",)),
)
_COUNTERS = {
    "tx_bytes": (0, 1),
    "rx_bytes": (1, 1),
    "PortXmitData": (0, WORD_BYTES),
    "PortRcvData": (1, WORD_BYTES),
}
"""Whether each counts what comes in, and the bytes in its unit."""


class Readings(NamedTuple):
    """From ``start[i]`` to ``end[i]``, in seconds from the first poll, ``link[i]`` carried ``rate[i]``."""

    link: IntArray
    start: FloatArray
    end: FloatArray
    rate: FloatArray


def read_counters(source: Path | Frame, fabric: Fabric) -> tuple[Readings, Notes]:
    table = read_table(source, _COLUMNS)
    if not (given := [name for name in _COUNTERS if name in table.columns]):
        raise ScenarioError(f"there is no counter. Add a column {' or '.join(_COUNTERS)}.", place=table.path)
    link, time = _links(table, fabric), _seconds(table)
    order = np.lexsort((time, link))
    follows = link[order[1:]] == link[order[:-1]]
    before, after = order[:-1][follows], order[1:][follows]
    if (twice := time[before] == time[after]).any():
        row, other = after[twice][0], table.line(before[twice][0])
        raise table.error(row, "time", f"line {other} has this port at the same time. Keep one of the two.")
    lone = np.setdiff1d(order, np.append(before, after))
    _left_out(table, "single-poll", lone, "the port was polled only once, so it has no rate")
    parts = [_rates(table, name, fabric, link, time, before, after) for name in given]
    readings = joined(*parts)
    if not readings.link.size:
        reason = " ".join(table.warnings)
        raise ScenarioError(f"no port has a rate. Give two or more polls of each. {reason}", place=table.path)
    return readings, Notes(table.assumptions, table.warnings)


def _links(table: CsvTable, fabric: Fabric) -> IntArray:
    """The link that leaves each row's port."""
    nodes, ports = table.names("switch"), table.names("port")
    names = plain_ids(ports.distinct)
    _, first, which = np.unique(
        nodes.codes * len(names) + ports.codes, return_index=True, return_inverse=True
    )
    links = np.zeros(first.size, int)
    for at in np.argsort(first):
        try:
            links[at] = fabric.link_at(nodes[first[at]], names[ports.codes[first[at]]])
        except ScenarioError as error:
            raise table.error(first[at], "port", error.message) from None
    return links[which]


def _seconds(table: CsvTable) -> FloatArray:
    """Numbers, in seconds unless they say otherwise, or dates and times. Only their differences matter."""
    import pandas as pd

    cells = table.names("time")
    if ":" not in cells[0]:
        seconds = table.numbers("time", unit="s")
        if seconds.max() > LATEST_EPOCH:
            raise table.error(0, "time", f"{cells[0]!r} is not in seconds. Give the unit, as in 'time (ms)'.")
        return seconds - seconds.min()
    forms = [{"format": "mixed", "dayfirst": first} for first in (True, False)]
    readings = []
    for form in [{"format": "ISO8601"}] if cells[0][:4].isdecimal() else forms:
        times = pd.to_datetime(pd.Series(cells.distinct), utc=True, errors="coerce", **form)
        readings.append((times - times.min()).dt.total_seconds().to_numpy()[cells.codes])
    if (unclear := readings[0] != readings[-1]).any():
        row = int(unclear.argmax())
        message = (
            f"{cells[row]!r} is no time, or its day and month could be swapped. Write 2026-03-01 14:05:00."
        )
        raise table.error(row, "time", message)
    return readings[0]


def _rates(
    table: CsvTable,
    name: str,
    fabric: Fabric,
    port: IntArray,
    time: FloatArray,
    before: IntArray,
    after: IntArray,
) -> Readings:
    """One counter's rates between the rows ``before`` and ``after``, without those that cannot be true."""
    inward, unit = _COUNTERS[name]
    count, link = table.numbers(name, unit="B" if unit == 1 else None), port[after] ^ inward
    lasts, heading = time[after] - time[before], table.columns[name][1].text
    rate, capacity = (count[after] - count[before]) * unit / lasts, fabric.capacity[link]
    largest = np.zeros(fabric.n_links)
    np.maximum.at(largest, port, count)
    falls = (rate < 0) | (count[after] == SHORT_COUNTER - 1)
    is_short = (largest[port[after]] < SHORT_COUNTER) & (capacity * lasts > SHORT_COUNTER * unit)
    unseen: BoolArray = is_short & np.isin(link, link[falls])
    too_fast = (rate > FASTEST * capacity) & ~unseen
    fates = {
        "counter-reset": (
            falls & ~unseen,
            "falls, so it wrapped or was reset. The time since its last poll is left out",
        ),
        "counter-too-short": (falls & unseen, "may have only 32 bits, and wrap unseen. Its port is left out"),
        "counter-too-fast": (
            too_fast,
            "rises faster than the link can send. Check the unit and the link's speed. That time is left out",
        ),
    }
    for code, (rows, fate) in fates.items():
        _left_out(table, code, after[rows], f"{heading} {fate}")
    good = ~(falls | unseen | too_fast)
    return Readings(link[good], time[before][good], time[after][good], rate[good])


def _left_out(table: CsvTable, code: str, rows: IntArray, why: str) -> None:
    if rows.size:
        lines = ", ".join(str(table.line(row)) for row in np.sort(rows)[:MOST_LINES_NAMED])
        more = f" and {rows.size - MOST_LINES_NAMED:,} more" * (rows.size > MOST_LINES_NAMED)
        table.warnings.append(
            Note(code, f"{table.path}, {table.counts_in}{'s' * (rows.size > 1)} {lines}{more}: {why}.")
        )
