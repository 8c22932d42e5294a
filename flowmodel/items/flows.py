"""The workload item ``flows``: transfers listed in the scenario, in a table, or in another tool's file."""

from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import field_validator, model_validator

from flowmodel.errors import ScenarioError
from flowmodel.formats.common.recognise import FLOWS, check_keys_suit, naming_the_format
from flowmodel.formats.common.schedule import Schedule
from flowmodel.formats.csv.columns import Names
from flowmodel.formats.csv.flow_rows import FlowList, Words, read_flow_list
from flowmodel.formats.csv.path_list import pin_paths
from flowmodel.formats.csv.table import Frame
from flowmodel.formats.htsim.traffic import read_htsim_traffic
from flowmodel.formats.ns3.traffic import hosts_by_id, read_ns3_traffic
from flowmodel.formats.traces.chakra import rank_files, read_chakra
from flowmodel.formats.traces.goal import read_goal
from flowmodel.spec import InputFile, Spec
from flowmodel.units import PositiveSize, Time
from flowmodel.workload.hosts import Host, Hosts
from flowmodel.workload.item import Item
from flowmodel.workload.plan import Plan

_FORMATS_OF_KEY = {
    "ranks": ("htsim", "ns3", "goal", "chakra"),
    "start_unit": ("htsim",),
    "paths": ("htsim", "ns3"),
}


class Flow(Spec):
    """One transfer from one host to another."""

    src: Host
    """The sender."""
    dst: Host
    """The receiver."""
    size: PositiveSize
    """The payload."""
    id: str | None = None
    """What ``after`` and the results call it; its place in the list by default."""
    start: Time = Time("0")
    """The earliest start, counted from the item's beginning."""
    after: tuple[str, ...] = ()
    """The ids of the flows that must end first."""
    path: tuple[str, ...] = ()
    """The nodes on its way, both ends included. By default it is routed."""

    @field_validator("after", "path", mode="before")
    @classmethod
    def _split_at_spaces(cls, given: Any) -> Any:
        return str(given).split() if isinstance(given, str | int) else given


class Flows(Item):
    """Flows listed one by one, or another tool's traffic. Give ``path`` or ``flows``."""

    kind: Literal["flows"] = "flows"
    path: InputFile | None = None
    """The file, which may be gzipped. For Chakra, any one rank's file."""
    format: Literal["csv", "htsim", "ns3", "goal", "chakra"] = "csv"
    """What wrote it. A CSV file has the columns ``id,src,dst,bytes`` and perhaps ``start_ns,after,path``."""
    flows: tuple[Flow, ...] = ()
    """Or the flows themselves. From Python, a DataFrame with the columns of a CSV file will do."""
    ranks: Hosts | None = None
    """The hosts that another tool's numbers 0, 1, ... stand for; all, in order, by default. A lone Chakra
    file stands for each of them."""
    start_unit: Literal["us", "ns", "ps"] | None = None
    """The unit of an htsim file's start times, which differs between htsim's programs. Needed unless all are 0."""
    paths: InputFile | None = None
    """For htsim and ns-3, a file with a line of nodes for each flow, as ``flowmodel export`` writes."""

    @field_validator("flows", mode="wrap")
    @classmethod
    def _or_a_data_frame(cls, given: Any, validate: Any) -> Any:
        return Frame.of(given) if isinstance(given, Frame) or hasattr(given, "to_csv") else validate(given)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (not self.flows):
            raise ScenarioError("give either 'path' (a CSV file) or 'flows' (a list of src, dst and size).")
        if self.flows and self.format != "csv":
            raise ScenarioError("only a file has a format. Give 'path', or remove this key.", "format")
        check_keys_suit(self, self.format, _FORMATS_OF_KEY)
        return self

    def files(self) -> list[Path]:
        others = rank_files(self.path).values() if self.path and self.format == "chakra" else ()
        return [*super().files(), *others]

    def emit(self, plan: Plan) -> None:
        if isinstance(self.flows, Frame):
            read_flow_list(self.flows, plan).emit(plan)
        elif self.path is None:
            self._listed().emit(plan)
        else:
            with naming_the_format(self.path, FLOWS, self.format):
                traffic = self._from_file(self.path, plan)
            if isinstance(traffic, FlowList):
                traffic.emit(plan)
            else:
                self._emit_schedule(traffic, plan)

    def _from_file(self, path: Path, plan: Plan) -> FlowList | Schedule:
        if self.format == "csv":
            return read_flow_list(path, plan)
        if self.format == "htsim":
            return read_htsim_traffic(path, self.start_unit)
        if self.format == "ns3":
            return read_ns3_traffic(path)
        n_hosts, servers = plan.select(self.ranks, "ranks").size, plan.fabric.servers
        if self.format == "goal":
            return read_goal(path, n_hosts)
        return read_chakra(path, n_hosts if self.ranks else None, servers.spec.gpu if servers else None)

    def _emit_schedule(self, schedule: Schedule, plan: Plan) -> None:
        hosts = plan.select(self.ranks, "ranks")
        if self.format == "ns3" and self.ranks is None:
            hosts = hosts_by_id(schedule, plan.fabric, hosts)
        flows, src, dst = schedule.emit(plan, hosts)
        if self.paths:
            pin_paths(self.paths, plan, flows, src, dst)

    def _listed(self) -> FlowList:
        return FlowList(
            ids=np.array([flow.id or str(row) for row, flow in enumerate(self.flows)], object),
            src=Names.of([str(flow.src) for flow in self.flows]),
            dst=Names.of([str(flow.dst) for flow in self.flows]),
            size=np.array([flow.size for flow in self.flows], float),
            start=np.array([flow.start for flow in self.flows], float),
            after=Words.of([flow.after for flow in self.flows]),
            path=Words.of([flow.path for flow in self.flows]),
            error=lambda row, key, message: ScenarioError(message, "flows", int(row), key),
        )
