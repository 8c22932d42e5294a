"""What follows from the shape of the routes: junctions, and the order of the sweep."""

import numpy as np

from flowmodel.arrays import AnyArray, IntArray, group
from flowmodel.compiler import compiled
from flowmodel.engines.ode.records import FED, HOP, LATE, SOURCE
from flowmodel.routing.hops import Hops


def hop_records(table: Hops, offset: int) -> AnyArray:
    """The records of these hops, for an array in which they begin at ``offset``."""
    hops, index = np.zeros(table.link.size, HOP), np.arange(table.link.size)
    row = np.repeat(np.arange(table.first_stop.size), np.diff(table.starts))
    onward = table.next_stop > table.next_start
    junction = table.next_start[onward]
    lead = table.leads()
    hops["row"], hops["share"], hops["group"] = row, table.share, lead + offset
    hops["home"], hops["firm"], hops["voq"] = hops["group"], table.share, -1
    hops["kind"] = np.where(index < table.first_stop[row], SOURCE, FED)
    hops["next_start"], hops["next_stop"] = table.next_start + offset, table.next_stop + offset
    hops["feeders"] = np.bincount(junction, minlength=hops.size)
    hops["split"] = table.share / np.bincount(lead, table.share)[lead]
    hops["charge"][onward] = table.share[onward] / np.bincount(junction, table.share[onward])[junction]
    return hops


def sweep_order(hops: AnyArray, link: IntArray, n_links: int) -> IntArray:
    """The links, each after those that feed it. Where links form a cycle, it is cut at one that is partly fed."""
    starts, members = group(link, n_links)
    unfed = np.bincount(link[hops["kind"] != SOURCE], minlength=n_links)
    return _sort_links(hops, starts, members, link, unfed)


@compiled
def _sort_links(
    hops: AnyArray, starts: IntArray, members: IntArray, link: IntArray, unfed: IntArray
) -> IntArray:
    """Kahn's algorithm. ``unfed`` counts each link's hops that still wait for a feeder."""
    order = np.zeros(unfed.size, np.int64)
    joined, touched = np.zeros(hops.size, np.int64), np.zeros(hops.size, np.int64)
    placed = n_touched = cut = spare = 0
    for one in range(unfed.size):
        if unfed[one] == 0:
            order[placed] = one
            placed += 1
    for done in range(unfed.size):
        while done == placed:
            one = touched[cut] if cut < n_touched else spare
            cut, spare = cut + (cut < n_touched), spare + (cut >= n_touched)
            if unfed[one] > 0:
                unfed[one], order[placed] = 0, one
                placed += 1
        for member in range(starts[order[done]], starts[order[done] + 1]):
            hop = hops[members[member]]
            if hop.next_stop == hop.next_start:
                continue
            joined[hop.next_start] += 1
            if joined[hop.next_start] == hops[hop.next_start].feeders:
                for onward in range(hop.next_start, hop.next_stop):
                    unfed[link[onward]] -= 1
                    touched[n_touched] = link[onward]
                    n_touched += 1
                    if unfed[link[onward]] == 0:
                        order[placed] = link[onward]
                        placed += 1
    return order


def mark_late(hops: AnyArray) -> None:
    """Mark the hops at which a cycle of links was cut."""
    onward = hops["next_stop"] > hops["next_start"]
    last_feeder = np.full(hops.size, -1, np.int32)
    np.maximum.at(last_feeder, hops["next_start"][onward], hops["queue"][onward])
    hops["kind"][last_feeder[hops["group"]] >= hops["queue"]] = LATE
