"""Lossy cables in the flow engine."""

import math

import pytest

import flowmodel as fm
from validation.checks.loss import BOUND, CASES, HEAVY, completion

PACKET = 4096 + 82


def lone_flow(loss, size="4GB", cable=("h0", "leaf0"), seed=1, **transport):
    scenario = fm.Scenario(
        seed=seed,
        fabric={"kind": "leaf-spine", "leaves": 1, "spines": 1, "hosts_per_leaf": 3, "delay": "5us"},
        failures=[{"cable": cable, "loss": loss}] if loss else [],
        transport={"kind": "roce", **transport},
        workload=[{"kind": "flows", "flows": [{"src": "h0", "dst": "h1", "size": size}]}],
    )
    return fm.run(scenario)


def cost(loss, **keys):
    return lone_flow(loss, **keys).makespan_s / lone_flow(0, **keys).makespan_s


def test_selective_repeat_resends_a_packet_and_go_back_n_a_round_trip():
    in_flight = 20e-6 * 50e9 / PACKET + 2 + 2  # the cables, two hops of storing, and two packets to notice
    assert cost(0.01, recovery="selective") == pytest.approx(1 / 0.99, rel=1e-3)
    assert cost(0.01) == pytest.approx(1 + in_flight * 0.01 / 0.99, rel=5e-3)


@pytest.mark.parametrize("recovery", ["go-back-n", "selective"])
def test_any_loss_gives_a_finite_longer_time(recovery):
    costs = [cost(loss, recovery=recovery) for loss in (1e-9, 1e-4, 0.1, 0.9, 0.999999)]
    assert costs[0] > 1 and costs == sorted(set(costs)) and math.isfinite(costs[-1])


def test_loss_off_the_path_costs_nothing_and_says_so():
    result = lone_flow(0.1, cable=("h2", "leaf0"))
    assert result.makespan_s == lone_flow(0).makespan_s
    assert "No data crosses a lossy cable." in result.summary["assumptions"]


def test_go_back_n_ends_in_packets_though_what_timed_out_was_already_sent_again():
    assert completion(HEAVY["200 messages of 64 kB, go-back-N, 40%"], "packet", range(6))[0] < 0.01


def test_the_default_engine_counts_the_timeouts_of_a_halved_window():
    keys, seeds = HEAVY["DCTCP, selective, 20%"], range(1, 7)
    assert completion(keys, "auto", seeds)[0] == pytest.approx(completion(keys, "packet", seeds)[0], rel=0.35)


def test_a_lost_last_packet_or_ack_waits_for_the_timeout():
    times = [lone_flow(0.2, "1kB", seed=seed, timeout="3ms").makespan_s for seed in range(150)]
    assert sum(time > 3e-3 for time in times) / 150 == pytest.approx(1 - 0.8**2, abs=0.1)
    assert min(times) < 25e-6 and not any(1e-4 < time < 3e-3 for time in times)


@pytest.mark.parametrize("name", [name for name in CASES if "2,000" not in name and "DCQCN" not in name])
def test_mean_completion_time_agrees_with_packets(name):
    assert completion(CASES[name], "flow")[0] == pytest.approx(
        completion(CASES[name], "packet")[0], rel=BOUND
    )
