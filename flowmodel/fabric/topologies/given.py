"""A fabric that a script already holds."""

from dataclasses import replace
from typing import Any, Literal

from pydantic import field_validator

from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.topology import Topology


class Graph(Topology):
    """A networkx graph or a ``Fabric``, from Python. ``Scenario(fabric=graph)`` is short for it.

    Edges may carry ``gbps`` and ``delay_ns``. The endpoints are the nodes with ``endpoint=True``, or else
    those named ``h<number>``.
    """

    kind: Literal["graph"] = "graph"
    graph: Any
    """The graph or the fabric."""

    @field_validator("graph")
    @classmethod
    def _is_a_graph(cls, graph: Any) -> Any:
        if not cls.accepts(graph):
            raise ScenarioError(f"{graph!r:.60} is not a networkx graph. In YAML, use 'kind: file'.")
        return graph

    @staticmethod
    def accepts(value: object) -> bool:
        return isinstance(value, Fabric) or hasattr(value, "is_multigraph")

    def build(self) -> Fabric:
        if not isinstance(self.graph, Fabric):
            return Fabric.from_networkx(self.graph, self.speed, self.delay)
        if self.changed("speed", "delay"):
            raise ScenarioError("a Fabric has its own speeds and delays. Leave out 'speed' and 'delay'.")
        return replace(self.graph)  # which has cached nothing, in case its speeds were changed in place
