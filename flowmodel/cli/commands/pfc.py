"""``flowmodel pfc``."""

from pathlib import Path
from typing import Annotated

import typer

from flowmodel.cli.common import AsJson, File, Format, Settings, finish, option, read_scenario, writer
from flowmodel.cli.progress import working


def command(
    file: File,
    settings: Settings = None,
    cable: Annotated[str | None, option("LENGTH", "Every cable's length, in place of its delay.")] = None,
    priorities: Annotated[
        int | None, option("N", "The lossless priorities; by default one per lossless class.")
    ] = None,
    mtu: Annotated[str | None, option("SIZE", "The largest frame; 9100B by default.")] = None,
    lossless_mtu: Annotated[
        str | None, option("SIZE", "The largest lossless frame; by default the transport's.")
    ] = None,
    reaction: Annotated[
        str | None, option("TIME", "A sender's time to stop; by default the limit for its speed.")
    ] = None,
    cell: Annotated[str | None, option("SIZE", "The buffer's cell; 192B by default.")] = None,
    small_packets: Annotated[
        float | None, option("SHARE", "The share of packets that waste cells; 1 by default.")
    ] = None,
    all_pairs: Annotated[
        bool, typer.Option("--all-pairs", help="Check the routes between all hosts, not only the workload's.")
    ] = False,
    pauses: Annotated[
        bool | None,
        typer.Option(help="Integrate the whole run for pause trees; by default, as the engine would."),
    ] = None,
    out: Annotated[Path | None, option("DIR", "Write pfc.json and ports.csv.")] = None,
    format: Format = None,
    as_json: AsJson = False,
) -> None:
    """Size PFC headroom, and look for deadlocks and pause trees."""
    from flowmodel.studies.pfc.check import PfcCheck, pfc

    scenario = read_scenario(file, settings)
    write = writer(out, format, PfcCheck.outputs, scenario.files())
    hardware = {"mtu": mtu, "lossless_mtu": lossless_mtu, "reaction": reaction, "cell": cell}
    given = {
        key: value for key, value in {**hardware, "small_packets": small_packets}.items() if value is not None
    }
    with working("Checking") as progress:
        found = pfc(
            scenario,
            cable=cable,
            priorities=priorities,
            all_pairs=all_pairs,
            pauses=pauses,
            progress=progress,
            **given,
        )
    write(found)
    finish(found, as_json)
