"""The same as test_fuzz.py, for the files of a running cluster."""

import json
import math
import random
from pathlib import Path

import pytest

import flowmodel as fm
from flowmodel.formats.csv.counters import read_counters
from flowmodel.formats.logs.log import read_log
from flowmodel.formats.logs.steps import read_steps
from flowmodel.results.output.files import to_json
from flowmodel.scenario.cache import caching
from flowmodel.scenario.examples import FOLDER
from flowmodel.scenario.pipeline import fabric_of
from flowmodel.studies.diagnose.runs import read_runs
from tests.jobs.test_job_files import SACCT
from tests.scenario.test_fuzz import check_fabric, mutated, refusal
from tests.workload.test_training_configs import DEEPSEEK, GPT_OSS

ROUNDS = 20
DATA = Path(__file__).parents[1] / "data" / "operators"
DUMP = fm.load(FOLDER / "infiniband-dump.yaml")
POD = {"engine": "flow", "fabric": {"kind": "rail", "servers": 2}, "server": "dgx-h100"}
PAIR = {"kind": "leaf-spine", "leaves": 2, "spines": 1, "hosts_per_leaf": 1}
PLAN = """a,a_rack,a_port,b,b_rack,b_port,length_m,part
h0,rack0,1,leaf0,rack0,1,2,copper-400g
h1,rack0,1,leaf1,rack0,1,2,copper-400g
leaf0,rack0,2,spine0,rack1,1,3,fibre at 400G
leaf1,rack0,2,spine0,rack1,2,3,fibre at 400G
"""


def check_jobs(_, path):
    to_json(fm.run(fm.Scenario(**POD, workload={"kind": "jobs", "path": path})).summary)


def check_model(_, path):
    assert fm.Training(model=str(path)).model.parameters > 0


def check_racks(_, path):
    to_json(fm.cost(fm.Scenario(**POD, cost={"racks": {"positions": path}})).summary)


def check_matrix(_, path):
    item = {"kind": "matrix", "path": path, "duration": "1ms"}
    to_json(fm.run(fm.Scenario(**POD, workload=item)).summary)


def check_server_map(_, path):
    server = {"gpus": 2, "scale_up": {"speed": "300GB/s"}, "mapping": path}
    to_json(fm.describe(fm.Scenario(fabric=DUMP.fabric, server=server)))


def check_plan(_, path):
    to_json(fm.check_cabling(fm.Scenario(fabric=PAIR), path).summary)


def check_calibration(_, path):
    item = {"kind": "all-reduce", "size": "1MB"}
    to_json(fm.run(fm.Scenario(**POD, software={"path": path}, workload=item)).summary)


def check_log(_, path):
    for measured in read_log(path)[0]:
        assert (measured.seconds > 0).all() and measured.ranks > 1


def check_steps(_, path):
    assert all(0 < job.value < math.inf for job in read_steps(path, ["model", "tp"])[0])


READERS = {
    "lldp": (check_fabric, "f.txt", (DATA / "lldp.txt").read_text()),
    "lldp table": (check_fabric, "f.csv", (DATA / "lldp.csv").read_text()),
    "netbox": (check_fabric, "f.csv", (DATA / "netbox.csv").read_text()),
    "iblinkinfo": (check_fabric, "f.txt", (DATA / "iblinkinfo.txt").read_text()),
    "slurm yaml": (check_fabric, "topology.yaml", (DATA / "topology.yaml").read_text()),
    "counters": (
        lambda _, path: read_counters(path, fabric_of(DUMP)),
        "f.csv",
        "time,switch,port,tx_bytes\n2026-03-01 10:00,rack1-leaf,1,5\n2026-03-01 10:01,rack1-leaf,1,900\n",
    ),
    "runs": (
        lambda _, path: read_runs([path], fabric_of(DUMP)),
        "f.csv",
        "hosts,kind,bytes,time_s,drained\nh0 h[4-5],all-reduce,1000,0.5,leaf0 - spine0 (index 1); spine1\n",
    ),
    "jobs": (
        check_jobs,
        "f.csv",
        "id,submit_s,gpus,model,tp,pp,steps\na,0,8,llama3-8b,4,1,10\nb,5,16,llama3-8b,4,2,3\n",
    ),
    "sacct": (check_jobs, "f.txt", SACCT),
    "deepseek": (check_model, "config.json", json.dumps(DEEPSEEK)),
    "gpt-oss": (check_model, "config.json", json.dumps(GPT_OSS)),
    "racks": (check_racks, "f.csv", "rack,x_m,y_m\nA1,0,0\nA2,0.6,0\nB1,30,4\n"),
    "matrix": (check_matrix, "f.csv", "src,dst,gbps\nh0,h9,10\nserver0,server1,2.5\n3,h12,0\n"),
    "grid": (check_matrix, "f.csv", ",h0,h9,server1\nh1,1Gbps,2Gbps,\nh10,3Gbps,0,4Gbps\n"),
    "server map": (check_server_map, "f.csv", "adapter,server,gpu\nh0,a,1\nh1,a,0\nh2,b,0\nh3,b,1\n"),
    "csv cable plan": (check_fabric, "f.csv", PLAN),
    "cabling check": (check_plan, "f.csv", PLAN),
    "calibration": (
        check_calibration,
        "f.json",
        (DATA.parent / "released/calibrations/both.json").read_text(),
    ),
    "nccl-tests": (check_log, "f.log", (DATA.parent / "log-split-groups/run.log").read_text()),
    "steps": (check_steps, "f.csv", "model,gpus,tp,step_time_s\nllama3-8b,8,2,1.5\nllama3-8b,16,4,0.9\n"),
    "megatron": (
        check_steps,
        "f.log",
        " iteration 1/9 | elapsed time per iteration (ms): 950.5 | global batch size: 64 |\n" * 3,
    ),
}


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_gives_a_result_or_a_refusal(write, monkeypatch, name):
    monkeypatch.setenv("FLOWMODEL_MEMORY_GB", "0.5")
    (check, file, sample), rng = READERS[name], random.Random(name)
    check = caching()(check)
    assert refusal(check, name, write(file, sample)) is None
    refusals = [refusal(check, name, write(file, mutated(sample, rng))) for _ in range(ROUNDS)]
    assert any(refusals) and max(len(text or "") for text in refusals) < 1000
