"""Whether a scenario's engine can model what it asks for, and what a run of it assumes."""

from flowmodel.allocation.objective import MaxMin
from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.host.latency import message_latency
from flowmodel.notes import Note
from flowmodel.results.run import Run
from flowmodel.routing.policy import Policy
from flowmodel.scenario.engines import ENGINES
from flowmodel.scenario.idle import idle_keys
from flowmodel.scenario.model import Scenario
from flowmodel.transport.classes import class_ports
from flowmodel.transport.software import Software
from flowmodel.units import long_time
from flowmodel.workload.graph import Workload
from flowmodel.workload.steps import check_countable


def check_engine(scenario: Scenario, fabric: Fabric, workload: Workload, policy: Policy) -> None:
    """Refuse what the engine would otherwise ignore, or run as something else."""
    engine, classes = scenario.engine, [workload.classes[index] for index in workload.classes_in_use]
    if engine not in ("auto", *policy.engines):
        message = f"the {engine} engine cannot follow {policy.kind}. Use {' or '.join(policy.engines)}."
        raise ScenarioError(message, "engine")
    if workload.is_only_demands:
        raise ScenarioError(
            "demands in Gb/s never end, so there is no time to give. Use run, explain, grow or throughput, "
            "add a job to run under them, or give the matrix a 'duration'.",
            "workload",
        )
    _check_software(scenario, fabric, workload)
    for tc in classes:
        policy.choice(tc.transport)
    if engine in ("auto", "flow"):
        if scenario.switches.changed() or scenario.classes:
            class_ports(fabric, classes, scenario.switches)
        return
    if not isinstance(scenario.allocation, MaxMin):
        message = (
            f"only the flow engine can allocate by {scenario.allocation.kind}. Use it, or remove this key."
        )
        raise ScenarioError(message, "allocation")
    for tc in classes:
        tc.transport.check_queues(engine)
    check_countable(workload)


def _software_is_idle(software: Software, workload: Workload) -> bool:
    """Whether it has overheads that nothing pays. Whatever does pay them states so."""
    return not software.is_free and all(note.code != "software-overheads" for note in workload.assumptions)


def _check_software(scenario: Scenario, fabric: Fabric, workload: Workload) -> None:
    """Refuse a library that would change nothing. Without servers, naming one adds the NICs' latency."""
    has_servers = fabric.servers is not None
    own, usual = scenario.software.resolved(has_servers), Software().resolved(has_servers)
    if own == usual or not workload.copies.any() or not _software_is_idle(own, workload):
        return
    if any(note.code == "expert-kernels" for note in workload.assumptions):
        return  # naming nccl brings those kernels, and their note says that they bypass it
    transports = (workload.classes[index].transport for index in workload.classes_in_use)
    if scenario.software.changed() or all(
        message_latency(each, fabric, own) == message_latency(each, fabric, usual) for each in transports
    ):
        raise ScenarioError(
            "only collectives, send-recv and experts go through the library, and this workload has only plain "
            "flows. Use send-recv, or remove this key; 'transport.latency' adds a time to every flow.",
            "software",
        )


def model_assumptions(scenario: Scenario) -> list[Note]:
    """What the transports and the allocation take for granted."""
    notes = [*scenario.transport.assumptions(), *scenario.allocation.assumptions]
    for name, spec in scenario.classes.items():
        if spec.transport:
            notes += [note.of_class(name) for note in spec.transport.assumptions()]
    return notes


def default_routing(kind: str) -> Note:
    return Note("default-routing", f"Routing is auto, which here means {kind}.", "routing", about="routing")


def _without_queues(run: Run) -> str | None:
    """Why the run followed no queue, if it did not."""
    cost = run.timeline.queue_cost
    if run.timeline.totals is not None:
        return None
    if cost is None:
        return "the flow engine has no queues"
    return cost.detail if cost.method == "not needed" else f"queues are not modelled when {cost.detail}"


def _unread_settings(scenario: Scenario, run: Run) -> list[Note]:
    """The engines' settings that did not shape the answer."""
    cost, read, notes = run.timeline.queue_cost, ENGINES[scenario.engine].keys, []
    because = "no engine that reads it was run"
    if cost and run.timeline.totals is None:
        read = ("tolerance",)
    elif cost and cost.detail == "ode":  # 'max_packets' helped to choose it
        traces = ("trace_bins", "trace_links", "trace_flows")
        notes += scenario.packet.no_effect(*traces, because=because, under="packet")
    elif cost and scenario.changed("ode"):
        text = "The packet engine gave the answer, so 'ode' bore at most on the choice of that engine."
        notes.append(Note("engine-choice", text, "ode", about="method"))
    if unread := [key for key in ENGINES["auto"].keys if key not in read]:
        notes += scenario.no_effect(*unread, because=because)
    return notes


def run_assumptions(scenario: Scenario, routing: str, run: Run) -> list[Note]:
    """``model_assumptions``, and the keys that were filled in or had no effect."""
    notes = model_assumptions(scenario)
    if scenario.routing is None and routing != "pinned":
        notes.append(default_routing(routing))
    notes += idle_keys(scenario, run.fabric, run.workload, _without_queues(run))
    servers = run.fabric.servers
    if _software_is_idle(scenario.software.resolved(servers is not None), run.workload):
        idle = Note(
            "no-effect",
            "The overheads of 'software' have no effect here, because plain flows pay none.",
            "software",
        )
        notes += [idle] * bool(scenario.changed("software"))
    elif servers is None or servers.spec.forwarding != "auto":
        cause = "'server.forwarding' decides" if servers else "there is no server"
        notes += scenario.software.no_effect("pxn", because=cause, under="software")
    notes += _unread_settings(scenario, run)
    if scenario.failure_times:
        notes.append(
            Note(
                "instant-rerouting",
                "Routes change the moment a failure strikes. Use is against the capacity at the start.",
            )
        )
    return [*notes, *late_failures(scenario, run.makespan)]


def late_failures(scenario: Scenario, end: float) -> list[Note]:
    late = ", ".join(long_time(time) for time in scenario.failure_times if time >= end)
    return (
        [Note("late-failure", f"The run was over before the failure at {late}.", "failures")] if late else []
    )
