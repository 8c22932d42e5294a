"""Every shipped scenario, and every example in the manual, runs."""

import re
import shlex
from functools import cache

import jsonschema
import pytest

import flowmodel as fm
from flowmodel.errors import DeadlockError
from flowmodel.scenario.document import parse_yaml
from flowmodel.scenario.examples import examples
from flowmodel.scenario.schema import schema
from validation.common import DOCS, ROOT
from validation.manual import PAGE, reference

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
STUDIES = {page.stem for page in PAGES if page.parent.name == "studies"}
"""test_studies.py runs these, once each."""
BLOCK = re.compile(r"^```(python|yaml|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def page_id(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def scratch(cli, tmp_path, monkeypatch):
    """A folder as a user without a clone has it."""
    assert cli("example", "--out", tmp_path / "scenarios").code == 0
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", examples())
def test_shipped_scenario(cli, tmp_path, name):
    scenario = fm.load(cli("example", name, "--out", tmp_path).out.strip())
    assert scenario.name
    assert fm.load(write_back(scenario, tmp_path)) == scenario
    if name == "pfc-deadlock":
        with pytest.raises(DeadlockError):
            fm.run(scenario)
    elif name not in STUDIES:
        check_runs(scenario)


def check_runs(scenario):
    """No figure is compared, so a small sample of the queues will do."""
    if scenario.workload:
        summary = fm.run(scenario.with_values({"budget": "100ms"})).summary
        assert summary["makespan_s"] > 0 or summary["demands"]["growth"] > 0
    else:
        assert fm.describe(scenario)["endpoints"]


def write_back(scenario, folder):
    (folder / "again.yaml").write_text(scenario.to_yaml())
    return folder / "again.yaml"


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=page_id)
def test_examples_on_page(cli, scratch, own_kinds, page):
    """A YAML block whose first line is ``# NAME.yaml`` is saved under that name for the blocks below it."""
    names = {"__name__": "__main__"}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(text, str(page), "exec"), names)
        elif language == "console":
            check_console(text, cli, scratch)
        else:
            check_yaml(text, scratch)


def check_console(text, cli, folder):
    """Each command succeeds, and prints the lines that stand below it."""
    for call in re.split(r"^\$ flowmodel ", text.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        line, *shown = call.splitlines()
        arguments, _, target = line.partition(" > ")
        done = cli(*shlex.split(arguments, comments=True))
        assert done.code == 0, f"{line}: {done.err}"
        printed = " ".join((done.out + done.err).split())
        assert [row for row in shown if " ".join(row.split()) not in printed] == [], printed
        if target:
            (folder / target.split()[0]).write_text(done.out)


@cache
def editor():
    return jsonschema.Draft202012Validator(schema())


def check_yaml(text, folder):
    named = re.match(r"# *([\w-]+\.yaml)", text)
    path = folder / (named[1] if named else "block.yaml")
    path.write_text(text)
    data = parse_yaml(text, path.name)[0]
    if "fabric" in data:
        editor().validate(data)
        check_runs(fm.load(path))
    elif not named:
        fm.Scenario(fabric=fm.FatTree(k=4), **data)


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / target if target else page).read_text(), re.MULTILINE
        )
        assert anchor in [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_api_page_names_all_that_is_public():
    page = (DOCS / "guide" / "python.md").read_text()
    unnamed = [name for name in fm.__all__ if not re.search(rf"`{name}[`(]", page)]
    assert [name for name in unnamed if name not in schema()["$defs"]] == []  # the reference shows those
    assert all(getattr(fm, name) for name in fm.__all__)


def test_every_class_in_the_reference_has_a_public_name():
    assert [name for name in schema()["$defs"] if getattr(fm, name, type).__name__ != name] == []


def test_the_reference_has_every_key():
    def keys(text):
        return re.findall(r"^(?:#+ .*|\| `\w+` )", text, re.MULTILINE)

    assert keys(PAGE.read_text()) == keys(reference()), "run `make docs`"
