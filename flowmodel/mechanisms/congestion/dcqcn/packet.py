"""DCQCN as NICs run it: three clocks, which the first notification starts at ``epoch``.

The clocks schedule no events. Their ticks are made up when the flow next sends or is notified.
"""

import math

from flowmodel.arrays import AnyArray, Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.mechanisms.congestion.dcqcn.spec import Dcqcn

CUT_LAG = 1e-9
"""Seconds. A cut comes just after the alpha tick with which it coincides."""


def configure(spec: Dcqcn, classes: AnyArray, index: int, flows: AnyArray, round_trip: float) -> None:
    flows["additive"], flows["hyper"], flows["floor"] = spec.steps(flows["line_rate"])
    classes["switch_notifies"][index] = spec.notifier == "switch"
    if spec.notification_priority is not None:
        classes["notify_tc"][index] = classes.size - 1 if spec.notification_priority else index


@kernel
def on_notification(flow: Record, tc: Record, now: float) -> None:
    catch_up(flow, tc, now)
    if math.isinf(flow.epoch):
        flow.epoch, flow.alpha_at = now, now + tc.alpha_interval
    else:
        age_alpha(flow, tc, now)
        flow.marks = 1.0
    if math.isinf(flow.cut_at):
        ticks = math.floor(max(now - flow.epoch - CUT_LAG, 0.0) / tc.decrease_interval) + 1
        flow.cut_at = flow.epoch + ticks * tc.decrease_interval + CUT_LAG


@kernel
def on_send(flow: Record, tc: Record, size: int, now: float) -> None:
    catch_up(flow, tc, now)
    if tc.byte_counter > 0:
        count_bytes(flow, tc, size)


@kernel
def count_bytes(flow: Record, tc: Record, size: int) -> None:
    """The counter runs while the timer does, and its increases count as the timer's do."""
    flow.count += size
    while flow.count >= tc.byte_counter and flow.increase_at < math.inf:
        flow.count -= tc.byte_counter
        increase(flow, tc, 0.0)


@kernel
def catch_up(flow: Record, tc: Record, now: float) -> None:
    while min(flow.cut_at, flow.increase_at) <= now:
        if flow.cut_at <= flow.increase_at:
            cut(flow, tc)
        else:
            increase(flow, tc, tc.increase_interval)


@kernel
def age_alpha(flow: Record, tc: Record, now: float) -> None:
    """The first tick counts whether a notification has come since the last; the others see none."""
    if flow.alpha_at <= now:
        quiet = (now - flow.alpha_at) // tc.alpha_interval
        flow.alpha = ((1 - tc.g) * flow.alpha + tc.g * flow.marks) * (1 - tc.g) ** quiet
        flow.alpha_at += (quiet + 1) * tc.alpha_interval
        flow.marks = 0.0


@kernel
def cut(flow: Record, tc: Record) -> None:
    age_alpha(flow, tc, flow.cut_at)
    if flow.stage > 0 or tc.clamp_target:
        flow.target = flow.rate
    flow.rate = max(flow.floor, flow.rate * (1 - flow.alpha / 2))
    flow.stage, flow.increase_at, flow.cut_at = 0, flow.cut_at + tc.increase_interval, math.inf
    flow.count = 0.0


@kernel
def increase(flow: Record, tc: Record, wait: float) -> None:
    if flow.stage >= tc.fast_recovery_steps:
        step = flow.additive if flow.stage == tc.fast_recovery_steps else flow.hyper
        flow.target = min(flow.line_rate, flow.target + step)
    flow.rate = (flow.rate + flow.target) / 2
    flow.stage += 1
    flow.increase_at += wait if flow.rate < flow.line_rate else math.inf
