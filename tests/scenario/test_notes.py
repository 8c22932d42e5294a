"""Assumptions and warnings have codes."""

import json
import pickle
import re

import pytest

import flowmodel as fm
from flowmodel.notes import CUSTOM, Note, Notes, noted
from flowmodel.scenario.examples import FOLDER

NOISY = {
    "fabric": {"kind": "leaf-spine", "leaves": 2, "spines": 2, "hosts_per_leaf": 4},
    "transport": "roce",
    "classes": {"bulk": {"transport": "dctcp"}, "spare": {}},
    "failures": {"random_cables": 0.01},
    "workload": [{"kind": "incast", "size": "100kB"}, {"kind": "shift", "size": "10kB", "class": "bulk"}],
}


def check_notes(summary):
    rows = json.loads(json.dumps(summary["notes"]))
    assert rows and all(re.fullmatch(r"[a-z]+(-[a-z]+)*", row["code"]) for row in rows)
    assert [row["text"] for row in rows if row["code"] == CUSTOM] == []
    for kind in ("warning", "assumption"):
        assert summary[f"{kind}s"] == [row["text"] for row in rows if row["kind"] == kind]
        assert all(type(text) is str for text in summary[f"{kind}s"])


@pytest.mark.parametrize("engine", ["flow", "ode", "packet"])
def test_a_result_gives_codes_and_places(engine):
    result = fm.run(fm.Scenario(**NOISY), engine=engine)
    check_notes(result.summary)
    assert {(note.kind, note.code, note.place) for note in result.notes} >= {
        ("warning", "none-failed", "failures"),
        ("assumption", "no-effect", "classes.spare"),
        ("assumption", "transport-defaults", "classes.bulk"),
    }


@pytest.mark.parametrize("name", ["infiniband-dump", "moe", "lossy-cable", "halo", "two-sites", "host-limit"])
def test_shipped_scenarios_have_no_note_without_a_code(name):
    check_notes(fm.run(fm.load(FOLDER / f"{name}.yaml"), engine="flow").summary)


def printed_codes(**keys):
    result = fm.run(fm.Scenario(**{"fabric": NOISY["fabric"], "transport": "roce", "engine": "flow"} | keys))
    shown = {note.code for note in result.notes if note.text in str(result)}
    assert shown == {note.code for note in result.notes if note.matters}
    assert "default-delay" in {note.code for note in result.notes}
    return shown


def test_an_assumption_is_printed_only_where_its_subject_decides_the_answer():
    assert "default-delay" in printed_codes(workload=[{"kind": "shift", "size": "1kB"}])
    assert "default-delay" not in printed_codes(workload=[{"kind": "shift", "size": "1GB"}])
    across, within = ({"kind": "shift", "size": "1GB", "hosts": n, "offset": n // 2} for n in (8, 4))
    assert "default-routing" in printed_codes(workload=[across])
    assert "default-routing" not in printed_codes(workload=[within])
    assert (
        printed_codes(
            workload=[
                {"kind": "compute", "duration": "1s", "name": "a"},
                across | {"after": "a", "size": "1MB"},
            ]
        )
        == set()
    )


def test_flows_that_arrive_over_time_are_judged_by_their_own_times():
    arrivals = {"kind": "poisson", "size": "1kB", "load": 0.001, "flows": 200}
    assert "default-delay" in printed_codes(workload=[arrivals])


def test_a_note_is_frozen_and_survives_a_worker():
    note = pickle.loads(pickle.dumps(Note("drops", "Some.", "switches", "warning")))
    assert (note.code, note.text, note.place, note.kind) == ("drops", "Some.", "switches", "warning")
    with pytest.raises(AttributeError, match="frozen"):
        note.code = "other"


def test_a_scripts_plain_sentence_is_kept():
    assert noted(Notes(["Mine."]))["notes"] == [
        {
            "kind": "assumption",
            "code": CUSTOM,
            "place": None,
            "text": "Mine.",
            "about": "answer",
            "matters": True,
        }
    ]


STUDIES = {
    "describe": fm.describe,
    "cost": fm.cost,
    "grow": fm.grow,
    "explain": fm.explain,
    "throughput": lambda scenario: fm.throughput(scenario, optimum=False, singles=1),
    "failures": lambda scenario: fm.failures(scenario.with_values({"failures": []}), samples=2, singles=1),
    "pfc": fm.pfc,
    "sizes": lambda scenario: fm.size_sweep(scenario, sizes=[8, 1000]),
    "sweep": lambda scenario: fm.sweep(scenario, {"fabric.spines": [1, 2]}, workers=0).attrs,
    "steady": fm.steady_state,
}


@pytest.mark.parametrize("name", STUDIES)
def test_a_studys_notes_have_codes(name):
    found = STUDIES[name](fm.Scenario(**NOISY))
    check_notes(getattr(found, "summary", found))


def test_a_summary_is_a_dictionary_that_still_prints_after_a_worker():
    summary = fm.run(fm.Scenario(**NOISY), engine="flow").summary
    copy = pickle.loads(pickle.dumps(summary))
    assert copy == json.loads(json.dumps(summary)) and str(copy) == str(summary)
    assert str(copy).startswith("Makespan")
