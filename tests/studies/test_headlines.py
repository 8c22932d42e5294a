"""Each study leads with the figure that answers its question."""

import pandas as pd
import pytest
from pytest import approx

import flowmodel as fm
from flowmodel.studies.sweeps.ranking import rank
from flowmodel.studies.sweeps.summary import sweep_summary, sweep_text
from tests import training_cases

MODEL = {"layers": 8, "hidden": 4096, "heads": 32, "kv_heads": 8}
CHAT = {"kind": "inference", "name": "chat", "model": MODEL, "prompt": 4000, "output": 50, "requests": 200}
FABRIC = {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 4, "uplink_speed": "50Gbps"}


def service(others=(), **keys):
    return fm.Scenario(fabric=FABRIC, routing="spray", workload=[CHAT | {"rate": 30} | keys, *others])


def latency(scenario):
    return fm.run(scenario).summary["operations"]["chat"]["ttft_p99_s"]


def test_a_sweep_of_a_service_leads_with_its_least_latency(tmp_path):
    scenario = service(rate=80, decode={"hosts": "h4-h7"}).with_values(
        {"fabric.uplink_speed": "400Gbps", "sweep": {"workload.chat.prefill.hosts": [1, 2, 4]}}
    )
    table = fm.sweep(scenario, workers=0, out=tmp_path / "out")
    assert [best.workload[0].prefill.hosts for best in fm.best_scenarios(tmp_path / "out", 3)] == [4, 2]
    assert table["chat.overloaded"].tolist() == [1, 0, 0]
    (best,) = sweep_summary(table)["best"]
    assert best["workload.chat.prefill.hosts"] == 4 and best["mean"] == table["chat.ttft_p99_s"].min()
    text = sweep_text(table)
    assert "overloaded" in text and "makespan" not in text and "hosts = 4, at" in text
    fm.write_report(table, tmp_path / "sweep.html", scenario)
    assert "The fastest is workload.chat.prefill.hosts = 4, at" in (tmp_path / "sweep.html").read_text()


def points(times, **columns):
    rows = [(x, seed, time) for x, each in enumerate(times) for seed, time in enumerate(each)]
    table = pd.DataFrame(rows, columns=["x", "seed", "makespan_s"])
    return table.assign(cost_usd=100.0 - table["x"], power_w=1.0, error=None, **columns)


@pytest.mark.parametrize(
    ("times", "tied"),
    [
        ([[1.0], [1.001], [1.01]], [1, 0]),
        ([[0.9, 1.0, 1.1], [0.95, 1.05, 1.15], [1.4, 1.5, 1.6]], [1, 0]),
        ([[1.0, 1.0], [1.05, 1.05]], [0]),
    ],
)
def test_points_within_noise_tie_and_the_cheaper_leads(times, tied):
    assert rank(points(times)).tied == tied


def test_the_time_per_token_breaks_a_tie_in_the_first_token():
    columns = {"a.ttft_p99_s": [0.3, 0.302, 0.301, 0.5], "a.tpot_p99_s": [0.01, 0.01, 0.02, 0.005]}
    assert rank(points([[4.0], [3.0], [2.0], [1.0]], **columns)).tied == [1, 0]


def test_a_smaller_batch_is_not_a_faster_job():
    table = fm.sweep(training_cases.scenario(pp=4), {"workload.0.global_batch": [16, 256]}, workers=0)
    assert table["makespan_s"].idxmin() == 0 and rank(table).tied == [1]


def test_explain_judges_a_service_by_its_latency():
    scenario, found = service(), fm.explain(service())
    assert found["metric"] == "ttft_p99_s" and found["times_s"]["ttft_p99_s"] == latency(scenario)
    gain = latency(scenario) - latency(scenario.with_values({"fabric.uplink_speed": "100Gbps"}))
    assert found["upgrades"][0]["tiers"] == {"leaf-spine": 4}
    assert found["upgrades"][0]["saved_s"] == approx(gain, rel=0.02)
    assert found["lost_s"]["tiers"]["leaf-spine"] > gain
    assert "first token" in str(found) and "Makespan" not in str(found)


def test_explain_judges_an_overloaded_service_by_its_capacity():
    found = fm.explain(service(rate=1000))
    assert found["metric"] == "time_per_request_s" and "cannot be served" in found.answer()
    assert found["upgrades"][0]["saved_s"] > 0.3 * found["times_s"]["time_per_request_s"]


def test_failures_judges_a_service_by_its_latency():
    study = fm.failures(service(), samples=2, singles=1)
    assert study["metric"] == "ttft_p99_s" and study["baseline"] == latency(service())
    assert study["distribution"]["best"] > 1.1 * study["baseline"] and "TTFT" in str(study)
    assert fm.failures(service(rate=70), samples=2, singles=0)["overloaded"] == 2
    with pytest.raises(fm.ScenarioError, match="overloaded before anything fails"):
        fm.failures(service(rate=1000))


def test_a_neighbour_slows_a_service_by_its_latency():
    crowded = service([{"kind": "shift", "offset": 4, "size": "20GB"}])
    slowdown = approx(latency(crowded) / latency(service()))
    assert fm.run(crowded).summary["slowdowns"]["chat"]["slowdown"] == slowdown
    assert fm.slowdowns(crowded)["chat"]["slowdown"] == slowdown
    assert str(fm.run(crowded).summary).startswith("First token")
