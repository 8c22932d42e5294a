import numpy as np
import pytest

import flowmodel as fm
from flowmodel.workload.sizes import PRESETS

STAR = fm.LeafSpine(leaves=1, spines=1, hosts_per_leaf=8)


def pairs(result):
    return list(zip(result.flows["src"], result.flows["dst"], strict=True))


@pytest.mark.parametrize("seed", range(10))
def test_a_permutation_sends_nobody_to_itself(run, seed):
    flows = run(fabric=STAR, seed=seed, workload=[fm.Permutation(size="1MB", hosts=3)]).flows
    assert sorted(flows["src"]) == sorted(flows["dst"]) == ["h0", "h1", "h2"]
    assert (flows["src"] != flows["dst"]).all()


@pytest.mark.parametrize(
    ("keys", "senders", "target"),
    [
        ({"senders": 3, "target": "h1"}, ["h0", "h2", "h3"], "h1"),
        ({"senders": ["h5", 6], "target": 2}, ["h5", "h6"], "h2"),
        ({"senders": "h4-h6"}, ["h4", "h5", "h6"], "h0"),
        ({}, [f"h{host}" for host in range(1, 8)], "h0"),
    ],
)
def test_incast(run, keys, senders, target):
    result = run(fabric=STAR, workload=[fm.Incast(size="1GB", **keys)])
    assert pairs(result) == [(sender, target) for sender in senders]
    assert result.makespan_s == pytest.approx(0.02 * len(senders))


@pytest.mark.parametrize(
    ("item", "key"),
    [
        (fm.Incast(size="1MB", target="h2-h3"), "target"),
        (fm.Broadcast(size="1MB", root="pair"), "root"),
        (fm.AllToAll(size="1MB", hot={"h[2-3]": 2}), "hot"),
        (fm.Flows(flows=[{"src": "pair", "dst": 0, "size": "1MB"}]), "src"),
    ],
)
def test_several_hosts_are_refused_where_one_is_wanted(run, item, key):
    with pytest.raises(fm.ScenarioError, match=f"{key}: .* is 2 endpoints. Name one, such as h2"):
        run(fabric=STAR, groups={"pair": [2, 3]}, workload=[item])


def test_an_item_starts_at_the_later_of_start_and_after(run):
    def begins(start):
        items = [fm.Shift(size="1GB", after="first", start=start), fm.Compute(name="first", duration="3ms")]
        return run(fabric=STAR, workload=items).operations["start_s"][0]

    assert (begins("1ms"), begins("5ms")) == pytest.approx((0.003, 0.005))


def test_jobs_repeat_on_their_own_groups(run):
    step = [fm.Compute(name="think", duration="5ms"), fm.Shift(name="talk", size="1GB", after="think")]
    jobs = [
        fm.Job(name="a", hosts="left", workload=step, repeat=3),
        fm.Job(name="b", hosts="right", workload=step, start="1ms"),
        fm.Compute(name="last", duration="1ms", after=["a", "b"]),
    ]
    result = run(fabric=STAR, groups={"left": "h0-h1", "right": ["h7", "h5", 6]}, workload=jobs)
    finish = result.operations.set_index("name")["finish_s"]
    assert finish[["a[0]", "a[2]/think", "a[2]", "b/talk", "last"]].tolist() == pytest.approx(
        [0.025, 0.055, 0.075, 0.026, 0.076]
    )
    assert pairs(result)[-3:] == [("h7", "h5"), ("h5", "h6"), ("h6", "h7")]


def test_a_flow_s_own_start_counts_from_its_item(run):
    item = fm.Flows(flows=[{"src": 0, "dst": 1, "size": "1GB", "start": "2ms"}], start="10ms", repeat=2)
    result = run(fabric=STAR, workload=[item])
    assert result.flows["start_s"].tolist() == pytest.approx([0.012, 0.034])
    assert result.summary["critical_path_s"] == pytest.approx({"host-leaf": 0.04, "start times": 0.014})


def test_one_item_s_random_choices_do_not_depend_on_the_others(run):
    item, fabric = fm.Permutation(name="mine", size="1MB"), fm.FatTree(k=4)
    alone = run(fabric=fabric, workload=[item])
    later = run(fabric=fabric, workload=[fm.Permutation(name="other", size="1MB", start="1s"), item])
    assert later.flows.query("operation == 'mine'")["finish_s"].tolist() == alone.flows["finish_s"].tolist()


def test_poisson_offers_its_load(run):
    assert PRESETS["web-search"].mean == pytest.approx(1_711_250)
    flows = run(fabric=STAR, workload=[fm.Poisson(load=0.3, flows=20_000)]).flows
    assert flows["bytes"].sum() / flows["start_s"].max() == pytest.approx(0.3 * 8 * 50e9, rel=0.05)
    gaps = np.diff(flows["start_s"])
    assert gaps.std() == pytest.approx(gaps.mean(), rel=0.05)
    assert (flows["src"] != flows["dst"]).all()


def test_poisson_for_a_duration_with_sizes_of_your_own(run):
    flows = run(fabric=STAR, workload=[fm.Poisson(duration="1ms", points=[["100kB", 0], ["300kB", 1]])]).flows
    assert len(flows) == pytest.approx(0.5 * 8 * 50e9 * 1e-3 / 200e3, rel=0.1)
    assert flows["bytes"].between(100e3, 300e3).all() and flows["start_s"].max() < 1e-3
    assert set(run(fabric=STAR, workload=[fm.Poisson(flows=9, size="5kB")]).flows["bytes"]) == {5000}


def test_an_uneven_all_to_all_spreads_its_sizes(run):
    sizes = run(fabric=STAR, workload=[fm.AllToAll(size="8MB", spread=0.5)]).flows["bytes"]
    assert len(sizes) == 56 and 0.5e6 <= sizes.min() < 0.6e6 and 1.4e6 < sizes.max() <= 1.5e6
