"""The size sweep, the readers of benchmark logs, and calibration."""

import json
import re

import numpy as np
import pytest

import flowmodel as fm
from flowmodel.formats.logs.log import read_log
from flowmodel.studies.sizes import size_sweep
from flowmodel.workload.collectives.figures import bus_factor
from validation.checks import hardware

CLUSTER = "fabric: {kind: rail, servers: 2}\nserver: dgx-a100\ntransport: infiniband\nrouting: spray\n"
SIZES = [8**power for power in range(1, 12)]


def log(kind="all-reduce", words="float sum", heading="type redop", title="", times=None, hosts=2, tag=""):
    """A log in the style of nccl-tests, with eight ranks on each host."""
    lines = [f"# Collective test starting: {title}_perf"] * bool(title) + [
        "# nThread 1 nGpus 1",
        "# Using devices",
    ]
    lines += [
        f"#  Rank {n} Pid 7 on node{n // 8} device {n % 8} [0x07] A100-SXM4-40GB" for n in range(8 * hosts)
    ]
    lines += [
        f"#  size count {heading} time algbw busbw error time algbw busbw error",
        "node0:1:1 [0] NCCL INFO up",
    ]
    for size, time in zip([0, *SIZES], [9, *(times or [30 + size / 1e5 for size in SIZES])], strict=True):
        figures = f"{time:.2f} {size / time / 1e3:.2f} {size / time / 1e3 * bus_factor(kind, 8 * hosts or 16):.2f} N/A"
        lines.append(f"{size} {size // 4} {words} {figures} {figures}")
    return "".join(f"{tag}{line}\n" for line in [*lines, "# Avg bus bandwidth : 1"])


@pytest.mark.parametrize(
    ("kind", "words", "heading", "title"),
    [
        ("all-reduce", "float sum", "type redop", ""),
        ("reduce-scatter", "float sum", "type redop", ""),
        ("all-gather", "float", "type", ""),
        ("all-to-all", "float", "type redop", ""),
        ("broadcast", "float none 0", "type redop root", ""),
        ("all-to-all", "double none -1", "type redop root", "alltoall"),
        ("send-recv", "float sum -1", "type redop root", "sendrecv"),
    ],
)
@pytest.mark.parametrize("tag", ["", "[1,0]<stdout>:", " 3: "])
def test_every_layout(write, kind, words, heading, title, tag):
    (table,), warnings = read_log(write("run.log", log(kind, words, heading, title, tag=tag)))
    assert (table.test, table.ranks, table.per_host, table.size.tolist(), warnings) == (
        kind,
        16,
        8,
        SIZES,
        [],
    )
    assert table.seconds[0] == pytest.approx(30e-6)


def test_several_tables_and_a_row_cut_short(write):
    text = (
        log(title="all_reduce")
        + log(title="gather")
        + log("all-gather", "float none -1", title="all_gather", hosts=1)
    )
    tables, warnings = read_log(write("run.log", text + "4096 1024 float none -1 31.0 0.1"))
    assert [(table.test, table.ranks) for table in tables] == [("all-reduce", 16), ("all-gather", 8)]
    assert "gather is not modelled" in warnings[0]
    assert "1 row as cut short" in warnings[1]


def test_what_a_log_does_not_say_comes_from_its_name_or_an_option(write):
    text = log("all-gather", "float none -1", "type redop root", hosts=0)
    assert read_log(write("all_gather.txt", text), ranks=16)[0][0].test == "all-gather"
    assert read_log(write("a.txt", text), "all-to-all", 16)[0][0].test == "all-to-all"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("NCCL INFO nothing\nran\n", [], "no table to use: none of its 2 lines"),
        (log(hosts=0), [], "lists no ranks. Give their number with --ranks"),
        (
            log(hosts=0),
            ["--ranks", "4"],
            "on 4 ranks would turn algbw 99.97 into busbw 149.9.* as in --ranks 16",
        ),
        (log(), ["--ranks", "4"], "lists 16 ranks, but --ranks is 4"),
        (log("all-gather", "float none -1", "type redop root"), [], "could be all-gather or all-to-all"),
        (
            log(),
            ["--set", "fabric.servers=1"],
            "the log has 16 ranks, 8 to a host, but the scenario has 8 GPUs",
        ),
    ],
)
def test_bad_logs(cli, write, text, options, message):
    done = cli("calibrate", write("run.log", text), *options)
    assert done.code == 2 and re.search(message, done.err), done.err


def test_calibration_recovers_known_overheads_and_a_scenario_uses_them(cli, write, tmp_path):
    true = "software: {launch: 50us, step: 9us, efficiency: 0.7}\n"
    rows = size_sweep(fm.load(write("true.yaml", CLUSTER + true)), sizes=SIZES)["rows"]
    path = write("run.log", log(times=[row["time_us"] for row in rows]))
    done = cli("calibrate", path, "--scenario", write("mine.yaml", CLUSTER), "--out", tmp_path / "fit.json")
    assert "measured" in done.out
    fit = json.loads((tmp_path / "fit.json").read_text())
    assert fit["software"]["nccl"]["efficiency"] == pytest.approx(0.7, rel=0.02)
    assert fit["median_error"] < 0.02 < fit["tables"][0]["preset_median_error"]
    again = write(
        "again.yaml", CLUSTER + "software: {path: fit.json}\nworkload: {kind: all-reduce, size: 1GiB}"
    )
    assert cli("run", again, "--json").json["makespan_s"] * 1e6 == pytest.approx(rows[9]["time_us"], rel=0.02)
    other = cli("run", again, "--set", "fabric.speed=100Gbps", "--json").json
    assert "calibrated for 200 Gb/s of network per GPU" in other["warnings"][0]
    assert cli("calibrate", path, "--out", path).code == 2
    assert "server is dgx-b200" in cli("calibrate", path, "--set", "server.kind=dgx-b200").err


def test_a_fit_keeps_the_settings_under_which_the_logs_were_taken(cli, write):
    true = fm.load(write("true.yaml", CLUSTER + "software: {pxn: false, efficiency: 0.7}"))
    times = [row["time_us"] for row in size_sweep(true, "send-recv", SIZES)["rows"]]
    path = write("run.log", log("send-recv", "float sum -1", "type redop root", "sendrecv", times))
    fit = cli("calibrate", path, "--set", "software.pxn=false", "--json").json["software"]["nccl"]
    assert (fit["pxn"], fit["efficiency"]) == (False, pytest.approx(0.7, rel=0.02))
    assert "pxn" not in cli("calibrate", path, "--json").json["software"]["nccl"]


def test_a_forced_algorithm_changes_the_fit(cli, write):
    path = write("run.log", log(hosts=4))
    fits = [
        cli("calibrate", path, "--algorithm", name, "--json").json["software"]["nccl"]
        for name in ("ring", "tree")
    ]
    assert ["tree_efficiency" in fit for fit in fits] == [False, True]


def test_osu_logs_fit_mpi(cli, write):
    sizes = [0, *SIZES[:7]]
    latency = "# OSU MPI Latency Test v5.6\n# Size Latency (us)\n" + "".join(
        f"{n} {2 + n / 11e3:.2f}\n" for n in sizes
    )
    rate = "# OSU MPI Bandwidth Test v5.6\n" + "".join(f"{n} {min(n * 2, 11e3):.2f}\n" for n in sizes[1:])
    result = cli("calibrate", write("osu.log", latency + rate), "--json").json
    assert [table["test"] for table in result["tables"]] == ["osu_latency", "osu_bw"]
    assert result["software"]["mpi"]["efficiency"] == pytest.approx(11 / 12.5, rel=0.02)
    assert result["median_error"] < 0.05


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "is not a calibration"),
        ('{"format": 1,\n}', "bad JSON: .* line [12] column"),
        ('{"format": 2, "software": {"nccl": {}}}', "format 1, not 2"),
        ('{"format": 1, "software": {"nccl": {"step": 3}}}', "in fit.json, step: the time '3' has no unit"),
    ],
)
def test_bad_calibration_files(run, write, text, message):
    with pytest.raises(fm.ScenarioError, match=message):
        run(
            fabric=fm.Rail(servers=1),
            software={"path": write("fit.json", text)},
            workload=fm.AllReduce(size="1MB"),
        )


def test_the_sweep_starts_at_zero_and_equals_single_runs(cli, write, tmp_path):
    path = write(
        "pod.yaml",
        CLUSTER + "workload: [{kind: compute, duration: 1s}, {name: a, kind: all-gather, size: 1MiB}]",
    )
    sweep = cli(
        "sizes", path, "--max", "1MiB", "--factor", "32", "--out", tmp_path / "sizes.csv", "--json"
    ).json
    assert [row["size_bytes"] for row in sweep["rows"]] == [0, 1, 32, 1024, 32768, 2**20]
    alone = fm.run(fm.load(path)).operations.iloc[1]
    assert sweep["rows"][-1]["busbw_gbs"] == pytest.approx(alone.busbw_gbs)
    assert sweep["rows"][0]["time_us"] == pytest.approx(sweep["rows"][1]["time_us"], rel=1e-3)
    assert (tmp_path / "sizes.csv").read_text().startswith("size_bytes,time_us,algbw_gbs,busbw_gbs")


def test_osu_sweeps(cli, write):
    def last(test, *options):
        return cli(
            "sizes", write("pod.yaml", CLUSTER), "--test", test, "--factor", "2048", "--json", *options
        ).json["rows"]

    assert last("osu_latency", "--set", "fabric.delay=1us")[0]["time_us"] == pytest.approx(1 + 2)
    assert last("osu_bibw")[-1]["bandwidth_mbs"] == pytest.approx(2 * last("osu_bw")[-1]["bandwidth_mbs"])
    assert "more than 1,000 sizes" in cli("sizes", write("pod.yaml", CLUSTER), "--factor", "1.001").err


@pytest.fixture
def max_min(monkeypatch):
    """The real clusters' fabrics never block, so queues add little but time to the test."""
    cluster = hardware.cluster
    monkeypatch.setattr(hardware, "cluster", lambda *run: cluster(*run).with_values({"engine": "flow"}))


def test_presets_against_real_clusters(max_min):
    assert hardware.median(hardware.preset_errors(hardware.SOUND).values()) <= 0.10


def test_calibration_on_small_runs_predicts_a_large_one(max_min):
    assert np.median(np.abs(hardware.polaris()[1])) <= 0.30


@pytest.mark.parametrize(
    ("name", "tests", "ranks", "rows", "last_us"),
    [
        ("old-1node-allreduce", ["all-reduce"], 8, 32, 63896),
        ("old-1node-allgather", ["all-gather"], 8, 29, 33646),
        ("old-1node-alltoall", ["all-to-all"], 8, 29, 33508),
        ("old-2node-mpi-tagged-info", ["all-reduce"], 16, 30, 183834),
        (
            "new-10node-five-collectives",
            ["all-reduce", "all-gather", "reduce-scatter", "all-to-all", "send-recv"],
            80,
            10,
            1128428,
        ),
        ("osu_bw-ib100", ["osu_bw"], 2, 23, 64 * 2**22 / 12164.86),
    ],
)
def test_real_logs(shared, name, tests, ranks, rows, last_us):
    tables, warnings = read_log(shared / "formats" / "nccl-tests" / f"{name}.log")
    assert ([table.test for table in tables], warnings) == (tests, [])
    assert (tables[-1].ranks, tables[-1].size.size, tables[-1].seconds[-1] * 1e6) == (
        ranks,
        rows,
        pytest.approx(last_us),
    )
