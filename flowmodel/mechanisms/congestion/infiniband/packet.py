"""InfiniBand's congestion control. ``stage`` is the index into the table of rates, and ``additive`` the timer."""

import math

from flowmodel.arrays import AnyArray, Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.mechanisms.congestion.infiniband.spec import LAST_INDEX, SPACING, InfinibandControl


def configure(
    spec: InfinibandControl, classes: AnyArray, index: int, flows: AnyArray, round_trip: float
) -> None:
    flows["additive"] = spec.period(flows["line_rate"], classes["payload"][index] + classes["header"][index])


@kernel
def on_notification(flow: Record, tc: Record, now: float) -> None:
    catch_up(flow, now)
    flow.increase_at = min(flow.increase_at, now + flow.additive)
    move(flow, min(flow.stage + tc.index_step, LAST_INDEX))


@kernel
def catch_up(flow: Record, now: float) -> None:
    while flow.increase_at <= now:
        move(flow, flow.stage - 1)
        flow.increase_at += flow.additive if flow.stage else math.inf


@kernel
def move(flow: Record, index: int) -> None:
    flow.stage, flow.rate = index, flow.line_rate / (1 + SPACING * index**2)
