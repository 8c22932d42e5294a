"""A switch's settings as tables of SONiC's ``config_db.json``, to be merged over those that it ships with.

The tables and their fields follow sonic-buildimage's YANG models, and the names follow its templates.
"""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from flowmodel.errors import ScenarioError
from flowmodel.fabric.graph import Fabric
from flowmodel.formats.common.text import read_text
from flowmodel.mechanisms.link.pfc.headroom import GRAIN, SIGNAL_SPEED, cable_delay
from flowmodel.results.text import Row
from flowmodel.transport.ports import Ports
from flowmodel.transport.profiles import PROFILES, ProfileName, models
from flowmodel.units import GBPS, MBPS, format_rate

LOSSLESS = (3, 4)
"""The priorities, queues and priority groups that ``qos_config.j2`` makes lossless."""
XON, WIDE_PORT = 19_456, 8
"""Bytes, and the lanes at which a port needs twice that, and an MTU more (``buffer_headroom_mellanox.lua``)."""
LISTED_CABLES = (5, 40, 300)
"""Metres. The buffer manager binds a port to the profile named after its speed and one of these, and keeps a
profile of that name that is already there (sonic-swss, ``buffermgr.cpp``)."""
LEAST_THRESHOLD, MOST_THRESHOLD = -8, 7
"""The range of ``dynamic_th``, which is the logarithm of ``pfc_alpha``."""


class Port(NamedTuple):
    name: str
    speed: float
    lanes: int
    link: int
    """A link of the fabric that leaves by such a port."""


def read_ports(path: Path) -> list[Port]:
    """The ``PORT`` table of a switch's own ``config_db.json``."""
    text = read_text(path)
    try:
        table = json.loads(text)["PORT"]
        return [
            Port(name, float(port["speed"]) * MBPS, port.get("lanes", "").count(",") + 1, -1)
            for name, port in table.items()
        ]
    except (ValueError, KeyError, TypeError, AttributeError):
        message = f"{path.name} has no PORT table with a speed for each port. Give a switch's config_db.json."
        raise ScenarioError(message, "config_db") from None


def matched(own: list[Port], fabric: Fabric) -> list[Port]:
    """Those of a switch's ports whose speed the fabric has, each standing for the longest such cable."""
    network = fabric.network
    links = np.flatnonzero(network.alive & (network.tail >= network.n_endpoints))
    links = links[np.argsort(-network.delay[links], kind="stable")]
    speeds, first = np.unique(np.round(network.capacity[links] / MBPS), return_index=True)
    link_of = dict(zip(speeds.tolist(), links[first].tolist(), strict=True))
    found = [
        port._replace(link=link_of[mbps]) for port in own if (mbps := round(port.speed / MBPS)) in link_of
    ]
    if not found:
        tuned = " or ".join(format_rate(speed * MBPS) for speed in speeds)
        raise ScenarioError(
            f"none of its ports runs at {tuned}. Tune for the speed that they have.", "config_db"
        )
    return found


def usual_ports(fabric: Fabric, profile: ProfileName | None) -> dict[str, list[Port]]:
    """For each tier, its largest switch's ports as the real switch numbers them, with those towards the hosts first."""
    network, found = fabric.network, {}
    n_ports = np.bincount(network.tail, network.alive, network.n_nodes)
    n_ports[: network.n_endpoints] = 0
    for tier in np.unique(network.nodes.tier[n_ports > 0]):
        node = (n_ports * (network.nodes.tier == tier)).argmax()
        links = np.flatnonzero(network.alive & (network.tail == node))
        links = links[np.argsort(network.head[links], kind="stable")]
        speeds = network.capacity[links]
        real = list(PROFILES.values())[
            models(profile, speeds.max(keepdims=True), speeds.sum(keepdims=True)).which[0]
        ]
        step = max(real.lanes >> max(math.ceil(math.log2(links.size / real.cages)), 0), 1)
        found[network.nodes.tiers[tier]] = [
            Port(f"Ethernet{step * place}", speed, step if speed >= real.speed else 1, link)
            for place, (speed, link) in enumerate(zip(speeds.tolist(), links.tolist(), strict=True))
        ]
    return found


def sonic_config(own: list[Port], fabric: Fabric, ports: Ports, mtu: float) -> Row:
    """Marking is that of a port's link, and pausing that of the link back."""
    tables: dict[str, Row] = defaultdict(dict)
    metres = np.round(cable_delay(fabric) * SIGNAL_SPEED)
    for port in own:
        out, back = port.link, port.link ^ 1
        wred = f"ROCE_{port.speed / GBPS:g}G".replace(".", "_")
        tables["WRED_PROFILE"][wred] = {
            "ecn": "ecn_green",
            "wred_green_enable": "true",
            "green_min_threshold": f"{ports.kmin[out]:.0f}",
            "green_max_threshold": f"{ports.kmax[out]:.0f}",
            "green_drop_probability": f"{100 * (ports.pmax[out] if ports.kmin[out] < ports.kmax[out] else 1):.0f}",
        }
        tables["QUEUE"] |= {f"{port.name}|{queue}": {"wred_profile": wred} for queue in LOSSLESS}
        tables["PORT_QOS_MAP"][port.name] = {"pfc_enable": ",".join(map(str, LOSSLESS)) * ports.pfc.pauses}
        if not ports.pausing[back]:
            continue
        cable = next((length for length in LISTED_CABLES if length >= metres[back]), int(metres[back]))
        name, wide = f"pg_lossless_{port.speed / MBPS:.0f}_{cable}m_profile", port.lanes >= WIDE_PORT
        known = tables["BUFFER_PROFILE"].get(name, {})
        xon = max(XON * (1 + wide), int(known.get("xon", 0)))
        xoff = max(round(ports.headroom[back]), int(known.get("xoff", 0)))
        tables["BUFFER_PROFILE"][name] = {
            **{"pool": "ingress_lossless_pool", "xon": str(xon), "xoff": str(xoff)},
            "size": str(math.ceil((xon + xoff + mtu * (xon > XON)) / GRAIN) * GRAIN),
            "dynamic_th": str(threshold(ports, back, fabric.head[back])),
        }
        tables["BUFFER_PG"][f"{port.name}|{LOSSLESS[0]}-{LOSSLESS[-1]}"] = {"profile": name}
        tables["CABLE_LENGTH"].setdefault("AZURE", {})[port.name] = f"{cable}m"
    return dict(tables)


def threshold(ports: Ports, link: int, switch: int) -> int:
    """The shipped pool is dynamic, so a fixed ``xoff`` becomes the factor at which a lone port pauses there."""
    xoff = ports.pfc.thresholds.xoff
    alpha = ports.pfc_alpha[link] if ports.pfc.is_dynamic else xoff / max(ports.pool[switch] - xoff, 1)
    return min(max(round(math.log2(alpha)), LEAST_THRESHOLD), MOST_THRESHOLD)
