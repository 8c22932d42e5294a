"""Jobs that need the same GPUs take turns."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from flowmodel.arrays import IntArray, group
from flowmodel.notes import Note
from flowmodel.workload.plan import Draft
from flowmodel.workload.timing import put_off


class Tenant(NamedTuple):
    """An item that has its GPUs to itself, from the beginning of its first run to the end of its last."""

    name: str
    gpus: IntArray
    first_run: range
    roots: IntArray
    """The tasks with which it begins. Likewise ``ends``."""
    ends: IntArray
    follows: set[str]
    """The items that it waits for in any case."""


def take_turns(draft: Draft, tenants: Sequence[Tenant]) -> None:
    """Make each wait for those that are ready before it and have any of its GPUs.

    Which is ready first is judged with every transfer at line rate, so that all engines get the same order. Those
    that are ready together keep the order of ``tenants``, in which none may come before one that it waits for.
    """
    in_a_row = all(a.name in b.follows for a, b in pairwise(tenants))
    if in_a_row or np.bincount(np.concatenate([each.gpus for each in tenants])).max() == 1:
        return
    tasks, (before, after) = draft.tasks.columns(), draft.dependencies()
    starts, order = group(before, draft.tasks.n_rows)
    seconds = tasks["duration"] + tasks["size"] / draft.fabric.network.capacity.max() * ~tasks["background"]
    ready = np.zeros(seconds.size)
    put_off(ready, seconds, starts, after[order], np.bincount(after, minlength=seconds.size))
    holder = np.full(draft.fabric.n_endpoints, -1)
    for number in sorted(range(len(tenants)), key=lambda number: ready[tenants[number].roots].min()):
        tenant = tenants[number]
        ahead = [tenants[other] for other in np.unique(holder[tenant.gpus]) if other >= 0]
        if ahead := [other for other in ahead if other.name not in tenant.follows]:
            turn, own = draft.tasks.add(1), np.array(tenant.first_run)
            draft.order(np.concatenate([other.ends for other in ahead]), turn)
            draft.order(turn, tenant.roots[~tasks["background"][tenant.roots]])
            late = own[tasks["start"][own] > 0]  # times that were counted from 0 now count from its turn
            waits = draft.tasks.add(late.size, duration=tasks["start"][late])
            draft.order(turn, waits)
            draft.order(waits, late)
            note = Note(
                "turns",
                f"{tenant.name} needs GPUs that {ahead[-1].name} has, so they take turns: it begins once that has "
                "ended. Other 'ranks' or 'hosts' would let them run together.",
            )
            draft.assumptions[note] = None
        holder[tenant.gpus] = number
