"""The stages declare all that they read, and their cache serves nothing stale."""

import gc
import inspect
import os
import weakref

import networkx as nx
import pytest

import flowmodel as fm
from flowmodel.scenario import pipeline
from flowmodel.scenario.cache import caching
from flowmodel.scenario.pipeline import fabric_of, intact_of, problem_of, result_of, run_of, workload_of
from flowmodel.studies.billing import bill_of

STAGES = [*(each for each in vars(pipeline).values() if hasattr(each, "inputs")), bill_of]
RAILS = {"kind": "rail", "servers": 4, "radix": 8}
RICH = {
    "server": {"kind": "dgx-h100", "gpus": 2},
    "transport": "roce",
    "switches": {"buffer": "64MB"},
    "classes": {"bulk": {"weight": 2}},
    "groups": {"few": ["h0", "h2", "h4"]},
    "failures": {"random_cables": 0.3, "capacity": 0.5},
    "workload": [{"kind": "all-reduce", "size": "20kB"}, {"kind": "shift", "size": "9kB", "class": "bulk"}],
}
CASES = [
    *({"fabric": RAILS, "engine": engine, **RICH} for engine in ("flow", "ode", "packet")),
    {"fabric": {"kind": "sites", "site": RAILS, "links": 2, "distance": "1km"}, **RICH},
    {"fabric": RAILS, **RICH, "growth": {"ports": 16, "add": {"servers": 1}}},
    {"fabric": RAILS, **RICH, "failures": {"random_cables": 0.1, "at": "1us"}},
]


def keys_that_redo(stage):
    """Its own keys, and those of the earlier stages that always make a new object."""
    keys = {each for each in stage.inputs if isinstance(each, str)}
    earlier = {intact_of, workload_of, problem_of}.intersection(stage.inputs)
    return keys.union(*map(keys_that_redo, earlier))


@pytest.mark.parametrize("keys", CASES)
def test_a_stage_reads_only_the_keys_that_it_declares(keys, monkeypatch):
    scenario, read = fm.Scenario(**keys), {stage: set() for stage in STAGES}
    readers = {
        inspect.unwrap(each).__code__: each for stage in STAGES for each in stage.inputs if callable(each)
    }
    readers |= {stage.__wrapped__.__code__: stage for stage in STAGES} | {intact_of.__code__: None}

    def spy(self, name):
        if name in fm.Scenario.model_fields:
            frame = inspect.currentframe()
            while frame and frame.f_code not in readers:
                frame = frame.f_back
            if frame and readers[frame.f_code] in read:
                read[readers[frame.f_code]].add(name)
        return object.__getattribute__(self, name)

    monkeypatch.setattr(fm.Scenario, "__getattribute__", spy, raising=False)
    for stage in STAGES:
        stage(scenario)
    assert {"workload", "seed"} <= read[workload_of]
    assert {stage.__name__: extra for stage in STAGES if (extra := read[stage] - keys_that_redo(stage))} == {}


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"name": "other"}, 5),
        ({"tolerance": 0.1}, 4),
        ({"routing": "spray"}, 3),
        ({"workload.0.size": "2MB"}, 2),
        ({"failures": {"random_cables": 0.3, "capacity": 0.5}}, 1),
        ({"fabric.k": 6}, 0),
    ],
)
def test_a_changed_key_redoes_only_what_depends_on_it(change, kept):
    base = fm.Scenario(fabric=fm.FatTree(k=4), workload=[fm.Permutation(size="1MB")])
    order, changed = (
        (intact_of, fabric_of, workload_of, problem_of, run_of, result_of),
        base.with_values(change),
    )
    with caching():
        before, after = ([stage(each) for stage in order] for each in (base, changed))
    assert [a is b for a, b in zip(before, after, strict=True)] == [True] * kept + [False] * (6 - kept)
    assert after[-1].summary == fm.run(changed).summary


def test_a_rewritten_file_and_a_mutated_graph_are_read_again(write):
    path, graph, shift = write("links.csv", "a,b,gbps\nh0,s,8\nh1,s,8\n"), nx.Graph(), fm.Shift(size="1GB")
    graph.add_edges_from([("h0", "s"), ("h1", "s")], gbps=8)
    scenarios = [fm.Scenario(fabric=each, workload=shift) for each in (fm.FabricFile(path=path), graph)]
    assert [fm.run(each).makespan_s for each in scenarios[::-1]] == [1, 1]
    path.write_text("a,b,gbps\nh0,s,4\nh1,s,4\n")
    graph.edges["h0", "s"]["gbps"] = 2
    assert [fm.run(each).makespan_s for each in scenarios] == [2, 4]


def test_only_the_last_fabric_outlives_its_result_and_only_if_it_is_small(monkeypatch):
    def ran(k):
        scenario = fm.Scenario(fabric=fm.FatTree(k=k), workload=[fm.Permutation(size="1MB")])
        return weakref.ref(fm.run(scenario)._run.fabric)

    def living(*fabrics):
        gc.collect()
        return [fabric() is not None for fabric in fabrics]

    monkeypatch.setattr(pipeline, "MOST_KEPT_LINKS", 500)
    first, second = ran(4), ran(6)
    assert (
        living(first, second) == [False, True] and ran(6) is second
    )  # the same object, so the same reference
    fm.clear_cache()
    assert living(second) == [False]
    assert living(ran(8)) == [False]


def test_a_file_that_is_edited_between_two_runs_is_noticed_whatever_its_size_and_date(write):
    path = write("links.csv", "a,b,gbps\nh0,s,8\nh1,s,8\n")
    scenario, was = fm.Scenario(fabric=fm.FabricFile(path=path), workload=fm.Shift(size="1GB")), path.stat()
    assert fm.run(scenario)._run.fabric is fm.run(scenario)._run.fabric
    path.write_text("a,b,gbps\nh0,s,4\nh1,s,4\n")
    os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
    assert fm.run(scenario).makespan_s == 2
    path.unlink()
    with pytest.raises(fm.ScenarioError, match=r"links\.csv"):
        fm.run(scenario)


def test_a_graph_or_a_fabric_that_is_changed_in_place_is_noticed():
    graph, fabric = nx.Graph(), fm.LeafSpine(leaves=2, spines=2, hosts_per_leaf=2, speed="8Gbps").build()
    graph.add_edges_from([("h0", "s"), ("h1", "s")], gbps=8)
    scenario = fm.Scenario(fabric=graph, workload=fm.Shift(size="1GB"))
    assert fm.run(scenario).makespan_s == 1
    graph.edges["h0", "s"]["gbps"] = 2
    assert fm.run(scenario).makespan_s == 4
    scenario = fm.Scenario(fabric=fabric, routing="spray", workload=fm.Shift(size="1GB", offset=2))
    assert fm.run(scenario).makespan_s == 1
    fabric.capacity[-2:] /= 4
    assert fm.run(scenario).makespan_s == 4


def test_a_table_of_one_result_can_be_edited_without_harm_to_the_next():
    scenario = fm.Scenario(fabric=fm.FatTree(k=4), workload=[fm.Permutation(size="1MB")])
    first = fm.run(scenario)
    links, paths = first.links.copy(), first.paths.copy()
    for table in (first.links, first.paths, first.flows):
        table.iloc[:] = table.iloc[::-1]
    second = fm.run(scenario)
    assert second.links.equals(links) and second.paths.equals(paths)


def test_the_engine_may_be_an_argument():
    scenario, seen = fm.Scenario(fabric=fm.FatTree(k=4), transport="roce", workload=fm.Shift(size="9kB")), []
    result = fm.run(scenario, seen.append, engine="packet")
    assert seen and result.summary == fm.run(scenario.with_values({"engine": "packet"})).summary
    with pytest.raises(fm.ScenarioError, match="engine: 'pakcet' is not one of"):
        fm.run(scenario, engine="pakcet")
