"""Tables of steady-state rates."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from flowmodel.arrays import FloatArray, IntArray, share
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import Note, Notes, noted
from flowmodel.results.result import SteadyState
from flowmodel.results.tables import host_columns, link_columns, operation_names, transfer_columns
from flowmodel.routing.routes import Routes
from flowmodel.units import GBPS
from flowmodel.workload.graph import Workload


def steady_tables(
    fabric: Fabric,
    workload: Workload,
    routes: Routes,
    rates: FloatArray,
    limiter: IntArray | None,
    assumed: Sequence[Note],
) -> SteadyState:
    tasks, first = np.unique(routes.task, return_index=True)
    slowest = np.lexsort((rates, routes.task))[first]
    flows = pd.DataFrame(
        {
            **transfer_columns(fabric, workload, tasks),
            "rate_gbps": (np.bincount(routes.task, rates, workload.n_tasks) * workload.copies)[tasks] / GBPS,
            "bottleneck": None if limiter is None else routes.column_names(limiter[slowest]),
            "operation": operation_names(workload, tasks),
            **host_columns(fabric, workload, tasks),
        }
    )
    load = routes.link_load(rates)
    used = share(load, fabric.capacity)
    links = link_columns(fabric, np.flatnonzero(fabric.alive), load_gbps=load / GBPS, utilization=used)
    return SteadyState(flows, links, noted(Notes(assumed), fabric, workload, routes))
