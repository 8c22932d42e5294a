"""What a scenario says of growth."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from flowmodel.errors import ScenarioError
from flowmodel.spec import Count, OneOrMany, Positive, Spec
from flowmodel.units import PositiveRate, PositiveTime

MOST_SERVERS = 100_000
MOST_SWITCHES = 4096
_KEYS_OF = {"servers": {"to"}, "switches": {"like", "tier"}, "cable": {"count", "speed"}}


class Addition(Spec):
    """One step of growth. Give ``servers``, ``switches`` or ``cable``."""

    servers: Annotated[int, Field(ge=0, le=MOST_SERVERS, strict=True)] | None = None
    """Servers cabled like the last one; without a ``server``, endpoints. They take free ports on the right
    rails and planes, and then new leaves, with new switches above those if need be."""
    to: OneOrMany[str] | None = None
    """The only switches that they may plug into."""
    switches: Annotated[int, Field(ge=0, le=MOST_SWITCHES, strict=True)] | None = None
    """Switches, named after their tier."""
    like: str | None = None
    """The switch whose cabling they copy, or a tier for its last switch."""
    tier: str | None = None
    """Instead of ``like``: their tier. Later steps then cable them."""
    cable: tuple[str, str] | None = None
    """The two ends of a new cable."""
    count: Annotated[Count, Field(le=MOST_SWITCHES)] = 1
    """How many such cables."""
    speed: PositiveRate | None = None
    """Their rate; by default that of the slower end's fastest cable."""

    @model_validator(mode="after")
    def _one_thing(self) -> Self:
        given = self.one_of(*_KEYS_OF)
        for owner, keys in _KEYS_OF.items():
            for key in self.changed(*sorted(keys)) if owner != given else ():
                raise ScenarioError(f"this key goes with {owner!r}, not {given!r}. Remove it.", key)
        if self.switches is not None and (self.like is None) == (self.tier is None):
            raise ScenarioError(
                "give 'like', such as like: spine0, or else 'tier' for switches with no cables yet."
            )
        return self


class Target(Spec):
    """What must still hold as servers are added. ``flowmodel grow`` finds how many fit."""

    makespan: PositiveTime | None = None
    """The longest that the workload may take."""
    slowdown: Positive | None = None
    """The most that its time may be, over its time before any growth."""
    oversubscription: Positive | None = None
    """The most that any leaf's rate to its endpoints may be, over its rate to other switches."""

    @model_validator(mode="after")
    def _something(self) -> Self:
        if not (self.makespan or self.slowdown or self.oversubscription):
            raise ScenarioError("there is no target. Give makespan, slowdown or oversubscription.")
        return self


class Growth(Spec):
    """Additions to the fabric. Every command sees the grown one, and ``flowmodel grow`` compares the two."""

    add: OneOrMany[Addition] = ()
    """The steps, in order."""
    ports: Count | dict[str, Count] | None = None
    """The ports on every switch, or on some by tier or name. By default, the fabric's radix or what its file
    says; failing that, the fullest switch of each tier is taken to be full."""
    demand: Annotated[Positive, Field(le=1000)] | None = None
    """The factor by which the workload's demands in Gb/s will grow. ``flowmodel grow`` finds the cheapest
    cables for it."""
    target: Target | None = None
    """What must still hold as yet more servers are added."""
