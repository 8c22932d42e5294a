"""The hops of a scheduled fabric, in the order in which its packets wait for them.

A packet leaves its ingress switch only when the egress port has granted it a turn. So the engines take that port
first, right after the sender's cable, and the cell links last. The packet stays in the ingress buffer throughout.
"""

import numpy as np
from scipy.sparse import csr_array

from flowmodel.arrays import BoolArray, IntArray
from flowmodel.fabric.graph import Fabric
from flowmodel.routing.hops import Hops, next_hops


def cell_links(fabric: Fabric) -> BoolArray:
    return fabric.between_switches & fabric.scale_out


def granted_hops(
    fabric: Fabric, shares: csr_array, src: IntArray, tc: IntArray, node: IntArray
) -> tuple[Hops, IntArray]:
    """``next_hops`` with each node taken as ``node``, and each hop's virtual output queue or -1.

    There is such a queue for each ingress switch, egress port and class.
    """
    link, row = shares.indices, np.arange(src.size).repeat(np.diff(shares.indptr))
    tail, head = node[fabric.tail[link]], node[fabric.head[link]]
    outside = link < fabric.network.n_links
    enters, leaves = outside & (tail < fabric.n_endpoints), outside & (head < fabric.n_endpoints)
    is_plain = np.bincount(row, enters | leaves, src.size) == 2
    ingress, egress, receiver = np.full((3, src.size), -1)
    ingress[row[enters]], egress[row[leaves]], receiver[row[leaves]] = (
        head[enters],
        tail[leaves],
        head[leaves],
    )
    moved = (is_plain & (ingress != egress))[row]
    cells, granted = moved & cell_links(fabric)[link], fabric.n_nodes
    tail[cells & (tail == ingress[row])] = granted
    head = np.where(cells & (head == egress[row]), receiver[row], head)
    tail, head = np.where(moved & leaves, ingress[row], tail), np.where(moved & leaves, granted, head)
    hops = next_hops(fabric, shares, src, (tail, head))

    is_port = (hops.link < fabric.network.n_links) & (fabric.head[hops.link] < fabric.n_endpoints)
    key = (hops.link * fabric.n_nodes + ingress[row]) * (tc.max(initial=0) + 1) + tc[row]
    voq = np.full(hops.link.size, -1)
    voq[is_port] = np.unique(key[is_port], return_inverse=True)[1]
    return hops, voq
