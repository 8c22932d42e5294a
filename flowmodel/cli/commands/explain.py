"""``flowmodel explain``."""

from typing import Annotated

from flowmodel.cli.common import AsJson, File, Settings, finish, option, read_scenario
from flowmodel.cli.progress import working


def command(
    file: File,
    settings: Settings = None,
    factor: Annotated[
        float | None, option("X", "How many times as fast an upgraded cable is; 2 by default.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say where the time goes, which job slows which, and what is worth upgrading."""
    from flowmodel.studies.explain.study import explain

    scenario = read_scenario(file, settings)
    with working("Explaining") as progress:
        found = explain(scenario, factor=factor, progress=progress)
    finish(found, as_json)
