"""Tables of jobs, and Slurm's accounting records."""

import pytest

import flowmodel as fm
from flowmodel.formats.csv.job_list import read_job_list
from flowmodel.formats.slurm.sacct import is_sacct, read_sacct

HEADER = "id,submit_s,gpus,model,tp,pp,steps"
SACCT = """\
JobID|JobName|Submit|Elapsed|Timelimit|State|AllocTRES
7|a|2031-05-01T23:59:00|1-02:03:04|2-00:00:00|COMPLETED|cpu=8,gres/gpu:h100=16,gres/gpu=16,gres/gpumem=80G,node=2
7.batch|batch|2031-05-01T23:59:10|1-02:03:04||COMPLETED|cpu=4,gres/gpu=8,node=1
7.0|python|2031-05-01T23:59:11|1-02:03:00||COMPLETED|cpu=8,gres/gpu=16,node=2
8_1|b|2031-05-02T00:00:30|10:00|UNLIMITED|RUNNING|cpu=1,gres/gpu:a100=1,gres/gpu:h100=2
8_[2-9]|b|2031-05-02T00:00:30|00:00:00|Partition_Limit|PENDING|
9|c|2031-05-02T00:01:00|00:05:00|01:00:00|CANCELLED by 12|cpu=64,mem=8G,node=1
8_1|b|2031-05-02T01:00:00|00:00:07|00:30:00|COMPLETED|gres/gpu=1
"""
READ = [("7", 0, 16, 93784, 172800), ("8_1", 90, 3, 600, None), ("8_1#2", 3660, 1, 7, 1800)]


def brief(found):
    return [(job.id, job.submit, job.gpus, job.duration, job.limit) for job in found.jobs]


def fixed_width(text, most=200):
    rows = [line.split("|") for line in text.splitlines()]
    widths = [min(max(map(len, cells)), most) for cells in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    cut = [[cell if len(cell) <= most else cell[: most - 1] + "+" for cell in row] for row in rows]
    return "".join(
        "".join(f"{cell:>{width}} " for cell, width in zip(row, widths, strict=True)) + "\n" for row in cut
    )


def refusal(write, text):
    write("jobs.csv", text)
    scenario = "{fabric: {kind: rail, servers: 2}, server: dgx-h100, workload: {kind: jobs, path: jobs.csv}}"
    with pytest.raises(fm.ScenarioError) as caught:
        fm.run(fm.load(write("s.yaml", scenario)))
    return str(caught.value)


def test_any_key_of_training_is_a_column(write):
    text = "Job ID;Submit (min);GPUs;Model;TP;Steps;FSDP;Global batch;overlap;user\n"
    text += "a;1,5;16;llama3-8b;2;10;TRUE;;{tp: 0.5};x\n"
    found = read_job_list(write("jobs.csv", f"{text}b;2;8;llama3-8b;;3;;64;;y\n"), fm.Training)
    a, b = found.jobs
    assert (a.id, a.submit, a.gpus, a.steps) == ("a", 90, 16, 10)
    assert a.training == fm.Training(model="llama3-8b", tp=2, fsdp=True, overlap={"tp": 0.5})
    assert b.training == fm.Training(model="llama3-8b", global_batch=64)
    assert "not read: user" in found.warnings[0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("b,0,24,llama3-8b,8,1,5", "line 3, gpus: job b: it asks for 24 GPUs, and the cluster has 16."),
        ("a,0,8,llama3-8b,8,1,5", "line 3, id: 'a' is also the id on line 2."),
        ("b,0,8,llama3-9b,8,1,5", "line 3, model: 'llama3-9b'"),
        (
            "b,0,12,llama3-8b,8,1,5",
            "line 3, tp: job b: tp 8 x cp 1 x pp 1 is 8 GPUs, which does not divide the 12",
        ),
        ("b,0,8,llama3-405b,8,1,5", "line 3, model: job b: the model cannot fit in memory"),
        ("b,0,8,llama3-8b,0,1,5", "line 3, tp: 0 will not do."),
        ("b,0,8,llama3-8b,8,1,", "line 3, steps: give each job either its steps or its duration_s."),
        ("b,0,8,llama3-8b,8,1,0", "line 3, steps: '0' is not a finite number above 0."),
        ("b,0,1.5,llama3-8b,1,1,5", "line 3, gpus: 1.5 will not do."),
        ("b,-1,8,llama3-8b,8,1,5", "line 3, submit_s: '-1' is not a finite number of 0 or more."),
        ("b,0,8,,,,5", "line 3, model: job b: its steps take no known time."),
        ("b,0,8,{a,8,1,5", "line 3, model: '{a' cannot be read."),
    ],
)
def test_a_bad_row_is_named_with_its_line(write, rows, message):
    assert f"jobs.csv, {message}" in refusal(write, f"{HEADER}\na,0,8,llama3-8b,8,1,5\n{rows}\n")


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("after", "z", "line 2, after: there is no job 'z'."),
        ("after", "a", "line 2, after: 'a' waits for 'a', so none can start."),
        ("overlap.tp", "1", "line 1: unknown column 'overlap.tp'. It may be meant as the 'overlap'"),
        ("sequense", "1", "line 1: unknown column 'sequense'"),
    ],
)
def test_a_bad_further_column(write, column, cell, message):
    assert message in refusal(write, f"{HEADER},{column}\na,0,8,llama3-8b,8,1,5,{cell}\n")


@pytest.mark.parametrize("text", [SACCT, SACCT.replace("\n", "|\n"), fixed_width(SACCT)])
def test_sacct_in_each_of_its_forms(write, text):
    path = write("sacct.txt", text)
    found = read_sacct(path, 8)
    assert is_sacct(path) and brief(found) == READ
    line = 6 + ("--" in text)
    assert [note.partition(": ")[2].partition(" Correct")[0] for note in found.warnings] == [
        f"1 job (line {line}) never ran, and is left out.",
        f"1 job (line {line + 1}) had no GPU, and is left out.",
    ]
    assert "2 rows of job steps" in found.assumptions[1] and "had not ended" in found.assumptions[2]


def test_sacct_with_raw_fields_or_with_nodes_alone(write):
    raw = write("raw.txt", "JobIDRaw|Submit|ElapsedRaw|TimelimitRaw|NNodes\n1|1900000000|90|2|3\n")
    assert brief(read_sacct(raw, 4)) == [("1", 0, 12, 90, 120)]
    day = "2031-05-01T00:0"
    text = f"JobID|Submit|Start|End|AllocGRES\n1|{day}0:00|{day}1:00|{day}3:00|gpu:8\n2|{day}0:00|None|{day}3:00|\n"
    assert brief(read_sacct(write("ends.txt", text), 4)) == [("1", 0, 8, 120, None)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            SACCT.replace("gpu=16,g", "gpu=64,g"),
            "line 2, gpus: job 7: it asks for 64 GPUs, and the cluster has 16.",
        ),
        (fixed_width(SACCT, 22), "line 3, AllocTRES: 'cpu=8,gres/gpu:h100=1+' was cut short."),
        (
            SACCT.replace("2031-05-01T23:59:00", "Ystday 23:59"),
            "line 2, Submit: 'Ystday 23:59' is not a time",
        ),
        (SACCT.replace("1-02:03:04", "INVALID"), "line 2, Elapsed: 'INVALID' is not a time"),
        (SACCT.replace("gres/gpu", "license/x"), "no job here ran on a GPU."),
        ("JobID|JobName|AllocCPUS|State\n1|a|4|COMPLETED\n", "there is no field Submit. Run: sacct "),
    ],
)
def test_bad_sacct(write, text, message):
    assert message in refusal(write, text)


def test_jobs_from_sacct_take_their_traffic_from_the_mix(write):
    write("sacct.txt", SACCT)
    mix = "{gpus: 8, training: {model: {layers: 2, hidden: 1024, heads: 8}, tp: 2, global_batch: 8}}"
    cluster = "fabric: {kind: rail, servers: 4}, server: dgx-h100, engine: flow"
    result = fm.run(
        fm.load(write("s.yaml", f"{{{cluster}, workload: {{kind: jobs, path: sacct.txt, mix: {mix}}}}}"))
    )
    large, small, _ = result._replay.jobs
    assert large.given.training.global_batch == 16 and small.given.training is None
    assert large.compute_s == pytest.approx(93784) and large.finish > large.compute_s
    assert result.jobs["run_s"].tolist()[1:] == [600, 7]
