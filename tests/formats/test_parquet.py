"""A Parquet table reads as the CSV file with the same cells does."""

import random

import pandas as pd
import pytest

import flowmodel as fm
from flowmodel.formats.logs.steps import read_steps
from flowmodel.scenario.examples import FOLDER

FABRIC = {"kind": "leaf-spine", "leaves": 2, "spines": 1, "hosts_per_leaf": 2}
FLOWS = pd.DataFrame(
    {
        "id": [7, 8, 9],
        "src": ["h0", "h1", "h3"],
        "dst": ["h2", "h2", "h0"],
        "bytes": [1_000_000, 3_000_000, 500],
        "start_us": [0, 2.5, None],
        "after": [None, None, 7],
        "path": ["h0 leaf0 spine0 leaf1 h2", None, None],
    }
)


def flows_of(path):
    return fm.run(fm.Scenario(fabric=FABRIC, workload={"kind": "flows", "path": path})).flows


def both(table, folder):
    table.to_csv(folder / "table.csv", index=False)
    table.to_parquet(folder / "table.parquet")
    return folder / "table.csv", folder / "table.parquet"


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table,
        lambda table: table.astype({"src": "category", "bytes": "uint32", "start_us": "float32"}),
        lambda table: table.assign(src=[0, 1, 3], after=[[], None, [7]]),
        lambda table: table.assign(start=pd.to_timedelta(table.pop("start_us"), "us")),
        lambda table: table.set_index("id"),
        lambda table: table.rename(columns=str.upper),
    ],
    ids=["plain", "narrow types", "ranks and lists", "durations", "index", "capitals"],
)
def test_flows_of_any_types(tmp_path, change):
    text, typed = both(FLOWS, tmp_path)
    change(FLOWS.copy()).to_parquet(typed)
    assert flows_of(typed).equals(flows_of(text))


def test_an_index_with_no_name_gives_the_ids_that_after_names(tmp_path):
    FLOWS.drop(columns="id").set_axis(pd.RangeIndex(7, 10)).to_parquet(path := tmp_path / "flows.parquet")
    assert flows_of(path).equals(flows_of(both(FLOWS, tmp_path)[0]))


def test_links(tmp_path):
    links = pd.DataFrame({"a": ["h0", "h1"], "b": "s", "gbps": [100, 12.125], "delay_ns": 500})
    text, typed = (
        fm.run(fm.Scenario(fabric={"kind": "file", "path": path}, workload=fm.Shift(size="1MB"))).links
        for path in both(links, tmp_path)
    )
    assert typed.equals(text) and typed["capacity_gbps"].min() == 12.125


def test_what_a_run_writes_is_read_back(tmp_path):
    given = fm.Scenario(fabric=FABRIC, workload={"kind": "poisson", "flows": 50, "size": "1MB"})
    (result := fm.run(given)).write(tmp_path, format="parquet")
    assert flows_of(tmp_path / "flows.parquet")["finish_s"].tolist() == result.flows["finish_s"].tolist()


def test_measured_steps(tmp_path):
    steps = pd.DataFrame({"model": "llama3-8b", "gpus": [8, 16], "step_time_s": [1.5, 0.9]})
    text, typed = ([job.value for job in read_steps(path, ["model"])[0]] for path in both(steps, tmp_path))
    assert typed == text == [1.5, 0.9]


def test_benchmark_runs(tmp_path):
    runs = pd.read_csv(FOLDER / "infiniband-runs.csv", comment="#")
    text, typed = (
        fm.diagnose(fm.load(FOLDER / "infiniband-dump.yaml"), path) for path in both(runs, tmp_path)
    )
    assert typed.answer() == text.answer().replace("table.csv", "table.parquet")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="dst"), "lack dst"),
        (lambda table: table.assign(bytes=[1, -1, 1]), "row 2, bytes: '-1' is not a finite number above 0"),
        (lambda table: table.assign(src=["h0", "h1", None]), "row 3, src: the cell is empty"),
        (lambda table: table.assign(src=[{"a": 1}] * 3), "src: the column holds struct"),
        (lambda table: table[:0], "no rows"),
    ],
)
def test_bad_tables(tmp_path, change, message):
    change(FLOWS).to_parquet(path := tmp_path / "flows.parquet")
    with pytest.raises(fm.ScenarioError, match=message):
        flows_of(path)


def test_a_damaged_file_gives_a_result_or_a_refusal(tmp_path):
    rng, path, refused = random.Random(1), tmp_path / "flows.parquet", 0
    for _ in range(100):
        data = bytearray(FLOWS.to_parquet())
        data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data[: rng.choice([None, None, None, -9])])
        try:
            assert (flows_of(path)["finish_s"] > 0).all()
        except fm.ScenarioError:
            refused += 1
    assert 25 < refused < 100
