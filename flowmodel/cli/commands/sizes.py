"""``flowmodel sizes``."""

from pathlib import Path
from typing import Annotated

import typer

from flowmodel.cli.common import AsJson, File, Settings, option, read_scenario, show
from flowmodel.cli.progress import working

TEST_HELP = (
    "A collective, such as all-gather, or osu_latency, osu_bw or osu_bibw. "
    "By default the scenario's first collective, or all-reduce."
)


def command(
    file: File,
    test: Annotated[str | None, option("NAME", TEST_HELP)] = None,
    least: Annotated[str, option("SIZE", "The first size.", "--min")] = "0",
    most: Annotated[str | None, option("SIZE", "The last size; 8GiB, or 4MiB for OSU.", "--max")] = None,
    factor: Annotated[float, typer.Option(help="Each size over the one before.")] = 2,
    out: Annotated[
        Path | None, option("FILE", "Write the table as CSV, or as Parquet to FILE.parquet.")
    ] = None,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Latency and bandwidth over message sizes, as nccl-tests and OSU print them."""
    from flowmodel.errors import under
    from flowmodel.formats.logs.log import OSU_TESTS
    from flowmodel.results.output.files import check_targets, write_files
    from flowmodel.studies.sizes import LARGEST_SIZE, size_range, size_sweep, sweep_text
    from flowmodel.units import Size

    scenario = read_scenario(file, settings)
    with under("--min"):
        first = Size(least)
    with under("--max"):
        last = Size(most or LARGEST_SIZE["mpi" if test in OSU_TESTS else "nccl"])
    check_targets([out] if out else [], scenario.files())
    with working():
        sweep = size_sweep(scenario, test, size_range(first, last, factor))
    if out:
        import pandas as pd

        write_files({out: pd.DataFrame(sweep["rows"])}, scenario.files())
    show(sweep, sweep_text(sweep), as_json)
