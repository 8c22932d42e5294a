"""A fabric that is read from a file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.topology import Topology
from flowmodel.formats.common.recognise import FABRIC, check_keys_suit, naming_the_format
from flowmodel.formats.htsim.topology import read_htsim_topology
from flowmodel.formats.infiniband.dump import Dump
from flowmodel.formats.infiniband.iblinkinfo import LinkInfo
from flowmodel.formats.infiniband.ibnetdiscover import read_infiniband
from flowmodel.formats.ns3.topology import read_ns3_topology
from flowmodel.formats.simai.topology import read_simai_topology
from flowmodel.formats.slurm.topology import Cluster, read_slurm
from flowmodel.spec import InputFile, Positive
from flowmodel.transport.presets import INFINIBAND_ROUTING

_DUMPS = {"ibnetdiscover": Dump, "iblinkinfo": LinkInfo}
_CABLE_LISTS = ("lldp", "netbox")
_FORMATS_OF_KEY = {
    "endpoints": ("csv", *_CABLE_LISTS),
    "exclude": _CABLE_LISTS,
    "oversubscription": ("slurm",),
    "topology": ("slurm",),
}


class FabricFile(Topology):
    """A fabric from a file. ``speed`` and ``delay`` fill in what the file does not say."""

    kind: Literal["file"] = "file"
    path: InputFile
    """The file, which may be gzipped."""
    format: Literal[
        "csv", "ibnetdiscover", "iblinkinfo", "lldp", "netbox", "htsim", "ns3", "simai", "slurm"
    ] = "csv"
    """What wrote it."""
    endpoints: tuple[str, ...] | None = None
    """For a CSV link list, the endpoints in rank order. By default, the nodes named ``h<number>``.
    For ``lldp`` and ``netbox``, the hosts, as names, ranges such as ``gpu[01-16]`` or patterns such as ``gpu*``.
    By default they are told from switches by their names and ports."""
    exclude: tuple[str, ...] | None = None
    """For ``lldp`` and ``netbox``, the devices to leave out, such as a storage network's switches. They are
    written as ``endpoints`` are."""
    topology: str | None = None
    """For Slurm's ``topology.yaml``, the topology to read. By default, the cluster's default."""
    oversubscription: Positive | Annotated[tuple[Positive, ...], Field(min_length=1)] | None = None
    """For a Slurm file, the cables below a leaf per cable above it, or a list with one ratio per level from
    the leaves up. Higher levels get 1. Only ``describe`` works without it."""

    @property
    def is_infiniband(self) -> bool:
        return self.format in _DUMPS

    @property
    def has_hosts(self) -> bool:
        """Whether the file says which endpoints are in one host."""
        return self.format in ("slurm", *_DUMPS, *_CABLE_LISTS)

    @property
    def default_routing(self) -> str | None:  # type: ignore[override]
        return INFINIBAND_ROUTING if self.is_infiniband else None

    @field_validator("oversubscription", mode="wrap")
    @classmethod
    def _ratios(cls, given: Any, validate: Any) -> Any:
        try:
            return validate(given)
        except ValueError:
            raise ScenarioError(
                f"{given!r:.60} will not do. Give a number above 0, or a list of them."
            ) from None

    @model_validator(mode="after")
    def _keys_suit_the_format(self) -> Self:
        check_keys_suit(self, self.format, _FORMATS_OF_KEY)
        return self

    def build(self) -> Fabric:
        with naming_the_format(self.path, FABRIC, self.format):
            return self._from_file()

    def _from_file(self) -> Fabric:
        match self.format:
            case "csv":
                from flowmodel.formats.csv.link_list import read_link_list

                return read_link_list(self.path, self.speed, self.delay, self.endpoints)
            case "ibnetdiscover" | "iblinkinfo":
                speed = self.speed if self.changed("speed") else None
                return read_infiniband(self.path, _DUMPS[self.format], speed, self.delay)
            case "lldp" | "netbox":
                from flowmodel.formats.inventory import cables, lldp, netbox

                choices = cables.Choices(self.speed, self.delay, self.endpoints, self.exclude or ())
                return (lldp.read_lldp if self.format == "lldp" else netbox.read_netbox)(self.path, choices)
            case "htsim":
                return read_htsim_topology(self.path, self.speed, self.delay)
            case "ns3":
                return read_ns3_topology(self.path)
            case "simai":
                return read_simai_topology(self.path)
            case "slurm":
                return self.slurm_cluster(1).network

    def slurm_cluster(self, nics: int, others: Mapping[str, int] | None = None) -> Cluster:
        """A Slurm file's network, with ``nics`` endpoints for each node but the ``others``."""
        ratios = (
            (self.oversubscription,) if isinstance(self.oversubscription, float) else self.oversubscription
        )
        with naming_the_format(self.path, FABRIC, self.format):
            return read_slurm(self.path, self.speed, self.delay, ratios, nics, self.topology, others)
