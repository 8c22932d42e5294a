from functools import cache
from json import dumps, loads

import numpy as np
import pytest
from pytest import approx

import flowmodel as fm
from flowmodel.workload.inference import service
from flowmodel.workload.item import Item
from flowmodel.workload.training.roofline import KERNELS

NIC = 50e9
DENSE = {"layers": 8, "hidden": 4096, "heads": 32, "kv_heads": 8}
MOE = {**DENSE, "experts": 16, "top_k": 2, "expert_ffn": 1024}
KV = 8 * 2 * 8 * 128 * 2  # layers, keys and values, their heads, a head's width, bytes: one token's cache
TOKEN = 4096 * 2  # one token's activation in bf16
BARE = {"kernel": "0s", "cache": 1, "admission": "0s"}
TP4, EP4 = {"tp": 4}, {"ep": 4}


def leaf_spine(leaves=1, spines=1, hosts=8, **keys):
    return {"kind": "leaf-spine", "leaves": leaves, "spines": spines, "hosts_per_leaf": hosts, **keys}


@cache
def _run(text):
    return fm.run(fm.Scenario(**loads(text)))


def result(fabric=None, others=(), top=(), **item):
    """By default, requests so far apart that none meets another."""
    chat = {"kind": "inference", "name": "chat", "model": DENSE, "prompt": 1000, "output": 100}
    chat |= {"rate": 0.01, "requests": 100, "runtime": BARE, **item}
    keys = {"fabric": fabric or leaf_spine(), "routing": "spray", "workload": [chat, *others], **dict(top)}
    return _run(dumps(keys))


def figures(*arguments, **keys):
    return result(*arguments, **keys).summary["operations"]["chat"]


def warnings(**keys):
    return " ".join(result(**keys).summary["warnings"])


def test_the_cache_is_the_only_traffic_of_single_gpu_workers():
    got = figures()
    assert got["kv_bytes_per_request"] == 1000 * KV
    assert result().summary["bytes"] == approx(100 * 1000 * KV)
    assert got["ttft_network_p50_s"] == got["kv_transfer_p50_s"] == approx(1000 * KV / NIC)
    assert (got["ttft_limit"], got["tpot_limit"], got["tpot_network_p99_s"]) == ("bandwidth", "none", 0)
    assert figures(kv_precision="fp8")["kv_transfer_p50_s"] == approx(500 * KV / NIC)


def test_a_decode_step_by_hand():
    # So fast a GPU that only memory counts: the weights once, and the cache of a prompt and half an answer.
    keys = {"gpu": {"tflops": 1e9, "memory_bandwidth": "1TB/s"}}
    weights = 8 * (4096 * (2 * 4096 + 2 * 1024) + 2 * 4096 * 16384) + 51_200 * 4096
    floors = (8 * 5 + 1) * KERNELS.floor  # four products and attention in each layer, and the logits
    step = figures(**keys)["tpot_p50_s"]
    assert step == approx((2 * weights + 1050 * KV) / 0.8e12 + floors, rel=2e-3)
    assert figures(**keys, precision="fp8")["tpot_p50_s"] == approx(step - weights / 0.8e12, rel=2e-3)
    slower = figures(**keys, runtime={"kernel": "10us", "cache": 3})["tpot_p50_s"]
    assert slower - step == approx(8 * 6 * 10e-6 + 2 * 1050 * KV / 0.8e12, rel=1e-2)


def test_a_prefill_by_hand():
    # So fast a memory that only arithmetic counts. Attention, which is 2% of it, is a little slower.
    keys = {"gpu": {"tflops": 10, "memory_bandwidth": "1000TB/s"}, "efficiency": 0.4}
    weights = 8 * (4096 * (2 * 4096 + 2 * 1024) + 2 * 4096 * 16384)
    operations = 1000 * (2 * weights + 8 * 4 * 4096 * 500)  # a token attends to half of the prompt
    got = figures(**keys)
    assert 1 < (got["ttft_p50_s"] - got["ttft_network_p50_s"]) / (operations / 4e12) < 1.04
    late = figures(**keys, runtime=BARE | {"admission": "1s"})
    assert late["ttft_p50_s"] == approx(got["ttft_p50_s"] + 1)


def test_narrow_numbers_and_windows_shorten_a_step():
    times = [figures(gpu="B200", precision=name)["tpot_p50_s"] for name in ("bf16", "fp8", "fp4")]
    assert times[0] - times[1] == approx(2 * (times[1] - times[2]), rel=0.02)
    half = {**DENSE, "window": 100, "window_share": 0.5}
    assert figures(model=half)["kv_bytes_per_request"] == approx((1000 + 100) / 2 * KV)
    whole = {**DENSE, "window": 100}
    assert figures(model=whole, prompt=50_000)["tpot_p50_s"] == approx(
        figures(model=whole)["tpot_p50_s"], rel=1e-3
    )


def test_tensor_parallel_exchanges_by_hand():
    got = figures(prefill=TP4, decode=TP4)
    token = 2 * 8 * TOKEN * 1.5 / NIC  # two all-reduces in each layer, each sending 2 x 3/4 of its size
    assert got["kv_transfer_p50_s"] == approx(1000 * KV / 4 / NIC, rel=1e-3)
    assert got["ttft_network_p50_s"] - got["kv_transfer_p50_s"] == approx(1000 * token, rel=1e-3)
    assert got["tpot_network_p50_s"] == approx(got["decode_batch"] * token, rel=1e-3)


@pytest.mark.parametrize(("precision", "both_ways"), [("bf16", 2 * TOKEN), ("fp8", 1.5 * TOKEN)])
def test_expert_exchanges_by_hand(precision, both_ways):
    keys = {"model": MOE, "prefill": EP4, "decode": EP4, "precision": precision}
    got, token = figures(**keys), 8 * 2 * 3 / 4 * both_ways  # layers, copies, the share that leaves
    assert got["ttft_network_p50_s"] == approx(1000 * (token + KV) / NIC, rel=1e-3)
    assert got["tpot_network_p50_s"] == approx(got["decode_batch"] * token / NIC, rel=1e-3)
    # Beside the slices, each batch and replica makes one exchange for its latency: an eighth of a step's.
    assert result(**keys).summary["bytes"] == approx(
        100 * (1000 * (token * 9 / 8 + KV) + 100 * token), rel=0.01
    )


def test_a_cache_is_resharded_and_a_latent_one_is_copied():
    assert figures(decode=TP4)["kv_transfer_p50_s"] == approx(1000 * KV / NIC)
    uneven = {**DENSE, "heads": 24, "hidden": 3072, "kv_heads": 6}
    got = figures(leaf_spine(hosts=5), model=uneven, prefill={"hosts": 2, "tp": 2}, decode={"tp": 3})
    assert got["kv_transfer_p50_s"] == approx(got["kv_bytes_per_request"] / 2 / NIC, rel=1e-3)
    latent = {**DENSE, "latent": {"kv": 512, "query": 1536, "rotary": 64}}
    assert figures(model=latent, decode=TP4)["kv_bytes_per_request"] == 4 * 1000 * 8 * 576 * 2


def test_it_says_whether_latency_or_bandwidth_is_the_limit():
    keys = {"model": MOE, "prefill": EP4, "decode": EP4}
    far, thin = (
        figures(leaf_spine(delay="5us"), **keys),
        figures(leaf_spine(delay="5us", speed="1Gbps"), **keys),
    )
    # 16 exchanges a step, each over two cables.
    assert far["tpot_network_p50_s"] - figures(**keys)["tpot_network_p50_s"] == approx(16 * 10e-6, rel=1e-3)
    assert (far["tpot_limit"], far["ttft_limit"], thin["tpot_limit"]) == ("latency", "bandwidth", "bandwidth")
    assert "limited by latency" in str(result(leaf_spine(delay="5us"), **keys).summary)


def test_the_queue_of_one_worker_is_m_d_1():
    keys = {"prefill": {"hosts": 1, "batch": 1000}, "fabric": leaf_spine(hosts=2)}
    alone = figures(**keys)
    service_time = alone["ttft_p50_s"] - alone["kv_transfer_p50_s"]
    got = figures(**keys, rate=0.7 / service_time, output=1)
    assert got["prefill_load"] == approx(0.7)
    # Below one service time, P(wait <= t) = (1 - load) exp(rate t).
    assert got["ttft_queue_p50_s"] == approx(np.log(0.5 / 0.3) / 0.7 * service_time, rel=0.1)
    assert got["ttft_p99_s"] > 3 * got["ttft_p50_s"]


def test_the_decode_batch_obeys_littles_law():
    got = figures(prefill=TP4, decode=TP4, rate=100)
    assert got["decode_batch"] == approx(1 + 100 * 100 * got["tpot_p50_s"], rel=0.01)
    assert got["tokens_per_s"] == 100 * 100
    assert got["tokens"] == approx(1e4 * result(prefill=TP4, decode=TP4, rate=100).makespan_s, rel=0.01)
    assert figures(prefill=TP4, decode=TP4, rate=100, output=400)["decode_batch"] > 2 * got["decode_batch"]


def test_a_thin_tier_slows_only_what_crosses_it():
    keys = {"model": MOE, "prefill": EP4, "decode": EP4}
    fat, thin = (figures(leaf_spine(2, 1, 4, speed=speed), **keys) for speed in ("400Gbps", "100Gbps"))
    assert thin["kv_transfer_p50_s"] == approx(4 * fat["kv_transfer_p50_s"])
    assert fat["tpot_network_p50_s"] == approx(figures(**keys)["tpot_network_p50_s"])
    # With two GPUs of each pool on a leaf, 4 of a replica's 12 streams share its one uplink, and 3 a NIC.
    split = figures(leaf_spine(2, 1, 4), **keys | {"prefill": {"hosts": [0, 1, 4, 5], "ep": 4}})
    assert split["tpot_network_p50_s"] == approx(4 / 3 * fat["tpot_network_p50_s"], rel=1e-3)


def test_another_job_takes_its_share():
    keys = {
        "fabric": leaf_spine(2, 1, 4),
        "prefill": {"hosts": "h0-h2"},
        "decode": {"hosts": "h4-h6"},
        "rate": 1,
    }
    rival = {"kind": "flows", "flows": [{"src": "h3", "dst": "h7", "size": "10TB"}]}
    assert figures(**keys, others=[rival])["kv_transfer_p50_s"] == approx(2 * 1000 * KV / NIC)
    assert result(**keys, others=[rival]).makespan_s == approx((10e12 + 100 * 1000 * KV) / NIC)
    brief = {"kind": "flows", "flows": [{"src": "h3", "dst": "h7", "size": "500GB"}]}
    got = figures(**keys, others=[brief])
    assert (got["kv_transfer_p50_s"], got["kv_transfer_p99_s"]) == approx((1000 * KV / NIC, 2000 * KV / NIC))


BUSY = {"model": MOE, "prefill": EP4, "decode": EP4, "fabric": leaf_spine(speed="50Gbps"), "output": 2000}


def test_transfers_and_expert_traffic_slow_each_other():
    idle, busy = figures(**BUSY), figures(**BUSY, rate=20)
    assert busy["kv_transfer_p50_s"] > 1.15 * idle["kv_transfer_p50_s"]
    per_request = busy["tpot_network_p99_s"] / busy["decode_batch"]
    assert per_request > 1.1 * idle["tpot_network_p99_s"] / idle["decode_batch"]


def test_finer_slices_give_the_same_answer(monkeypatch):
    coarse = figures(**BUSY, rate=20)
    monkeypatch.setattr(service, "SLICES_PER_TRANSFER", 1000)
    fine = figures(**BUSY, rate=20, top={"name": "not from the cache"})
    assert fine["kv_transfer_p50_s"] != coarse["kv_transfer_p50_s"]
    for key in ("ttft_network_p50_s", "ttft_network_p99_s", "kv_transfer_p50_s", "tpot_network_p50_s"):
        assert coarse[key] == approx(fine[key], rel=0.05)


def test_skew_multicast_spread_and_batch_matter():
    keys = {"model": MOE, "prefill": EP4, "decode": EP4}
    plain = figures(**keys)
    assert figures(**keys, skew=2)["tpot_network_p50_s"] > 1.3 * plain["tpot_network_p50_s"]
    assert figures(**keys, multicast="gpu")["tpot_network_p50_s"] < 0.95 * plain["tpot_network_p50_s"]
    varied = figures(spread=1)
    assert varied["kv_transfer_p99_s"] > 3 * varied["kv_transfer_p50_s"]
    assert varied["kv_bytes_per_request"] == approx(1000 * KV, rel=1e-3)
    # Short prompts are bound by the reading of weights, which a batch shares.
    assert figures(prompt=10, prefill={"batch": 10})["prefill_load"] > 10 * figures(prompt=10)["prefill_load"]


@pytest.mark.parametrize(
    ("keys", "bottleneck", "words"),
    [
        ({}, "prefill", "the prefill pool"),
        ({"decode": {"batch": 2}}, "decode", "the decode pool"),
        ({"output": 100_000}, "decode", "the decode pool"),
        ({"fabric": leaf_spine(2, 1, 4, speed="10Gbps")}, "network", "the leaf-spine links"),
    ],
)
def test_a_rate_that_cannot_be_served_is_reported_as_such(keys, bottleneck, words):
    summary = result(**keys, rate=1e6).summary
    got = summary["operations"]["chat"]
    assert got["overloaded"] and got["bottleneck"] == bottleneck
    assert got["ttft_p99_s"] is got["tpot_p50_s"] is None and got["ttft_limit"] == "overload"
    assert any(
        f"1,000,000 requests a second cannot be served: {words}" in text for text in summary["warnings"]
    )
    assert got.keys() == {key for key in figures() if "_range_" not in key}
    below = figures(**keys, rate=0.95 * got["max_rate_per_s"])
    assert not below["overloaded"] and below[f"{bottleneck}_load"] == approx(0.95, rel=0.01)
    assert figures(**keys, rate=1.05 * got["max_rate_per_s"])["overloaded"]
    if bottleneck == "network":
        assert got["max_rate_per_s"] == approx(10e9 / 8 / (1000 * KV))


def test_capacity_on_a_thin_fabric_does_not_depend_on_the_rate_tried():
    keys = {"fabric": leaf_spine(3, 1, 4), "model": MOE, "prefill": {"hosts": 8, "ep": 8}, "decode": EP4}
    assert figures(**keys)["max_rate_per_s"] == approx(figures(**keys, rate=1e6)["max_rate_per_s"], rel=0.03)


def test_capacity_hardly_depends_on_the_seed():
    keys = {"model": MOE, "prefill": EP4, "decode": EP4, "spread": 0.7}
    most = [figures(**keys, top={"seed": seed})["max_rate_per_s"] for seed in range(3)]
    assert 1 < max(most) / min(most) < 1.02


def test_transfers_that_another_class_starves_are_reported():
    keys = {
        "fabric": leaf_spine(2, 1, 4),
        "prefill": {"hosts": "h0-h2"},
        "decode": {"hosts": "h4-h6"},
        "rate": 10,
    }
    rival = {"kind": "flows", "class": "first", "flows": [{"src": "h3", "dst": "h7", "size": "2TB"}]}
    got = figures(**keys, others=[rival], top={"classes": {"first": {"priority": 1}}})
    assert got["overloaded"] and got["bottleneck"] == "network" and got["ttft_p50_s"] is None


def test_a_failure_during_the_run_slows_the_tokens_after_it():
    keys = {"model": MOE, "prefill": {"hosts": [0, 1, 4, 5], "ep": 4}, "decode": EP4, "rate": 1}
    failures = [{"cable": ["leaf0", "spine1"], "at": "80s"}]
    got = figures(leaf_spine(2, 2, 4), top={"failures": failures}, **keys)
    assert got["tpot_network_p99_s"] == approx(4 / 3 * got["tpot_network_p50_s"], rel=0.05)


def test_more_equals_a_task_with_its_own_streams():
    class Twice(Item):
        kind: str = "twice"
        shared: bool

        def emit(self, plan):
            tasks = plan.folded([1e6] if self.shared else [1e6, 3e6], weight=1, message=1e6)
            plan.streams(tasks[:, None], [0, 1, 2], [4, 4, 5], [1, 0.5, 0.25])
            plan.order(tasks[0], plan.repeats(tasks, 3e6) if self.shared else tasks[1])

    rival = {"kind": "shift", "offset": 4, "size": "2MB"}
    fabric = leaf_spine(2, 2, 4, delay="0")  # since more of a task pays no latency
    shared, listed = (
        fm.run(
            fm.Scenario(fabric=fabric, transport="roce", workload=[Twice(shared=how), rival]), engine="flow"
        )
        for how in (True, False)
    )
    assert shared.links["bytes"].tolist() == approx(listed.links["bytes"].tolist())
    assert shared.summary["bytes"] == listed.summary["bytes"]
    assert shared.makespan_s == approx(listed.makespan_s, abs=2e-6)  # less one message's time in the NICs


@pytest.mark.parametrize("server", [None, "dgx-h100"])
@pytest.mark.parametrize("model", ["llama3-70b", "deepseek-v3"])
def test_a_minimal_item_runs(run, server, model):
    item = {"kind": "inference", "model": model, "requests": 320}
    summary = run(fabric=leaf_spine(8, 8, 8), server=server, workload=[item]).summary
    got = summary["operations"]["inference"]
    assert 0 < got["tpot_network_p50_s"] < got["tpot_p50_s"] < got["ttft_p50_s"] <= got["ttft_p99_s"]


def test_warnings_and_units():
    with pytest.raises(fm.ScenarioError, match="cannot fit in memory. Each GPU needs 809.5 MB for weights"):
        result(gpu={"memory": "500MB"})
    assert figures(gpu={"memory": "850MB"}, rate=50)["decode_batch"] in (1, None)
    assert figures(rate="30/min")["rate_per_s"] == 0.5
    most = figures()["max_rate_per_s"]
    assert "the load on the prefill pool is 97%" in warnings(rate=0.97 * most)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"prefill": {"hosts": 6, "tp": 4}},
            r"prefill: 6 GPUs are not whole replicas of 4 .* Use 4 or 8 GPUs",
        ),
        ({"decode": {"tp": 3}}, "decode.tp: 3 GPUs cannot share the model's 32 heads. Use 2 or 4"),
        ({"decode": {"ep": 4}}, "decode.ep: the model has 0 experts"),
        ({"model": MOE, "decode": {"tp": 2, "ep": 3}}, "3 GPUs are not whole workers with tp 2. Use 2 or 4"),
        ({"prefill": {"hosts": "h0-h3"}, "decode": {"hosts": "h3-h6"}}, "such as h3, are in both pools"),
        ({"prefill": {"hosts": 8}}, "decode: no host is left"),
        ({"prefill": {"hosts": 4}, "decode": {"hosts": 5}}, "5 are asked for, but there are 4"),
        ({"requests": 5}, "5 requests cannot load 4 workers evenly. Use 40 or more"),
        ({"shared": {}, "decode": TP4}, "decode: the 'shared' pool stands for this one"),
        ({"shared": {}, "prefill": TP4}, "prefill: the 'shared' pool stands for this one"),
        ({"shared": {"tp": 3}}, "shared.tp: 3 GPUs cannot share"),
        ({"concurrency": 0}, "concurrency"),
        ({"precision": "fp4"}, "an H100 cannot multiply in fp4. Use fp8"),
        ({"skew": 1}, "the model has no experts"),
        ({"rate": 0}, "rate"),
        ({"rate": "fast"}, "rate"),
        ({"decode": {"tp": 2}, "top": {"engine": "ode", "transport": "roce"}}, "too many messages"),
    ],
)
def test_bad_input(keys, message):
    with pytest.raises(fm.ScenarioError, match=message):
        result(**keys)


def test_each_pool_computes_on_its_own_kind_of_gpu():
    def decoding(server, decode, prefill):
        pools = {"decode": {"hosts": decode}, "prefill": {"hosts": prefill}}
        item = fm.Inference(model="llama3-8b", requests=160, output=16, rate=1, **pools)
        result = fm.run(
            fm.Scenario(fabric={"kind": "rail", "servers": 3}, server=server, workload=item), engine="flow"
        )
        return result.operations["tpot_p50_s"][0], "mixed-servers" in {note.code for note in result.notes}

    mixed = {"kind": "dgx-h100", "others": [{"hosts": "server2", "kind": "dgx-a100"}]}
    quick, slow = (decoding(server, "server0", "server1")[0] for server in ("dgx-h100", "dgx-a100"))
    assert slow > 1.3 * quick
    assert decoding(mixed, "server0", "server2") == (pytest.approx(quick, rel=0.01), False)
    assert decoding(mixed, "server2", "server0") == (pytest.approx(slow, rel=0.01), False)
    assert decoding(mixed, ["server1", "server2"], 8)[1]
