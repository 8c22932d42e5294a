"""A failure that cuts a NIC off stops the job, unless the server has failover."""

import pytest
from pytest import approx

import flowmodel as fm
from flowmodel.errors import UnreachableError
from tests.training_cases import job

RING, PAIRS = ({"kind": kind, "size": "64MB"} for kind in ("all-reduce", "all-to-all"))
LEAF, CABLE = {"switch": "leaf1"}, {"cable": ["h1", "leaf1"]}


def scenario(item, *failures, kind="rail", engine="flow", **server):
    server = {"kind": "dgx-h100", "gpus": 4, "nics": 4, **server}
    keys = {"server": server, "routing": "spray", "engine": engine}
    return fm.Scenario(fabric={"kind": kind, "servers": 6}, workload=[item], failures=failures, **keys)


@pytest.mark.parametrize("kind", ["rail", "rail-only"])
@pytest.mark.parametrize("failure", [LEAF, CABLE, CABLE | {"at": "10us"}], ids=str)
@pytest.mark.parametrize("item", [RING, PAIRS, {"kind": "shift", "offset": 5, "size": "64MB"}], ids=str)
def test_a_lost_nic_stops_the_job_unless_failover_is_declared(kind, failure, item):
    with pytest.raises(
        UnreachableError, match="the job stops: a failure leaves no path .* 'server.failover'"
    ):
        fm.run(scenario(item, failure, kind=kind))
    healthy = fm.run(scenario(item, kind=kind)).makespan_s
    spared = fm.run(scenario(item, failure, kind=kind, failover=True)).makespan_s
    assert healthy < spared < 4 * healthy  # at worst, one NIC would carry the traffic of all four


@pytest.mark.parametrize("engine", ["ode", "packet"])
def test_it_stops_in_every_engine(engine):
    with pytest.raises(UnreachableError, match="the job stops"):
        fm.run(scenario({"kind": "shift", "offset": 4, "size": "10kB"}, CABLE, engine=engine))


def test_a_nic_that_the_job_does_not_use_may_fail():
    item = PAIRS | {"ranks": "h4-h23"}
    assert fm.run(scenario(item, CABLE)).makespan_s == approx(fm.run(scenario(item)).makespan_s)


def test_the_study_calls_a_leaf_fatal():
    plain, spared = (fm.failures(scenario(RING, failover=has), samples=0, singles=4) for has in (False, True))
    assert [plain["worst_single"][part]["lifelines"] for part in ("cable", "switch")] == [24, 4]
    assert "4 switches not tried: losing an endpoint's only switch stops its job" in str(plain)
    worst = spared["worst_single"]["switch"]
    assert worst["lifelines"] == 0 and worst["makespan_s"] > spared["baseline"]


def test_goodput_counts_the_same_stops():
    item = job(
        tp=4, global_batch=6, reliability={"link_mtbf": "30d", "repair": "1h", "checkpoint_interval": "1h"}
    )
    plain, spared = (
        fm.run(scenario(item, failover=has)).summary["goodput"]["training"] for has in (False, True)
    )
    assert plain["interruptions"] > 20 and spared["interruptions"] == 0
    assert spared["cables_down"] - plain["cables_down"] == approx(24 / (30 * 24 + 1))


@pytest.mark.parametrize("keys", [{"nics": 1}, {"forwarding": "never"}])
def test_failover_needs_another_nic(keys):
    with pytest.raises(fm.ScenarioError, match="failover: .* cannot move to another NIC"):
        fm.run(scenario(RING, failover=True, **keys))
