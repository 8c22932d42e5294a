"""The trials of one tuning: the scenario's own traffic, incasts under both DCQCN variants, and a collective."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowmodel.errors import ScenarioError, TooLargeError
from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.congestion import Dcqcn, NoControl, PublishedDcqcn
from flowmodel.notes import Note
from flowmodel.scenario.cache import caching
from flowmodel.scenario.checks import check_engine
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import (
    fabric_of,
    intact_of,
    on_engine,
    problem_of,
    run_of,
    transport_of,
    workload_of,
)
from flowmodel.studies.crosscheck.piece import cut_piece
from flowmodel.studies.tuning.settings import Knobs, nearest_knobs, variant_of
from flowmodel.studies.tuning.trials import Trial
from flowmodel.transport.ports import Ports, port_settings
from flowmodel.transport.presets import PRESETS
from flowmodel.units import Rate, Size, Time, format_rate, format_time
from flowmodel.workload.graph import Workload
from flowmodel.workload.steps import packets_needed

FAN_INS = (2, 4, 8, 16, 32, 64)
"""A pick must hold at each of these. They span the ns-3 reference cases."""
DEFAULT_TARGETS = (2, 16, 64)
MOST_FAN_IN = 1024
MOST_PACKETS = 500_000
"""Of one trial. A larger scenario is cut down."""
LONGEST_TRIAL = 0.1
"""Seconds."""
LEAST_PACKETS_PER_FLOW = 16
COLLECTIVE = {"leaves": 2, "spines": 2, "hosts_per_leaf": 4}
"""An all-to-all here keeps the uplinks busy for about as long as one rank's buffer takes on a link."""


def ports_of(scenario: Scenario, fabric: Fabric) -> Ports:
    return port_settings(fabric, transport_of(scenario), scenario.switches)


class Bench:
    """``targets`` are the trials to tune for, and ``guards`` those on which the pick must also hold."""

    @caching()
    def __init__(self, scenario: Scenario, fan_ins: Sequence[int], duration: float) -> None:
        if wrong := [count for count in fan_ins if not 2 <= count <= MOST_FAN_IN]:
            raise ScenarioError(f"{wrong[0]} will not do. Use 2 to {MOST_FAN_IN}.", "fan_in")
        self.assumptions: list[Note] = []
        self.scenario, self.duration = self._starting_point(scenario), duration
        flow = on_engine(self.scenario, "flow")
        self.intact, self.fabric, self.transport = intact_of(flow), fabric_of(flow), transport_of(flow)
        network, control = self.fabric.network, self.transport.congestion
        access = network.alive & (network.tail < network.n_endpoints) & (network.head >= network.n_endpoints)
        if not access.any():
            raise ScenarioError("no host is cabled to a switch, so nothing marks. Add a switch.", "fabric")
        self.nic = float(np.sort(network.capacity[access])[np.count_nonzero(access) // 2])
        self._check_duration()
        with flow.locating():
            longest = problem_of(flow).routes.delay.max(initial=0.0) if scenario.workload else 0.0
        self.delay = float(max(longest / 2, np.median(network.delay[access])))
        assert isinstance(control, Dcqcn | PublishedDcqcn)
        self.control, self.variant = control, variant_of(control)
        self.published = control if isinstance(control, PublishedDcqcn) else PublishedDcqcn()
        other = Dcqcn() if isinstance(control, PublishedDcqcn) else self.published

        self.targets = [self._own(flow)] if scenario.workload else []
        self.traffic_class = self._tuned_class(workload_of(flow)) if scenario.workload else None
        usual = self._within_buffer(FAN_INS, control)
        defaults = () if scenario.workload else [min(count, usual[-1]) for count in DEFAULT_TARGETS]
        wanted = sorted(set(fan_ins or defaults))
        self.targets += [self._incast(count, control) for count in wanted]
        self.guards = [self._incast(count, control) for count in usual if count not in wanted]
        self.guards += [self._collective(control), *(self._incast(count, other) for count in usual)]
        self.guards.append(self._collective(other))
        self.assumptions.append(
            Note(
                "trials",
                f"Incasts cross one switch at {format_rate(self.nic)} with links of {format_time(self.delay)}, for "
                f"{format_time(duration)}. The all-to-all has 8 ranks on two leaves with half the uplinks. Under "
                f"{other.kind} only the switches' settings change, and the NICs keep that variant's defaults.",
                about="method",
            )
        )

    def _within_buffer(self, fan_ins: Sequence[int], control: Any) -> Sequence[int]:
        """Those for whose ports' headroom the scenario's buffer has room."""
        for last in range(len(fan_ins), 1, -1):
            try:
                self._incast(fan_ins[last - 1], control)
                break
            except ScenarioError as error:
                if error.key[-1:] != ("buffer",):
                    raise
        else:
            last = 1
        if last < len(fan_ins):
            self.assumptions.append(
                Note(
                    "incasts-left-out",
                    f"A buffer of {self.scenario.switches.buffer} has no room for the headroom of {fan_ins[last] + 1} "
                    f"ports, so incasts of over {fan_ins[last - 1]} are not tried.",
                )
            )
        return fan_ins[:last]

    def _tuned_class(self, workload: Workload) -> str | None:
        """The first class in use that has DCQCN. Trials run in it, so as to have its pause thresholds."""
        classes = (workload.classes[index] for index in workload.classes_in_use)
        names = (tc.name for tc in classes if isinstance(tc.transport.congestion, Dcqcn | PublishedDcqcn))
        return next((name for name in names if name in self.scenario.classes), None)

    def _starting_point(self, scenario: Scenario) -> Scenario:
        """The scenario's own settings if it gives any, and else the factory's."""
        transport, switches = scenario.transport, scenario.switches
        control = transport.resolved().congestion
        has_dcqcn = isinstance(control, Dcqcn | PublishedDcqcn)
        if PRESETS[transport.kind].credits:
            message = (
                f"only DCQCN is tuned, and {transport.kind} runs on credits. 'flowmodel pfc' sizes those."
            )
            raise ScenarioError(message, "transport")
        if not has_dcqcn and (not isinstance(control, NoControl) or transport.kind not in ("ideal", "roce")):
            other = transport.kind if isinstance(control, NoControl) else control.kind
            raise ScenarioError(
                f"only DCQCN is tuned, not {other}. Use roce with dcqcn or connectx.", "transport"
            )
        entries = [*switches.ports, *(entry for tc in scenario.classes.values() for entry in tc.ports)]
        marks = switches.profile or any(entry.changed("kmin", "kmax", "pmax") for entry in entries)
        if has_dcqcn and (marks or control != Dcqcn()):
            self.assumptions.append(
                Note("own-start", "The present settings are the scenario's own.", about="method")
            )
            return scenario
        values = {"transport.kind": "roce", "transport.congestion": "connectx"}
        text = (
            "The scenario gives no DCQCN settings, so the present ones are a ConnectX NIC's from the factory"
        )
        if not marks:
            values["switches.profile"], text = "sonic", f"{text}, with SONiC's shipped thresholds"
        self.assumptions.append(Note("factory-start" if has_dcqcn else "dcqcn-turned-on", f"{text}."))
        return scenario.with_values(values)

    def _check_duration(self) -> None:
        longest = min(LONGEST_TRIAL, 10 * MOST_PACKETS * self.transport.payload / self.nic)
        if self.duration > longest:
            raise TooLargeError(
                f"trials this long would take hours. Use {format_time(longest)} or less.", "duration"
            )

    def _check_classes(self, workload: Workload) -> None:
        """The pick goes into the scenario's own ``transport`` and ``switches``, which a class can override."""
        for tc in (workload.classes[index] for index in workload.classes_in_use):
            marks = any(entry.changed("kmin", "kmax", "pmax") for entry in tc.spec.ports)
            if not isinstance(tc.transport.congestion, Dcqcn | PublishedDcqcn):
                self.assumptions += [
                    Note(
                        "class-without-dcqcn",
                        f"Class {tc.name} has no DCQCN. Its queues count too, and so do the thresholds' effects on it.",
                    )
                ]
            elif tc.spec.transport or marks:
                key, top = ("transport", "transport") if tc.spec.transport else ("ports", "switches.ports")
                message = f"a class's own DCQCN settings are not tuned. Move these to the scenario's '{top}'."
                raise ScenarioError(message, "classes", tc.name, key)

    def _own(self, flow: Scenario) -> Trial:
        whole, scenario = problem_of(flow), on_engine(flow, "packet")
        check_engine(scenario, whole.fabric, whole.workload, whole.policy)
        self._check_classes(whole.workload)
        if not (needed := packets_needed(whole.workload)):
            raise ScenarioError(
                "nothing is sent, so there is nothing to tune for. Add a transfer.", "workload"
            )
        if (
            needed > MOST_PACKETS
            or run_of(flow).makespan > LONGEST_TRIAL
            or (whole.workload.paths_from >= 0).any()
        ):
            piece = cut_piece(run_of(flow), whole.policy, MOST_PACKETS)
            whole = replace(whole, workload=piece.workload)
            self.assumptions.append(
                Note(
                    "piece",
                    f"The workload is large, so a piece stands for it: {piece.workload.n_tasks:,} flows around "
                    f"{piece.figures['links'][0]}, for {format_time(piece.figures['to_s'] - piece.figures['from_s'])}.",
                )
            )
        return Trial("the workload", scenario, whole, self.nic)

    def _incast(self, count: int, control: Any) -> Trial:
        size = max(self.nic * self.duration // count, LEAST_PACKETS_PER_FLOW * self.transport.payload)
        shape = {"leaves": 1, "spines": 1, "hosts_per_leaf": count + 1}
        return self._trial(f"{count}:1 incast", shape, {"kind": "incast", "size": Size.of(size)}, control)

    def _collective(self, control: Any) -> Trial:
        item = {"kind": "all-to-all", "size": Size.of(self.nic * self.duration // 4)}
        return self._trial("all-to-all", COLLECTIVE, item, control)

    def _trial(self, name: str, shape: dict[str, int], item: dict[str, Any], control: Any) -> Trial:
        """The scenario's transport and switches on a small fabric.

        Its switches get the scenario's least pool, or what their own ports leave of its buffer if that is less.
        """
        own = self.scenario
        keys: dict[str, Any] = {
            "fabric": {
                "kind": "leaf-spine",
                **shape,
                "speed": Rate.of(self.nic),
                "delay": Time.of(self.delay),
            },
            "transport": own.transport.model_copy(update={"congestion": control}),
            **{"workload": [item], "routing": "ecmp", "engine": "packet", "seed": own.seed, "ode": own.ode},
        }
        if self.traffic_class:
            keys["classes"] = {self.traffic_class: own.classes[self.traffic_class]}
            keys["workload"] = [{**item, "class": self.traffic_class}]
        small = Scenario(**keys, switches=own.switches.with_ample_buffer())
        if own.switches.buffer is not None:
            pool, ports, leaf = (
                ports_of(own, self.fabric).pool.min(),
                ports_of(small, fabric_of(small)),
                fabric_of(small).n_endpoints,
            )
            buffer = Size.of(min(own.switches.buffer, np.ceil(pool + ports.buffer[leaf] - ports.pool[leaf])))
            small = Scenario(**keys, switches=own.switches.model_copy(update={"buffer": buffer}))
            ports_of(small, fabric_of(small))  # which refuses a buffer that is too small for so many ports
        return Trial(name, small, problem_of(small), self.nic, tunes_nic=variant_of(control) == self.variant)

    def present_knobs(self) -> Knobs:
        return nearest_knobs(self.control, self.present_thresholds(), self.nic)

    def present_thresholds(self) -> tuple[float, float, float]:
        """Kmin, Kmax and Pmax of a port at the NICs' speed."""
        ports = ports_of(self.guards[-1].scenario, self.guards[-1].problem.fabric)
        link = ports.kmin.argmin()
        return float(ports.kmin[link]), float(ports.kmax[link]), float(ports.pmax[link])
