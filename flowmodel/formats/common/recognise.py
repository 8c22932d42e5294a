"""Refuse a file or a key that plainly belongs to another format, and name the right one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from flowmodel.errors import ScenarioError, TooLargeError
from flowmodel.formats.common.text import place, read_text
from flowmodel.spec import Spec

FABRIC, FLOWS = "the fabric {kind: file}", "a workload item {kind: flows}"
_CHARACTERS_SEARCHED = 200_000
_SIZE_HEADING = r".*(bytes|size|volume)"
"""Both kinds of list may call their ends src and dst, but only flows have a size."""
_LLDP = r"\bsh(ow)? (interface )?lldp|via: LLDP|^device id local|\b(neighbou?r|remote).?(port|int)"
_SIGNS = [
    (r'^(Switch|Ca) \d+ "[SH]-|^(SW|CA) \d+ \d+ 0x', "ibnetdiscover output", FABRIC, "ibnetdiscover"),
    (r"^(Switch|Block)Name ?=", "a Slurm topology.conf", FABRIC, "slurm"),
    (r"^- ?topology ?:", "a Slurm topology.yaml", FABRIC, "slurm"),
    (r"\] ==\(.*\)==>", "iblinkinfo output", FABRIC, "iblinkinfo"),
    (r"\btermination.a\b|\bside.a.device\b", "a NetBox list of cables", FABRIC, "netbox"),
    (_LLDP, "a table of LLDP neighbours", FABRIC, "lldp"),
    (r"^Podsize \d", "an htsim topology", FABRIC, "htsim"),
    (r"^Connections \d", "an htsim connection matrix", FLOWS, "htsim"),
    (r"^num_ranks \d", "a GOAL schedule", FLOWS, "goal"),
    (r"\A(\d+ ){5}[a-z]\w*$", "a SimAI topology", FABRIC, "simai"),
    (r"\A\d+ \d+ \d+$", "an ns-3 topology", FABRIC, "ns3"),
    (r"\A\d+\n(\d+ ){4,5}[\d.]+$", "an ns-3 flow file", FLOWS, "ns3"),
    (rf"\Aa ?[,;] ?b\b(?!{_SIZE_HEADING})", "a CSV link list", FABRIC, "csv"),
    (rf"\A(id ?[,;] ?)?src ?[,;] ?dst\b{_SIZE_HEADING}", "a CSV flow list", FLOWS, "csv"),
]


@contextmanager
def naming_the_format(path: Path, role: str, named: str) -> Iterator[None]:
    """If reading fails inside, and the file is plainly something else, say that instead."""
    try:
        yield
    except TooLargeError:
        raise
    except ScenarioError:
        start = _start(path)
        for sign, noun, its_role, its_format in _SIGNS:
            if re.search(sign, start, re.I | re.M):
                if (its_role, its_format) == (role, named):
                    break
                if named == "csv" and sign is _LLDP and re.search(r"[,;|]h\d+\b|^h\d+[,;| ]", start, re.M):
                    break  # a link list may have such headings too
                remedy = "Set" if its_role == role else f"Give it to {its_role}, with"
                message = f"this is {noun}, but it was read as {named!r}. {remedy} 'format: {its_format}'."
                raise ScenarioError(message, place=place(path)) from None
        raise


def check_keys_suit(spec: Spec, named: str, formats_of_key: Mapping[str, Sequence[str]]) -> None:
    """Refuse a key that only other formats than the one ``named`` have."""
    for key, formats in formats_of_key.items():
        if getattr(spec, key) is not None and named not in formats:
            raise ScenarioError(
                f"this key is for 'format: {' or '.join(formats)}', not {named}. Remove it.", key
            )


def _start(path: Path) -> str:
    try:
        text = read_text(path)[:_CHARACTERS_SEARCHED]
    except ScenarioError:
        return ""
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.split("\n"))))
