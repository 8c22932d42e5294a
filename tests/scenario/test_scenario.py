import pickle

import jsonschema
import pytest

import flowmodel as fm
from flowmodel.scenario.document import parse_yaml
from flowmodel.scenario.examples import examples
from flowmodel.scenario.schema import schema
from flowmodel.units import Rate, Size, Time
from validation.common import REFERENCE

FABRIC = "fabric: {kind: leaf-spine, leaves: 2, spines: 1, hosts_per_leaf: 2}\n"
SHIFT = "workload:\n  - {name: swap, kind: shift, offset: 2, size: 1GB}\n"


def workload(*items):
    return FABRIC + "workload:\n" + "".join(f"  - {{{item}}}\n" for item in items)


def flow(keys):
    return workload(f"kind: flows, flows: [{{size: 1MB, {keys}}}]")


BAD = [
    ("", "empty"),
    ("# nothing\n", "the file is empty"),
    ("- 1\n", "a scenario is a mapping"),
    ("fabric: {kind: fat-tree\n", "line 2: this is not valid YAML"),
    ("fabric: !!python/object:os.system {}\n", "line 1: this is not valid YAML"),
    (SHIFT, "the key 'fabric' is missing"),
    (FABRIC, "workload: there is nothing to run"),
    (
        FABRIC + SHIFT + "rooting: spray\n",
        "line 4, rooting: unknown key 'rooting' (given 'spray'). Did you mean 'routing'?",
    ),
    (FABRIC + SHIFT + "seed: 1\nseed: 2\n", "line 5, seed: this key is repeated; it is also on line 4"),
    (FABRIC + SHIFT + "routing: ecpm\n", "Did you mean 'ecmp'?"),
    (FABRIC + SHIFT + "engine: fluid\n", "line 4, engine: 'fluid' is not one of auto, flow, ode, packet"),
    (FABRIC + SHIFT + "tolerance: .nan\n", "line 4, tolerance: nan will not do"),
    (FABRIC + SHIFT + "format: 99\n", "Upgrade flowmodel"),
    (
        "fabric:\n  kind: fat-tree\n  k: 4\n  speed: 400\n",
        "line 4, fabric.speed: the rate '400' has no unit. Units include Mbps, Gbps",
    ),
    ("fabric: {kind: fat-tree, k: 4, speed: 400GB}\n", "unknown unit 'GB'"),
    ("fabric: {kind: fat-tree, k: 4, speed: 0Gbps}\n", "fabric.speed: '0Gbps' is zero"),
    ("fabric: {kind: fat-tree, k: 4, delay: -1us}\n", "fabric.delay: '-1us' is negative"),
    ("fabric: {kind: fat-tree, k: 4, speed: .nan}\n", "'nan' is not a rate"),
    (
        "fabric: {kind: fat-tree, k: 5}\n",
        "line 1, fabric.k: 5 is odd, but half of a switch's ports go up. Use 4 or 6",
    ),
    ("fabric: {kind: fat-tree, k: true}\n", "true is not a number"),
    ("fabric: {kind: fat-tree, k: -2}\n", "fabric.k: -2 will not do. It should be greater than 0"),
    (
        "fabric: {kind: fat-tree, k: 4000}\n" + SHIFT,
        "48,000,000,000 cables or more would need about 28,800.0 GB of memory, and the limit is",
    ),
    ("fabric: {kind: file, path: nowhere.csv}\n", "line 1, fabric.path: there is no file 'nowhere.csv'"),
    (workload("kind: shift, size: 1000"), "line 3, workload.0.size: the size '1000' has no unit"),
    (
        workload("kind: shift, size: 1MB, offset: 4"),
        "line 3, workload.0.offset: 4 sends each of the 4 hosts to itself",
    ),
    (workload("kind: shift, size: 1MB, after: [warm]"), "workload.0.after: 'warm' is not one of shift"),
    (workload("kind: shift, size: 1MB, repeat: 1000000000"), "the limit is 200,000"),
    (workload("kind: shift, size: 1MB, hosts: h0-h99999999999"), "more than the fabric's 4 endpoints"),
    (workload("kind: shift, size: 1MB, hosts: [0, h0]"), "h0 is listed 2 times"),
    (workload("kind: incast, size: 1MB, senders: 4"), "only 3 hosts are not the target"),
    (workload("kind: poisson, flows: 100000000000"), "GB of memory, and the limit is"),
    (
        workload("kind: job, workload: [{kind: incast, size: 1B, target: h9}]"),
        "line 3, workload.0.workload.0.target: the fabric has no node 'h9'",
    ),
    (
        workload(
            "name: A, kind: compute, duration: 1s, after: [B]",
            "name: B, kind: compute, duration: 1s, after: [A]",
        ),
        "line 3, workload.0.after: 'A' waits for 'B' waits for 'A'",
    ),
    (flow("src: h0, dst: h1, id: x, after: x"), "'x' waits for 'x'"),
    (flow("src: h0, dst: leaf0"), "workload.0.flows.0.dst: 'leaf0' is a switch"),
    (flow("src: h0, dst: h0"), "h0 sends to itself"),
    (flow("src: h0, dst: h2, path: h0 leaf0 leaf1 h2"), "no working cable joins leaf0 and leaf1"),
    (flow("src: h0, dst: h2, path: h0 leaf0 h1"), "must begin at h0, end at h2"),
    (FABRIC + SHIFT + "failures:\n  - {switch: spine0}\n", "no path leads from h"),
    (
        FABRIC + SHIFT + "failures:\n  - {cable: [leaf0, spine7]}\n",
        "line 5, failures.0.cable: the fabric has no node 'spine7'",
    ),
    (FABRIC + SHIFT + "failures:\n  - {cable: [leaf0, leaf1]}\n", "no cable joins leaf0 and leaf1"),
    ("a: " + "[" * 5000, "40 levels of nesting"),
    ("a: &a [*a]\n", "40 levels of nesting"),
    (
        "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12)),
        "500,000 values",
    ),
]


@pytest.mark.parametrize(("text", "message"), BAD, ids=[message[:40] for _, message in BAD])
def test_bad_input_says_where_what_and_how(cli, write, text, message):
    path = write("bad.yaml", text)
    done = cli("run", path)
    assert (done.code, done.out) == (2, "")
    assert done.err.count(path.name) == 1
    assert message in done.err


@pytest.mark.parametrize(
    ("quantity", "value"),
    [
        (Size("1 KiB"), 1024),
        (Size("1.5e3kB"), 1.5e6),
        (Rate("8Gb/s"), 1e9),
        (Rate("8GB/s"), 8e9),
        (Time("3µs"), 3e-6),
        (Time(0), 0),
    ],
)
def test_units(quantity, value):
    assert quantity == value == pickle.loads(pickle.dumps(quantity))


def test_python_objects_are_checked_like_files():
    with pytest.raises(fm.ScenarioError, match="speed: the rate '400' has no unit"):
        fm.FatTree(k=4, speed=400)
    with pytest.raises(ValueError, match="frozen"):
        fm.FatTree(k=4).k = 6
    assert fm.FatTree(k=4, speed=fm.FatTree(k=2, speed="8Gbps").speed).speed == 1e9


def test_python_and_yaml_describe_the_same_scenario(write):
    built = fm.Scenario(
        fabric=fm.LeafSpine(leaves=2, spines=1, hosts_per_leaf=2),
        workload=[fm.Shift(name="swap", offset=2, size="1GB")],
    )
    assert fm.load(write("s.yaml", FABRIC + SHIFT)) == built == pickle.loads(pickle.dumps(built))


@pytest.mark.parametrize(
    ("settings", "seconds"),
    [
        (["workload.swap.size=2GB"], 0.08),
        (["workload.0.size=2GB", "fabric.speed=800Gbps"], 0.04),
        (["fabric.spines=2", "routing=spray"], 0.02),
        (["failures=[{switch: spine0, capacity: 0.5}]"], 0.08),
        (["transport.payload=1kB", "transport.header=100B"], 0.044),
        (["routing.qps=4"], 0.04),
    ],
)
def test_set(cli, write, settings, seconds):
    flags = [part for setting in settings for part in ("--set", setting)]
    assert cli("run", write("s.yaml", FABRIC + SHIFT), "--json", *flags).json["makespan_s"] == pytest.approx(
        seconds
    )


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("fabric.spine=2", "with fabric.spine=2, fabric.spine: unknown key 'spine'"),
        ("workload.swop.size=1GB", "no entry 'swop'. Did you mean 'swap'?"),
        ("workload.swap.size=5", "with workload.swap.size=5, workload.0.size: the size '5' has no unit"),
        ("fabric.leaves.x=1", "2 has no key 'x'"),
        ("fabric", "write a key and a value"),
    ],
)
def test_bad_set(cli, write, setting, message):
    done = cli("run", write("s.yaml", FABRIC + SHIFT), "--set", setting)
    assert done.code == 2 and message in done.err


def test_the_schema_accepts_every_shipped_scenario_and_refuses_mistakes(cli):
    assert cli("schema").json == schema()
    jsonschema.Draft202012Validator.check_schema(schema())
    validator = jsonschema.Draft202012Validator(schema())
    for path in [*examples().values(), *REFERENCE.glob("*/*/scenario.yaml")]:
        validator.validate(parse_yaml(path.read_text(), "")[0])
    for text in (FABRIC + "rooting: spray", FABRIC + "routing: ecpm", workload("kind: shift, size: 5")):
        assert not validator.is_valid(parse_yaml(text, "")[0])


@pytest.mark.parametrize("key", ["workload.shift.size", "workload.0.size", "workload.size"])
def test_set_reaches_an_item_written_without_its_list(cli, write, key):
    path = write("s.yaml", FABRIC + "workload: {kind: shift, offset: 2, size: 1GB}")
    assert cli("run", path, "--set", f"{key}=2GB", "--json").json["makespan_s"] == pytest.approx(0.08)


def test_endless_demands_alone_have_no_makespan(cli, write):
    write("m.csv", "src,dst,gbps\nh0,h2,10\n")
    done = cli("failures", write("s.yaml", workload("kind: matrix, path: m.csv")), "--metric", "makespan")
    assert done.code == 2
    assert "demands in Gb/s never end" in done.err


def test_words_may_be_in_any_case():
    def scenario(spell):
        return fm.Scenario(
            fabric={"kind": spell("Fat-Tree"), "k": 4},
            server=spell("DGX-H100"),
            routing=spell("ECMP"),
            transport=spell("RoCE"),
            engine=spell("ODE"),
            workload=[
                {"kind": spell("All-Reduce"), "name": "Sum", "algorithm": spell("Ring"), "size": "1MB"}
            ],
        )

    assert scenario(str) == scenario(str.lower)
    assert scenario(str).workload[0].name == "Sum"
