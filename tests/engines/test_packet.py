"""The packet engine against hand calculations, a plain simulator and the reference cases."""

import heapq
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import flowmodel as fm
from flowmodel.engines.packet import simulate as driver
from flowmodel.errors import DeadlockError, TooLargeError
from flowmodel.scenario.pipeline import problem_of, solve, workload_of
from tests.packet_cases import PLAIN, RATE, controlled, flows, incast, packet, star
from validation.checks import queues


@pytest.mark.parametrize("size", [1, 1000, 1001, 1_000_000, 2_345_678])
@pytest.mark.parametrize("congestion", ["none", "dcqcn", "dcqcn-published"])
def test_a_lone_flow_matches_the_hand_calculation(size, congestion):
    # All the bytes cross the first link, the largest packet the second, and then an ACK crosses both.
    wire = size + 48 * -(-size // 1000)
    result = incast(1, f"{size}B", controlled(congestion))
    last_ack_waits = max(60 - (wire - 1) % 1048 - 1, 0) * (size > 1000)
    assert result.makespan_s == pytest.approx(
        (wire + min(wire, 1048) + 120 + last_ack_waits) / RATE + 4e-6, abs=1e-12
    )
    assert sorted(result.links["bytes"])[-2:] == [max(wire, 60)] * 2


def test_the_ideal_transport_ends_at_the_receiver_and_drops_nothing():
    result = incast(8, "4096kB", "ideal", delay="0")
    assert result.makespan_s == pytest.approx((8 * 4096e3 + 4096) / RATE, abs=1e-12)
    assert result.links["drops"].sum() == result.links["paused_s"].sum() == 0
    assert result.links["peak_queue_bytes"].max() == 7 * 4096e3


def test_a_paced_flow_keeps_its_turn_at_the_nic():
    # The flow to h0 is cut to its floor, just above half the line rate. That is enough to take every other turn.
    transport = controlled("dcqcn", min_rate="51Gbps", increase_interval="1s")
    workload = [flows((1, 0, "10MB"), (1, 2, "20MB"), (3, 0, "500kB"))]
    switches = {"ports": [{"kmin": "10kB", "kmax": "20kB"}]}
    result = packet(fabric=star(4), workload=workload, transport=transport, switches=switches)
    assert result.links["marks"].sum() > 10
    assert result.flows["finish_s"][0] == pytest.approx(2 * 10.48e6 / RATE, rel=0.01)


def test_tasks_wait_for_each_other():
    workload = [
        {"name": "think", "kind": "compute", "duration": "3s"},
        flows((0, 1, "1B"), name="ping", after=["think"]),
        flows((1, 0, "4096B"), name="reply", after=["ping"]),
        flows((1, 0, "4096B"), name="late", after=["ping"], start="4s"),
    ]
    finish = packet(fabric=star(2), workload=workload).operations.set_index("name")["finish_s"]
    one = 2 * 4096 / RATE + 2e-6
    np.testing.assert_allclose(
        finish[["ping", "reply", "late"]], [3 + 2e-6, 3 + 2e-6 + one, 4 + one], atol=1e-9, rtol=0
    )


def plain_store_and_forward(messages, rate, delay):
    """Each message is (start, packet sizes, path). Links serve whole packets in order of arrival."""
    arrivals = [
        (start, flow, n, 0) for flow, (start, sizes, _) in enumerate(messages) for n in range(len(sizes))
    ]
    free_at, finish = {}, {}
    heapq.heapify(arrivals)
    while arrivals:
        time, flow, n, hop = heapq.heappop(arrivals)
        _, sizes, path = messages[flow]
        if hop == len(path) - 1:
            finish[flow] = time
            continue
        link = path[hop], path[hop + 1]
        free_at[link] = max(free_at.get(link, 0), time) + sizes[n] / rate[frozenset(link)]
        heapq.heappush(arrivals, (free_at[link] + delay, flow, n, hop + 1))
    return [finish[flow] for flow in range(len(messages))]


@pytest.mark.parametrize("seed", range(5))
def test_queueing_equals_a_plain_simulator(seed, write):
    rng = np.random.default_rng(seed)
    paths = [[f"h{h}", f"s{h % 2}", "top", f"s{2 + h % 3}", f"h{6 + h % 3}"] for h in range(6)]
    gbps = {frozenset(link): rng.uniform(10, 100) for path in paths for link in pairwise(path)}
    starts, sizes = rng.uniform(0, 2e4, 6), rng.integers(1, 200_000, 6)
    cables = "".join(f"{','.join(sorted(link))},{speed},500\n" for link, speed in gbps.items())
    rows = "".join(f"{i},{p[0]},{p[-1]},{sizes[i]},{starts[i]}\n" for i, p in enumerate(paths))
    result = packet(
        fabric={"kind": "file", "path": write("links.csv", "a,b,gbps,delay_ns\n" + cables)},
        workload=[{"kind": "flows", "path": write("flows.csv", "id,src,dst,bytes,start_ns\n" + rows)}],
    )
    messages = [
        (t / 1e9, np.diff([*range(0, n, 4096), n]), p) for t, n, p in zip(starts, sizes, paths, strict=True)
    ]
    expected = plain_store_and_forward(messages, {link: g * 1e9 / 8 for link, g in gbps.items()}, 500e-9)
    np.testing.assert_allclose(result.flows["finish_s"], expected, rtol=1e-9)


def test_a_window_gives_one_window_per_round_trip():
    result = incast(1, "50MB", PLAIN | {"window": "500kB"}, delay="250us")
    assert result.makespan_s == pytest.approx(100 * 1e-3, rel=0.002)


def test_flows_of_one_nic_take_turns():
    result = packet(fabric=star(3), workload=[flows((0, 1, "1MB"), (0, 2, "2MB"))], transport=PLAIN)
    np.testing.assert_allclose(result.flows["finish_s"], np.array([2, 3]) * 1048e3 / RATE + 4e-6, rtol=1e-3)


def test_spraying_fills_parallel_cables(write):
    cables = "a,b,gbps,delay_ns\n" + "h0,s0,100,0\n" * 4 + "s0,s1,100,0\n" * 4 + "s1,h1,400,0\n"
    fabric = {"kind": "file", "path": write("links.csv", cables)}
    result = packet(fabric=fabric, routing="spray", workload=[flows((0, 1, "20MB"))], transport=PLAIN)
    assert result.makespan_s == pytest.approx(20 * 1048e3 / (4 * RATE), rel=0.002)


def test_fewer_acks_carry_fewer_bytes():
    result = incast(1, "1MB", PLAIN | {"ack": {"size": "60B", "every": "16kB"}})
    assert result.links.query("a == 'h0'")["bytes"].item() == 63 * 60


def test_acks_without_priority_wait_behind_data():
    def small_flow(priority):
        workload = [flows((1, 0, "2MB"), (2, 0, "2MB")), flows((0, 3, "1000B"), start="100us")]
        result = packet(fabric=star(4), workload=workload, transport=PLAIN | {"ack": {"priority": priority}})
        return result.flows["finish_s"].iloc[-1] - 100e-6

    assert small_flow(True) < 4.5e-6
    assert small_flow(False) == pytest.approx(106e-6, rel=0.02)  # the queue has grown at line rate


@pytest.mark.parametrize(
    ("switches", "queue"),
    [
        ({"pfc": {"kind": "static", "xoff": "300kB", "xon": "280kB"}}, 4 * 300e3),
        # Four saturated ports hold 4 alpha / (1 + 4 alpha) of the pool.
        ({"buffer": "4MB", "ports": [{"pfc_alpha": 0.125}]}, 3e6 / 3),
        ({"buffer": "4MB", "ports": [{"pfc_alpha": 0.5}]}, 3e6 * 2 / 3),
        ({"buffer": "4MB", "pfc": {"kind": "dynamic", "reserve": "200kB"}}, 2e6 / 3 + 800e3),
    ],
)
def test_pfc_holds_the_queue_at_its_threshold(switches, queue):
    result = incast(switches=switches)
    assert result.links["peak_queue_bytes"].max() == pytest.approx(queue + 4 * 19e3, rel=0.05)
    assert result.links["drops"].sum() == 0
    assert result.makespan_s == pytest.approx(8 * 1048e3 / RATE + 4e-6, rel=1e-3)


@pytest.mark.parametrize(("headroom", "drops"), [(250_000 + 2 * 1048, False), (200_000, True)])
def test_headroom_must_cover_the_bytes_in_flight(headroom, drops):
    switches = {
        "pfc": {"kind": "static", "xoff": "50kB", "xon": "40kB"},
        "ports": [{"headroom": f"{headroom}B"}],
    }
    result = incast(16, "500kB", delay="10us", switches=switches)
    assert (result.links["drops"].sum() > 0) == drops
    assert any("less headroom" in line for line in result.warnings) == drops


def test_a_deadlock_names_its_cycle(write):
    cables = "".join(f"h{i},s{i},100,1000\ns{i},s{(i + 1) % 4},100,1000\n" for i in range(4))
    rows = "".join(
        f"{i},h{i},h{(i + 2) % 4},50000000,h{i} s{i} s{(i + 1) % 4} s{(i + 2) % 4} h{(i + 2) % 4}\n"
        for i in range(4)
    )
    with pytest.raises(DeadlockError, match=r"cycle (s\d) -> s\d -> s\d -> s\d -> \1 is paused.* 4 flows"):
        packet(
            fabric={"kind": "file", "path": write("links.csv", "a,b,gbps,delay_ns\n" + cables)},
            workload=[{"kind": "flows", "path": write("flows.csv", "id,src,dst,bytes,path\n" + rows)}],
            transport=PLAIN,
            switches={"pfc": {"kind": "static", "xoff": "60kB", "xon": "50kB"}},
        )


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_delivers_every_byte_and_leaves_the_buffers_empty(seed, monkeypatch):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def transport():
        ack = pick(None, {"priority": False}, {"every": "9kB"}, {})
        return {
            "kind": pick("roce", "roce", "infiniband"),
            "ack": ack,
            "window": pick(None, "4096B", "50kB"),
            "congestion": pick("none", "dcqcn", "dcqcn-published", "dctcp", "hpcc", "nscc"),
            "recovery": pick("go-back-n", "selective"),
        }

    states, advance = [], driver.advance
    monkeypatch.setattr(driver, "advance", lambda sim, *rest: (states.append(sim), advance(sim, *rest)))
    lossy_cable, lossless = pick(True, False), pick(True, False)
    pairs = [(*rng.choice(6, 2, replace=False), f"{pick(1, 5000, 300_000, 900_000)}B") for _ in range(12)]
    result = packet(
        seed=seed,
        fabric=star(3, pick("0", "1us"), leaves=2, spines=2),
        routing=pick("ecmp", "spray", "adaptive", "flowlet", {"kind": "ecmp", "qps": 3}),
        failures=[{"cable": ["leaf0", "spine0"], "loss": pick(0.01, 0.3)}] * lossy_cable,
        transport=transport(),
        classes={"other": {"transport": transport(), "priority": pick(0, 1), "lossless": lossless}},
        switches={"buffer": "600kB", "ports": [{"kmin": "10kB"}]},
        workload=[flows(*pairs[:6]), flows(*pairs[6:], **{"class": "other"})],
    )
    sim = states[-1]
    assert sim.flows["done"].all()
    assert (sim.flows["received"] >= sim.flows["n_packets"]).all()
    assert result.rates["gbps"].min() >= 0
    assert (sim.flows["sent"] == sim.flows["received"] + sim.flows["dropped"]).all()
    assert not (sim.queues["held"].any() or sim.queues["in_headroom"].any() or sim.queues["pausing"].any())
    assert not sim.switches["held"].any()
    assert result.links["utilization"].max() <= 1 + 1e-3
    if lossless and not lossy_cable:
        assert result.links["drops"].sum() == 0


def test_the_series_add_up_to_the_totals_in_a_fixed_number_of_bins():
    settings = {"trace_bins": 50, "trace_links": 3, "trace_flows": 2}
    result = incast(size="10MB", transport=controlled("dcqcn"), switches={"buffer": "3MB"}, packet=settings)
    series, links = result.queues, result.links.set_index(["a", "b"])
    times = series["time_s"].unique()
    assert 25 <= times.size <= 50
    assert (len(series), len(result.rates)) == (3 * times.size, 2 * times.size)
    width = np.diff([*times, result.makespan_s])
    for link, own in series.groupby(["a", "b"]):
        assert own["marks"].sum() == links["marks"][link]
        assert own["paused"] @ width == pytest.approx(links["paused_s"][link])
        assert own["queue_bytes"].max() <= links["peak_queue_bytes"][link] * (1 + 1e-9)
    assert min(series["marks"].sum(), series["paused"].sum()) > 0
    for _, own in result.rates.groupby("id"):
        assert own["gbps"] @ width * 1e9 / 8 == pytest.approx(10e6)


def test_the_summary_names_the_longest_queue_and_the_pauses():
    result = incast(switches={"buffer": "4MB"})
    assert result.summary["queues"]["peak_queue_bytes"] == result.links["peak_queue_bytes"].max()
    assert "for leaf0 -> h0. PFC paused 4 links" in str(result)


def test_runs_repeat_and_the_seed_matters():
    times = [incast(size="5MB", transport=controlled("dcqcn"), seed=seed).makespan_s for seed in (1, 1, 2)]
    assert times[0] == times[1] != times[2]


def test_too_many_packets_are_refused_with_the_estimate():
    with pytest.raises(
        TooLargeError, match="about 4,000,000,000 packets.* --set packet.max_packets=8000000000"
    ):
        incast(size="1TB")
    with pytest.raises(TooLargeError, match="about 8,000 packets, and the limit is 7,999"):
        incast(packet={"max_packets": 7999})


def test_a_clock_too_coarse_for_packets_is_reported():
    result = packet(fabric=star(2), workload=[flows((0, 1, "1MB"), start="1y")])
    assert "the clock moves in steps of 3.725 ns, against 327.7 ns for a packet" in result.warnings[0]


def test_an_empty_message_pays_only_its_delay():
    scenario = fm.Scenario(engine="packet", fabric=star(2), workload=[flows((0, 1, "1MB"))])
    empty = replace(workload_of(scenario), size=np.zeros(1))
    assert solve(scenario, replace(problem_of(scenario), workload=empty)).timeline.finish[0] == pytest.approx(
        2e-6
    )


def test_scale_up_links_carry_no_headers_and_a_forwarded_flow_keeps_to_the_nic():
    keys = {"fabric": {"kind": "rail", "servers": 2, "radix": 32}, "transport": "roce"}
    keys["server"] = {"kind": "dgx-h100", "forwarding": "always"}
    keys["switches"] = {"pfc": {"kind": "static", "xoff": "50kB", "xon": "40kB"}}
    keys["workload"] = [flows((0, 1, "100MB"), (2, 11, "10MB"), (4, 11, "10MB"))]
    result, fluid = packet(**keys), fm.run(fm.Scenario(**keys))
    np.testing.assert_allclose(result.flows["finish_s"], fluid.flows["finish_s"], rtol=0.005)
    assert result.links[["drops", "marks", "paused_s"]].to_numpy().sum() == 0


def test_endless_resending_meets_the_same_limit():
    with pytest.raises(TooLargeError, match="drops the run has sent"):
        incast(switches={"buffer": "50kB", "pfc": "none"}, packet={"max_packets": 9000})


def test_a_collapse_is_stopped_long_before_the_limit():
    keys = {"switches": {"buffer": "2MB", "pfc": "none"}, "packet": {"max_packets": 10**7}}
    with pytest.raises(
        TooLargeError, match=r"has sent (1,)?\d{3},\d{3} packets.*At this pace it needs about"
    ):
        packet(
            fabric=star(9), transport=controlled("none"), workload=[{"kind": "incast", "size": "1GB"}], **keys
        )


def test_a_cable_that_loses_nearly_everything_is_named():
    failures = [{"cable": ["h0", "leaf0"], "loss": 0.999}]
    with pytest.raises(TooLargeError, match="on leaf0 -> h0. Lower that cable's loss"):
        incast(failures=failures, packet={"max_packets": 10**6})


@pytest.mark.parametrize(
    "name", ["incast64-25g", "incast4-40g-paperlike", "stagger4-100g", "parking4-100g-pfc", "roce-victim-a"]
)
def test_reference_cases(name):
    found = queues.score(name, queues.run_seeds(name, "packet", [1]))
    assert abs(found.mean) < 0.03
    assert abs(found.makespan) < 0.03
    assert found.per_flow < (0.03 if name.endswith(("pfc", "-a")) else 0.06)
