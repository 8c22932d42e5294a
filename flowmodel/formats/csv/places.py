"""The endpoints that the cells of a table name: one for a flow, and a set of them for an entry of a matrix."""

from collections.abc import Callable, Iterable

import numpy as np

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError
from flowmodel.formats.csv.columns import Names, plain_ids
from flowmodel.workload.plan import Plan
from flowmodel.workload.spread import endpoints_under

Fault = Callable[[int, str], ScenarioError]
"""The error for a message about the entry at this place of a column."""


def _is_rank(name: str) -> bool:
    return name.isdecimal() and len(name) < 19


def hosts_named(names: Names, plan: Plan, error: Fault) -> IntArray:
    """The endpoints that a column names, or gives by rank."""
    nodes = plan.fabric.nodes
    hosts = nodes.get_all(names.distinct)
    for code in np.flatnonzero((hosts < 0) | (hosts >= nodes.n_endpoints)):
        name = plain_ids([names.distinct[code]])[0]
        is_rank = _is_rank(name) and not 0 <= nodes.get(name) < nodes.n_endpoints
        try:
            hosts[code] = plan.host(int(name) if is_rank else name, "")
        except ScenarioError as fault:
            raise error(names.first(int(code)), fault.message) from None
    return hosts[names.codes]


class Places:
    """The sets of endpoints that a matrix names: hosts, servers, groups, racks, and those under switches.

    A name may be one node's id, and what the fabric's file calls another. It is then read as the matrix's other
    names of that tier are.
    """

    def __init__(self, plan: Plan, *columns: Names) -> None:
        self.plan, self.sets = plan, list[IntArray]()
        self._numbers: dict[bytes, int] = {}
        self._uses_ids = self._habits(name for column in columns for name in plain_ids(column.distinct))

    def _habits(self, names: Iterable[str]) -> dict[int, set[bool]]:
        """For each tier, whether each name that can be only one of the two is an id or the file's."""
        nodes, habits = self.plan.fabric.nodes, dict[int, set[bool]]()
        for name in names if nodes.own_names else ():
            if (node := nodes.get(name)) < 0 or node != nodes.get_own(name):
                continue
            is_id, is_own = name == nodes.id(node), name == nodes.name(node)
            if is_id != is_own:
                habits.setdefault(nodes.tier[node], set()).add(is_id)
        return habits

    def numbers(self, names: Names, error: Fault) -> IntArray:
        """Each entry's place in ``sets``."""
        found = np.zeros(len(names.distinct), int)
        for code, name in enumerate(plain_ids(names.distinct)):
            try:
                members = self._members(name)
            except ScenarioError as fault:
                raise error(names.first(code), fault.message) from None
            found[code] = self._numbers.setdefault(members.tobytes(), len(self.sets))
            if found[code] == len(self.sets):
                self.sets.append(members)
        return found[names.codes]

    def _node(self, name: str) -> int:
        nodes = self.plan.fabric.nodes
        by_id, own = nodes.get(name), nodes.get_own(name)
        if by_id in (own, -1):
            return own
        if len(uses_ids := self._uses_ids.get(nodes.tier[by_id], set())) != 1:
            raise ScenarioError(
                f"{name!r} is the id of one node, and what the fabric's file calls another. "
                f"Write {nodes.name(by_id)!r} for the first, or {nodes.name(own)!r} for the second."
            )
        return by_id if True in uses_ids else own

    def _members(self, name: str) -> IntArray:
        plan, fabric = self.plan, self.plan.fabric
        node = self._node(name)
        is_server = fabric.servers and name in fabric.servers.by_name
        if 0 <= node < fabric.n_endpoints and (not is_server or name == fabric.nodes.id(node)):
            return np.array([node])
        if _is_rank(name) and not is_server:
            return plan.select((int(name),), "")
        if node >= fabric.n_endpoints and name not in plan.draft.groups:
            if not (under := endpoints_under(fabric, node)).size:
                raise ScenarioError(f"no endpoint is cabled to {name}. Name a switch that has some.")
            return under
        try:
            return plan.select((name,), "")
        except ScenarioError:
            if name not in plan.draft.racks():
                raise
            return plan.draft.racks()[name]
