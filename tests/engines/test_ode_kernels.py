"""The ode engine's kernels against slow, obvious versions, and the published model against its analysis."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import flowmodel as fm
from flowmodel.engines.ode import network
from flowmodel.engines.ode.integrator import dopri5
from flowmodel.engines.ode.layout import Layout
from flowmodel.engines.ode.queues import plant, senders
from flowmodel.engines.ode.records import ARRIVED, GATE, NOTIFICATION, PROBE, SENDING, SLOT, SOURCE
from flowmodel.engines.ode.simulate import first_stepper
from flowmodel.errors import ScenarioError
from flowmodel.mechanisms.congestion.dcqcn.fluid import MOMENTS, NicDcqcn
from flowmodel.mechanisms.congestion.hpcc.fluid import _packets_waiting
from flowmodel.mechanisms.congestion.published.fluid import constants, slopes
from flowmodel.mechanisms.congestion.published.stability import closed_form_chance, fixed_point, phase_margin
from flowmodel.scenario.pipeline import problem_of, result_of, run_of, workload_of
from flowmodel.units import Time
from validation.checks.fluid import PAPER, incast, late_queue, paper_link, pod


def built(**keys):
    problem = problem_of(fm.Scenario(engine="ode", **keys))
    return problem, network.build(problem, 4e-6)


def random_flows(rng, n_hosts, count, largest=6.0):
    src = rng.integers(n_hosts, size=count)
    dst = (src + rng.integers(1, n_hosts, size=count)) % n_hosts
    sizes = 10 ** rng.uniform(3, largest, size=count)
    listed = [
        {"src": f"h{a}", "dst": f"h{b}", "size": f"{s:.0f}B"} for a, b, s in zip(src, dst, sizes, strict=True)
    ]
    return {"kind": "flows", "flows": listed}


def slow_slope(problem, net, backlog, given):
    """The equations of docs/models/ode.md for short queues and static thresholds, solved by repeating them."""
    data, fabric = problem.streams.data, problem.fabric
    hops = range(data.link.size)
    gate = dict(zip(net.queues["link"], net.gates, strict=True))
    feeders = defaultdict(list)
    for hop in hops:
        for onward in range(data.next_start[hop], data.next_stop[hop]):
            feeders[onward].append(hop)
    held = defaultdict(float)
    for hop in hops:
        for feeder in feeders[hop]:
            held[data.link[feeder]] += backlog[hop] * data.share[feeder] / data.share[feeders[hop]].sum()
    opened = {a: np.clip(0.5 + (g["level"] - held[a]) / g["band"], 0, 1) for a, g in gate.items()}
    out = np.zeros(len(hops))
    for _ in range(8):
        inflow = np.array(
            [
                out[feeders[h]].sum() * data.share[h] / data.share[feeders[h]].sum()
                if feeders[h]
                else given[h] * opened[data.link[h]]
                for h in hops
            ]
        )
        offered = inflow + backlog / net.lag
        total = np.bincount(data.link, offered)
        service = np.array([fabric.capacity[a] * opened[a] for a in data.link])
        out = offered * np.minimum(1, service / np.maximum(total[data.link], 1e-9))
    return np.where([bool(feeders[h]) for h in hops], inflow - out, out)


@pytest.mark.parametrize("routing", ["ecmp", "spray"])
@pytest.mark.parametrize("seed", range(3))
def test_sweep_equals_the_equations(routing, seed):
    rng = np.random.default_rng(seed)
    switches = {"pfc": {"kind": "static", "xoff": "100kB", "xon": "90kB"}}
    fabric = {"kind": "fat-tree", "k": 4, "delay": "500ns"}
    problem, net = built(
        fabric=fabric, routing=routing, switches=switches, workload=[random_flows(rng, 16, 25)]
    )
    layout = Layout(net)
    layout.roster[:] = rng.permutation(net.rows.size)
    layout.rebuild(net.rows.size)
    hop, source = layout.accounts["hop"], net.hops["kind"][: net.n_data_hops] == SOURCE
    backlog = rng.uniform(0, 8e4, source.size) * ~source * (rng.random(source.size) < 0.6)
    given = rng.uniform(0, 3e10, source.size) * source
    layout.state[: hop.size], layout.slots["given"] = backlog[hop], given[hop]
    plant._slope(
        *(layout.state, layout.scratch[1], layout.slots, layout.busy, layout.bounds, layout.junctions),
        *(net.queues, net.gates, net.switches, 1 / net.lag),
    )
    assert ((net.gates["open"] > 0) & (net.gates["open"] < 1)).any()
    assert_allclose(
        layout.scratch[1][: hop.size], slow_slope(problem, net, backlog, given)[hop], rtol=1e-7, atol=100
    )


@pytest.mark.parametrize("seed", range(10))
def test_nic_turns_equal_progressive_filling(seed):
    rng = np.random.default_rng(seed)
    slots, gates = np.zeros(20, SLOT), np.zeros(4, GATE)
    slots["queue"], gates["room"] = np.sort(rng.integers(4, size=20)), rng.uniform(0.5, 3, 4)
    slots["given"] = wanted = rng.random(20) * (rng.random(20) < 0.8)
    slots["turns"] = 1
    senders._take_turns(slots, np.arange(20), gates)
    for nic in range(4):
        own, spare, expected = np.sort(wanted[slots["queue"] == nic]), gates["room"][nic], []
        for place, rate in enumerate(own):
            expected.append(min(rate, spare / (own.size - place)))
            spare -= expected[-1]
        assert_allclose(np.sort(slots["given"][slots["queue"] == nic]), expected)


def slow_dcqcn(notified, n_moments, line, clamp):
    """The rate in each moment. The clocks are 8, 32 and 400 moments: 1, 4 and 50 us."""
    rate, target, alpha, stage, first, increase_at = line, line, 1.0, 0, None, None
    for_alpha = for_cut = False
    rates = []
    for now in range(n_moments):
        if first is not None and (now - first) % 8 == 0:
            alpha, for_alpha = alpha * (1 - 1 / 16) + for_alpha / 16, False
        if first is not None and (now - first) % 32 == 0 and for_cut:
            target = rate if stage > 0 or clamp else target
            rate, stage, for_cut, increase_at = max(line / 100, rate * (1 - alpha / 2)), 0, False, now + 401
        if now == increase_at:
            target = min(line, target + (0, line / 5000, line / 500)[min(stage, 2)])
            rate, stage, increase_at = (rate + target) / 2, stage + 1, now + 401
        if now in notified:
            for_alpha, for_cut, first = first is not None, True, now if first is None else first
        rates.append(rate)
    return np.array(rates)


@pytest.mark.parametrize("clamp", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_dcqcn_clocks_equal_ticking_them(seed, clamp):
    rng, moment, n_ticks = np.random.default_rng(seed), 4e-6 / MOMENTS, 400
    bursts = rng.integers(n_ticks * MOMENTS, size=6)
    notified = np.unique(bursts[:, None] + rng.integers(100, size=(6, 5)))
    congestion = {"kind": "dcqcn", "g": 1 / 16, "increase_interval": "50.125us", "clamp_target": clamp}
    transport = {"kind": "roce", "congestion": congestion}
    problem, net = built(fabric=pod(1, 1, 2), transport=transport, workload=[incast(1, "1GB")])
    control, probes = NicDcqcn(problem.classes[0].transport, net, 0), np.zeros(notified.size, PROBE)
    probes["kind"], probes["hop"], probes["time"] = NOTIFICATION, ARRIVED, (notified + 0.5) * moment
    net.rows["state"], net.rows["listed"], limits = SENDING, True, []
    for tick in range(n_ticks):
        control.update(tick * 4e-6, (tick + 1) * 4e-6, np.arange(1), probes)
        limits.append(net.rows["limit"][0])
    rates = slow_dcqcn(set(notified.tolist()), n_ticks * MOMENTS, 12.5e9, clamp)
    halves = np.concatenate([[12.5e9], rates.repeat(2)[:-1]])  # changes come in the middle of a moment
    packet, begins = net.rows["packet"][0], [0.0]
    while begins[-1] < n_ticks * 4e-6:  # each packet goes at the rate with which it began
        begins.append(begins[-1] + packet / halves[int(2 * begins[-1] / moment)])
    sent = np.interp(np.arange(n_ticks + 1) * 4e-6, begins, packet * np.arange(len(begins)))
    assert_allclose(limits, np.diff(sent) / 4e-6, rtol=1e-6)


@pytest.mark.parametrize(("streams", "load"), [(1, 0.9), (2, 1.0), (8, 0.9), (60, 0.5), (60, 0.95)])
def test_queue_of_paced_streams_equals_playing_them_out(streams, load):
    period = streams / load  # in packet times
    phases = np.sort(np.random.default_rng(1).uniform(0, period, (4000, streams)))
    slack = np.arange(2 * streams) - np.hstack([phases, phases + period])
    waits = (slack - np.minimum.accumulate(slack, axis=1))[:, streams:]  # Lindley's, in the second period
    assert _packets_waiting(streams, load) == pytest.approx(load * waits.mean(), rel=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_dependencies_give_the_flow_engines_times_where_nothing_is_shared(seed):
    rng, items = np.random.default_rng(seed), []
    for index in range(24):
        flow = {"src": f"h{2 * index}", "dst": f"h{2 * index + 1}", "size": f"{10 ** rng.uniform(2, 7):.0f}B"}
        item = {"kind": "flows", "flows": [flow]} if index % 4 else {"kind": "compute", "duration": "7us"}
        after = [f"n{other}" for other in range(index) if rng.random() < 0.15]
        items.append(item | {"name": f"n{index}", "after": after, "start": f"{rng.integers(200)}us"})
    ours, theirs = (
        fm.run(fm.Scenario(engine=engine, fabric=pod(1, 1, 48), workload=items)).operations
        for engine in ("ode", "flow")
    )
    assert_allclose(ours[["start_s", "finish_s"]], theirs[["start_s", "finish_s"]], rtol=1e-6)


@pytest.mark.parametrize("seed", range(16))
def test_random_runs_deliver_everything_and_beat_no_link(seed):
    rng = np.random.default_rng(seed)
    fabric = [pod(3, 2, 4), {"kind": "torus", "dims": [4, 3], "speed": "100Gbps", "delay": "1us"}][seed % 2]
    congestion = ["none", "dcqcn", "dctcp", "hpcc"][seed // 4]
    case = fm.Scenario(
        engine="ode",
        fabric=fabric,
        routing=["ecmp", "spray"][seed // 2 % 2],
        transport={"kind": "roce", "congestion": congestion, "ack": {"priority": bool(rng.integers(2))}},
        classes={"other": {"priority": int(rng.integers(2))}},
        workload=[random_flows(rng, 12, 30, 6.7), random_flows(rng, 12, 10) | {"class": "other"}],
    )
    result, traces, size = result_of(case), run_of(case).timeline.traces, workload_of(case).size
    assert result.links["utilization"].max() <= 1.005
    assert (result.flows["finish_s"] - result.flows["start_s"] > result.flows["bytes"] / 12.5e9 / 4).all()
    assert_allclose(traces.rate.sum(axis=0) * traces.edges[1], size[traces.tasks], rtol=1e-3, atol=100)


@pytest.mark.parametrize("chance", [1e-4, 0.02])
def test_published_slopes_equal_the_papers_formulas(chance):
    rate, target, alpha, packets, rise, p = 0.2, 0.3, 0.4, 1.1e6, 1e-3, chance
    tau, timer, counter = 50e-6, 55e-6, 1e4
    a, b = 1 - (1 - p) ** (tau * packets), p / ((1 - p) ** -counter - 1)
    d = p / ((1 - p) ** (-timer * packets) - 1)
    c, e = b * (1 - p) ** (5 * counter), d * (1 - p) ** (5 * timer * packets)
    expected = [
        -rate * alpha * a / (2 * tau) + (target - rate) * packets * (b + d) / 2,
        -(target - rate) * a / tau + rise * packets * (c + e),
        (1 - (1 - p) ** (55e-6 * packets) - alpha) / 256 / 55e-6,
        rate,
    ]
    found = slopes(
        np.array([rate, target, alpha, 0]), np.array([[p, packets, rise, 0]]), constants(PAPER, 1000)
    )
    assert_allclose(found, expected, rtol=1e-8)


def test_closed_form_is_the_limit_of_the_fixed_point():
    # It drops terms of the order of the marks per timer period, which a small additive step makes rare.
    gentle = PAPER.model_copy(update={"additive_step": 1e-2})
    link = paper_link(4)
    assert fixed_point(gentle, link).chance == pytest.approx(closed_form_chance(gentle, link), rel=0.02)
    assert fixed_point(PAPER, link).chance == pytest.approx(closed_form_chance(PAPER, link), rel=0.2)


@pytest.mark.parametrize(("n_flows", "delay"), [(10, "30us"), (10, "85us")])
def test_stable_settings_settle_at_the_fixed_point_and_unstable_ones_oscillate(n_flows, delay):
    link, queue = paper_link(n_flows), late_queue(n_flows, delay, seconds=0.12)
    stable, resting = phase_margin(PAPER, link, Time(delay)) > 0, fixed_point(PAPER, link).queue
    assert stable == (Time(delay) < 60e-6)
    if stable:
        assert_allclose(queue, resting, rtol=0.01)
    else:
        assert np.ptp(queue) > resting / 2


def test_fixed_point_off_the_ramp_has_no_margin():
    assert not fixed_point(PAPER, paper_link(64)).on_ramp
    assert phase_margin(PAPER, paper_link(64), 4e-6) == -180
    with pytest.raises(ScenarioError, match="1 flow cannot congest its link"):
        fixed_point(PAPER, paper_link(1))


@pytest.mark.parametrize(
    "keys",
    [
        {"transport": "roce"},
        {"transport": {"kind": "roce", "congestion": "none"}, "switches": {"buffer": "2MB"}},
        {"transport": "dctcp", "switches": {"buffer": "300kB"}},
    ],
)
def test_the_cheap_stride_stays_near_scipy_at_a_fine_tolerance(keys):
    workload = [random_flows(np.random.default_rng(0), 12, 40, 6.5)]
    scenario = fm.Scenario(engine="ode", fabric=pod(3, 2, 4), workload=workload, **keys)
    stepper, errors = first_stepper(problem_of(scenario), scenario.ode), []

    def both(duration):
        fluid = stepper.fluid
        solver = dopri5(stepper.plant.slope, rtol=fluid.rtol / 1e4, atol=fluid.atol / 1e4, nsteps=10**6)
        exact = solver.set_initial_value(fluid.state).integrate(duration).copy()
        if not plant.stride(fluid, duration, stepper.clock["smooth"]):
            stepper.plant.advance(duration, stepper.clock["smooth"])
        error = (fluid.scratch[0] - exact) / (fluid.atol + fluid.rtol * np.abs(exact))
        errors.append(np.sqrt(np.mean(error**2)))

    stepper.grants = SimpleNamespace(share=both)  # which the loop calls just before it integrates a step
    stepper.run(lambda _: None)
    assert 0 < np.mean(errors) < 0.15 and np.percentile(errors, 95) < 1  # in tolerances
