"""DCQCN as NICs run it: three clocks per flow, driven by single notifications.

A notification is known a round trip before the sender gets it, so the clocks can be run through a tick
ahead of the queues, which are then given each sender's mean rate over that tick.
"""

import math

import numpy as np

from flowmodel.arrays import AnyArray, FloatArray, IntArray, Record
from flowmodel.engines.common.kernels import kernel
from flowmodel.engines.ode.control import Control
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.records import ARRIVED, FINISHED, GONE, RECEIVER, SENDING, SWITCH_ITSELF
from flowmodel.mechanisms.congestion import Dcqcn
from flowmodel.transport.transport import Transport

MOMENTS = 32
"""Notifications are timed to this part of a tick."""
SAME_TIME = 1e-12
"""Seconds. An alpha tick that coincides with a cut comes first."""
NIC = np.dtype(
    [
        *((name, "i8") for name in ("heard", "stage", "flagged")),  # heard has a bit per moment
        *((name, "f8") for name in ("rate", "target", "alpha", "additive", "hyper", "floor", "sent")),
        *((name, "f8") for name in ("clock", "first", "last", "alpha_due", "cut_due", "increase_due")),
        ("pace", "f8"),  # the rate when its current packet began, which holds until the next
        ("rest", "f8"),  # the bytes left of that packet
        ("count", "f8"),  # the byte counter
        ("counted", "f8"),  # what its row had sent when that was last brought up to date
    ]
)
_RULES = (
    "g", "alpha_interval", "decrease_interval", "increase_interval", "fast_recovery_steps", "clamp_target",
    "notification_interval", "byte_counter",
)  # fmt: skip
RULES = np.dtype([(name, "f8") for name in _RULES])


class NicDcqcn(Control):
    def __init__(self, transport: Transport, network: Network, tc: int) -> None:
        spec = transport.congestion
        assert isinstance(spec, Dcqcn)
        self._rows, self.tc, self._latest = network.rows, tc, network.latest
        rows, queues, own = network.rows, network.queues, network.rows["tc"] == tc
        queues["notifier"][queues["tc"] == tc] = SWITCH_ITSELF if spec.notifier == "switch" else RECEIVER
        priority = spec.notification_priority
        rows["notice_waits"][own] = rows["ack_waits"][own] if priority is None else not priority
        self.rules = np.array([tuple(float(getattr(spec, name) or 0) for name in _RULES)], RULES)
        self.nics = nics = np.zeros(rows.size, NIC)
        nics["rate"] = nics["pace"] = nics["target"] = rows["line"]
        nics["additive"], nics["hyper"], nics["floor"] = spec.steps(rows["line"])
        nics["alpha"], nics["last"] = 1.0, -np.inf
        nics["first"] = nics["cut_due"] = nics["increase_due"] = np.inf
        self.kept = (nics,)

    def resume(self, rows: IntArray, idle: FloatArray, rest: FloatArray) -> None:
        self.nics["counted"][rows] = self._rows["sent"][rows]
        for clock in ("first", "last", "alpha_due", "cut_due", "increase_due") if rest.any() else ():
            self.nics[clock][rows] -= rest

    def update(self, now: float, until: float, live: IntArray, probes: AnyArray) -> float:
        return set_rates(now, until, live, self.tc, probes, self._rows, self._latest, self.nics, self.rules)


@kernel
def set_rates(
    now: float,
    until: float,
    live: IntArray,
    tc: int,
    probes: AnyArray,
    rows: AnyArray,
    latest: IntArray,
    nics: AnyArray,
    all_rules: AnyArray,
) -> float:
    rules, moment, soonest = all_rules[0], (until - now) / MOMENTS, np.inf
    for place in range(probes.size):
        probe = probes[place]
        if probe.hop == ARRIVED and probe.time < until and rows[probe.row].tc == tc:
            # One that comes after its message has ended slows the connection's next.
            number = latest[rows[probe.row].connection] if rows[probe.row].state == FINISHED else probe.row
            nic, row, probe.hop = nics[number], rows[number], GONE
            if row.listed:
                nic.heard |= 1 << int(min(max((probe.time - now) / moment, 0), MOMENTS - 1))
            elif row.reused and probe.time - nic.last >= rules.notification_interval:
                _run_clocks(nic, rules, row, probe.time)
                _notify(nic, rules, probe.time)
    for number in live:
        nic, row = nics[number], rows[number]
        if row.tc != tc or not (row.state == SENDING or row.reused):
            continue
        nic.clock, nic.sent, time = now, 0.0, now + moment / 2
        if rules.byte_counter > 0:
            _count_bytes(nic, rules, row)
        while nic.heard:
            if nic.heard & 1 and time - nic.last >= rules.notification_interval:
                _run_clocks(nic, rules, row, time)
                _notify(nic, rules, time)
            nic.heard >>= 1
            time += moment
        _run_clocks(nic, rules, row, until)
        row.limit = nic.sent / (until - now)
        steady = abs(row.limit - nic.rate) < 1e-6 * nic.rate
        soonest = min(soonest, nic.cut_due, nic.increase_due if steady else until)
        if rules.byte_counter > 0 and nic.increase_due < np.inf and row.state == SENDING:
            soonest = min(soonest, max(now + (rules.byte_counter - nic.count) / nic.rate, until))
    return soonest


@kernel
def _count_bytes(nic: Record, rules: Record, row: Record) -> None:
    """Pauses and other flows may hold a sender below its rate, so the bytes are counted after each tick."""
    nic.count, nic.counted = nic.count + row.sent - nic.counted, row.sent
    while nic.count >= rules.byte_counter and nic.increase_due < np.inf:
        nic.count -= rules.byte_counter
        _increase(nic, rules, row, nic.increase_due)


@kernel
def _increase(nic: Record, rules: Record, row: Record, next_due: float) -> None:
    if nic.stage >= rules.fast_recovery_steps:
        rise = nic.additive if nic.stage == rules.fast_recovery_steps else nic.hyper
        nic.target = min(row.line, nic.target + rise)
    nic.rate, nic.stage = (nic.rate + nic.target) / 2, nic.stage + 1
    nic.increase_due = next_due if nic.rate < row.line else np.inf


@kernel
def _notify(nic: Record, rules: Record, time: float) -> None:
    """The first notification starts the clocks, and alone does not count towards alpha."""
    nic.last = time
    if math.isinf(nic.first):
        nic.first, nic.alpha_due = time, time + rules.alpha_interval
    else:
        _age_alpha(nic, rules, time)
        nic.flagged = 1
    ticks = math.floor((time - nic.first + SAME_TIME) / rules.decrease_interval) + 1
    nic.cut_due = min(nic.cut_due, nic.first + ticks * rules.decrease_interval)


@kernel
def _age_alpha(nic: Record, rules: Record, time: float) -> None:
    """Run all alpha ticks up to ``time``. Only the first of them can have seen a notification."""
    ticks = math.floor((time + SAME_TIME - nic.alpha_due) / rules.alpha_interval) + 1
    if ticks > 0:
        nic.alpha = ((1 - rules.g) * nic.alpha + rules.g * nic.flagged) * (1 - rules.g) ** (ticks - 1.0)
        nic.flagged, nic.alpha_due = 0, nic.alpha_due + ticks * rules.alpha_interval


@kernel
def _send(nic: Record, packet: float, until: float) -> None:
    """A new rate takes effect from the next packet, which at a low rate can be many ticks away."""
    sent = nic.pace * (until - nic.clock)
    if sent >= nic.rest:
        sent, nic.pace = nic.rest + (sent - nic.rest) * nic.rate / nic.pace, nic.rate
    rest = nic.rest - sent
    nic.sent, nic.clock, nic.rest = nic.sent + sent, until, rest - math.floor(rest / packet) * packet


@kernel
def _run_clocks(nic: Record, rules: Record, row: Record, until: float) -> None:
    while True:
        due = min(nic.cut_due, nic.increase_due)
        _send(nic, row.packet, max(min(due, until), nic.clock))
        if due > until + SAME_TIME:
            return
        if nic.cut_due <= nic.increase_due:
            _age_alpha(nic, rules, due)
            if nic.stage > 0 or rules.clamp_target:
                nic.target = nic.rate
            nic.rate = max(nic.floor, nic.rate * (1 - nic.alpha / 2))
            nic.stage, nic.cut_due, nic.increase_due = 0, np.inf, due + rules.increase_interval
            nic.count = 0.0
        else:
            _increase(nic, rules, row, due + rules.increase_interval)
