from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import flowmodel as fm
from flowmodel.arrays import group
from flowmodel.scenario.examples import FOLDER
from flowmodel.scenario.pipeline import intact_of
from flowmodel.studies.design import bounds
from flowmodel.studies.design.families import Need, shapes
from flowmodel.studies.design.search import design
from flowmodel.workload.timing import tails_of

STEP = [
    {"name": "compute", "kind": "compute", "duration": "20ms"},
    {"name": "swap", "kind": "shift", "offset": 7, "size": "100MB", "after": "compute"},
    {"name": "update", "kind": "compute", "duration": "5ms", "after": "swap"},
]
SPACE = {"gpus": 64, "radix": [16], "planes": 1, "oversubscription": [1, 1.5, 3, 7], "routing": "spray"}
SPACE |= {"stress": "skip"}
TEXT = f"workload: {STEP}\ndesign: {SPACE}\n"


def scenario(workload=STEP, space=None, **keys):
    return fm.Scenario(fabric=fm.FatTree(k=4), workload=workload, design=SPACE | (space or {}), **keys)


def search(space=None, prune=True, **keys):
    return design(scenario(space=space, **keys), workers=0, prune=prune)


@pytest.fixture(scope="module")
def everything():
    return search(prune=False)


@pytest.mark.parametrize(
    ("space", "keys"),
    [
        ({}, {}),
        (
            {"routing": ["ecmp", "spray"], "seeds": 2, "oversubscription": [1, 3]},
            {"workload": [fm.Permutation(size="1GB")]},
        ),
        (
            {"gpus": 128, "families": ["rail", "rail-only", "top-of-rack"], "tiers": [1, 2]},
            {"server": "dgx-h100", "workload": [fm.AllToAll(size="1GB")]},
        ),
    ],
)
def test_pruning_gives_the_front_that_trying_everything_does(space, keys):
    pruned, whole = search(space, **keys), search(space, prune=False, **keys)
    columns = ["design", "cost_usd", "power_w", "makespan_s", "winner"]
    assert pruned.front[columns].equals(whole.front[columns])
    assert pruned.summary["flips"] == whole.summary["flips"]
    assert pruned.summary["statuses"]["pruned"] > 0 == whole.summary["statuses"].get("pruned", 0)
    assert (pruned.designs["bound_s"] <= whole.designs["makespan_s"] * 1.002).all()


def test_one_bad_seed_can_spare_the_others(tmp_path):
    space = {"routing": "ecmp", "gpus": 128, "radix": [16, 32], "planes": [1, 2], "seeds": 2}
    hashed = scenario([fm.Shift(offset=1, size="1GB"), fm.Shift(offset=32, size="300MB")], space)
    pruned, whole = design(hashed, out=tmp_path, workers=0), design(hashed, prune=False, workers=0)
    assert pruned.front["design"].equals(whole.front["design"])
    assert (pruned.designs["bound_s"] <= whole.designs["time_s"] * 1.002).all()
    assert len((tmp_path / "points.jsonl").read_text().splitlines()) > pruned.designs["seeds"].sum()


def test_the_front_is_what_nothing_else_dominates():
    found = search({"resolution": 0}, prune=False)
    figures = found.designs[["cost_usd", "power_w", "makespan_s"]].to_numpy()
    dominated = [((figures <= row).all(axis=1) & (figures < row).any(axis=1)).any() for row in figures]
    assert (found.designs["status"] != "front").tolist() == dominated
    assert len(search({"resolution": 0.5}).front) < len(found.front)


def test_a_bound_by_hand():
    # Of a leaf's 12 hosts, 7 send 100 MB over its 4 uplinks, after 20 ms and before 5 ms.
    thin = (
        search().designs.set_index("design").loc["top-of-rack, 2 tiers, radix 16, 3:1 at the leaves, spray"]
    )
    assert thin["bound_s"] == pytest.approx(0.025 + 0.7 / 200)


def test_bounds_that_prove_too_high_are_lowered(everything, monkeypatch):
    real = bounds.Relaxation.least_time
    monkeypatch.setattr(bounds.Relaxation, "least_time", lambda self, cuts: 2 * real(self, cuts))
    found = search()
    assert found.front["design"].equals(everything.front["design"])
    assert "A design beat its bound" in found.summary["assumptions"][-1]


@pytest.mark.parametrize("seed", range(5))
def test_tails_equal_the_longest_paths(seed):
    rng = np.random.default_rng(seed)
    order, duration = rng.permutation(12), rng.random(12)
    waits = np.triu(rng.random((12, 12)) < 0.3, 1)[order][:, order]

    def tail(task):
        return max((duration[child] + tail(child) for child in np.flatnonzero(waits[task])), default=0)

    before, after = waits.nonzero()
    graph = SimpleNamespace(n_tasks=12, before=before, after=after, children=group(before, 12))
    found = tails_of(graph)(duration)
    assert found == pytest.approx([tail(task) for task in range(12)])


@pytest.mark.parametrize("kind", ["dragonfly", "dragonfly-plus", "hyperx", "torus"])
def test_direct_networks_have_the_right_size_and_fit_the_radix(kind):
    for total, radix, ratio in ((256, 16, 1), (576, 32, 3), (4096, 64, 7)):
        ((_, keys),) = shapes(kind, Need(total, 1, 1, 50e9), radix, 1, ratio)
        fabric = intact_of(fm.Scenario(fabric={"kind": kind, **keys}))
        assert fabric.n_endpoints == total
        assert np.bincount(fabric.tail).max() <= radix


def test_each_goal_picks_its_design(everything):
    table = everything.designs
    for within in (0, 0.03, 0.3):
        fast = table[table["makespan_s"] <= table["makespan_s"].min() * (1 + within + 1e-9)]
        assert search({"within": within}).summary["winner"]["cost_usd"] == fast["cost_usd"].min()
    for key, column in (("budget_usd", "cost_usd"), ("power_w", "power_w")):
        limit = everything.front[column][1]
        found = search({key: limit})
        assert found.summary["met"]
        assert found.summary["winner"]["makespan_s"] == table["makespan_s"][table[column] <= limit].min()


def test_a_goal_that_nothing_meets_gives_the_nearest(everything):
    cheapest = everything.designs["cost_usd"].min()
    summary = search({"budget_usd": cheapest / 2}).summary
    assert (summary["met"], summary["winner"]["cost_usd"]) == (False, cheapest)
    assert summary["warnings"][0].startswith(
        "No design meets the goal. The nearest is over a limit by 100.0%. Loosen"
    )


def test_the_stated_change_of_price_flips_the_winner(everything):
    space = {"budget_usd": everything.front["cost_usd"][1] * 1.02}
    found = search(space)
    flip = next(flip for flip in found.summary["flips"] if flip["parts"] == "switches")
    for share, expected in ((0.99, found.summary["winner"]["design"]), (1.01, flip["winner"])):
        prices = found.scenario.cost.prices().items()
        parts = {
            name: {"usd": part.usd * (1 + share * flip["change"])}
            for name, part in prices
            if part.kind == "switch"
        }
        assert search(space, cost={"parts": parts}).summary["winner"]["design"] == expected


def test_hashed_designs_are_judged_over_seeds_and_overlaps_tie():
    routing = ["ecmp", {"kind": "ecmp", "qps": 2}, "spray"]
    found = search(
        {"families": "top-of-rack", "oversubscription": 1, "routing": routing[:2], "seeds": 6, "tiers": 2}
    )
    winner, (tie,) = found.summary["winner"], found.summary["ties"]
    assert winner["seeds"] == 6
    assert winner["min_time_s"] < winner["makespan_s"] < tie["makespan_s"]
    assert tie["min_time_s"] <= winner["max_time_s"]
    assert found.designs["tiers"].tolist() == [2, 2]
    assert search().summary["winner"]["seeds"] == 1


def test_the_command_needs_no_fabric_and_its_winner_runs(write, cli, tmp_path):
    arguments = ["design", write("d.yaml", TEXT), "--out", tmp_path / "out", "--workers", 0]
    winner = cli(*arguments, "--json").json["winner"]
    assert cli("run", tmp_path / "out" / "winner.yaml", "--json").json["makespan_s"] == winner["makespan_s"]
    assert cli("describe", tmp_path / "out" / "winner.yaml", "--json").json["cost_usd"] == winner["cost_usd"]
    assert (
        "The cheapest within 3% of the best time:\n  " + winner["design"] in cli(*arguments, "--no-prune").out
    )
    assert "pruned" not in set(pd.read_csv(tmp_path / "out" / "designs.csv")["status"])


def test_planes_and_the_scenarios_own_fabric_are_candidates():
    found = search({"gpus": None, "planes": [1, 2], "radix": 8, "oversubscription": 1})
    assert {"given", "top-of-rack"} <= set(found.designs["family"])
    assert set(found.designs["planes"].dropna()) == {1, 2}


def test_a_training_job_is_tried_in_both_orders_unless_it_has_one():
    job = {"kind": "training", "model": "llama3-8b", "tp": 8, "pp": 4, "global_batch": 16}
    space = {"gpus": 128, "families": "top-of-rack", "radix": 64, "oversubscription": 7, "tiers": 2}
    keys = {"server": "dgx-h100", "prune": False}
    found = search(space, workload=[job], **keys)
    times = found.designs.set_index("placement")["time_s"]
    assert times["order=[tp, dp, pp]"] < times["order=[tp, pp, dp]"]
    assert found.winner.workload[0].order == ("tp", "dp", "pp")
    assert (
        found.summary["winner"]["usd_per_million_tokens"]
        == fm.cost(found.winner).summary["usd_per_million_tokens"]
    )
    assert "Cheapest per token" in repr(found)
    fixed = search(space, workload=[job | {"order": ["tp", "pp", "dp"]}], **keys)
    assert fixed.designs["time_s"].tolist() == [times["order=[tp, pp, dp]"]]
    scattered = search(space | {"placement": ["packed", "scattered"]}, workload=[job], **keys)
    assert scattered.designs["seeds"].tolist() == [1, 3]


def test_designs_can_be_judged_by_one_items_time():
    winner = search({"metric": "swap.time_s", "families": "top-of-rack"}).summary["winner"]
    assert (winner["time_s"], winner["makespan_s"]) == pytest.approx((0.002, 0.027))


def test_inference_is_judged_by_its_time_to_the_first_token():
    space = {"families": "given", "routing": "spray", "seeds": 1}
    found = design(fm.load(FOLDER / "inference.yaml", {"design": space, "engine": "flow"}), workers=0)
    assert (
        found.summary["winner"]["time_s"] == fm.run(found.winner).summary["operations"]["chat"]["ttft_p99_s"]
    )
    assert "The scenario's own fabric" in repr(found)
    with pytest.raises(fm.ScenarioError, match=r"there is no chat\.ttft_p99_s.*cannot be served"):
        design(found.scenario.with_values({"workload.chat.rate": 1000}), workers=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["server=dgx-h100", "design.gpus=60"], "60 GPUs do not fill servers of 8. Use 56 or 64."),
        (["design.gpus=null"], "there is no size to design for"),
        (["design.gpus=67", "design.families=dragonfly"], "no shape has exactly 67 NICs"),
        (["design.metric=swap.time"], "Did you mean 'swap.time_s'?"),
        (["design.placement=packed"], "no item of the workload has the key 'placement'"),
        (["design.routing=dimension-order"], "every design failed"),
        (["cost.parts={nic-400g: null, nic-800g: null}"], "no price for: NIC of 400 Gb/s"),
        (
            [f"design.radix={[*range(4, 200)]}", f"design.oversubscription={[*range(1, 99)]}"],
            "the limit is 20,000",
        ),
    ],
)
def test_bad_searches_are_refused(settings, message, write, cli, tmp_path):
    options = [word for setting in settings for word in ("--set", setting)]
    done = cli("design", write("d.yaml", TEXT), "--out", tmp_path / "out", "--workers", 0, *options)
    assert done.code == 2
    assert message in done.err
