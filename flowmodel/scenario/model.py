"""The scenario: one description of a cluster and its traffic."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, Literal, Self

from pydantic import PrivateAttr, field_validator

from flowmodel.allocation.objective import MaxMin, Objective
from flowmodel.engines.ode.settings import OdeSettings
from flowmodel.engines.packet.settings import PacketSettings
from flowmodel.errors import ScenarioError, check_choice
from flowmodel.fabric.failures import Failure
from flowmodel.fabric.growth.spec import Growth
from flowmodel.fabric.servers.spec import Server
from flowmodel.fabric.topologies.given import Graph
from flowmodel.fabric.topology import Topology
from flowmodel.formats.csv.link_list import LinkTable
from flowmodel.routing.policy import Policy
from flowmodel.scenario.design import Design
from flowmodel.scenario.document import Source, dump_yaml
from flowmodel.scenario.overrides import with_overrides
from flowmodel.scenario.prices import Cost
from flowmodel.spec import OneOrMany, Spec, Whole, clear_errors, paths_relative_to
from flowmodel.transport.classes import TrafficClass
from flowmodel.transport.software import Software
from flowmodel.transport.switches import Switches
from flowmodel.transport.transport import Transport
from flowmodel.units import PositiveTime, Time
from flowmodel.workload.hosts import Hosts
from flowmodel.workload.item import Item, check_items

# A kind of spec joins its union when its module is imported.
for _name in ("fabric.topologies", "items", "formats", "allocation", "routing.policies"):
    for _module in iter_modules(import_module(f"flowmodel.{_name}").__path__, f"flowmodel.{_name}."):
        import_module(_module.name)

FORMAT = 2
"""The newest version of the scenario format. It differs from version 1 only in what ``design.radix`` counts."""
ENGINES = ("auto", "flow", "ode", "packet")
LOOSEST_TOLERANCE = 0.5


class Scenario(Spec):
    """A fabric, the traffic on it, and how to model them."""

    format: Whole = FORMAT
    """The version of the scenario format."""
    name: str = ""
    """A title for the results."""
    seed: int = 1
    """Every random choice derives from it."""
    engine: Literal["auto", "flow", "ode", "packet"] = "auto"
    """``flow`` shares bandwidth, ``ode`` adds queues and rate control, and ``packet`` moves every packet. ``auto``
    runs ``flow``, and adds what queues cost wherever they form."""
    budget: PositiveTime = Time("4s")
    """The work that ``auto`` may spend on queues, in seconds of a typical core. It is counted and not timed, so every
    machine gives the same answer. More work gives larger samples. ``ode`` runs for over an hour only if this allows.
    A queue of jobs spends as much again on running neighbours together, in any engine."""
    tolerance: Literal["auto"] | float = "auto"
    """How far the flow engine may move a time, as a fraction; 0 is exact. ``auto`` is exact while that is cheap."""
    fabric: Topology
    """The network."""
    server: Server | None = None
    """The servers on it. Without one, each endpoint of the fabric is a host."""
    routing: Policy | None = None
    """The routing policy. ``auto``, the default, is ``ecmp`` unless the fabric or transport implies another."""
    allocation: Objective = MaxMin()
    """The rule by which the flow engine shares bandwidth."""
    transport: Transport = Transport()
    """Packets, ACKs, window and congestion control."""
    software: Software = Software()
    """The overheads of the library that runs collectives."""
    switches: Switches = Switches()
    """Buffers, ECN and PFC."""
    classes: dict[str, TrafficClass] = {}  # noqa: RUF012
    """Traffic classes by name. An item joins one with ``class``."""
    failures: OneOrMany[Failure] = ()
    """Cables and switches that are gone or slowed."""
    groups: dict[str, Hosts] = {}  # noqa: RUF012 (pydantic copies it)
    """Named groups of hosts, for any key that chooses hosts."""
    workload: OneOrMany[Item] = ()
    """The traffic. Items run at once unless ``after`` or ``start`` says otherwise."""
    ode: OdeSettings = OdeSettings()
    """Settings of the ode engine, which ``auto`` uses too."""
    packet: PacketSettings = PacketSettings()
    """Settings of the packet engine, which ``auto`` uses too."""
    cost: Cost = Cost()
    """Parts, prices and the floor plan."""
    growth: Growth | None = None
    """Servers, switches and cables to add to the fabric."""
    design: Design | None = None
    """The fabrics to search, and the goal. Only ``design`` reads it."""
    sweep: dict[str, Any] = {}  # noqa: RUF012
    """Values to try for any keys. Only ``sweep`` reads it."""

    _source: Source = PrivateAttr(default_factory=Source)

    @field_validator("format")
    @classmethod
    def _known_format(cls, version: int) -> int:
        if not 1 <= version <= FORMAT:
            raise ScenarioError(
                f"this flowmodel reads formats 1 to {FORMAT}, not {version}. Upgrade flowmodel."
            )
        return version

    @field_validator("engine", mode="before")
    @classmethod
    def _known_engine(cls, engine: Any) -> Any:
        check_choice(engine, ENGINES)
        return engine

    @field_validator("tolerance", mode="before")
    @classmethod
    def _a_fraction(cls, given: Any) -> Any:
        if given != "auto" and not (
            type(given) is not bool and isinstance(given, int | float) and 0 <= given <= LOOSEST_TOLERANCE
        ):
            raise ScenarioError(
                f"{given!r} will not do. Use auto, 0 for exact, or a fraction up to {LOOSEST_TOLERANCE}, such as 0.001."
            )
        return given

    @field_validator("fabric", mode="before")
    @classmethod
    def _graph(cls, given: Any) -> Any:
        if hasattr(given, "to_csv"):
            return LinkTable(table=given)
        return Graph(graph=given) if Graph.accepts(given) else given

    @field_validator("routing", mode="before")
    @classmethod
    def _auto(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and "qps" in given and given.get("kind", "auto") == "auto":
            return {**given, "kind": "ecmp"}
        return None if str(given).lower() == "auto" or given == {"kind": "auto"} else given

    @field_validator("workload", "failures", mode="before")
    @classmethod
    def _left_blank(cls, given: Any) -> Any:
        return () if given is None else given

    @field_validator("workload")
    @classmethod
    def _consistent(cls, items: tuple[Item, ...]) -> tuple[Item, ...]:
        check_items(items)
        return items

    @classmethod
    def from_data(cls, data: Any, source: Source, values: Mapping[str, Any] | None = None) -> Self:
        """The scenario in plain ``data`` from ``source``, with ``values`` set over it."""
        if values and isinstance(data, Mapping):
            data, source = with_overrides(data, values, source)
        with source.locating(), paths_relative_to(source.folder), clear_errors():
            scenario = cls.model_validate(data)
        scenario._source = source
        return scenario

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """A copy with dotted keys set as ``--set`` does, such as ``{"fabric.k": 8}``."""
        return self.from_data(self.to_data(), self._source, values)

    @property
    def failure_times(self) -> list[float]:
        """When failures strike during the run."""
        return sorted({float(failure.at) for failure in self.failures if failure.at})

    def to_yaml(self) -> str:
        """The keys that were given, as a scenario file."""
        return dump_yaml(self.to_data())

    def files(self) -> list[Path]:
        """Every file that the scenario reads, its own included."""
        return super().files() + ([self._source.path] if self._source.path else [])

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Add this scenario's file and line to any ``ScenarioError`` raised inside."""
        with self._source.locating():
            yield
