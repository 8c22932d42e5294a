"""Benchmark logs as launchers, options and people leave them."""

import re
from pathlib import Path

import pytest

import flowmodel as fm
from flowmodel.formats.logs.log import read_log
from flowmodel.studies.calibration.benchmarks import predict, read_logs
from tests.studies.test_calibrate import log

DATA = Path(__file__).parents[1] / "data"
PLAIN = (DATA / "log-timestamp-column" / "plain.log").read_text()
OSU, SPLIT = ((DATA / f"log-{case}" / "run.log").read_text() for case in ("osu-collective", "split-groups"))
DEBUG = "box00:77:77 [0] NCCL INFO Connected all rings 1 2\n"
LAUNCHERS = [
    *(
        "[1,0]<stdout>:",
        "  0: ",
        "[default0]:",
        "node-01: ",
        "[pod/nccl-launcher-x7/mpi] ",
        "\x1b[36mjob_1  |\x1b[0m ",
    ),
    *("2026-03-03T09:15:{n:02}.123456789Z ", "Mar 03 09:15:{n:02} ", "17094561{n:02} ", "[{n:5}.25] 0: "),
    "2026-03-03T09:15:{n:02}Z stdout F [1,0]<stdout>:",
]


@pytest.fixture
def read(write):
    def call(text, **options):
        tables, warnings = read_log(write("run.log", text), **options)
        assert warnings == []
        return [(t.test, t.groups.tolist(), t.per_host, t.size.tolist(), t.seconds.tolist()) for t in tables]

    return call


@pytest.fixture
def fitted(cli):
    def call(case, *options):
        folder = DATA / f"log-{case}"
        return cli(
            "calibrate", folder / "run.log", "--scenario", folder / "scenario.yaml", "--json", *options
        ).json

    return call


def cut(text, after, message=DEBUG):
    return text.replace(after, after + message, 1)


def without_ranks(text, ranks, dots=""):
    return re.sub(rf"(?m)(?:^#  Rank +(?:{'|'.join(map(str, ranks))}) .*\n)+", dots, text)


@pytest.mark.parametrize(
    "text",
    [
        *(
            (DATA / f"log-{case}" / "run.log").read_text()
            for case in ("timestamp-column", "per-iteration-columns")
        ),
        cut(PLAIN, "sum      -1", DEBUG * 3),
        cut(PLAIN, "sum      -1", "[1,0]<stdout>:"),
        cut(PLAIN, "sum      -1", "\n" + DEBUG.replace("INFO", "WARN")),
        cut(PLAIN, "sum      -1", "[1709456100.5] [box00:77 :0] UCX WARN 2 ports\n"),
        cut(PLAIN.replace("box", "10-0-"), "sum      -1", " " + DEBUG.replace("box", "10-0-")),
        *(cut(PLAIN, after) for after in ("22.72", "234.69       0")),
        re.sub(r"(?m)(.*(?:#wrong|  0))\s+\S+\s+\S+\s+\S+\s+\S+$", r"\1", PLAIN),  # rccl-tests, in place only
        re.sub(r"(?m)^(?= +\d)", "2026-03-03 09:15:00", PLAIN.replace("#       size", "# timestamp size")),
        re.sub(r"(?m)^# +size.*\n", "", PLAIN),
        PLAIN[: PLAIN.index("#  Rank  4")].replace("box", "failed") + PLAIN,
        PLAIN.replace("starting: ", "starting: ./build/"),
    ],
    ids=lambda _: "",
)
def test_columns_are_found_by_the_heading_and_rows_are_joined(read, text):
    assert read(text) == read(PLAIN)
    assert read(PLAIN)[0][-1] == pytest.approx([46.2e-6, 138.5e-6, 828e-6, 6344.2e-6, 50473.3e-6])


@pytest.mark.parametrize("prefix", LAUNCHERS)
def test_whatever_a_launcher_puts_before_each_line(read, prefix):
    for text in (cut(PLAIN, "sum      -1"), OSU):
        tagged = "".join(prefix.format(n=n) + line for n, line in enumerate(text.splitlines(True)))
        assert read(tagged, ranks=32) == read(text, ranks=32)


def test_runs_that_pdsh_interleaves_are_parted(read):
    other = PLAIN.replace("box", "rack").replace("46.2", "46.3")
    pairs = list(zip(PLAIN.splitlines(), other.splitlines(), strict=True))
    assert read("".join(f"n1: {a}\nn2: {b}\n" for a, b in pairs)) == read(PLAIN + other)
    with pytest.raises(fm.ScenarioError, match="several runs are interleaved"):
        read("".join(f"{a}\n{b}\n" for a, b in pairs))


def test_cputime_is_not_taken_for_the_time(write):
    text = re.sub(r"(-1) +\S+", r"\1  9.1", PLAIN).replace("   time", "cputime")
    (table,), _ = read_log(write("run.log", text))
    assert table.seconds[-1] == pytest.approx(50473.3e-6, rel=1e-4)


def test_a_list_of_ranks_with_gaps(read, fitted):
    ((_, groups, per_host, *_),) = read((DATA / "log-elided-ranks" / "run.log").read_text())
    assert (groups, per_host) == ([list(range(16))], 8)
    assert fitted("elided-ranks")["median_error"] < 0.03
    assert read(without_ranks(PLAIN, range(10, 30), "...\n")) == read(PLAIN)
    assert read(without_ranks(SPLIT, range(10, 30))) == read(SPLIT)
    assert read(without_ranks(PLAIN, range(10, 32), "# ...\n"), ranks=32) == read(PLAIN)


def test_split_groups_run_side_by_side(read, fitted):
    assert read(SPLIT)[0][1] == [list(range(first, 32, 8)) for first in range(8)]
    result = fitted("split-groups")
    assert [result["tables"][0][key] for key in ("groups", "ranks")] == [8, 4]
    assert result["median_error"] < 0.03
    (table,), _ = read_logs([DATA / "log-split-groups" / "run.log"])
    full, shared = (
        predict(fm.load(DATA / "log-split-groups" / "scenario.yaml", {"server.nics": nics}), table)["rows"][
            -1
        ]
        for nics in (8, 4)
    )
    assert shared["time_us"] > 1.8 * full["time_us"]


def test_ranks_that_go_round_the_hosts_keep_their_places(read):
    text = re.sub(r"Rank (\d+) Pid 7 on node\d", lambda m: f"Rank {m[1]} Pid 7 on node{int(m[1]) % 2}", log())
    assert read(text)[0][1][0][:4] == [0, 8, 1, 9]


def test_osu_collectives(read, fitted, cli):
    result = fitted("osu-collective")
    assert (result["tables"][0]["test"], result["tables"][0]["ranks"]) == ("all-reduce", 8)
    guessed = cli("calibrate", DATA / "log-osu-collective" / "run.log", "--ranks", 8, "--json").json
    for fit in (result, guessed):
        assert (list(fit["software"]), fit["warnings"]) == (["mpi"], [])  # a poor fit would be warned of
        assert fit["tables"][0]["rows"][-1]["measured_us"] == pytest.approx(323.13)
        assert fit["median_error"] < fit["tables"][0]["preset_median_error"]
    for title, test in (("Allgather", "all-gather"), ("All-to-All Personalized Exchange", "all-to-all")):
        heading = "# Size  Avg Latency(us)  Min Latency(us)  Max Latency(us)  Iterations  Validation"
        text = f"# OSU MPI-CUDA {title} Latency Test v7.4\n{heading}\n1024  5.00  4.00  6.00  1000  Pass\n"
        assert read(text, ranks=4) == [(test, [[0, 1, 2, 3]], None, [4096], [5e-6])]


@pytest.mark.parametrize(("ranks", "rounds"), [(2, 1), (8, 3), (6, 2 + 2), (13, 3 + 2)])
def test_mpi_reduces_short_messages_by_recursive_doubling(run, ranks, rounds):
    fabric = fm.LeafSpine(leaves=1, spines=1, hosts_per_leaf=ranks, speed="400Gbps")
    forced = run(fabric=fabric, workload=fm.AllReduce(size="50MB", algorithm="recursive-doubling"))
    assert forced.makespan_s == pytest.approx(rounds * 1e-3)
    short = run(fabric=fabric, software={"kind": "mpi", "step": "1ms"}, workload=fm.AllReduce(size="1B"))
    assert short.makespan_s == pytest.approx(rounds * 1e-3, rel=0.01)


def test_an_unknown_gpu_is_not_an_h100_in_a_job_or_an_export(run, cli, write, tmp_path):
    def step(**gpu):
        job = {"kind": "training", "model": "llama3-8b", "tp": 8, "global_batch": 8, "gpu": gpu}
        return run(
            fabric=fm.Rail(servers=1),
            server={"gpus": 8, "gpu": {"name": "H20"}, "scale_up": {"speed": "450GB/s"}},
            workload=job,
        )

    with pytest.raises(fm.ScenarioError, match="'H20', which has no preset. Give its tflops, memory"):
        step()
    assert step(tflops=148, memory="96GB").makespan_s > 2 * step(kind="H100").makespan_s
    path = write(
        "b200.yaml",
        "fabric: {kind: rail, servers: 2}\nserver: dgx-b200\nworkload: {kind: all-reduce, size: 1MB}",
    )
    assert cli("export", path, "--to", "simai", "--out", tmp_path / "simai").code == 0
    assert (tmp_path / "simai" / "topology.txt").read_text().split()[5] == "B200"


def test_an_unknown_gpu_takes_the_server_that_the_user_names(fitted, cli):
    path = DATA / "log-unknown-gpu-rack" / "run.log"
    assert "no preset has the GPU 'NVIDIA Graphics Device'" in cli("calibrate", path).err
    named = cli("calibrate", path, "--set", "server.kind=gb200-nvl72", "--json").json
    assert named["software"] == fitted("unknown-gpu-rack")["software"]
    assert "efficiency" not in named["software"]["nccl"]  # nothing left the rack


@pytest.mark.parametrize(
    ("text", "message", "advice"),
    [
        (without_ranks(PLAIN, range(8, 32)), "as in --ranks 32", ["--ranks", 32]),
        (without_ranks(PLAIN, range(8, 32), "...\n"), "breaks off after 8", ["--ranks", 32]),
        (OSU, "Give it with --ranks", ["--ranks", 8]),
        (
            log(hosts=2, times=[30 + 8**n / 2e4 for n in range(1, 12)]),
            "poor guess",
            ["--set", "server.nics=2"],
        ),
    ],
    ids=lambda _: "",
)
def test_following_the_advice_works(cli, write, tmp_path, text, message, advice):
    command = ["calibrate", write("run.log", text), "--out", tmp_path / "fit.json"]
    assert message in cli(*command).err and not command[-1].exists()
    assert cli(*command, *advice).code == 0


def test_an_option_applies_only_to_the_logs_that_need_it(write):
    paths = [
        write("a.log", PLAIN),
        write("b.log", log("all-gather", "float none -1", "type redop root", hosts=0)),
    ]
    tables, _ = read_logs(paths, "all-gather", 16)
    assert [(table.test, table.ranks) for table in tables] == [("all-reduce", 32), ("all-gather", 16)]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([PLAIN.replace("agg iters: 1", "agg iters: 8")], "without -m"),
        ([SPLIT.replace("Rank 31 Group  7", "Rank 31 Group  6")], "groups differ in size"),
        ([PLAIN, PLAIN.replace("H100", "A100")], "different GPUs"),
        ([OSU.replace("Allreduce", "Non-blocking Allreduce")], "is not modelled"),
    ],
    ids=lambda _: "",
)
def test_logs_that_would_mislead_are_refused(write, texts, message):
    with pytest.raises(fm.ScenarioError, match=message):
        read_logs([write(f"{n}.log", text) for n, text in enumerate(texts)])
