"""Add switches that are cabled like one that is there, moving cables where ports have run out."""

from itertools import product

from flowmodel.fabric.growth.recabling import NoRoomError, Recabling

_REMEDY = "If the switches have more ports than that, say so with 'growth.ports'."


def add_switches(site: Recabling, template: int, count: int = 1, spread: bool = False) -> list[int]:
    """New switches like ``template``, without endpoints.

    The switches below take new cables if they all have the ports, unless ``spread`` is set. Otherwise they
    move an even share of their present cables over.
    """
    tier = site.tier[template]
    below = site.neighbours(template, 1, tier - 1)
    copying = not spread and all(site.free[other] >= count * len(some) for other, some in below.items())
    added = [_new_switch(site, template) for _ in range(count)]
    for other, some in below.items():
        if copying:
            for new, cable in product(added, some):
                site.connect(other, new, site.type_of(cable))
        else:
            _share_out(site, other, added)
    return added


def _uplinks(site: Recabling, switch: int) -> dict[int, list[int]]:
    return site.neighbours(switch, site.tier[switch] + 1)


def _new_switch(site: Recabling, template: int) -> int:
    """A switch like the template, cabled upward and sideways."""
    above = _room_above(site, template)
    new = site.add_node(site.tier[template], site.ports[template])
    own = site.cables(new)
    for cable in [cable for some in above.values() for cable in some]:
        roomy = (other for other in above if site.free[other])
        upper = min(roomy, key=lambda at: (len(own[at]) - len(above[at]), -site.free[at]))
        site.connect(new, upper, site.type_of(cable))
    _cable_sideways(site, template, new)
    return new


def _room_above(site: Recabling, template: int) -> dict[int, list[int]]:
    """Switches with the ports for one more like the template, each with the cables to copy.

    They are the template's own, or those with as many more as keep its cables even, or those of a new pod.
    """
    above = _uplinks(site, template)
    needed = sum(map(len, above.values()))
    while (free := sum(site.free[other] for other in above)) < needed:
        even = next((n for n in range(len(above) + 1, needed + 1) if needed % n == 0), 0)
        if all(other in site.next_pod for other in above):
            above = {site.next_pod[other]: some for other, some in above.items()}
        elif even:
            add_switches(site, max(above), even - len(above), spread=True)
            above = _uplinks(site, template)
        elif all(_uplinks(site, other) for other in above):
            site.next_pod |= {other: _new_switch(site, other) for other in above}
        else:
            raise NoRoomError(
                f"another switch like {site.name(template)} needs {needed} of the ports above it, but those switches "
                f"have {free} free of {site.ports[max(above)]} each, and no parallel cables to spread. {_REMEDY}"
            )
    return above


def _cable_sideways(site: Recabling, template: int, new: int) -> None:
    """Among routers, use the free ports of the template's neighbours, and splice into cables for the rest."""
    tier, short = site.tier[template], 0
    for other, some in site.neighbours(template, tier, tier).items():
        for cable in some:
            if site.free[other]:
                site.connect(new, other, site.type_of(cable))
            else:
                short += 1
    if short < 2:
        return
    routers = [node for node in range(new) if site.tier[node] == tier]
    stride = max(len(routers) // (short // 2), 1)
    turns = (at for first in range(stride) for at in range(first, len(routers), stride))
    for a in (routers[(new + at) % len(routers)] for at in turns):
        joined = site.neighbours(new)
        partners = [b for b in site.neighbours(a, tier, tier) if b != new and b not in joined]
        if a not in joined and partners:
            b = partners[new % len(partners)]
            cable = site.cables(a)[b][-1]
            site.move(a, b, new)
            site.connect(new, b, site.type_of(cable))
            if (short := short - 2) < 2:
                return
    raise NoRoomError(
        f"no free port or cable is left to join another router like {site.name(template)}. {_REMEDY}"
    )


def _share_out(site: Recabling, switch: int, added: list[int]) -> None:
    """Move an even share of a switch's cables to a tier onto each of that tier's new switches."""
    tier = site.tier[added[0]]
    above = site.neighbours(switch, tier, tier)
    total = sum(map(len, above.values()))
    if total < len(above) + len(added):
        raise NoRoomError(
            f"{site.name(switch)} has {site.free[switch]} of {site.ports[switch]} ports free, and its {total} "
            f"cables to {len(above)} switches cannot be spread over {len(above) + len(added)}. {_REMEDY}"
        )
    for new in added * (total // (len(above) + len(added))):
        if not site.free[new]:
            raise NoRoomError(f"{site.name(new)} would need more than its {site.ports[new]} ports. {_REMEDY}")
        site.move(switch, max(above, key=lambda other: (len(above[other]), -site.free[other])), new)
