"""A run for as long as the fabric stays as it is: the compiled loop, and all that it asks to have done."""

import numpy as np

from flowmodel.arrays import AnyArray, IntArray
from flowmodel.engines.common.lockstep import Lockstep
from flowmodel.engines.interface import Progress
from flowmodel.engines.ode import loop
from flowmodel.engines.ode.cautions import check_resending
from flowmodel.engines.ode.control import Control
from flowmodel.engines.ode.layout import Layout
from flowmodel.engines.ode.network import Network
from flowmodel.engines.ode.queues.plant import Plant
from flowmodel.engines.ode.queues.probes import room_needed
from flowmodel.engines.ode.recorder import Recorder, Watched
from flowmodel.engines.ode.records import FINISHED, PROBE, SENDING, WAITING
from flowmodel.engines.ode.schedule import Starts
from flowmodel.engines.ode.state import laid_out, new_fluid
from flowmodel.errors import SolverError
from flowmodel.mechanisms.balancing.entropies.fluid import UnevenSpray
from flowmodel.mechanisms.balancing.fluid import Balancer
from flowmodel.mechanisms.balancing.spec import BY_ENTROPY, BY_FEEDBACK, IN_TURN
from flowmodel.mechanisms.congestion.dcqcn.fluid import NIC, RULES, NicDcqcn
from flowmodel.mechanisms.congestion.window.fluid import Window
from flowmodel.mechanisms.host.fluid import HostLimits
from flowmodel.mechanisms.link.pfc.deadlock import check_deadlock
from flowmodel.mechanisms.link.pfc.fluid import PauseFrames
from flowmodel.mechanisms.link.voq.fluid import Grants
from flowmodel.mechanisms.recovery.fluid import CableLoss, Recovery
from flowmodel.problem.problem import Problem
from flowmodel.seeds import derive, generator
from flowmodel.units import format_time

STEPS_PER_DEADLOCK_CHECK = 8


class OutOfWork(Exception):
    """A run has used up the work that it was allowed."""


def _controls(problem: Problem, network: Network) -> list[Control]:
    """The fluid parts of each class's mechanisms, in the order in which they must act."""
    controls: list[Control] = []
    for index, (name, _, transport) in enumerate(problem.classes):
        if network.gates["lossy"][network.queues["tc"] == index].any():
            controls.append(Recovery(transport, network, index, generator(problem.seed, "ode", name)))
        if (loss := problem.fabric.loss) is not None:
            controls.append(
                CableLoss(transport, network, index, loss, generator(problem.seed, "cables", name))
            )
        if (choice := problem.choices[index]) in (BY_ENTROPY, BY_FEEDBACK):
            controls.append(UnevenSpray(transport, network, index, choice == BY_FEEDBACK))
        if part := transport.congestion.part("ode"):
            controls.append(part(transport, network, index))
        if transport.window is not None and not transport.congestion.ack_clocked:
            controls.append(Window(transport, network, index))
    return controls


class Stepper:
    """Time moves in ticks, at whose start the controls act. Starts and ends of flows cut a tick into steps."""

    def __init__(
        self,
        problem: Problem,
        network: Network,
        lockstep: Lockstep,
        watch: Watched,
        tolerance: float,
        now: float,
    ) -> None:
        self.problem, self.network, self.controls = problem, network, _controls(problem, network)
        self.layout = layout = Layout(network)
        self.starts = Starts(lockstep, network, layout)
        if network.gates["loop"].any():
            self.controls.append(PauseFrames(network, layout))
        self.hosts = HostLimits(network, problem.host_seconds) if problem.host_seconds.nnz else None
        self.balancer = self.grants = None
        if (network.rows["choice"] != IN_TURN).any():
            self.balancer = Balancer(
                network, layout, problem.policy.flowlet_gap, generator(problem.seed, "flowlets")
            )
        if problem.policy.schedules:
            self.grants = Grants(network, layout)
        self.recorder = Recorder(network, watch, problem.streams.size, now)
        self.fluid = new_fluid(
            network, layout, self.recorder.samples, tolerance, derive(problem.seed, "ode"), now
        )
        self.plant = Plant(network, layout, self.fluid.rtol, self.fluid.atol)
        self.began, self.watch, self.clock = now, watch, self.fluid.clock[0]
        self._has_connections = network.rows["reused"].any()

    @property
    def work(self) -> int:
        return int(self.clock["work"])

    def load(self) -> None:
        """Compile the loop or read it from disk, where Ctrl-C can reach that. With no row live, it returns at once."""
        loop.advance(self.fluid, self._calls())

    def run(self, progress: Progress, until: float = np.inf, most_work: float = np.inf) -> bool:
        """Go on until the time ``until``, and return whether all is done."""
        clock, calls, total = self.clock, self._calls(), max(self.network.wire.sum(), 1.0)
        clock["stop"], clock["most_work"], clock["starts_due"] = until, most_work, -np.inf
        while True:
            match loop.advance(self.fluid, calls):
                case loop.STEER:
                    self._steer(calls.each_tick and clock["ticked"])
                case loop.CHANGE_ROWS:
                    if not self._change_rows() or clock["now"] >= until:
                        break
                case loop.CALL_SCIPY:
                    self.plant.advance(clock["until"] - clock["now"], clock["smooth"])
                case loop.GRANT if self.grants:
                    self.grants.share(clock["until"] - clock["now"])
                case loop.LOOK_BACK:
                    self._check()
                    progress(min(self.network.rows["delivered"].sum() / total, 1.0))
                case loop.MAKE_ROOM:
                    self._make_room()
                case loop.TOO_COARSE:
                    message = f"at {format_time(clock['now'])} the clock is too coarse for a step."
                    raise SolverError(f"{message} Use the flow engine.", "engine")
        self.recorder.sample(clock["now"])
        self.layout.rebuild(self.layout.live.size)
        return not self.layout.live.size and clock["starts_due"] == np.inf

    def take_over(self, old: "Stepper") -> None:
        """Go on from a run on other paths. What was still in its queues is sent again."""
        rows, network = self.network.rows, self.network
        kept = np.searchsorted(old.network.rows["stream"], rows["stream"])
        were = old.network.rows[kept]
        for own, theirs in zip(self._kept(), old._kept(), strict=True):
            own[:] = theirs[kept]
        sending = np.flatnonzero((were["state"] != WAITING) & (were["state"] != FINISHED))
        for name in ("state", "resting", "shift", "opens"):
            rows[name] = were[name]
        rows["state"][sending], rows["listed"][sending] = SENDING, True
        rows["left"] = (were["left"] + were["queued"].clip(0) + were["owed"]) / were["stretch"]
        rows["message"] = np.where(network.rounds[rows["task"]] > 1, rows["message"], were["message"])
        network.wire[:] = (old.network.wire[kept] - were["delivered"] / were["stretch"]).clip(0)
        used = np.flatnonzero(were["state"] != WAITING)
        network.latest[rows["connection"][used]] = used
        self.layout.roster[: sending.size] = sending
        self._rebuild(sending.size)
        for control in self.controls:
            control.resume(sending, *np.zeros((2, sending.size)))

    def _kept(self) -> list[AnyArray]:
        return [self.network.rows["limit"], *(state for control in self.controls for state in control.kept)]

    def _calls(self) -> loop.Calls:
        others, latest = (bool(self.balancer or self.hosts), bool(self.grants)), self.network.latest
        match self.controls:
            case [NicDcqcn() as only]:
                return loop.Calls(False, *others, only.tc, only.nics, only.rules, latest)
        return loop.Calls(bool(self.controls), *others, -1, np.zeros(0, NIC), np.zeros(0, RULES), latest)

    @property
    def _flying(self) -> AnyArray:
        return self.fluid.probes[: self.clock["n_probes"]]

    def _steer(self, with_controls: bool) -> None:
        clock, live = self.clock, self.layout.live
        if with_controls:
            tick = clock["now"], clock["tick_end"], live, self._flying
            clock["controls_due"] = min(control.update(*tick) for control in self.controls)
        if self.balancer:
            self.balancer.split(clock["now"])
        if self.hosts:
            self.hosts.share(live)

    def _check(self) -> None:
        clock = self.clock
        if clock["paused"] and clock["now"] >= clock["deadlock_due"]:
            check_deadlock(clock["now"], self.problem.fabric, self.network, self.layout)
            clock["deadlock_due"] = clock["now"] + STEPS_PER_DEADLOCK_CHECK * self.network.step
        if clock["work"] > clock["most_work"]:
            raise OutOfWork
        check_resending(self.network)

    def _make_room(self) -> None:
        probes, flying = self.fluid.probes, self._flying
        if (needed := room_needed.py_func(flying.size, self.layout.slots.size)) > probes.size:
            probes = np.empty(2 * needed, PROBE)
            probes[: flying.size] = flying
        self.recorder.make_room()
        self.fluid = self.fluid._replace(probes=probes, samples=self.recorder.samples)

    def _rebuild(self, n_listed: int) -> None:
        self.layout.rebuild(n_listed)
        self.fluid = self.fluid._replace(**laid_out(self.layout))

    def _change_rows(self) -> bool:
        """Start and clear away rows, and skip any time in which none is live. Returns whether any is left."""
        layout, clock = self.layout, self.clock
        while True:
            now, n_live, n_listed, n_begun = clock["now"], layout.live.size, layout.live.size, 0
            if clock["n_finished"] or now >= clock["starts_due"]:
                finished = self.fluid.finished[: clock["n_finished"]]
                n_listed, n_begun, (resumed, before) = self.starts.advance(
                    now, finished, self.fluid.finish, clock
                )
                if resumed.size:
                    self._resume(resumed, before)
            is_stale = n_listed > n_live or clock["n_spent"] > loop.SPENT_SHARE * n_live
            if is_stale:
                self._rebuild(n_listed)
            if is_stale or n_begun:
                clock["calm_until"], clock["tick_end"] = now, min(clock["tick_end"], now + self.network.step)
            clock["n_finished"] = clock["n_spent"] = 0
            if layout.live.size:
                return True
            self._sample()
            if clock["starts_due"] == np.inf or now >= clock["stop"]:
                return False
            clock["now"] = min(clock["next_start"], clock["stop"])
            for control in self.controls if self._has_connections and clock["n_probes"] else ():
                control.update(now, clock["now"], layout.live, self._flying)
            self._sample()

    def _sample(self) -> None:
        self.recorder.sample(self.clock["now"])
        if self.recorder.samples is not self.fluid.samples:
            self._make_room()

    def _resume(self, rows: IntArray, before: IntArray) -> None:
        """Give rows the state in which their connections' last messages left them."""
        if (heirs := rows != before).any():
            for state in self._kept():
                state[rows[heirs]] = state[before[heirs]]
        ended = self.network.rows["state"][before] == FINISHED
        idle = np.maximum(self.clock["now"] - self.fluid.finish[before], 0.0) * (ended | ~heirs)
        rest = self.problem.workload.rest[self.network.rows["task"][rows]] * ~heirs
        for control in self.controls:
            control.resume(rows, idle, rest)
