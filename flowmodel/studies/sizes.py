"""Latency and bandwidth over message sizes, as nccl-tests and the OSU benchmarks print them."""

from collections.abc import Sequence
from dataclasses import replace

from flowmodel.errors import ScenarioError, check_choice
from flowmodel.fabric.graph import Fabric
from flowmodel.formats.logs.log import NCCL_TESTS, OSU_TESTS, OSU_WINDOW
from flowmodel.items.collectives import Collective, Schedule, SendRecv
from flowmodel.notes import Note, Noted, Notes, noted, notes_in
from flowmodel.problem.matrix import Memo
from flowmodel.results.limit import time_by_cause
from flowmodel.results.run import Run
from flowmodel.results.text import Row
from flowmodel.scenario.cache import caching
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import fabric_of, intact_of, problem_on, solve, summarised, transport_of
from flowmodel.studies.variants import one_of
from flowmodel.units import Size
from flowmodel.workload.collectives.figures import bus_factor

TESTS = (*NCCL_TESTS, *OSU_TESTS)
MOST_SIZES = 1000
LARGEST_SIZE = {"mpi": Size("4MiB"), "nccl": Size("8GiB")}
"""Where a sweep stops by default."""
SAMPLED = Note(
    "sampled-queues",
    "What queues add to the larger sizes was measured on samples, so their times are a few percent noisy. A larger "
    "'budget' takes larger samples.",
    "budget",
    about="queues",
)
_ALONE = {"after": (), "start": 0.0, "repeat": 1}


class SizeSweep(Noted):
    test: str
    ranks: int
    rows: list[Row]


def size_range(least: float, most: float, factor: float = 2) -> list[float]:
    """From ``least`` to ``most``, each ``factor`` times the last. After 0 comes 1 byte.

    >>> size_range(0, 8)
    [0, 1, 2, 4, 8]
    """
    if least > most:
        raise ScenarioError(
            f"the least size, {least:,.0f} B, is above the largest, {most:,.0f} B. Swap them."
        )
    if not 1 < factor < 1e18:
        raise ScenarioError(f"a factor of {factor:g} does not make sizes grow. Use one above 1, such as 2.")
    sizes: list[float] = [round(least)]
    while (following := max(sizes[-1] + 1, round(sizes[-1] * factor))) <= most:
        if len(sizes) == MOST_SIZES:
            raise ScenarioError(
                f"that is more than {MOST_SIZES:,} sizes. Use a larger factor or a narrower range."
            )
        sizes.append(following)
    return sizes


def benchmark_item(scenario: Scenario, fabric: Fabric, test: str | None) -> Collective | SendRecv:
    """The scenario's first collective of that kind, or one on all ranks. An OSU test joins two servers."""
    if test is not None:
        check_choice(test, TESTS, "--test")
    if test in OSU_TESTS:
        gpus = fabric.servers.gpus if fabric.servers and fabric.servers.count > 1 else 1
        given = [item.ranks for item in scenario.workload if isinstance(item, SendRecv)]
        messages = 1 if test == "osu_latency" else OSU_WINDOW
        ranks = given[0] if given and given[0] else (0, gpus)
        return SendRecv(size=Size("0"), ranks=ranks, wrap=test == "osu_bibw", messages=messages)
    for item in scenario.workload:
        if isinstance(item, Collective | SendRecv) and test in (None, item.kind):
            return item.model_copy(update=_ALONE)
    return Collective.kinds[test or "all-reduce"].model_validate({"size": "0"})  # type: ignore[return-value]


@caching()
def size_sweep(
    scenario: Scenario,
    test: str | None = None,
    sizes: Sequence[float] | None = None,
    groups: Sequence[Sequence[int]] = (),
) -> SizeSweep:
    """One collective or OSU test alone on the scenario's cluster, at each size in bytes.

    The default is the scenario's first collective, or else an all-reduce. ``rows`` has an entry per size.
    With ``groups``, it runs on each of those lists of ranks at once.
    """
    intact, is_osu = intact_of(scenario), test in OSU_TESTS
    item: Collective | SendRecv | Schedule = benchmark_item(scenario, fabric_of(scenario), test)
    first = next(
        (own for own in scenario.workload if isinstance(own, Collective | SendRecv | Schedule)), None
    )
    if test is None and isinstance(first, Schedule):
        item = first.model_copy(update=_ALONE)
    software = scenario.software
    if is_osu and software.kind == "auto":
        software = software.model_validate({**software.to_data(), "kind": "mpi"})
    if sizes is None:
        sizes = size_range(0, LARGEST_SIZE["mpi" if is_osu else "nccl"])
    if not len(sizes):
        raise ScenarioError("there are no sizes to try. Give at least one.")
    rows, notes, memo = [], [], Memo()
    for size in sizes:
        sized = item.model_copy(update={"size": Size.of(size)})
        copies = tuple(sized.model_copy(update={"ranks": tuple(ranks)}) for ranks in groups)
        alone = scenario.model_copy(update={"workload": copies or (sized,), "software": software})
        problem = problem_on(alone, intact)
        # The table has no ranges, so they are not worked out.
        problem = replace(problem, workload=replace(problem.workload, dependences=()), memo=memo)
        run = solve(one_of(len(sizes), alone), problem)
        said = notes_in(summarised(alone, problem, run).summary)
        notes.append(
            Notes(
                [
                    SAMPLED.but(matters=note.matters) if note.code == SAMPLED.code else note
                    for note in said.assumptions
                ],
                said.warnings,
            )
        )
        rows.append(_row(alone, run, test or item.kind, size))
    ranks = next(iter(run.findings.values())).figures["ranks"]
    if is_osu and ranks != 2:
        raise ScenarioError(f"{test} runs on 2 ranks, but the scenario's send-recv has {ranks:,}. List two.")
    if any("queues_us" in row for row in rows):
        rows = [row | {"queues_us": row.get("queues_us", 0.0)} for row in rows]
    return SizeSweep(test=test or item.kind, ranks=ranks, rows=rows, **noted(*notes))


def _row(scenario: Scenario, run: Run, test: str, size: float) -> Row:
    item = scenario.workload[0]
    seconds, figures = run.makespan, next(iter(run.findings.values())).figures
    if test == "osu_latency" and transport_of(scenario).ack is not None:
        seconds -= float(run.routes.delay.max())  # the receiver does not wait for the ACK to get back
    rate = size * getattr(item, "messages", 1) / seconds if size else 0.0
    row = {"size_bytes": size, "time_us": seconds * 1e6}
    if test in OSU_TESTS:
        row["bandwidth_mbs"] = rate * (1 + (test == "osu_bibw")) / 1e6
    else:
        busbw = rate * bus_factor(getattr(item, "collective", test), figures["ranks"])
        row |= {"algbw_gbs": rate / 1e9, "busbw_gbs": busbw / 1e9, "algorithm": figures["algorithm"]}
        row |= {"protocol": figures["protocol"]} if "protocol" in figures else {}
    if (cost := run.timeline.queue_cost) and cost.makespan is not None:
        row["queues_us"] = (run.makespan - cost.makespan) * 1e6
    return {**row, "limit": next(iter(time_by_cause(run)[0]), "nothing")}


_COLUMNS = {
    "size_bytes": ("size", "(B)", "{:.0f}"),
    "time_us": ("time", "(us)", "{:.2f}"),
    "queues_us": ("of it queues", "(us)", "{:z.2f}"),
    "bandwidth_mbs": ("bandwidth", "(MB/s)", "{:.2f}"),
    "algbw_gbs": ("algbw", "(GB/s)", "{:.2f}"),
    "busbw_gbs": ("busbw", "(GB/s)", "{:.2f}"),
    "algorithm": ("algorithm", "", "{}"),
    "protocol": ("protocol", "", "{}"),
}


def sweep_text(sweep: SizeSweep) -> str:
    keys = [key for key in _COLUMNS if key in sweep["rows"][0]]
    lines = [
        "#" + "".join(f"{_COLUMNS[key][part]:>17}" for key in keys)[1:] + "  limited by" * (not part)
        for part in (0, 1)
    ]
    lines += [
        "".join(f"{_COLUMNS[key][2].format(row[key]):>17}" for key in keys) + f"  {row['limit']}"
        for row in sweep["rows"]
    ]
    return "\n".join([f"# {sweep['test']} on {sweep['ranks']:,} ranks", *map(str.rstrip, lines)])
