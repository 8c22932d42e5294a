"""A scenario that is drawn across all features gives, under any command, a sound result or a clear refusal."""

import io
import json
import random
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import pytest

import flowmodel as fm
from flowmodel.cli import main
from flowmodel.scenario.examples import FOLDER
from flowmodel.scenario.pipeline import intact_of, workload_of

SEEDS = range(24)
TINY = {"layers": 4, "hidden": 1024, "heads": 8}
PRECISIONS = ["bf16", "fp8", "fp4"]
SERVERS = ["dgx-a100", "dgx-h100", "dgx-h200", "dgx-b300", "mi300x", "mi355x", "gb300-nvl72"]
COLLECTIVES = ["all-reduce", "all-gather", "reduce-scatter", "broadcast", "all-to-all"]
ALGORITHMS = ["ring", "tree", "direct", "hierarchical", "halving-doubling", "in-network", "pat", "nvls-tree"]
TRANSPORTS = ["roce", "efa", "infiniband", "uec", "slingshot", "tcp"]
POLICIES = ["spray", "ecmp", "adaptive", "balanced", "flowlet", "weighted", "scheduled", "optimal"]
FILES = {
    "demands.csv": "src,dst,gbps\nh0,h9,50\nh3,h1,390\nleaf0,leaf1,120\n",
    "bytes.csv": "src,dst,bytes\n0,7,1000000\n2,7,1\nh4,h4,5\n",
    "flows.csv": "id,src,dst,bytes,start_ns,after\na,0,7,100000,0,\nb,7,1,1,500,a\nc,2,7,3000000,9000,\n",
    "jobs.csv": "id,submit_s,gpus,duration_s,after\na,0,8,50,\nb,0,16,5,\nc,9,3,1,a\n",
    "runs.csv": "hosts,kind,bytes,time_s\nh[0-7],all-reduce,1e9,0.05\nh[4-11],all-reduce,1e9,0.2\n"
    "h0 h8,all-gather,1e9,0.01\n",
}


class Draws(random.Random):
    is_small = False
    """Whether an engine that follows every queue has to get through the workload."""

    def some(self, chance=0.3, **choices):
        return {key: self.choice(values) for key, values in choices.items() if self.random() < chance}

    def model(self):
        return TINY | self.choice([{}, {"window": 512}, {"experts": 8, "top_k": 2}])

    def training(self):
        reliability = {"link_mtbf": "1y", "repair": "1d", "checkpoint_interval": "1h"}
        keys = {"kind": "training", "model": self.model(), "sequence": 1024}
        keys |= self.some(tp=[2, 4], pp=[2], cp=[2], precision=PRECISIONS, recompute=["selective", "full"])
        keys |= self.some(
            0.12,
            fsdp=[True],
            schedule=["zero-bubble", "dualpipe"],
            virtual_stages=[2],
            global_batch=[32, 96],
            placement=["scattered"],
            ranks=[8, 16],
            jitter=[0.1],
            overlap=[True, False, 0.5],
            efficiency=[0.5],
            dp_algorithm=["auto", "tree", "hierarchical"],
            stragglers=[{"slowdown": 2, "fraction": 0.1}],
            reliability=[reliability],
        )
        if "experts" in keys["model"]:
            return keys | self.some(0.5, ep=[2, 8], expert_tp=[1], skew=[1], multicast=["server", "gpu"])
        return keys | self.some(0.15, sharding_group=[2])

    def inference(self):
        pools = [{"shared": {"hosts": 4, "tp": 2}}, {"prefill": {"hosts": 4}, "decode": {"hosts": 4}}]
        load = [{"rate": 5}, {"rate": 1e5}, {"concurrency": 1}, {"concurrency": 16}, {}]
        keys = {"kind": "inference", "model": self.model(), "requests": 40}
        keys |= self.some(precision=PRECISIONS, spread=[0.5, 4], prompt=[1, 20_000], output=[1, 8])
        return keys | self.choice(pools) | self.choice(load)

    def collective(self):
        size = self.choice(["0B", "8B", "1MiB", "3kB" if self.is_small else "2GB"])
        keys = {"kind": self.choice(COLLECTIVES), "size": size}
        return keys | self.some(ranks=[2, 3, 12, [5, 0, 9]], algorithm=ALGORITHMS, order=["listed"])

    def moe(self):
        keys = {
            "kind": "moe",
            "experts": 64,
            "top_k": 4,
            "hidden": 1024,
            "tokens": self.choice([1, 16 if self.is_small else 512]),
        }
        multicast = ["gpu", "server", "switch"]
        return keys | self.some(ranks=[8, 12], ep=[4], multicast=multicast, max_servers=[2], only=["combine"])

    def pattern(self):
        size = self.choice(["1B", "64kB", "300kB" if self.is_small else "10MB"])
        return self.choice(
            [
                *({"kind": kind, "size": size} for kind in ("permutation", "incast", "halo", "send-recv")),
                {"kind": "all-to-all", "size": size, "ranks": 8, "spread": 0.5},
                {"kind": "poisson", "flows": 30, "size": size},
                {"kind": "checkpoint", "size": size, "storage": [0, 1]},
                {"kind": "compute", "duration": "1ms"},
                {"kind": "flows", "path": "flows.csv"},
                {"kind": "matrix", "path": "bytes.csv"},
                {"kind": "matrix", "path": "demands.csv"} | self.some(duration=["1ms"], scale=[0.1, 5]),
            ]
        )

    def queue(self):
        mix = {"gpus": 8, "training": {"model": TINY, "sequence": 1024} | self.some(tp=[2], pp=[2])}
        keys = {"kind": "jobs", "mix": mix} | self.choice([{"count": 4}, {"count": 1}, {"path": "jobs.csv"}])
        return keys | self.some(allocator=["random", "blocks", "first-fit"], backfill=[True], block=[16])

    def workload(self):
        if self.random() < 0.1 and not self.is_small:
            return [self.queue()]
        kinds = [self.collective, self.moe, self.pattern, self.pattern]
        kinds += [self.training, self.inference] * (not self.is_small)
        items = [self.choice(kinds)() | {"name": name} for name in "abc"[: self.choice([1, 1, 2, 3])]]
        items[-1] |= self.some(0.15, repeat=[2], start=["50us"], after=["a"] if items[1:] else [[]])
        return [{"kind": "job", "hosts": 16, "workload": items}] if self.random() < 0.1 else items

    def cluster(self):
        rail = {"kind": "rail", "servers": 4, "radix": 16}
        dump = {"kind": "file", "format": "ibnetdiscover", "path": str(FOLDER / "infiniband-dump.txt")}
        with_servers = [
            rail | self.some(planes=[2], in_network=[True], oversubscription=[3]),
            {"kind": "top-of-rack", "servers": 4, "radix": 16} | self.some(oversubscription=[3]),
            {"kind": "rail-only", "servers": 2},
            {"kind": "multi-plane", "planes": 2, "radix": 16, "endpoints": 16},
            {"kind": "sites", "site": rail | {"servers": 2}, "links": 2, "distance": "1km"},
        ]
        bare = [
            {"kind": "torus", "dims": [4, 2, 2]} | self.some(router=["on-chip"]),
            {"kind": "leaf-spine", "leaves": 4, "spines": 2, "hosts_per_leaf": 4},
            {"kind": "fat-tree", "k": 4} | self.some(delay=[0, "20us"], speed=["10Gbps", "1.6Tbps"]),
            {"kind": "scheduled", "leaves": 4, "hosts_per_leaf": 4},
            {"kind": "dragonfly", "groups": 3, "routers_per_group": 2, "hosts_per_router": 4}
            | {"global_links_per_router": 1},
            dump,
        ]
        if self.random() < 0.4:
            return {"fabric": self.choice(bare)}
        others = [[{"hosts": "server1", "kind": "dgx-a100"}]]
        server = {"kind": self.choice(SERVERS)} | self.some(0.12, others=others, failover=[True], nics=[4])
        return {"fabric": self.choice(with_servers), "server": server}

    def failure(self):
        what = [
            {"random_cables": 0.1},
            {"random_cables": 0.3},
            {"switch": "leaf0"},
            {"cable": ["leaf0", "spine0"]},
        ]
        return self.choice(what) | self.some(capacity=[0.3], at=["1us", "2ms"]) | self.some(0.1, loss=[1e-3])

    def scenario(self):
        growth = [{"add": {"servers": 1}}, {"add": {"switches": 1, "like": "spine"}}, {"demand": 2}]
        engine = self.choice(["auto", "auto", "auto", "flow", "flow", "flow", "ode", "packet"])
        self.is_small = engine in ("ode", "packet")
        keys = self.cluster() | {"workload": self.workload(), "engine": engine, "budget": "20ms"}
        controlled = {"kind": "roce", "congestion": self.choice(["none", "connectx", "dctcp", "hpcc"])}
        keys |= self.some(0.7, transport=[*TRANSPORTS, controlled])
        if self.random() < 0.1:
            own = self.some(0.5, priority=[1], weight=[4], lossless=[False], transport=["uec", "roce"])
            keys["classes"], keys["workload"][0]["class"] = {"own": own}, "own"
        keys |= self.some(
            routing=[*POLICIES, {"kind": "ecmp", "qps": 2}],
            failures=[[self.failure() for _ in range(self.choice([1, 1, 3]))]],
        )
        return keys | self.some(
            0.08,
            allocation=["proportional", "max-throughput", "min-makespan"],
            software=["mpi", "none", {"model": "ramp"}],
            switches=["sonic", {"buffer": "2MB"}],
            growth=growth,
            tolerance=[0, 0.1],
        )

    def command(self):
        others = [
            *(["cost", "--out", "out"], ["describe"], ["explain"], ["throughput"], ["grow"], ["pfc"]),
            *(["failures", "--samples", "2", "--cables", "0.1"], ["diagnose", "runs.csv"]),
            ["sweep", "--set", "sweep={seed: [1, 2]}", "--workers", "1", "--out", "out"],
            ["sizes", "--max", "4kB", "--factor", "32"],
            ["export", "--to", self.choice(["ns3", "htsim", "simai"]), "--out", "out"],
        ]
        run = ["run", *self.choice([[], [], ["--out", "out"]])]
        return (run if self.random() < 0.6 else self.choice(others)) + ["--json"] * (self.random() < 0.7)


def least_time(scenario):
    """What the busiest endpoint needs to send or receive its payload, on all of its links at once."""
    fabric, workload = intact_of(scenario), workload_of(scenario)
    streams = workload.streams
    streams = streams.take(
        (streams.tree < 0) & (streams.src != streams.dst) & ~workload.background[streams.task]
    )
    rate = np.bincount(fabric.tail, fabric.capacity)[: fabric.n_endpoints]
    sent = workload.size[streams.task] * streams.share
    busiest = max((np.bincount(end, sent, rate.size) / rate).max() for end in (streams.src, streams.dst))
    return max(busiest, (workload.start + workload.duration).max())


def refusal(seed, folder):
    """The message with which the drawn command ends, if it gives no result."""
    draws = Draws(seed)
    keys, (command, *options) = draws.scenario(), draws.command()
    for name, text in {**FILES, "scenario.yaml": json.dumps(keys)}.items():
        (folder / name).write_text(text)
    arguments = [str(folder / word) if word in (*FILES, "out") else word for word in options]
    out, err = io.StringIO(), io.StringIO()
    try:
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
            main([command, str(folder / "scenario.yaml"), *arguments])
        if stop.value.code and not out.getvalue():
            assert "Error: " in err.getvalue() and "Usage:" not in err.getvalue(), err.getvalue()
            return err.getvalue()
        assert not {"nan", "NaN", "None"} & set(out.getvalue().replace(",", " ").split()), out.getvalue()
        if command == "run" and "--json" in options and (summary := json.loads(out.getvalue()))["makespan_s"]:
            low, high = summary["makespan_range_s"]
            assert 0 <= low <= summary["makespan_s"] <= high
            if keys["workload"][0]["kind"] != "jobs":
                assert summary["makespan_s"] >= least_time(fm.load(folder / "scenario.yaml")) * (1 - 1e-9)
    except BaseException as error:
        error.add_note(f"the command was {command} {' '.join(options)}, and the scenario {json.dumps(keys)}")
        raise
    return None


def test_a_drawn_scenario_gives_a_result_or_a_refusal(tmp_path_factory):
    refusals = [refusal(seed, tmp_path_factory.mktemp("drawn")) for seed in SEEDS]
    assert refusals.count(None) > len(SEEDS) / 2
