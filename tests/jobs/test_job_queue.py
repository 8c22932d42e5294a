"""Who starts when and where, and what a run of a queue reports."""

import io

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import flowmodel as fm
from flowmodel.jobs.pool import Pool, Request
from flowmodel.results.ranges.time_range import range_of
from flowmodel.scenario.pipeline import fabric_of

TINY = '"{layers: 4, hidden: 1024, heads: 8}"'
FOUR_LEAVES = {"kind": "leaf-spine", "leaves": 4, "spines": 2, "hosts_per_leaf": 16}


def queue(rows, header="id,submit_s,gpus,duration_s", fabric=FOUR_LEAVES, scenario=(), **keys):
    """Jobs on eight servers, two to a leaf. Those of more than a server get a small model."""
    table = pd.read_csv(io.StringIO(f"{header}\n{rows}"))
    mix = {"gpus": 16, "training": {"model": {"layers": 2, "hidden": 256, "heads": 8}, "efficiency": 0.001}}
    item = {"kind": "jobs", "table": table, "mix": mix, **keys}
    given = {"engine": "flow", "budget": "1ms", "server": "dgx-h100", "routing": "spray", **dict(scenario)}
    return fm.run(fm.Scenario(fabric=fabric, workload=item, **given))


def column(result, name):
    return result.jobs.set_index("id")[name].to_dict()


def pool_of(allocator, fabric=FOUR_LEAVES, server="dgx-h100", block=None):
    built = fabric_of(fm.Scenario(fabric=fabric, server=server))
    return Pool(built, np.ones(built.n_ranks, bool), allocator, block)


def free_servers(*servers):
    return np.isin(np.arange(64) // 8, servers)


def test_waits_use_and_fragmentation_follow_by_hand():
    # On one server, b waits 9 s for a, and c waits behind b although it would fit.
    result = queue("a,0,4,10\nb,1,8,5\nc,2,2,4", hosts="server0")
    assert column(result, "start_s") == {"a": 0, "b": 10, "c": 15}
    figures = result.summary["operations"]["jobs"]
    assert result.makespan_s == 19
    assert figures["mean_wait_s"] == approx((9 + 13) / 3)
    assert figures["utilization"] == approx((40 + 40 + 8) / (8 * 19))
    assert figures["idle_while_waiting_gpu_hours"] == approx(4 * 9 / 3600)
    assert figures["lost_gpu_hours"] == 0
    assert result.usage.iloc[:, :6].to_numpy().tolist() == [
        [0, 4, 1, 0, 0, 0.5],
        [1, 4, 1, 1, 8, 0.5],
        [2, 4, 1, 2, 10, 0.5],
        [10, 8, 1, 1, 2, 0],
        [15, 2, 1, 0, 0, 0.75],
        [19, 0, 0, 0, 0, 0],
    ]


def test_backfill_starts_only_what_leaves_the_first_its_turn():
    # b can start at 10 and then leaves 2 GPUs. `long` needs 3, `narrow` 2, and `short` ends in time.
    rows = "a,0,4,10\nb,1,6,5\nlong,2,3,20\nnarrow,3,2,30\nshort,4,2,5"
    starts = column(queue(rows, hosts="server0", backfill=True), "start_s")
    assert starts == {"a": 0, "b": 10, "long": 15, "narrow": 3, "short": 4}


def test_backfill_goes_by_time_limits_and_a_job_that_passes_its_own_is_named():
    rows = "a,0,4,10,9\nb,1,8,5,\nc,2,2,4,60"
    result = queue(rows, "id,submit_s,gpus,duration_s,limit_s", hosts="server0", backfill=True)
    assert column(result, "start_s")["c"] == 15
    (warning,) = result.warnings
    assert warning.startswith("1 job ran past the time limit, and the model stops none: a.")


def test_a_job_waits_for_those_that_it_follows():
    result = queue("a,0,1,10,\nb,0,1,5,a c\nc,20,1,1,", "id,submit_s,gpus,duration_s,after")
    assert column(result, "start_s") == {"a": 0, "b": 21, "c": 20}


@pytest.mark.parametrize(
    ("allocator", "free", "gpus", "servers"),
    [
        ("first-fit", (1, 2, 4, 5), 16, [1, 2]),
        ("topology", (1, 2, 4, 5), 16, [4, 5]),
        ("topology", (0, 1, 3), 8, [3]),  # it leaves the whole leaf whole
        ("topology", (1, 2, 4, 5), 24, [1, 4, 5]),
        ("topology", (1, 2, 7), 16, [1, 2]),
        ("blocks", (1, 2, 7), 16, None),
        ("blocks", (1, 2, 4, 5), 24, [1, 4, 5]),
        ("random", (1, 2), 24, None),
    ],
)
def test_allocators(allocator, free, gpus, servers):
    taken = pool_of(allocator).take(free_servers(*free), Request(gpus, 1), np.random.default_rng(0))
    assert (taken if taken is None else np.unique(taken // 8).tolist()) == servers


def test_small_jobs_fill_a_host_that_is_in_use():
    free = free_servers(0, 5) & (np.arange(64) != 40)
    assert pool_of("topology").take(free, Request(2, 1)).tolist() == [41, 42]


def test_a_group_stays_in_its_rack_and_a_rack_is_a_block():
    pool = pool_of("first-fit", {"kind": "rail", "servers": 2}, "gb200-nvl72")
    free = np.arange(144) >= 48  # 24 GPUs of the first rack make one group of 16
    assert np.bincount(pool.take(free, Request(48, 4)) // 72).tolist() == [16, 32]
    assert pool.blocks_of(np.array([0, 71, 72])) == 2


def test_topology_prefers_one_pod():
    fabric = {"kind": "fat-tree", "k": 4}  # two hosts to a leaf, and four to a pod
    free = np.isin(np.arange(16), [1, 2, 5, 8, 10, 11])
    assert pool_of("topology", fabric, None).take(free, Request(3, 1)).tolist() == [8, 10, 11]


@pytest.mark.parametrize("allocator", ["first-fit", "random", "topology", "blocks"])
@pytest.mark.parametrize("backfill", [False, True])
def test_no_gpu_is_given_twice_and_every_job_runs(allocator, backfill):
    rng = np.random.default_rng(3)
    rows = "\n".join(
        f"{n},{rng.integers(30)},{rng.choice([1, 3, 8])},{rng.integers(1, 40)}" for n in range(40)
    )
    result = queue(rows, allocator=allocator, backfill=backfill, hosts="server0-server3")
    jobs = result._replay.jobs
    assert len(jobs) == 40
    for job in jobs:
        assert job.gpus.size == job.given.gpus and job.start >= job.given.submit
        assert job.finish - job.start == approx(job.given.duration)
        beside = [other.gpus for other in jobs if other.start <= job.start < other.finish]
        assert np.bincount(np.concatenate(beside)).max() == 1
    assert backfill or (np.diff(result.jobs["start_s"]) >= 0).all()


def test_a_host_whose_nic_has_failed_is_drained():
    result = queue("a,0,8,1", allocator="first-fit", scenario={"failures": {"cable": ["h3", "leaf0"]}})
    assert column(result, "hosts") == {"a": "server1"}
    assert "No job is placed on the 1 host with a NIC cut off: server0." in result.assumptions


def test_a_drawn_mix_has_its_load_and_follows_the_seed():
    mix = {"gpus": 1, "duration": "1h", "training": {"model": {"layers": 1, "hidden": 256, "heads": 4}}}
    item = {"kind": "jobs", "count": 12, "load": 0.5, "mix": mix}
    one, again, other = (
        fm.run(fm.Scenario(fabric=fm.FatTree(k=2), engine="flow", workload=item, seed=seed)).jobs
        for seed in (1, 1, 2)
    )
    assert one.equals(again) and not one["submit_s"].equals(other["submit_s"])
    assert 0.5 < one["run_s"].sum() / (2 * one["submit_s"].max()) < 0.7


def test_the_range_of_a_step_is_carried_through_the_queue():
    rows = f"a,0,16,{TINY},100\nb,0,16,{TINY},100"
    result = queue(rows, "id,submit_s,gpus,model,steps", hosts="server0-server1")
    low, high = result.summary["jobs"]["a"]["time_range_s"]
    assert low < high
    assert result.makespan_range_s == approx((2 * low, 2 * high))
    assert range_of(result, "jobs.mean_turnaround_s").range_s == approx((1.5 * low, 1.5 * high))


def test_the_command_writes_tables_and_a_report(cli, write, tmp_path):
    write("jobs.csv", "id,submit_s,gpus,duration_s\n=a<b>,0,1,10\nb,1,1,5\n")
    path = write("s.yaml", "{fabric: {kind: fat-tree, k: 2}, workload: {kind: jobs, path: jobs.csv}}")
    done = cli("run", path, "--out", tmp_path / "out", "--report", tmp_path / "r.html")
    assert "2 jobs on 2 GPUs, topology allocator, no backfill" in done.out
    assert sorted(each.name for each in (tmp_path / "out").glob("*.csv")) == [
        "jobs.csv",
        "links.csv",
        "usage.csv",
    ]
    assert pd.read_csv(tmp_path / "out/jobs.csv")["finish_s"].tolist() == [10, 6]
    page = (tmp_path / "r.html").read_text()
    assert "Mean slowdown" in page and "=a<b>" not in page
    assert "jobs.csv" in cli("run", path, "--out", tmp_path).err  # it would replace the input
    assert "a queue of jobs is many runs" in cli("explain", path).err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"scenario": {"engine": "ode"}}, "engine: the ode engine cannot follow a queue"),
        ({"block": 12}, "workload.0.block: 12 GPUs are not whole hosts. Use a multiple of 8."),
        ({"hosts": "h0-h3"}, "line 2, gpus: job a: it asks for 8 GPUs, and the cluster has 4."),
        ({"hosts": "h4-h11"}, "line 2, gpus: job a: the cluster has too few whole hosts for its 8 GPUs."),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(fm.ScenarioError) as caught:
        queue("a,0,8,1", **keys)
    assert message in str(caught.value)
