"""No builder wastes hardware, and what the user gave is bought."""

import numpy as np
import pytest

import flowmodel as fm
from flowmodel.fabric.topology import Topology
from flowmodel.scenario.pipeline import (
    intact_of,
    policy_of,
)
from flowmodel.studies.billing import bill_of

RATIOS = (1, 1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4, 5, 7, 16)
SIZED = sorted(
    kind for kind, spec in Topology.kinds.items() if {"oversubscription", "radix"} & set(spec.model_fields)
)
SIZED.remove("file")  # its switches are those that the file lists
B200 = {"server": "dgx-b200", "transport": "infiniband"}


def scenario_of(fabric, **keys):
    return fm.Scenario(fabric=fabric, **keys)


def switches(fabric, **keys):
    return np.bincount(intact_of(scenario_of(fabric, **keys)).network.nodes.tier)[1:].tolist()


def bought(fabric, **keys):
    summary = fm.cost(fm.Scenario(fabric=fabric, **keys)).summary
    return {line["part"]: line["quantity"] for line in summary["parts"]}, " ".join(summary["warnings"])


def thinner_and_thinner(kind, rng):
    """Fabrics with the same endpoints. A new builder with a radix or an oversubscription must be drawn here."""
    if kind == "multi-plane":
        radix, tiers = int(rng.choice([12, 16, 22, 32, 40, 64])), int(rng.choice([2, 2, 3]))
        downs = sorted(rng.choice(np.arange(radix // 2, radix), 2, replace=False).tolist())
        block = np.lcm(*downs) * (1 if tiers == 2 else radix // 2)
        most = min(radix * downs[0] // np.lcm(*downs), max(4000 // block, 1))
        if not most:
            return thinner_and_thinner(kind, rng)
        keys = {
            "planes": 2,
            "radix": radix,
            "tiers": tiers,
            "endpoints": int(block * rng.integers(1, most + 1)),
        }
        return [{"kind": kind, **keys, "oversubscription": down / (radix - down)} for down in downs]
    if kind == "clos":
        tier, above = rng.integers(2), [{"down": 12}, {"down": int(rng.integers(2, 40))}]
        tiers = [{"down": 24}, *above]
        return [
            {
                "kind": kind,
                "tiers": [*tiers[:tier], tiers[tier] | {"oversubscription": ratio}, *tiers[tier + 1 :]],
            }
            for ratio in (1, 1.5, 2, 3, 4, 6, 12)
        ]
    assert kind in ("rail", "rail-only", "top-of-rack")
    radix = int(rng.choice([16, 20, 32, 34, 40, 64]))
    servers = int(np.exp(rng.uniform(1, np.log(min(radix**3 // 40, 700)))))
    keys = {"kind": kind, "servers": servers, "radix": radix}
    fixed, at_leaves = float(rng.choice([1, 1, 3])), rng.random() < 0.6
    return [keys | {"oversubscription": [ratio, fixed] if at_leaves else [fixed, ratio]} for ratio in RATIOS]


def spare_switches(network, radix):
    """Top switches beyond the fewest over which the same cables would spread evenly."""
    top = network.nodes.tier == network.nodes.tier.max()
    if network.nodes.tier.max() == 1:
        return 0
    links = np.flatnonzero(top[network.head])
    below = np.zeros((network.n_nodes, network.n_nodes), bool)
    below[network.head[links], network.tail[links]] = True
    groups, counts = np.unique(np.packbits(below[top], axis=1), axis=0, return_counts=True)
    up, spare = np.bincount(network.tail[links]).max(), 0
    for group, count in zip(groups, counts, strict=True):
        cables = np.unpackbits(group).sum() * up
        spare += count - min([count, *(n for n in range(1, up + 1) if up % n == 0 and cables <= n * radix)])
    return spare


@pytest.mark.parametrize("server", [None, "dgx-h100"])
@pytest.mark.parametrize("kind", [*SIZED, "clos"])
def test_a_thinner_fabric_is_never_dearer_and_has_no_switch_to_spare(kind, server):
    rng = np.random.default_rng([*kind.encode(), bool(server)])
    for _ in range(5):
        figures, transport = [], str(rng.choice(["ideal", "infiniband", "roce"]))
        fabrics = thinner_and_thinner(kind, rng)
        for fabric in fabrics:
            case = scenario_of(
                fabric, server=None if fabric.get("endpoints", 8) % 8 else server, transport=transport
            )
            network = intact_of(case).network
            figures.append((bill_of(case).usd, network.n_switches))
            if "radix" in fabric:
                assert np.bincount(network.tail).max() <= fabric["radix"], fabric
                assert network.n_nodes > 2500 or not spare_switches(network, fabric["radix"]), fabric
        assert (np.diff(figures, axis=0) <= 0).all(), (fabrics[0], transport, figures)


@pytest.mark.parametrize(
    ("fabric", "counts", "said"),
    [
        ({"kind": "top-of-rack", "servers": 8, "radix": 32}, [4, 2], "16 cables down and 12 up: 1.33 to 1"),
        ({"kind": "rail", "servers": 128}, [32, 11], "32 cables down and 22 up: 1.45 to 1"),
    ],
)
def test_the_ratio_that_was_built_is_said(fabric, counts, said):
    fabric = fabric | {"oversubscription": 1.5}
    assert switches(fabric, server="dgx-h100") == counts
    scenario = fm.Scenario(fabric=fabric, server="dgx-h100", workload=[fm.Shift(size="1MB")])
    for summary in (fm.run(scenario).summary, fm.describe(scenario), fm.cost(scenario).summary):
        assert said in " ".join(summary["assumptions"])


def test_a_prime_count_of_uplinks_buys_no_spine_for_each():
    fabric = {"kind": "multi-plane", "planes": 1, "radix": 64, "endpoints": 360, "oversubscription": 45 / 19}
    assert switches(fabric) == [8, 3]
    assert np.bincount(intact_of(scenario_of(fabric)).tail)[-3:].tolist() == [51, 51, 50]
    assert switches(fabric | {"endpoints": 45}) == [1]


@pytest.mark.parametrize(
    ("fabric", "keys", "counts"),
    [
        ({"servers": 512}, B200, [128, 128, 64]),
        ({"servers": 144, "speed": "800Gbps"}, B200, [16, 8]),  # all of a 144-port switch
        ({"servers": 128, "speed": "800Gbps"}, {"transport": "roce"}, [32, 16]),
        ({"servers": 9216, "nics": 8}, {"transport": "infiniband"}, [512, 576, 256]),  # past 64 ports' reach
    ],
)
def test_the_default_radix_is_that_of_a_real_switch(fabric, keys, counts):
    assert switches({"kind": "rail", **fabric}, **keys) == counts


def test_a_poor_fit_is_named_with_the_better_radix():
    fabric = {"kind": "rail", "servers": 576}
    poor = fm.Scenario(fabric=fabric | {"radix": 128}, **B200)
    for summary in (fm.cost(poor).summary, fm.describe(poor)):
        (warning,) = summary["warnings"]
        assert "takes 128 of the 288 ports of switch-144x800g-infiniband. With 'radix: 288'" in warning
    assert not bought(fabric | {"radix": 288}, **B200)[1]


def test_a_default_radix_is_named_beside_a_larger_one_that_saves_a_tier():
    fabric = {"kind": "rail", "servers": 4096}
    warning = bought(fabric, **B200)[1]
    assert "The default radix of 64 needs more tiers" in warning and "With 'radix: 288'" in warning
    assert not bought(fabric | {"radix": 64}, **B200)[1] + bought(fabric | {"servers": 256}, **B200)[1]


@pytest.mark.parametrize("radix", [None, 64])
def test_a_scheduled_network_has_one_price(radix):
    keys, size = {"server": "dgx-b200", "routing": "scheduled"}, {"servers": 1024, "radix": radix}
    same = {"kind": "scheduled", "leaves": 256, "spines": 32, "hosts_per_leaf": 32, "speedup": 1}
    assert switches(fm.Rail(**size), **keys) == [256, 32]
    assert bought(fm.TopOfRack(**size), **keys) == bought(same, server="dgx-b200")


def test_rails_cost_more_than_the_same_switches_in_racks_only_by_their_longer_cables():
    keys = {"server": "dgx-b200", "routing": "scheduled"}
    rail, racked = fm.Rail(servers=1024), fm.TopOfRack(servers=1024)
    assert bought(rail, **keys)[0]["copper-400g"] < 3000 and bought(racked, **keys)[0]["copper-400g"] > 8000
    keys["cost"] = {"racks": {"inside": "10m", "width": 0, "row_pitch": 0, "tray": 0}}  # all cables alike
    assert bought(rail, **keys) == bought(racked, **keys)


def test_inner_links_that_fit_no_real_rate_are_named_with_the_better_spines():
    fabric = {"kind": "scheduled", "leaves": 64, "spines": 32, "hosts_per_leaf": 32}
    warning = bought(fabric)[1]  # a line card's 1.1 x 32 x 400 Gb/s fill 17.6 links of 800 or 35.2 of 400
    assert "440 Gb/s to the spines are bought at 800 Gb/s. With 'spines: " in warning
    assert "spines: 18" in warning or "spines: 36" in warning
    assert not bought(fabric | {"spines": 36})[1]


def test_a_scheduled_fabric_has_by_default_the_spines_that_fill_its_links():
    fabric = {"kind": "scheduled", "leaves": 64, "hosts_per_leaf": 32}
    assert switches(fabric) == [64, 36] and bought(fabric) == bought(fabric | {"spines": 36})
    assert switches(fabric | {"hosts_per_leaf": 50}) == [64, 55]  # 1.1 x 50 is above 55 in floating point


RAIL = {"kind": "rail", "servers": 64, "radix": 64}
QUOTES = {
    "switch": ({"ports": 64, "speed": "400Gbps"}, 24),
    "nic": ({"speed": "400Gbps"}, 512),
    "transceiver": ({"speed": "400Gbps", "reach": "100m"}, None),
    "cable": ({"speed": "400Gbps", "reach": "1km"}, 1024),
    "fibre": ({}, None),
    "gpu": ({"model": "H100"}, 512),
}


def quote(kind, **keys):
    return {"ours": {"kind": kind, "usd": 99_000, "watts": 10, **QUOTES[kind][0], **keys}}


@pytest.mark.parametrize("kind", QUOTES)
def test_a_dearer_part_of_the_users_is_bought(kind, write):
    file = write("own.yaml", f"extends: shipped\nparts: {quote(kind)}")
    for cost in ({"parts": quote(kind)}, {"catalogue": file}):
        parts, warnings = bought(RAIL, server="dgx-h100", transport="roce", cost=cost)
        assert parts["ours"] == (QUOTES[kind][1] or parts["ours"])
        assert not [name for name in parts if name.startswith(kind.replace("transceiver", "optic"))]
        assert not warnings


def test_a_quote_for_a_shipped_part_holds_and_takes_no_others_place():
    quotes = {"nic-400g": {"usd": 3000}, "optic-800g-2km": {"usd": 1500}}
    parts, warnings = bought(RAIL, cost={"parts": quotes})
    assert parts == bought(RAIL)[0]
    assert "does not use your optic-800g-2km" in warnings


def test_the_users_switch_gives_the_default_radix_in_a_sweep_too():
    scenario = fm.Scenario(
        fabric=fm.Rail(servers=64), cost={"parts": quote("switch")}, workload=[fm.Shift(size="1MB")]
    )
    table = fm.sweep(scenario, {"cost.parts.ours.ports": [32, 128]}, workers=0)
    for ports, count, usd in zip((32, 128), (48, 12), table["cost_usd"], strict=True):
        costs = fm.cost(scenario.with_values({"cost.parts.ours.ports": ports}))
        assert (costs.parts.set_index("part")["quantity"]["ours"], costs.cost_usd) == (count, usd)


def test_design_and_grow_buy_the_users_parts_and_name_the_rest():
    parts = quote("nic") | {"slow": {"kind": "nic", "speed": "100Gbps", "usd": 1, "watts": 1}}
    keys = {"fabric": fm.Rail(servers=4, radix=16), "server": "dgx-h100", "cost": {"parts": parts}}
    space = {"families": "rail", "radix": 16, "planes": 1, "oversubscription": 1, "routing": "spray"}
    grown = fm.grow(fm.Scenario(**keys, growth={"add": {"servers": 1}}))
    found = fm.design(fm.Scenario(**keys, design=space, workload=[fm.Shift(size="1MB")]), workers=0)
    for summary, count in ((grown.summary, 8), (found.summary, 32)):
        assert {line["part"]: line["quantity"] for line in summary["parts"]}["ours"] == count
        assert "does not use your slow" in " ".join(summary["warnings"])


@pytest.mark.parametrize(
    "site", [{"kind": "rail", "servers": 2, "in_network": True}, {"kind": "rail", "servers": 2, "planes": 2}]
)
@pytest.mark.parametrize("server", ["dgx-a100", "gb200-nvl72"])
def test_a_site_is_the_fabric_that_it_would_be_alone(site, server):
    alone = scenario_of(site, server=server)
    both = scenario_of({"kind": "sites", "site": site, "links": 1, "distance": "1km"}, server=server)
    one, two = intact_of(alone).network, intact_of(both).network
    assert (two.n_nodes, intact_of(both).in_network) == (2 * one.n_nodes, intact_of(alone).in_network)
    assert (two.capacity[: one.n_links] == one.capacity).all()
    assert policy_of(both) == policy_of(alone)


@pytest.mark.parametrize(
    "site",
    [
        fm.Dragonfly(hosts_per_router=2, routers_per_group=4, global_links_per_router=2),
        fm.DragonflyPlus(hosts_per_leaf=4, leaves_per_group=2, spines_per_group=4, global_links_per_spine=2),
        fm.FullMesh(routers=9, hosts_per_router=8),
    ],
    ids=lambda site: site.kind,
)
def test_a_site_takes_the_detours_that_it_would_alone_and_none_through_another(site, run):
    shift = [fm.Shift(offset=8, size="100MB", hosts=list(range(72)))]
    sites = {"kind": "sites", "site": site, "links": 4, "distance": "100km"}
    alone, both = run(fabric=site, workload=shift), run(fabric=sites, workload=shift)
    assert both.makespan_s == pytest.approx(alone.makespan_s, rel=0.15)
    assert not both.links.set_index("tier")["bytes"]["long-haul"].any()


@pytest.mark.parametrize("step", [{"switches": 1, "like": "router0"}, {"cable": ["router0", "router10"]}])
def test_a_grown_torus_is_routed_over_what_was_added(step, run):
    growth = {"ports": 8, "add": step}
    result = run(fabric={"kind": "torus", "dims": [4, 4]}, growth=growth, workload=[fm.AllToAll(size="1MB")])
    assert result.summary["routing"] == "adaptive"
    assert result.links["bytes"].iloc[-1] > 0


@pytest.mark.parametrize("given", [52_000, "52000", "52kW", "0.052 MW"])
def test_a_limit_on_power_may_have_a_unit(given):
    assert fm.Scenario(fabric=RAIL, design={"power_w": given}).design.power_w == 52_000
