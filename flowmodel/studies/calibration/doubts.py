"""The warnings of a fit to benchmark logs."""

from collections.abc import Sequence

from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.servers.presets import SERVERS
from flowmodel.formats.logs.log import Measured
from flowmodel.notes import Note
from flowmodel.studies.calibration.cluster import preset_of
from flowmodel.studies.calibration.result import Compared, Values
from flowmodel.transport.software import NCCL
from flowmodel.units import Rate, format_size

PLAUSIBLE_EFFICIENCY = 0.6
SMALL_SIZE = 2**16
POOR_FIT = 0.25
"""A median error above this gets a warning."""


def implausible(fitted: dict[str, Values]) -> list[Note]:
    """The signs that the hardware is not as described."""
    shares = [
        (library, name, links, share)
        for library, values in fitted.items()
        for name, links, share in (
            ("efficiency", "NICs", float(values.get("efficiency", 1))),
            ("local_efficiency", "scale-up links", float(values.get("local_efficiency", 1))),
            (
                "channel_rate",
                "NICs or the scale-up links",
                Rate(values.get("channel_rate", NCCL["channel_rate"])) / Rate(NCCL["channel_rate"]),
            ),
        )
    ]
    return [
        Note(
            "implausible-fit",
            f"The {library} {name} came out at {share:.0%}{' of the usual' * (name == 'channel_rate')}, so the {links} "
            "are probably slower or fewer than assumed. Describe them with --scenario or --set, as in --set "
            "server.nics=4 or --set fabric.speed=100Gbps, or the fit will not carry over to other scenarios.",
        )
        for library, name, links, share in shares
        if share < PLAUSIBLE_EFFICIENCY
    ]


def doubts(
    tables: Sequence[Measured], fitted: dict[str, Values], compared: list[Compared], fabric: Fabric
) -> list[Note]:
    found = implausible(fitted) + [
        Note(
            "poor-fit",
            f"The fit misses {table['test']} of {table['source']} by {table['median_error']:.0%} at the median. "
            "Check the hardware and --algorithm, or calibrate on that log alone.",
        )
        for table in compared
        if table["median_error"] > POOR_FIT
    ]
    if (least := min(table.size.min() for table in tables)) > SMALL_SIZE:
        found.append(
            Note(
                "no-small-sizes",
                f"The logs begin at {format_size(least)}, so the fit says little about smaller sizes. "
                "Run the benchmark from 8 bytes (-b 8) to pin the launch and the steps.",
            )
        )
    return found + _other_gpus(tables, fabric)


def _other_gpus(tables: Sequence[Measured], fabric: Fabric) -> list[Note]:
    server = fabric.servers.spec if fabric.servers else None
    gpu = next((table.gpu for table in tables if preset_of(table.gpu)), "")
    if not (gpu and server and server.kind != "custom") or preset_of(
        SERVERS[server.kind]["gpu"]["name"]
    ) == preset_of(gpu):
        return []
    return [
        Note(
            "other-gpus",
            f"The logs come from {gpu} GPUs, but the scenario's server is {server.kind}. "
            "Describe the cluster that ran them.",
        )
    ]
