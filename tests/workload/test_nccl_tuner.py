"""NCCL's choice of algorithm and protocol, its channels and chunks, and rings on a torus."""

import json

import numpy as np
import pytest
from pytest import approx

import flowmodel as fm
from flowmodel.engines.auto.risk import Baseline
from flowmodel.engines.flow.simulate import simulate
from flowmodel.scenario.pipeline import fabric_of, problem_of, transport_of, workload_of
from flowmodel.studies.calibration.fitting import Curve
from flowmodel.transport.software import NCCL, Software
from flowmodel.workload.collectives import tuner
from validation.collective_fit import Points, older_runs, runs_of
from validation.measured import rows_of

ONE_GPU = {"kind": "dgx-h100", "gpus": 1}
SLOW_NICS = {"kind": "dgx-a100", "nics": 4, "nic": {"speed": "100Gbps"}}
TORUS = {"kind": "torus", "dims": [8, 8, 8], "speed": "800Gbps", "router": "on-chip"}


def cluster(servers, size, server="dgx-h100", keys=None, kind="all-reduce", **item):
    usual = {"fabric": {"kind": "rail", "servers": servers}, "transport": "infiniband", "routing": "spray"}
    workload = [{"kind": kind, "size": size, **item}]
    return fm.Scenario(**usual, server=server, engine="flow", workload=workload).with_values(keys or {})


def done(*arguments, **item):
    return fm.run(cluster(*arguments, **item)).operations.iloc[0]


def communicator(nodes, local=8, nic_rate=50.0, nvlink_rate=360.0, generation=tuner.HOPPER):
    hardware = (
        local,
        local,
        local,
        nic_rate,
        nvlink_rate,
        0.0,
        generation,
        (0, 1, 2),
        True,
        0.0,
        (41.4, 36.0),
    )
    return tuner.Communicator(nodes * local, nodes, *hardware)


@pytest.mark.parametrize(
    ("comm", "number", "rate"),
    [
        (communicator(1), 12, 30),
        (communicator(1, nvlink_rate=240, generation=tuner.AMPERE), 12, 20),
        (communicator(4), 8, 48),
        (communicator(4, local=1), 2, 24),
        (communicator(2, local=72, nvlink_rate=720, generation=tuner.BLACKWELL), 16, 720 * 72 / 71 / 16),
    ],
)
def test_the_search_fills_the_nics_or_nvlink(comm, number, rate):
    assert tuner.search(comm)[:2] == (number, approx(rate))


def test_the_tuners_table_for_four_h100_servers():
    found = tuner.options(communicator(4), "all-reduce", ("ring", "tree", "nvls-tree"))
    table = {(each.algorithm, each.protocol): (each.latency, each.algbw) for each in found}
    # A ring has 62 steps, of which 6 cross the network. A tree has 7 local steps and 2 levels, up and down.
    assert table["ring", tuner.LL] == approx((6.6 + 56 * 1.0 + 6 * 2.7, 20.4 * 32 / 62))
    assert table["ring", tuner.LL128] == approx((14 + 56 * 1.9 + 6 * 4.0, 8 * 36.7 * 32 / 62))
    assert table["ring", tuner.SIMPLE] == approx((8.4 + 56 * 3.4 + 6 * 14, 8 * 48 * 32 / 62))
    assert table["tree", tuner.LL128] == approx((14 + 2 * (7 * 1.25 + 2 * 8.5), 8 * 29 / 2))
    assert table["nvls-tree", tuner.SIMPLE] == approx((25 + 4 * 20.9, 8 * 45.5 * 32 / 62))


@pytest.mark.parametrize(
    ("arguments", "kind", "algorithm", "protocol"),
    [
        ((16, "1kB"), "all-reduce", "tree", "LL"),
        ((16, "1MiB"), "all-reduce", "tree", "LL128"),
        ((16, "64MiB"), "all-reduce", "nvls-tree", "Simple"),
        ((16, "64MiB", {"kind": "dgx-h100", "gpus": 4}), "all-reduce", "tree", "LL128"),
        ((16, "16GiB"), "all-reduce", "ring", "Simple"),
        ((2, "8GiB", SLOW_NICS), "all-reduce", "tree", "Simple"),
        ((2, "8GiB", "dgx-a100"), "all-reduce", "ring", "Simple"),
        ((2, "8B", SLOW_NICS, {"transport": "efa"}), "all-reduce", "tree", "Simple"),
        ((16, "4MiB", "dgx-a100", {"transport": "slingshot"}), "all-reduce", "tree", "Simple"),
        ((16, "1kB", "dgx-a100", {"software.protocols": "^ll"}), "all-reduce", "tree", "LL128"),
        ((64, "4MiB", ONE_GPU), "all-gather", "pat", "Simple"),
        ((64, "4GiB", ONE_GPU), "reduce-scatter", "ring", "Simple"),
        ((8, "16MiB"), "all-gather", "ring", "LL128"),
        ((1, "1GiB"), "broadcast", "ring", "Simple"),
        ((4, "8GiB", "dgx-h100", {"fabric.in_network": True}), "broadcast", "ring", "Simple"),
    ],
)
def test_the_choice(arguments, kind, algorithm, protocol):
    found = done(*arguments, kind=kind)
    assert (found.algorithm, found.protocol) == (algorithm, protocol)


def test_the_plateaus():
    assert done(4, "8GiB", "dgx-a100").busbw_gbs == approx(192, rel=0.01)  # NVIDIA's figure for DGX A100
    assert done(3, "8GiB").busbw_gbs == approx(16 * 22.5, rel=0.02)  # the thread blocks are the limit
    assert done(3, "8GiB", channels=32).busbw_gbs == approx(400 * 0.96 * 4096 / 4122, rel=0.01)
    sharp = done(8, "8GiB", "dgx-b200", {"fabric.in_network": True})
    assert sharp.algbw_gbs == approx(400 * 0.96 * 0.73 * 4096 / 4122, rel=0.02)
    tree, ring = (done(2, "8GiB", SLOW_NICS, algorithm=name).busbw_gbs for name in ("auto", "ring"))
    assert tree / ring == approx(0.92 * 30 / 16, rel=0.02)  # a tree sends each byte once each way


@pytest.mark.parametrize(("algorithm", "nics"), [("ring", 16), ("nvls-tree", 32)])
def test_a_rack_uses_only_some_of_its_nics(algorithm, nics):
    streams = workload_of(cluster(2, "8GiB", "gb200-nvl72", algorithm=algorithm)).streams
    assert np.unique(streams.src[(streams.src < 72) & (streams.dst >= 72)]).size == nics


@pytest.mark.parametrize("n", [2, 7, 16])
def test_pat_sends_the_least_possible_to_peers_at_powers_of_two(n):
    streams = workload_of(cluster(n, "1MB", ONE_GPU, kind="reduce-scatter", algorithm="pat")).streams
    assert np.bincount(streams.dst, streams.share) == approx([(n - 1) / n] * n)
    assert set((streams.dst - streams.src) % n) == {2**power for power in range((n - 1).bit_length())}


@pytest.mark.parametrize("kind", ["all-reduce", "all-gather", "broadcast", "all-to-all"])
def test_the_closed_formula_is_the_engines_time(kind):
    sizes, keys = (
        np.array([1e3, 1e6, 3e7, 4e9]),
        {"fabric.delay": "0", "server": {"kind": "dgx-h100", "scale_up": {"delay": "0"}}},
    )
    scenario, software = cluster(4, "0", keys=keys, kind=kind), Software().resolved(True)
    item = scenario.workload[0].model_copy(update={"ranks": tuple(range(32))})
    curve = Curve(fabric_of(scenario), transport_of(scenario), item, software, sizes)
    times = [done(4, f"{size:.0f}B", keys=keys, kind=kind).finish_s for size in sizes]
    assert curve(software) == approx(times, rel=0.02)


def test_the_shipped_values_are_those_of_the_fit():
    points = Points([*runs_of(rows_of("collectives")), *older_runs()])
    for name, value in points.fit().items():
        assert name in NCCL and getattr(points.preset, name) == approx(value, rel=0.05), name


@pytest.mark.parametrize(
    ("fabric", "item", "links"),
    [
        ({}, {}, 6),
        ({"router": "switch"}, {}, 1),
        ({"router": "switch", "speed": "4800Gbps", "link_speed": "800Gbps", "dims": [4, 4, 3]}, {}, 6),
        ({"dims": [4, 2, 6]}, {}, 5),
        ({"kind": "mesh", "dims": [4, 4]}, {}, 2),
        ({"dims": [4, 4, 4]}, {"ranks": 32}, 5),  # two planes, with one link between them
        ({"dims": [4, 4]}, {"algorithm": "ring", "order": "listed"}, 1),
    ],
)
def test_a_ring_on_a_torus_uses_every_link(fabric, item, links):
    workload = [{"kind": "all-reduce", "size": "4GB", **item}]
    result = fm.run(fm.Scenario(fabric=TORUS | fabric, workload=workload, engine="flow"))
    assert result.operations.busbw_gbs[0] == approx(100 * links)


def test_the_keys_of_the_ramp_and_older_calibrations_select_it(write):
    def seconds(software):
        return done(
            4, "0B", "dgx-a100", {"software": software, "transport": "ideal"}, algorithm="ring"
        ).finish_s

    # 6 steps over the network and 56 over NVLink, each with the longest delay, which is 0.5 us
    expected = approx((20 + 6 * (9 + 0.5) + 56 * (0.5 + 0.5)) * 1e-6)
    stored = write("fit.json", json.dumps({"format": 1, "software": {"nccl": {"step": "9us"}}}))
    assert seconds({"step": "9us"}) == expected
    assert seconds({"path": str(stored)}) == expected
    assert Software(efficiency=0.5).resolved(True).send_efficiency == 0.5


@pytest.mark.parametrize(
    ("keys", "item", "message"),
    [
        ({"software.protocols": "LL64"}, {}, "'LL64' is not one of LL, LL128, Simple"),
        ({"software.protocols": "^LL,LL128,Simple"}, {}, "leaves no protocol"),
        ({"software": {"step": "1us", "ll_rate": "1GB/s"}}, {}, "ll_rate: .* but 'step' means 'ramp'"),
        ({"software": {"kind": "mpi", "protocols": "LL"}}, {}, "but mpi means 'ramp'"),
        ({"software": {"kind": "mpi", "model": "protocols"}}, {}, "only nccl has protocols"),
        ({}, {"kind": "all-gather", "algorithm": "pat"}, "one rank in each server"),
        ({}, {"algorithm": "nvls-tree"}, "servers whose switches reduce"),
    ],
)
def test_bad_input(keys, item, message):
    with pytest.raises(fm.ScenarioError, match=message):
        done(2, "1MB", "dgx-a100", keys, **item)


def test_a_trees_chunks_pace_its_nics_so_it_queues_only_where_paths_collide():
    paced = cluster(4, "256MiB", keys={"engine": "auto"}, algorithm="tree")
    assert fm.run(paced).summary["queues"]["method"] == "not needed"
    hashed = {
        "fabric": {"kind": "top-of-rack", "servers": 4, "radix": 16},
        "routing": "ecmp",
        "transport": "roce",
    }
    problem = problem_of(paced.with_values(hashed))
    assert Baseline(problem, simulate(problem)).overload.max() > 1
