"""Flow files of the HPCC ns-3 RDMA simulator."""

from itertools import islice
from pathlib import Path

import numpy as np

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.formats.common.schedule import Schedule, Step
from flowmodel.formats.common.words import Cursor, WordCursor, number, whole
from flowmodel.notes import Note
from flowmodel.wording import count

TRAFFIC_BEGINS = 2.0
"""Seconds. By the simulator's convention, nothing is sent before this."""
USUAL_PORT, _HIGHEST_PORT = 100, 65_535
_FIRST_COLUMNS = ("source", "target", "priority")


def read_ns3_traffic(path: Path) -> Schedule:
    """As in the simulator, the count on the first line says where the file ends."""
    schedule = Schedule()
    with WordCursor(path) as words:
        n_flows = words.take_whole("the number of flows", 1)
        priorities, has_ports = set(), _has_ports(path)
        for index in range(n_flows):
            what = f"flow {index + 1:,} of {n_flows:,}"
            src, dst, priority = (words.take_whole(f"the {n} of {what}") for n in _FIRST_COLUMNS)
            schedule.add(Step(str(index), words.place, src, dst, *_size_and_start(words, what, has_ports)))
            priorities.add(priority)
            if len(priorities) > 1:
                raise ScenarioError(
                    f"{what} has another priority than those above, and a file's flows share one traffic class. "
                    "Give each priority a file and a 'class' of its own."
                )
        schedule.warnings += words.surplus(count(n_flows, "flow"))
    if min(step.start for step in schedule.steps) >= TRAFFIC_BEGINS:
        schedule.assumptions.append(
            Note(
                "time-origin",
                f"Time 0 is {TRAFFIC_BEGINS:g} s in {path.name}, where ns-3 traffic begins.",
                about="method",
            )
        )
        for step in schedule.steps:
            step.start -= TRAFFIC_BEGINS
    return schedule


def _has_ports(path: Path) -> bool:
    """Some forks of the simulator read five columns, without the port."""
    return {len(line.split()) for line in islice(Cursor(path).lines(), 1, 2)} != {5}


def _size_and_start(words: WordCursor, what: str, has_ports: bool) -> tuple[int, float]:
    if not has_ports:
        size, time = words.take(what), words.take(what)
        if size == str(USUAL_PORT) and time.isdecimal():
            raise ScenarioError(f"{what} seems to lack its start. Write 'src dst priority port bytes start'.")
        return whole(size, f"the size of {what}", 1), number(time, f"the start of {what}")
    port, size = words.take_whole(f"the port of {what}"), words.take(what)
    start = number(words.take(what), f"the start of {what}")
    like_a_time = "." in size or (port != USUAL_PORT and 0 < number(size, f"the size of {what}") < start)
    if port > _HIGHEST_PORT or like_a_time:
        raise ScenarioError(
            f"{what} seems to have the columns 'src dst priority packets start stop' of bobzhuyb/ns3-rdma. "
            "Write 'src dst priority port bytes start'."
        )
    return whole(size, f"the size of {what}", 1), start


def hosts_by_id(schedule: Schedule, fabric: Fabric, by_rank: IntArray) -> IntArray:
    """The endpoints that the flows' numbers mean: node ids if the fabric's file has ids, else ranks.

    For ids, the steps are renumbered to index the result.
    """
    ids = {end for step in schedule.steps for end in (step.src, step.dst)}
    nodes = {node: fabric.nodes.get(str(node)) for node in ids}
    if max(nodes.values()) < 0:
        return by_rank
    for step in schedule.steps:
        for end in (step.src, step.dst):
            if not 0 <= nodes[end] < fabric.n_endpoints:
                message = f"node {end} is not a host of the fabric. Use the ids of the topology file."
                raise ScenarioError(message, place=step.place)
        step.src, step.dst = nodes[step.src], nodes[step.dst]
    return np.arange(fabric.n_endpoints)
