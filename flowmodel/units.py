"""Quantities with units. Inside flowmodel they are floats in bytes, seconds and bytes per second.

>>> Rate("400Gbps") / 1e9, Size("1GiB") == 2**30, Time("1.5 ms") * 1e3
(50.0, True, 1.5)
"""

import math
import re
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator
from pydantic_core import core_schema

from flowmodel.errors import ScenarioError

GBPS = 1e9 / 8
"""One gigabit per second, in bytes per second."""
MBPS = GBPS / 1000

_DECIMAL = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15}
_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_BYTES = {f"{prefix}B": Decimal(factor) for prefix, factor in (_DECIMAL | _BINARY).items()}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?"
_QUANTITY = re.compile(rf"\s*({_NUMBER})\s*(\S*)\s*")
_SPELT_PREFIXES = {"kilo": "k", "mega": "m", "giga": "g", "tera": "t", "pico": "p", "nano": "n", "micro": "u"}
_SPELT_PREFIXES |= {"milli": "m"}
_PREFIX = "((?i:[kmgt]i?|kilo|mega|giga|tera))?"
LONGEST_TEXT = 100


class Quantity(float):
    """A float in base units, parsed from text such as ``400Gbps``, that remembers how it was written."""

    units: ClassVar[dict[str, Decimal]]
    noun: ClassVar[str]
    example_unit: ClassVar[str]
    base_unit: ClassVar[str]
    common_units: ClassVar[str]
    spellings: ClassVar[dict[str, str]] = {}
    """Other ways to write a unit. The pattern's group is the prefix."""
    text: str

    def __new__(cls, given: object) -> Self:
        if isinstance(given, cls):
            return given
        text = str(given).strip()
        self = super().__new__(cls, cls._parse(text))
        self.text = text
        return self

    @classmethod
    def _parse(cls, text: str) -> float:
        match = _QUANTITY.fullmatch(text) if len(text) <= LONGEST_TEXT else None
        if not match:
            raise ScenarioError(
                f"{text[:LONGEST_TEXT]!r} is not a {cls.noun}. "
                f"Write a finite number and a unit, such as 100{cls.example_unit}."
            )
        number, unit = Decimal(match[1]), match[2]
        if number < 0:
            raise ScenarioError(f"{text!r} is negative. Write a {cls.noun} such as 100{cls.example_unit}.")
        if not unit and number == 0:
            return 0.0
        if unit not in cls.units:
            problem = f"has the unknown unit {unit!r}" if unit else "has no unit"
            meant = cls.unit_named(unit) if unit else "B" if cls is Size and number >= 1000 else None
            hint = f" Did you mean {match[1]}{meant}?" if meant else ""
            raise ScenarioError(f"the {cls.noun} {text!r} {problem}.{hint} Units include {cls.common_units}.")
        value = float(number * cls.units[unit])
        if value and not 1e-30 < value < 1e30:
            raise ScenarioError(f"{text!r} is out of range. Use 1e-30 to 1e30 {cls.base_unit}.")
        return value

    @classmethod
    def unit_named(cls, word: str) -> str | None:
        """The unit that a heading or a cell means by ``word``, if it can mean only one.

        >>> [Rate.unit_named(word) for word in ("gbps", "GBPS", "G", "GBps", "GB/S", "GB")]
        ['Gbps', 'Gbps', 'Gbps', 'GB/s', None, None]
        >>> [Size.unit_named(word) for word in ("mb", "Bytes", "kib", "Mb", "M")], Time.unit_named("usec")
        (['MB', 'B', 'KiB', None, None], 'us')
        """
        if word in cls.units:
            return word
        for pattern, unit in cls.spellings.items():
            if match := re.fullmatch(pattern, word):
                prefix = (match[1] or "").lower()
                prefix = _SPELT_PREFIXES.get(prefix, prefix)
                named = (prefix if unit == "s" else prefix.title()) + unit
                return named if named in cls.units else None
        return None

    @classmethod
    def of(cls, value: float) -> Self:
        """The quantity for a number that is already in base units."""
        return cls(f"{repr(float(value)).removesuffix('.0')}{cls.base_unit}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.text!r})"

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(
            cls, serialization=core_schema.plain_serializer_function_ser_schema(str)
        )

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        pattern = rf"^\s*{_NUMBER}\s*({'|'.join(cls.units)})\s*$"
        return {"anyOf": [{"type": "string", "pattern": pattern, "title": cls.noun}, {"const": 0}]}


class Size(Quantity):
    """Bytes. ``GB`` is 10^9 and ``GiB`` 2^30."""

    units = _BYTES
    spellings: ClassVar = {f"{_PREFIX}(?:B|(?i:bytes?))": "B", "([kmgt]i?)b": "B"}
    noun, example_unit, base_unit, common_units = "size", "MB", "B", "B, kB, MB, GB, KiB, MiB and GiB"


class Rate(Quantity):
    """Bytes per second. ``Gbps`` and ``Gb/s`` count bits, and ``GB/s`` bytes."""

    units = {f"{unit}/s": factor for unit, factor in _BYTES.items()} | {
        prefix + bits: Decimal(factor) / 8
        for prefix, factor in _DECIMAL.items()
        for bits in ("bps", "b/s", "bit/s")
    }
    spellings: ClassVar = {
        f"{_PREFIX}(?:Bps|B/s(?:ec)?|(?i:bytes?/s(?:ec)?))": "B/s",
        f"{_PREFIX}(?:bps|BPS|b/s(?:ec)?|(?i:bits?(?:/s|/sec|ps)))": "bps",
        "([MGTg])(?i:b?e|bit)?": "bps",
    }
    noun, example_unit, base_unit, common_units = "rate", "Gbps", "B/s", "Mbps, Gbps, Gb/s and GB/s"


class Time(Quantity):
    """Seconds."""

    units: ClassVar = {
        unit: Decimal(factor)
        for unit, factor in {
            **{"ps": "1e-12", "ns": "1e-9", "us": "1e-6", "\u00b5s": "1e-6", "\u03bcs": "1e-6", "ms": "1e-3"},
            **{"s": "1", "min": "60", "h": "3600", "d": "86400", "w": "604800", "y": "31557600"},
        }.items()
    }
    spellings: ClassVar = {"(?i)([pnum]|pico|nano|micro|milli)?s(?:ec(?:ond)?s?)?": "s"}
    noun, example_unit, base_unit, common_units = "time", "us", "s", "ns, us, ms, s, min, h and d"


class Length(Quantity):
    """Metres."""

    units: ClassVar = {"cm": Decimal("0.01"), "m": Decimal(1), "km": Decimal(1000)}
    noun, example_unit, base_unit, common_units = "length", "m", "m", "cm, m and km"

    @classmethod
    def unit_named(cls, word: str) -> str | None:
        """No two units of length differ only in case, so ``X_M`` is in metres."""
        return super().unit_named(re.sub("met(?:er|re)s?", "m", word.lower()))


def _positive(value: Quantity) -> Quantity:
    if value == 0:
        raise ScenarioError(f"{value.text!r} is zero. Write a {value.noun} such as 100{value.example_unit}.")
    return value


PositiveSize = Annotated[Size, AfterValidator(_positive)]
PositiveRate = Annotated[Rate, AfterValidator(_positive)]
PositiveTime = Annotated[Time, AfterValidator(_positive)]


def _scaled(value: float, steps: dict[str, float]) -> str:
    fits = (unit for unit, factor in steps.items() if abs(value) >= factor * 0.99995)
    unit = next(fits, list(steps)[-1])
    number = value / steps[unit]
    return f"{number:,.0f} {unit}" if math.isfinite(number) and number >= 1e4 else f"{number:.4g} {unit}"


def format_time(seconds: float) -> str:
    """A time for people to read, such as ``21.47 ms``."""
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}) if seconds else "0 s"


def long_time(seconds: float) -> str:
    """A time that may be hours or days.

    >>> [long_time(seconds) for seconds in (0, 90, 600, 9000, 400_000)]
    ['0 s', '90 s', '10 min', '2.5 h', '4.63 d']
    """
    for least, unit, size in ((2 * 86400, "d", 86400), (7200, "h", 3600), (120, "min", 60)):
        if seconds >= least:
            return f"{seconds / size:,.4g} {unit}"
    return format_time(seconds)


def format_size(n_bytes: float) -> str:
    """A size for people to read, such as ``1.5 GB``."""
    return _scaled(n_bytes, {"PB": 1e15, "TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1})


def format_rate(bytes_per_s: float) -> str:
    """A rate for people to read, such as ``400 Gb/s``."""
    return _scaled(bytes_per_s * 8, {"Tb/s": 1e12, "Gb/s": 1e9, "Mb/s": 1e6, "kb/s": 1e3, "b/s": 1})
