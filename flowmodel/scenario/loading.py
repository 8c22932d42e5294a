"""Read a scenario file."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flowmodel.errors import ScenarioError
from flowmodel.formats.common.text import read_text
from flowmodel.scenario.document import Source, parse_yaml
from flowmodel.scenario.examples import examples
from flowmodel.scenario.model import Scenario


def load(path: str | Path, values: Mapping[str, Any] | None = None) -> Scenario:
    """The scenario in a YAML file, with dotted keys set over it as ``--set`` does: ``{"fabric.k": 8}``."""
    path = Path(path)
    if not os.path.lexists(path) and path.suffix == ".yaml" and path.stem in examples():
        copy = f"flowmodel example {path.stem} --out {shlex.quote(str(path.parent))}"
        raise ScenarioError(f"there is no such file. For the shipped example, run: {copy}", place=str(path))
    data, lines = parse_yaml(read_text(path), str(path))
    if not isinstance(data, Mapping):
        found = "is empty" if data is None else f"holds {data!r:.40}"
        raise ScenarioError(
            f"the file {found}, but a scenario is a mapping with a 'fabric' and a 'workload'. "
            "'flowmodel example quickstart' prints one.",
            place=str(path),
        )
    return Scenario.from_data(data, Source(path, lines, folder=path.resolve().parent), values)
