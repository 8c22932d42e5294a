"""The part of a collective's idle time that passes while a crowded link is busy anyway.

Each step of a stream is a burst, and then a wait for the path and the software. Streams that begin together and
share a link equally would all wait at once, and leave it idle. That holds for two. More than two fall out of
step within a few rounds, since a queue lets some finish first, and then some send while the others wait.
"""

from dataclasses import replace

import numpy as np

from flowmodel.arrays import row_max
from flowmodel.fabric.graph import Fabric
from flowmodel.routing.routes import Routes
from flowmodel.workload.graph import Workload

IN_STEP = 2.0
"""Streams keep in step until a link makes their bursts this many times as long as their NICs would."""
STEPS_TO_DRIFT = 2.0
"""The steps that pass before they are out of step. Both are fitted to the packet engine."""


def with_overlap(routes: Routes, workload: Workload, fabric: Fabric) -> Routes:
    """Say for each row how much of its waiting a long drain can hide.

    Only other steps leave gaps to send in, so no more is hidden than the rows with steps could cause.
    """
    steps = workload.steps[routes.task]
    rows = np.flatnonzero((steps > STEPS_TO_DRIFT) & (routes.size > 0))
    if not rows.size:
        return routes
    matrix, size = routes.matrix[rows], routes.size[rows]
    seconds = np.divide(1, routes.capacity, out=np.zeros(routes.capacity.size), where=routes.capacity > 0)
    at_ends = np.ones(seconds.size, bool)
    at_ends[routes.column[fabric.between_switches]] = False

    in_step = IN_STEP * size * row_max(matrix, matrix.data * (seconds * at_ends)[matrix.indices])
    crowded = row_max(matrix, (size @ matrix * seconds * ~at_ends)[matrix.indices])
    idle = routes.latency[rows] + workload.duration[routes.task[rows]]
    overlap = np.zeros((routes.n_rows, 3))
    overlap[rows] = np.column_stack(
        [in_step, np.clip(crowded - in_step, 0, idle), 1 - STEPS_TO_DRIFT / steps[rows]]
    )
    return replace(routes, overlap=overlap) if overlap[:, 1].any() else routes
