import json
import re
import signal
import subprocess
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

import flowmodel as fm
from flowmodel.cli import main
from flowmodel.scenario.cache import caching
from flowmodel.spec import Family


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def _stages_are_kept():
    """A test may ask for several stages of one scenario. Runs and studies still have caches of their own."""
    fm.clear_cache()
    with caching():
        yield


@pytest.fixture
def cli(capsys):
    """Run the command line in this process: ``cli("run", path, "--json").json``."""

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Finished(stop.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture
def interruptible():
    """Start a process that Ctrl-C reaches. Tests started in the background would hand it an ignored one."""
    return partial(
        subprocess.Popen,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.fixture
def write(tmp_path):
    """Write a file into the test's folder: ``write("links.csv", text)``."""

    def put(name, text):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return put


@pytest.fixture
def run():
    """Run a scenario given as keyword arguments."""
    return lambda **keys: fm.run(fm.Scenario(**keys))


@pytest.fixture
def own_kinds(monkeypatch):
    """Forget the kinds that the test defines."""
    assert fm.Scenario  # which loads the package's own kinds, so that they are not forgotten too
    for family in Family.__subclasses__():
        monkeypatch.setattr(family, "kinds", dict(family.kinds))


@pytest.fixture
def shared():
    """The folder of other people's sample files beside the checkout. The test skips without it."""
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "formats").is_dir():
        pytest.skip("the sample files are not here")
    return folder


@pytest.fixture
def examples(own_kinds):
    """The names that the examples of docs/guide/extending.md define."""
    page, names = (
        (Path(__file__).parents[1] / "docs/guide/extending.md").read_text(),
        {"__name__": "__main__"},
    )
    for block in re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        exec(block, names)
    return names


@pytest.fixture
def all_extended(examples):
    """A scenario with a script's topology, routing, collective and allocation, a sweep of it, and its times."""
    own = {"routing": "by-sender", "allocation": "shortest-first", "workload": [examples["Ring"](size="1GB")]}
    scenario = fm.Scenario(fabric=examples["Chain"](switches=2), **own)
    return scenario, {"fabric.switches": [2, 4]}, [0.02, 0.03]  # 2 (n - 1) / n GB at 50 GB/s
