"""Choosing endpoints: by count, by name, by server, by range or by group."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import PlainValidator, WithJsonSchema

from flowmodel.arrays import IntArray
from flowmodel.errors import ScenarioError, TooLargeError, suggestion, under
from flowmodel.fabric.graph import Fabric
from flowmodel.fabric.hostlist import bracketed, expand
from flowmodel.fabric.nodes import MOST_NAMES_SEARCHED
from flowmodel.wording import count


def _host(given: Any) -> int | str:
    if isinstance(given, bool) or not isinstance(given, int | np.integer | str):
        raise ScenarioError(f"{given!r:.60} is not a host. Give a name such as h3, or a rank such as 3.")
    return given if isinstance(given, str) else int(given)


def _hosts(given: Any) -> int | str | tuple[int | str, ...]:
    chosen = (
        tuple(map(_host, given)) if isinstance(given, list | tuple | range | np.ndarray) else _host(given)
    )
    if chosen == () or (isinstance(chosen, int) and chosen < 1):
        raise ScenarioError(
            f"{given!r} chooses no host. Give a count, a list, a group or a range such as h0-h7."
        )
    return chosen


_ONE = {"type": ["integer", "string"]}
Host = Annotated[int | str, PlainValidator(_host), WithJsonSchema(_ONE)]
"""An endpoint's name, or its rank among the hosts of the job."""
Hosts = Annotated[
    int | str | tuple[int | str, ...],
    PlainValidator(_hosts),
    WithJsonSchema({"anyOf": [_ONE, {"type": "array", "items": _ONE, "minItems": 1}]}),
]
"""A count (the first so many), a group, a server, a range such as ``h0-h7``, or a list of those, names and ranks."""


def select_hosts(
    chosen: Hosts | None, fabric: Fabric, among: IntArray, groups: Mapping[str, IntArray]
) -> IntArray:
    """The endpoints that ``chosen`` means. Counts and ranks refer to ``among``, which is the default."""
    if chosen is None:
        return among
    if isinstance(chosen, int):
        if chosen > among.size:
            raise ScenarioError(
                f"{chosen:,} are asked for, but there are {among.size:,}. Use that many or fewer."
            )
        return among[:chosen]
    parts = (chosen,) if isinstance(chosen, str) else chosen
    hosts = np.concatenate([_part(part, fabric, among, groups) for part in parts])
    distinct, counts = np.unique(hosts, return_counts=True)
    if distinct.size < hosts.size:
        twice = fabric.nodes.name(distinct[counts.argmax()])
        raise ScenarioError(
            f"{twice} is listed {counts.max()} times, so the {hosts.size} entries are only "
            f"{distinct.size} hosts. List each once."
        )
    return hosts


def select_groups(groups: Mapping[str, Hosts], fabric: Fabric) -> dict[str, IntArray]:
    """The endpoints of each group. One may name those before it."""
    everyone, named = np.arange(fabric.n_ranks), dict[str, IntArray]()
    for name, chosen in groups.items():
        with under("groups", name):
            named[name] = select_hosts(chosen, fabric, everyone, named)
    return named


def _part(part: int | str, fabric: Fabric, among: IntArray, groups: Mapping[str, IntArray]) -> IntArray:
    if isinstance(part, int):
        if not 0 <= part < among.size:
            raise ScenarioError(
                f"there is no rank {part} among {among.size:,} hosts. Use 0 to {among.size - 1}."
            )
        return among[part : part + 1]
    if part in groups:
        return groups[part]
    servers = fabric.servers
    known = servers.by_name if servers else {}
    names = [part] if part in known or fabric.nodes.get(part) >= 0 else _expanded(part, fabric)
    if servers and names[0] in known:
        if missing := [name for name in names if name not in known]:
            _check_not_left_over(missing[0], fabric)
            raise ScenarioError(
                f"there is no server {missing[0]!r}. They are {servers.name(0)} to "
                f"{servers.name(servers.count - 1)}."
            )
        return np.concatenate([known[name] for name in names])
    hosts = fabric.nodes.get_all(names)
    if (hosts < 0).any():
        _check_not_left_over(names[hosts.argmin()], fabric)
        raise ScenarioError(
            fabric.nodes.unknown(names[hosts.argmin()])
            + suggestion(part, [*groups, *known][:MOST_NAMES_SEARCHED])
        )
    if (hosts >= fabric.n_endpoints).any():
        raise ScenarioError(
            f"{names[hosts.argmax()]!r} is a switch. Name an endpoint, such as {fabric.nodes.name(0)}."
        )
    return hosts


def _check_not_left_over(name: str, fabric: Fabric) -> None:
    if (servers := fabric.servers) and (spare := servers.spare_by_host[name]):
        raise ScenarioError(
            f"{name!r} is no server: grouping the adapters into servers left over its {count(spare, 'adapter')}. "
            "Leave it out, or group them with 'server.nics' or 'server.mapping'."
        )


def _expanded(text: str, fabric: Fabric) -> list[str]:
    try:
        return expand(bracketed(text), fabric.n_endpoints) or [text]
    except TooLargeError:
        message = f"the range {text[:60]!r} holds more than the fabric's {fabric.n_endpoints:,} endpoints. Narrow it."
        raise ScenarioError(message) from None
