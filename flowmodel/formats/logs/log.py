"""What a log of nccl-tests or the OSU micro-benchmarks measured, and on which ranks."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flowmodel.arrays import FloatArray, IntArray, divisors
from flowmodel.errors import ScenarioError
from flowmodel.formats.common.text import place, read_text
from flowmodel.formats.common.words import Cursor
from flowmodel.formats.logs.tables import LEAST_ALGBW, LogTable, Row, find_tables
from flowmodel.notes import Note
from flowmodel.wording import count
from flowmodel.workload.collectives.figures import bus_factor

OSU_WINDOW = 64
"""The messages that ``osu_bw`` posts before it waits."""
OSU_TESTS = ("osu_latency", "osu_bw", "osu_bibw")
_NCCL_NAMES = {
    **{"allreduce": "all-reduce", "allgather": "all-gather", "reducescatter": "reduce-scatter"},
    **{"alltoall": "all-to-all", "broadcast": "broadcast", "sendrecv": "send-recv"},
}
NCCL_TESTS = tuple(_NCCL_NAMES.values())
_OSU_PAIRS = dict(zip(("latency", "bandwidth", "bidirectionalbandwidth"), OSU_TESTS, strict=True))
_OSU_COLLECTIVES = {f"{name}latency": kind for name, kind in _NCCL_NAMES.items()} | {
    "alltoallpersonalizedexchangelatency": "all-to-all"
}


@dataclass(frozen=True, eq=False)
class Measured:
    """One benchmark over a range of sizes."""

    source: str
    test: str
    size: FloatArray
    seconds: FloatArray
    """For the bandwidth tests of OSU, the time for a window of messages."""
    ranks: int
    """In one group."""
    per_host: int | None = None
    """The ranks of all groups on each host, where the log says."""
    gpu: str = ""
    library: str = "nccl"
    places: IntArray | None = None
    """A row for each group, with its ranks' places when all are counted host by host. By default, one in order."""
    devices: tuple[tuple[str, int], ...] = ()
    """The host and the device at each place, if the log lists them all."""

    @property
    def groups(self) -> IntArray:
        return np.arange(self.ranks)[None, :] if self.places is None else self.places


def read_log(
    path: Path, test: str | None = None, ranks: int | None = None, cluster: int | None = None
) -> tuple[list[Measured], list[Note]]:
    """The log's tables, and warnings.

    ``test`` and ``ranks`` fill in what the log does not say. Failing that, a log that lists no ranks ran on all
    those of the ``cluster``.
    """
    lines = read_text(path).split("\n")
    found, warnings, broken = [], [], []
    for table in find_tables(lines):
        where, parsed = place(path, table.line), table.rows()
        rows = [row for _, row in parsed if row]
        given = ranks if table.ranks else ranks or cluster
        with Cursor(path, table.line):
            measured = (_osu if table.osu else _nccl)(table, rows, path.name, test, given) if rows else None
        if measured:
            found.append(measured)
        elif rows:
            warnings.append(
                Note(
                    "table-left-out",
                    f"{where}: {table.name or 'a collective with a root'} is not modelled, so it is left out."
                    " Give logs of other collectives.",
                )
            )
        if "cputime" not in table.heading:
            broken += [line for line, row in parsed if not row]
        elif len(rows) < len(parsed):
            warnings.append(
                Note(
                    "times-from-algbw",
                    f"{where}: the log has cputime, so times come from algbw, and rows below {LEAST_ALGBW:g} GB/s "
                    "are left out. Run the benchmark without -C.",
                )
            )
    if broken:
        warnings.append(
            Note(
                "garbled-rows",
                f"{place(path, broken[0])}: left out {count(len(broken), 'row')} as cut short or garbled."
                " Run the benchmark again if those sizes matter.",
            )
        )
    if not found:
        reason = " ".join(warnings) or (
            f"none of its {len(lines) - (not lines[-1]):,} lines is a row of nccl-tests (size, count, type, ..., "
            "time, algbw, busbw) or follows an OSU title."
        )
        raise ScenarioError(
            f"the log has no table to use: {reason} Give the text that one of these printed: "
            f"{', '.join([*NCCL_TESTS, *OSU_TESTS])}.",
            place=str(path),
        )
    return found, warnings


def _plain(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())


def _osu(table: LogTable, rows: list[Row], source: str, _: str | None, ranks: int | None) -> Measured | None:
    size, value = np.array([row[:2] for row in rows]).T
    if table.osu == "mpi" and (test := _OSU_PAIRS.get(_plain(table.name))):
        moved = size * OSU_WINDOW * (1 + (test == "osu_bibw"))
        seconds = value / 1e6 if test == "osu_latency" else moved / (value * 1e6)
        return Measured(source, test, size[seconds > 0], seconds[seconds > 0], 2, 1, library="mpi")
    kind = _OSU_COLLECTIVES.get(_plain(table.name))
    if kind is None or table.osu not in ("mpi", "nccl", "rccl"):
        return None
    if not ranks:
        raise ScenarioError("OSU does not print the number of ranks. Give it with --ranks.")
    size *= ranks if kind in ("all-gather", "all-to-all") else 1  # OSU prints one rank's shard of these.
    return Measured(source, kind, size, value / 1e6, ranks, library="mpi" if table.osu == "mpi" else "nccl")


def _nccl(
    table: LogTable, rows: list[Row], source: str, test: str | None, ranks: int | None
) -> Measured | None:
    if not (rows := [row for row in rows if row.size]):  # a size too small to share out is printed as 0
        raise ScenarioError("all its rows have the size 0. Run the benchmark with larger sizes.")
    if table.is_mixed:
        raise ScenarioError("the lines of several runs are interleaved. Give each run a file of its own.")
    fastest = max(rows, key=lambda row: row.size / row.value)
    kind = _NCCL_NAMES.get(_plain(table.name)) if table.name else _unnamed(table, fastest, source, test)
    if kind is None:
        return None
    if table.aggregated > 1:
        raise ScenarioError(
            f"each launch held {table.aggregated} operations, so its times are not those of one. "
            "Run the benchmark without -m."
        )
    groups = _groups(table, kind, fastest, ranks)
    per_host, places = _placement(table, groups.size)
    size, microseconds = np.array([row[:2] for row in rows]).T
    listed = [table.ranks[rank] for rank in np.argsort(places)] if len(table.ranks) == groups.size else []
    devices = tuple((rank.host, rank.device) for rank in listed)
    ranks_of_run = groups.shape[1], per_host, table.gpu, "nccl", places[groups], devices
    return Measured(source, kind, size, microseconds / 1e6, *ranks_of_run)


def _gives_busbw(row: Row, factor: float) -> bool:
    """Times are printed to four figures or more, and bandwidths to two decimals."""
    return math.isclose(
        row.size / row.value / 1e3 * factor, row.busbw, rel_tol=1e-3 + 0.05 / row.value, abs_tol=0.02
    )


def _unnamed(table: LogTable, row: Row, file_name: str, test: str | None) -> str | None:
    """Older logs do not name their collective, but its columns and its busbw nearly always give it away."""
    reduces, is_whole = row.operation not in ("", "none"), _gives_busbw(row, 1)
    if row.root >= 0:
        return "broadcast" if is_whole and not reduces else None
    if is_whole:
        options = ["send-recv", "all-gather", "all-to-all"]
        if reduces:
            options = ["all-reduce", "send-recv", "reduce-scatter"]
        if n := len(table.ranks):
            options = [kind for kind in options if _gives_busbw(row, bus_factor(kind, n))] or options
    elif reduces:
        options = ["all-reduce" if row.busbw > row.size / row.value / 1e3 else "reduce-scatter"]
    elif not row.operation and table.heading and "root" not in table.heading:
        options = ["all-to-all" if "redop" in table.heading else "all-gather"]
    else:
        options = ["all-gather", "all-to-all"]
    hinted = [kind for name, kind in _NCCL_NAMES.items() if name in _plain(file_name) and kind in options]
    if test in options:
        return test
    if len(hinted or options) > 1:
        raise ScenarioError(
            f"the log does not name its collective, and could be {' or '.join(options)}. Say which with --test, "
            "or in the file's name."
        )
    return (hinted or options)[0]


def _groups(table: LogTable, kind: str, fastest: Row, ranks: int | None) -> IntArray:
    """A row of ranks for each group. The list may have gaps, so whatever is inferred must give the log's busbw."""
    listed = max(table.ranks, default=-1) + 1
    totals = [listed] * (listed > 0 and not table.is_open) + [ranks] * bool(ranks and ranks >= listed)
    if len(table.ranks) < listed:
        totals.reverse()
    if not totals:
        said = f"the log's list of ranks breaks off after {listed:,}" if listed else "the log lists no ranks"
        raise ScenarioError(f"{said}. Give their number with --ranks.")
    splits = [groups for total in totals for groups in _splits(table, total or 0)]
    if not splits:
        raise ScenarioError(
            "its groups differ in size, or their list has gaps. Give the whole log of an even split."
        )
    fitting = [groups for groups in splits if _gives_busbw(fastest, bus_factor(kind, groups.shape[1]))]
    n, algbw = (fitting or splits)[0].shape[1], fastest.size / fastest.value / 1e3
    if fitting and n < 2:
        raise ScenarioError("a group has 1 rank, so nothing was sent. Run the benchmark on two or more.")
    if fitting:
        return fitting[0]
    left = 1 - fastest.busbw / algbw / (1 + (kind == "all-reduce"))
    implied = round(1 / left) if left > 0 else 0
    advice = "Give the log as it was printed."
    if implied > max(listed, 1) and _gives_busbw(fastest, bus_factor(kind, implied)) and len(splits[0]) == 1:
        advice = f"That is the busbw of about {implied:,} ranks. Give their number, as in --ranks {implied}."
    raise ScenarioError(
        f"{kind} on {n:,} ranks would turn algbw {algbw:.2f} into busbw {algbw * bus_factor(kind, n):.2f}, but "
        f"the log has {fastest.busbw:g}. {advice}"
    )


def _splits(table: LogTable, total: int) -> list[IntArray]:
    """The ways to put ``total`` ranks in groups that agree with those listed."""
    everyone, colours = np.arange(total), {rank: listed.group for rank, listed in table.ranks.items()}
    if len(set(colours.values())) < 2:
        return [everyone[None, :]]
    if len(colours) == total:
        members = defaultdict(list)
        for rank in sorted(colours):
            members[colours[rank]].append(rank)
        return [np.array(list(members.values()))] if len(set(map(len, members.values()))) == 1 else []
    # NCCL_TESTS_SPLIT takes a remainder or a quotient.
    return [
        groups
        for by in divisors(total)
        for colour, groups in (
            (by.__rmod__, everyone.reshape(-1, by).T),
            (by.__rfloordiv__, everyone.reshape(-1, by)),
        )
        if all(colour(rank) == group for rank, group in colours.items())
    ]


def _placement(table: LogTable, total: int) -> tuple[int | None, IntArray]:
    """The ranks on each host if the log tells, and each rank's place when they are counted host by host."""
    hosts = {rank: table.ranks[rank].host for rank in sorted(table.ranks)}
    if len(hosts) == total:
        counts = Counter(hosts.values())
        if min(counts.values()) < max(counts.values()):
            raise ScenarioError(
                f"hosts have {min(counts.values())} to {max(counts.values())} ranks. Use a run with as many on each."
            )
        number = {host: n for n, host in enumerate(counts)}
        order = np.argsort([number[host] for host in hosts.values()], kind="stable")
        return max(counts.values()), order.argsort()
    sizes = [
        each
        for each in divisors(total)
        if len({(rank // each, host) for rank, host in hosts.items()})
        == len({rank // each for rank in hosts})
        == len(set(hosts.values()))
    ]
    by_device = [each for each in sizes if all(rank % each == it.device for rank, it in table.ranks.items())]
    sizes = by_device or sizes
    return sizes[0] if hosts and len(sizes) == 1 else None, np.arange(total)
