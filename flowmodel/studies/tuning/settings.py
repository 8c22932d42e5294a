"""The settings that are searched, and their names in a scenario and on a ConnectX NIC.

The ladders span what the ns-3 reference cases cover, with thresholds and steps taken in proportion to the speed.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from flowmodel.fabric.graph import Fabric
from flowmodel.mechanisms.congestion import Dcqcn, PublishedDcqcn
from flowmodel.transport.ports import KMAX_OVER_KMIN, KMIN_PER_GBPS
from flowmodel.transport.switches import PortSettings
from flowmodel.units import GBPS, MBPS

LEAST_KMIN, LEAST_KMAX = 5000, 200_000
"""Bytes. These and the next are the least of the reference cases."""
LEAST_STEPS = (5, 50)
"""Mb/s: the additive step and the hyper step."""
ALPHA_OVER_NOTIFICATION = 1.1
"""The published variant's alpha must not decay between notifications: the paper has 55 us and 50 us."""


class Knobs(NamedTuple):
    """One point of the search. Thresholds grow with a port's speed, and steps with the NIC's."""

    kmin: float = 1
    """Times the default."""
    kmax: float = 4
    """Times ``kmin``."""
    pmax: float = 0.2
    increase_us: float = 300
    decrease_us: float = 4
    """In the published variant, the least time between notifications."""
    alpha_us: float = 1
    steps: float = 1
    """Times the default additive and hyper steps."""
    floor: float = 1
    """Times the default least rate."""
    clamp: float = 0
    sets_switches: bool = True
    """If not, the thresholds stay as they are."""
    sets_nic: bool = True
    """If not, the NICs do."""

    def effective(self) -> "Knobs":
        """With the knobs that are not applied at their defaults, so that settings that act alike are equal."""
        used = {key: self.sets_switches if key in AT_SWITCHES else self.sets_nic for key in LADDERS["dcqcn"]}
        return self._replace(**{key: getattr(Knobs(), key) for key in used if not used[key]})

    def is_in_range(self, speed: float) -> bool:
        """Whether Kmax is, on ports of the NICs' speed. The ladders see to the rest."""
        least = min(LEAST_KMAX, Knobs().thresholds(speed)[1])
        return self.kmin * self.kmax <= KMAX_OVER_KMIN and self.thresholds(speed)[1] >= least

    def thresholds(self, speed: float) -> tuple[int, int]:
        """Kmin and Kmax for a port of this speed, in bytes, as whole kB."""
        kmin = max(round(self.kmin * KMIN_PER_GBPS * speed / GBPS / 1000) * 1000, LEAST_KMIN)
        return kmin, round(kmin * self.kmax)

    def port(self, speed: float) -> dict[str, Any]:
        kmin, kmax = self.thresholds(speed)
        return {
            "speed": f"{speed / GBPS:.9g}Gbps",
            "kmin": f"{kmin // 1000}kB",
            "kmax": f"{kmax // 1000}kB",
            "pmax": self.pmax,
        }

    def control(self, given: Dcqcn | PublishedDcqcn, nic: float) -> Dcqcn | PublishedDcqcn:
        """``given`` with these timers and steps. A NIC takes whole microseconds and Mb/s."""
        additive, hyper, floor = (rate[0] / MBPS for rate in Dcqcn().steps(np.array([nic])))
        keys: dict[str, Any] = given.to_data() | {
            "increase_interval": f"{self.increase_us:g}us",
            "additive_step": f"{max(round(additive * self.steps), LEAST_STEPS[0])}Mbps",
        }
        if isinstance(given, PublishedDcqcn):
            keys["notification_interval"] = f"{self.decrease_us:g}us"
            keys["alpha_interval"] = f"{math.ceil(round(ALPHA_OVER_NOTIFICATION * self.decrease_us, 6))}us"
        else:
            keys["decrease_interval"] = f"{self.decrease_us:g}us"
            keys["alpha_interval"] = f"{self.alpha_us:g}us"
            keys["hyper_step"] = f"{max(round(hyper * self.steps), LEAST_STEPS[1])}Mbps"
            keys["min_rate"] = f"{max(round(floor * self.floor), 1)}Mbps"
            keys["clamp_target"] = bool(self.clamp)
        return type(given)(**keys)


AT_SWITCHES: dict[str, tuple[float, ...]] = {
    "kmin": (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1),
    "kmax": (2, 4, 8, 16),
    "pmax": (0.01, 0.05, 0.1, 0.2),
}
_TIMERS: dict[str, tuple[float, ...]] = {
    "increase_us": (55, 75, 100, 150, 200, 300),
    "decrease_us": (4, 10, 25, 50),
}
LADDERS = {
    "dcqcn": AT_SWITCHES
    | _TIMERS
    | {
        "alpha_us": (1, 2, 4, 8, 16, 55),
        "steps": (1 / 16, 1 / 4, 1 / 2, 1),
        "floor": (0.1, 0.3, 1),
        "clamp": (0, 1),
    },
    "dcqcn-published": AT_SWITCHES | _TIMERS | {"steps": (1 / 2, 1, 2, 4, 5)},
}
"""The values that each knob may take, by variant."""
STARTS = {
    "dcqcn": (
        Knobs(kmin=1 / 4, increase_us=150, alpha_us=4),
        Knobs(kmin=1 / 8, kmax=2, pmax=0.1, increase_us=75, alpha_us=4),
        Knobs(kmin=1 / 2, increase_us=55, alpha_us=4, clamp=1),
        Knobs(kmin=1 / 2),
        Knobs(),
    ),
    "dcqcn-published": (
        Knobs(kmin=1 / 2, increase_us=55, decrease_us=25, steps=5),
        Knobs(kmin=1, increase_us=55, decrease_us=50, steps=5),
    ),
}
"""Where the search begins, beside the present settings and random points. A target that every cut lowers avoids
bursts but needs a quick timer, so good settings lie in two regions that no single step joins."""


def variant_of(control: object) -> str:
    """The rules that a control follows, whatever its settings."""
    return "dcqcn-published" if isinstance(control, PublishedDcqcn) else "dcqcn"


def nearest_knobs(
    control: Dcqcn | PublishedDcqcn, thresholds: tuple[float, float, float], nic: float
) -> Knobs:
    """The rungs nearest to these settings. The thresholds themselves stay as they are."""
    own, usual = (each.steps(np.array([nic])) for each in (control, Dcqcn()))
    kmin, kmax, pmax = thresholds
    values = {
        **{"kmin": kmin / Knobs().thresholds(nic)[0], "kmax": kmax / max(kmin, 1), "pmax": pmax},
        **{"increase_us": control.increase_interval * 1e6, "alpha_us": control.alpha_interval * 1e6},
        **{"steps": own.additive[0] / usual.additive[0], "floor": own.floor[0] / usual.floor[0]},
        "decrease_us": getattr(control, "decrease_interval", control.notification_interval) * 1e6,
        "clamp": getattr(control, "clamp_target", 0),
    }
    rungs = {
        key: ladder[np.abs(np.subtract(ladder, values[key])).argmin()]
        for key, ladder in LADDERS[variant_of(control)].items()
    }
    return Knobs(sets_switches=False)._replace(**rungs)


def port_entries(knobs: Knobs, speeds: list[float], given: tuple[PortSettings, ...]) -> list[dict[str, Any]]:
    """``switches.ports`` with these thresholds, and with whatever else the scenario's entries say."""
    entries = {speed: knobs.port(speed) for speed in speeds if knobs.sets_switches}
    others = []
    for entry in given:
        same = [speed for speed in entries if entry.speed and abs(entry.speed - speed) <= 1e-6 * speed]
        if same:
            entries[same[0]] = {**entry.to_data(), **entries[same[0]]}
        else:
            others.append(entry.to_data())
    return [*others, *entries.values()]


def port_kinds(fabric: Fabric) -> list[tuple[str, float, int]]:
    """Each tier of switches with each speed of its ports, and a link that leaves by such a port."""
    network = fabric.network
    links = np.flatnonzero(network.alive & (network.tail >= network.n_endpoints))
    keys = np.column_stack([network.nodes.tier[network.tail[links]], network.capacity[links]])
    pairs, first = np.unique(keys, axis=0, return_index=True)
    return [
        (network.nodes.tiers[int(tier)], speed, link)
        for (tier, speed), link in zip(pairs.tolist(), links[first].tolist(), strict=True)
    ]


def nic_names(control: Dcqcn | PublishedDcqcn, nic: float) -> dict[str, int]:
    """What was searched, under the names of MLNX_OFED's ``ecn/roce_rp`` and ``ecn/roce_np`` files, in us and Mb/s."""
    additive, hyper, floor = (max(round(rate[0] / MBPS), 1) for rate in control.steps(np.array([nic])))
    names = {
        "rpg_time_reset": round(control.increase_interval * 1e6),
        "dce_tcp_rtt": round(control.alpha_interval * 1e6),
        "rpg_ai_rate": additive,
    }
    if isinstance(control, PublishedDcqcn):
        return names | {"min_time_between_cnps": round(control.notification_interval * 1e6)}
    return names | {
        **{"rpg_hai_rate": hyper, "rpg_min_rate": floor, "clamp_tgt_rate": int(control.clamp_target)},
        "rate_reduce_monitor_period": round(control.decrease_interval * 1e6),
    }
