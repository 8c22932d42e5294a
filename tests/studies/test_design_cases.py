"""The search over cases, transports and layouts, and how sure it is."""

import numpy as np
import pytest
from pytest import approx

import flowmodel as fm
from flowmodel.scenario.design import Design
from flowmodel.studies.design import confidence, space as spaces
from flowmodel.studies.design.bounds import SURE, fullest_bin
from flowmodel.studies.design.families import Need
from flowmodel.studies.design.hardware import switch_sizes

# Packed, a shift by one sends one flow up from each leaf. Scattered, nearly every flow goes up.
STEP = [
    {"name": "compute", "kind": "compute", "duration": "20ms"},
    {"name": "swap", "kind": "shift", "offset": 1, "size": "100MB", "after": "compute"},
]
SPACE = {"gpus": 32, "families": "top-of-rack", "radix": 16, "planes": 1, "routing": "spray", "seeds": 2}
CASES = {
    "near": {},
    "far": {"workload.swap.offset": 16},
    "worn": {"workload.swap.offset": 3, "failures": [{"random_cables": 0.1}]},
}
JOB = {"name": "job", "kind": "training", "model": "llama3-8b", "tp": 8, "sequence": 4096, "global_batch": 16}


FOLDER = {}


@pytest.fixture(scope="module", autouse=True)
def one_folder(tmp_path_factory):
    """The searches share their runs."""
    FOLDER["out"] = tmp_path_factory.mktemp("designs")


def search(space=None, prune=True, **keys):
    keys = {"fabric": fm.FatTree(k=4), "workload": STEP, "engine": "flow", **keys}
    return fm.design(fm.Scenario(design=SPACE | (space or {}), **keys), workers=0, prune=prune, **FOLDER)


@pytest.fixture(scope="module")
def in_cases(one_folder):
    return search({"cases": CASES})


@pytest.mark.parametrize("goal", [{}, {"budget_usd": 1e6}, {"limits": {"makespan_s": "25ms"}}])
def test_pruning_with_cases_gives_the_front_that_trying_everything_does(goal):
    space = {"cases": CASES, "routing": ["spray", "ecmp"], "stress": "skip", **goal}
    pruned, whole = search(space), search(space, prune=False)
    columns = ["design", "cost_usd", "case", "time_s", "over_best", "winner"]
    assert pruned.front[columns].equals(whole.front[columns])
    assert pruned.summary["statuses"]["pruned"] > 0 == whole.summary["statuses"].get("pruned", 0)


def test_the_winner_meets_the_goal_in_each_case_and_names_the_one_that_binds(in_cases):
    summary, thin = in_cases.summary, search().summary["winner"]
    assert thin["oversubscription"] == 7 and summary["winner"]["oversubscription"] == 1
    rows = {row["case"]: row for row in summary["cases"] if row["required"]}
    for name, keys in CASES.items():
        runs = (fm.run(in_cases.winner.with_values({**keys, "seed": seed})) for seed in (1, 2))
        assert rows[name]["time_s"] == approx(np.mean([run.makespan_s for run in runs]))
        assert rows[name]["time_s"] <= 1.03 * rows[name]["best_time_s"]
    assert summary["binding_case"] == max(rows, key=lambda name: rows[name]["over_best"])
    assert set(in_cases.front["case"][~in_cases.front["meets_goal"]]) == {"far"}


def test_by_default_it_shows_what_the_winner_loses_and_can_require_it():
    found = search()
    _, scattered, failed = found.summary["cases"]
    # 14 hosts share 2 uplinks, so a shift of 2 ms takes several times as long when most of it leaves the leaf.
    assert (scattered["case"], scattered["required"], scattered["met"]) == ("scattered", False, False)
    assert 0.2 < scattered["loss"] < 6 * 2 / 22
    assert (failed["case"], failed["failed_cables"]) == ("failed cables", 1)
    assert found.notes[0].code == "fragile-winner"
    sturdy = search({"stress": "require"}).summary
    assert all(row["required"] and row["met"] for row in sturdy["cases"])
    assert sturdy["winner"]["cost_usd"] > found.summary["winner"]["cost_usd"]


def test_a_goal_that_nothing_meets_names_the_case_and_the_nearest_miss():
    cases = {"small": {}, "large": {"workload.swap.size": "1GB"}}
    summary = search({"cases": cases, "limits": {"makespan_s": "32ms"}, "stress": "skip"}).summary
    assert (summary["met"], summary["binding_case"]) == (False, "large")
    assert summary["warnings"][0].startswith(
        f"No design meets the goal. The nearest is over a limit by 25.0%. It is {summary['winner']['design']}, "
        "whose makespan_s in the case 'large' is 40 ms against a limit of 32 ms."
    )


def test_a_case_may_have_a_goal_of_its_own():
    cases = {"near": {}, "far": CASES["far"] | {"design.within": 0.2}}
    summary = search({"cases": cases, "stress": "skip"}).summary
    assert summary["winner"]["oversubscription"] == 3
    assert [row["limit_s"] for row in summary["cases"]] == approx([0.022 * 1.03, 0.022 * 1.2])


def test_one_search_covers_every_transport_with_its_own_switches():
    space = {"transport": "all", "routing": None, "radix": None, "oversubscription": 1, "gpus": 128}
    found = search(
        space | {"stress": "skip", "seeds": 1}, fabric={"kind": "fat-tree", "k": 4, "speed": "400Gbps"}
    )
    table, catalogue = found.designs, found.scenario.cost.prices()
    assert set(zip(table["transport"], table["routing"], strict=True)) == {
        *[(name, "adaptive") for name in ("infiniband", "roce", "uec")],
        *[("roce", "ecmp"), ("scheduled", "scheduled")],
    }
    radices = table.groupby("transport")["radix"].agg(set)
    assert {64, 288} <= radices["infiniband"] and 128 in radices["roce"] and 76 in radices["scheduled"]
    for row in table.itertuples():
        for model in map(catalogue.get, row.switches.split(", ")):
            assert model.serves("infiniband" if row.transport == "infiniband" else "ethernet")
            assert (model.role != "standard") == (row.transport == "scheduled")
    assert [row["transport"] for row in found.summary["by_transport"]].count("scheduled") == 1
    assert fm.run(found.winner).makespan_s == found.summary["winner"]["time_s"]


def test_radix_is_the_fabrics_but_in_format_1():
    space = {"planes": 2, "oversubscription": 1, "tiers": 2, "stress": "skip", "gpus": 64}
    now, before = search(space), search(space, format=1)
    assert (now.winner.fabric.radix, now.summary["winner"]["radix"]) == (16, 16)
    assert (before.winner.fabric.radix, before.summary["winner"]["radix"]) == (32, 32)
    assert ["radix-of-a-plane" in {note.code for note in each.notes} for each in (now, before)] == [
        True,
        False,
    ]


def test_planes_go_as_far_as_a_switch_breaks_out_and_saves_a_tier(write):
    only = "format: 1\nparts: {mine: {kind: switch, ports: 32, speed: 400Gbps, breakout: 4, usd: 1}}"
    scenario = fm.Scenario(fabric=fm.FatTree(k=4), cost={"catalogue": write("prices.yaml", only)})
    sizes = [switch_sizes(scenario, Design(), Need(nics, 1, 1, 50e9)) for nics in (1024, 4096)]
    assert sizes == [[(32, 1), (64, 2)], [(32, 1), (64, 2), (128, 4)]]


def test_each_fabric_gets_the_layout_that_suits_it_within_memory():
    layout = {"tp": [1, 8], "pp": [1, 4], "microbatch": 1}
    space = {"layout": layout, "oversubscription": [1, 15], "tiers": 2, "stress": "skip", "radix": 32}
    keys = {"workload": JOB | {"order": ["tp", "pp", "dp"], "overlap": False}, "server": "dgx-h100"}
    found, whole = (search(space | {"gpus": 64}, prune, **keys) for prune in (True, False))
    assert found.front[["design", "layout", "time_s"]].equals(whole.front[["design", "layout", "time_s"]])
    times = []
    for tp, pp in ((1, 4), (8, 1), (8, 4)):
        run = fm.run(found.winner.with_values({"workload.job.tp": tp, "workload.job.pp": pp}))
        times += [run.makespan_s] * ("memory" not in {note.code for note in run.notes})
    assert (
        found.summary["winner"]["time_s"] == fm.run(found.winner).makespan_s == approx(min(times), rel=0.002)
    )
    assert "tp 1, pp 1, microbatch 1" not in set(whole.designs["layout"])


def test_past_its_effort_the_search_estimates_and_still_runs_the_winner(in_cases):
    found = search({"cases": CASES, "effort": "1ms"})
    assert found.summary["winner"] == in_cases.summary["winner"]
    assert "estimated-designs" in {note.code for note in found.notes}
    assert found.front["estimated"].any()


def held(found):
    return {check["against"]: check["holds"] for check in found.summary["confidence"]}


def test_the_recommendation_says_where_it_is_in_doubt(monkeypatch):
    space = {"stress": "skip"}
    assert search(space).summary["sure"]
    hashed = space | {
        "routing": "ecmp",
        "seeds": 3,
        "oversubscription": 1,
        "tiers": 2,
        "cases": {"far": CASES["far"]},
    }
    mean = search(hashed).summary["winner"]["time_s"]
    luck = search(hashed | {"limits": {"makespan_s": f"{mean * 1.001}s"}})
    assert luck.summary["met"] and not held(luck)["seeds"]
    near = search(hashed | {"limits": {"makespan_s": f"{mean * 0.999}s"}})
    assert (
        near.summary["confidence"][0]["text"] == "It may meet its limit after all, mostly through hash luck."
    )
    assert "The choice is not certain" in repr(luck)
    front = search(space | {"cases": {"far": CASES["far"]}}).front
    tight = space | {"cases": {"far": CASES["far"]}, "budget_usd": front["cost_usd"].iloc[-1] * 1.01}
    monkeypatch.setattr(confidence, "other_floors", lambda _: {"long cables": {"cost.racks.inside": "60m"}})
    assert held(search(tight)) == {"model": True, "seeds": True, "prices": False, "floor plan": False}


@pytest.mark.parametrize(
    ("balls", "ways", "switches"), [(2, 32, 64), (32, 32, 8), (56, 8, 40), (400, 4, 16), (3, 2, 9)]
)
def test_some_bin_is_as_full_as_the_bound_takes(balls, ways, switches):
    assert ways * switches > 2 * SURE
    drawn = np.random.default_rng(0).multinomial(balls, [1 / ways] * ways, (300, switches)).max(axis=(1, 2))
    assert drawn.min() >= fullest_bin(balls / ways, ways, ways * switches) > drawn.mean() / 4


def test_the_bound_sees_collisions():
    space = {"gpus": 128, "routing": "ecmp", "oversubscription": 1, "tiers": 2, "stress": "skip"}
    (row,) = search(space, workload=[{"kind": "shift", "offset": 16, "size": "1GB"}]).summary["front"]
    assert 0.02 * 1.5 < row["bound_s"] <= row["min_time_s"]  # evenly spread, it takes 20 ms


@pytest.mark.parametrize(
    ("space", "keys", "message"),
    [
        ({"cases": ["a"]}, {}, "Give each case a name and the keys that it sets"),
        ({"cases": {"a": {"fabric.k": 8}}}, {}, "design.cases.a: 'fabric.k' is part of a design"),
        ({"cases": {"a": {"workload.swap.sise": 1}}}, {}, "design.cases.a: .*Did you mean 'size'"),
        ({"cases": {"a": {"workload.swap.offset": 32}}}, {}, "design.cases.a: .*sends each of the 32 hosts"),
        ({"cases": {"a": {"design.radix": 8}}}, {}, "'radix' is not one of limits, metric, within"),
        (
            {"cases": {"a": {}, "b": {"failures": {"switch": "x"}}}},
            {},
            "every design failed.* in the case 'b'",
        ),
        ({"limits": {"makespan_s": "1s"}, "within": 0.1}, {}, "'limits' takes the place of 'within'"),
        ({"transport": "infinband"}, {}, "Did you mean 'infiniband'"),
        ({"layout": "auto"}, {}, "there is no training item to lay out"),
        ({"layout": "auto"}, {"workload": JOB | {"global_batch": None}}, "without 'global_batch'"),
        (
            {"layout": {"tp": 8, "pp": 1}},
            {"workload": JOB | {"model": "llama3-405b"}, "server": "dgx-h100"},
            "no layout can run: .*cannot fit in memory",
        ),
    ],
)
def test_bad_cases_and_layouts_are_refused(space, keys, message):
    with pytest.raises(fm.ScenarioError, match=message):
        search(space, **keys)


def test_a_queue_of_jobs_is_a_case(write):
    path = write(
        "jobs.csv", "id,submit_s,gpus,model,tp,pp,steps\na,0,16,llama3-8b,8,1,10\nb,1,16,llama3-8b,8,2,10\n"
    )
    cases = {"one job": {}, "queue": {"workload": {"kind": "jobs", "path": str(path)}}}
    found = search({"cases": cases, "oversubscription": 3, "tiers": 2, "stress": "skip"}, server="dgx-h100")
    row = found.summary["cases"][1]
    run = fm.run(found.winner.with_values(cases["queue"]))
    assert row["metric"] == "jobs.mean_turnaround_s"
    assert row["time_s"] == run.summary["operations"]["jobs"]["mean_turnaround_s"]


def test_a_dear_case_runs_only_for_the_designs_that_decide(monkeypatch):
    monkeypatch.setattr(spaces, "LEAST_DEAR", 0)
    keys = {
        "cases": {"far": CASES["far"]},
        "routing": "ecmp",
        "oversubscription": [1, 2, 3, 7],
        "stress": "skip",
    }
    found, whole = search(keys | {"effort": "1ms"}), search(keys | {"seeds": 1})
    assert found.summary["winner"]["time_s"] == whole.summary["winner"]["time_s"]
    guessed = found.front[found.front["estimated"]].merge(whole.designs, on="design", suffixes=("", "_run"))
    assert len(guessed) and guessed["makespan_s"].isna().all()
    assert guessed["time_s"].to_numpy() == approx(guessed["time_s_run"].to_numpy(), rel=0.25)


def test_a_cheaper_design_that_is_too_slow_to_run_leaves_a_doubt(monkeypatch):
    monkeypatch.setattr(
        spaces, "_work", lambda _, one, *rest: 1e3 if one.about["oversubscription"] > 1 else 0.1
    )
    scenario = fm.Scenario(fabric=fm.FatTree(k=4), workload=STEP, design=SPACE | {"stress": "skip"})
    found = fm.design(scenario, workers=0)
    assert found.summary["winner"]["oversubscription"] == 1 and not found.summary["sure"]
    assert "was too slow to run" in found.answer()
    assert any("Raise 'design.effort' to 334s" in warning for warning in found.warnings)
