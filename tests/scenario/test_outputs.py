"""A folder holds one run of a command, and what we did not write is never replaced."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import flowmodel as fm
from flowmodel.results.output.files import write_files

SCENARIO = """
fabric: {kind: leaf-spine, leaves: 2, spines: 2, hosts_per_leaf: 2, delay: 1us}
transport: roce
workload: {kind: permutation, size: 100kB}
design: {families: [given], routing: [ecmp], seeds: 1}
sweep: {seed: [1, 2]}
"""
COMMANDS = {
    "run --out out": "out/links.csv",
    "cost --out out": "out/parts.csv",
    "grow --out out": "out/ports.csv",
    "pfc --out out": "out/ports.csv",
    "failures --samples 2 --out out": "out/samples.csv",
    "crosscheck --out out": "out/completion.csv",
    "sweep --workers 0 --out out": "out/results.csv",
    "design --workers 0 --out out": "out/winner.yaml",
    "export --to ns3 --out out": "out/config.txt",
    "sizes --max 1kB --out out/sizes.csv": "out/sizes.csv",
    "run --trace out/trace.json": "out/trace.json",
    "run --report out/page.html": "out/page.html",
}


@pytest.fixture
def do(cli, write, tmp_path, monkeypatch):
    """Run a command on the scenario, in the test's folder."""
    monkeypatch.chdir(tmp_path)
    write("s.yaml", SCENARIO)
    return lambda words: cli(words.split()[0], "s.yaml", *words.split()[1:])


def files(folder="out"):
    found = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def forget_records():
    """Make a folder as flowmodel 0.1 left it."""
    for path in Path("out").glob(".*"):
        path.unlink()


@pytest.mark.parametrize(("command", "name"), COMMANDS.items())
def test_only_our_own_unchanged_files_are_replaced(do, command, name):
    target = Path(name)
    target.parent.mkdir()
    target.write_text("a,b\n1,2\n")
    assert "was not written by this command" in do(command).err
    assert files() == {target.name: b"a,b\n1,2\n"}

    target.unlink()
    assert do(command).code == 0
    assert do(f"{command} --set fabric.speed=100Gbps").code == 0

    target.write_text(target.read_text() + "# checked\n")
    before = files()
    assert f"{name} has been changed since" in do(command).err
    assert files() == before


def test_no_table_of_an_earlier_run_stays(do):
    do("run --engine packet --out out")
    do("cost --out out")
    Path("out/notes.csv").write_text("mine")
    fm.run(fm.load("s.yaml")).write("out")
    kept = {"notes.csv", "cost.json", "parts.csv", "cables.csv", "racks.csv", "devices.csv"}
    assert set(files()) == {"summary.json", "flows.csv", "links.csv", "operations.csv", *kept}
    assert "parts.csv was not written by this command" in do("grow --out out").err


def test_a_stale_table_that_was_edited_or_is_read_is_not_removed(do):
    do("run --engine packet --out out")
    with pytest.raises(fm.ScenarioError, match="rates.csv is a file that the scenario reads"):
        write_files({Path("out/summary.json"): "{}"}, [Path("out/rates.csv")])
    Path("out/queues.csv").write_text("mine")
    assert "queues.csv has been changed" in do("run --out out").err
    assert Path("out/rates.csv").exists()


@pytest.mark.parametrize("with_records", [True, False])
def test_an_export_takes_the_place_of_the_last(do, cli, with_records):
    do("sweep --workers 0 --out points")
    assert cli("export", "points", "--best", 2, "--to", "ns3", "--out", "out").code == 0
    Path("out/1/fct.txt").write_text("the simulator's own output")
    for to in ("htsim", "ns3"):
        if not with_records:
            forget_records()
        written = do(f"export --to {to} --out out --json").json["files"]
        assert set(files()) == {*written, "1/fct.txt"}
    assert not Path("out/2").exists()


def test_a_run_of_the_first_release_is_known_by_its_content(do):
    do("run --engine packet --out out")
    forget_records()
    shutil.copytree("out", "copy")
    os.utime("copy/links.csv", (0, time.time() + 60))
    assert "links.csv has been changed" in do("run --out copy").err
    Path("copy/links.csv").write_text("a,b,gbps\n")
    assert "links.csv was not written" in do("run --out copy").err
    assert do("run --out out").code == 0
    assert "queues.csv" not in files()


def test_an_edited_example_and_a_link_are_left_alone(do, cli):
    for _ in range(2):
        assert cli("example", "quickstart", "--out", "out").code == 0
    Path("out/quickstart.yaml").write_text("mine")
    assert cli("example", "quickstart", "--out", "out").code == 2
    Path("out/summary.json").symlink_to("quickstart.yaml")
    assert "is a link or a device" in do("run --out out").err
    assert files() == {"quickstart.yaml": b"mine", "summary.json": b"mine"}


def test_a_record_cannot_name_a_file_outside_its_folder(do):
    write_files({Path("out/summary.json"): "{}", Path("out/../other.txt"): "kept"})
    assert do("run --out out").code == 0
    assert Path("other.txt").read_text() == "kept"


def test_a_write_that_is_cut_short_disowns_nothing(do, monkeypatch):
    do("run --out out")
    replace = Path.replace

    def stop_at_links(self, target):
        if target.name == "links.csv":
            raise KeyboardInterrupt
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", stop_at_links)
        assert do("run --out out --set fabric.speed=100Gbps").code == 130
    assert not Path("out/summary.json").exists()
    assert do("run --out out --set fabric.speed=200Gbps").code == 0
    assert not list(Path("out").glob("*.part"))


def test_a_second_sweep_or_design_into_a_folder_is_refused(do):
    second = []
    commands = [f"{name} --workers 0 --out out --set fabric.spines=1" for name in ("sweep", "design")]
    fm.sweep(fm.load("s.yaml"), out="out", workers=0, progress=lambda _: second.extend(map(do, commands)))
    assert all("another sweep or design is at work" in done.err for done in second)
    assert len(second) == 4
    assert len(Path("out/points.jsonl").read_text().splitlines()) == 2
    assert do(commands[0]).code == 0


@pytest.mark.parametrize(("name", "text"), [("points.jsonl", '{"x": 1}\n'), ("sweep.json", '{"format": 1}')])
def test_a_sweep_leaves_a_strangers_files_alone(do, name, text):
    Path("out").mkdir()
    Path("out", name).write_text(text)
    assert do("sweep --workers 0 --out out").code == 2
    assert files() == {name: text.encode()}


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("cause", ["No space left on device", "Broken pipe"])
def test_standard_output_that_fails_gives_a_message_and_loses_no_file(do, cause):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "flowmodel", "run", "s.yaml", "--trace", "trace.json"]
    with Path("/dev/full").open("w") as full, os.fdopen(writer) as closed:
        out = closed if cause == "Broken pipe" else full
        done = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert f"Error: cannot write to standard output: {cause}." in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert Path("trace.json").exists()


def test_keys_and_values_nested_too_deeply_are_refused(do):
    key, nested, circular = ".".join(["a"] * 3000), {}, {}
    for _ in range(3000):
        nested = {"a": nested}
    circular["a"] = circular["b"] = circular
    for words in (f"run --set {key}=1", f"run --set cost={'[' * 3000}"):
        done = do(words)
        assert done.code == 2
        assert len(done.err) < 500
    scenario = fm.load("s.yaml")
    for values in ({key: [1]}, {"fabric": nested}, {"cost": circular}, {"zip": {key: [1]}}):
        for call in (scenario.with_values, lambda over: fm.sweep(scenario, over, workers=0)):
            with pytest.raises(fm.ScenarioError, match="levels of nesting|unknown key 'zip'"):
                call(values)


def assert_same_table(parquet, csv):
    """The Parquet file has the values that the CSV file spells out."""
    typed = pd.read_parquet(parquet)
    assert typed.to_csv(index=False, lineterminator="\n") == Path(csv).read_text(), parquet


@pytest.mark.parametrize(
    "command", ["run --engine ode", "cost", "grow", "pfc", "failures --samples 2", "crosscheck"]
)
def test_parquet_holds_the_same_tables(do, command):
    assert do(f"{command} --out csv").code == do(f"{command} --out out --format parquet").code == 0
    assert {name.replace(".csv", ".parquet") for name in files("csv")} == set(files())
    for table in Path("csv").glob("*.csv"):
        assert_same_table(f"out/{table.stem}.parquet", table)


def test_one_format_takes_the_place_of_the_other(do):
    assert (
        do("run --engine flow --out out").code == do("run --engine flow --out out --format parquet").code == 0
    )
    assert set(files()) == {"summary.json", "flows.parquet", "links.parquet", "operations.parquet"}
    assert do("sizes --max 16B --out sizes.csv").code == do("sizes --max 16B --out sizes.parquet").code == 0
    assert_same_table("sizes.parquet", "sizes.csv")


@pytest.mark.parametrize(
    ("words", "message"), [("--format parquet", "Add --out DIR"), ("--out out --format xlsx", "csv, parquet")]
)
def test_a_format_that_cannot_be_followed_is_refused(do, words, message):
    refused = do(f"run {words}")
    assert refused.code == 2 and message in refused.err and not Path("out").exists()
