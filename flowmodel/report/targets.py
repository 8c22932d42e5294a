"""Whether a report or a trace can be written, found out before the run."""

from collections.abc import Collection
from pathlib import Path

from flowmodel.errors import ScenarioError
from flowmodel.results.output.files import check_targets

PAGE, TRACE = (".html", ".htm"), (".json",)


def check_target(path: Path, endings: tuple[str, ...], inputs: Collection[Path]) -> None:
    """Refuse an input, a name of the wrong kind, and a place that cannot be written. Missing folders will do."""
    check_targets([path], inputs)
    if path.suffix.lower() not in endings:
        raise ScenarioError(f"{path} does not end in {endings[0]}. Give a name such as out{endings[0]}.")
