"""Recognise the output of flowmodel 0.1, which kept no record of what it wrote."""

import re
from pathlib import Path

_PARTS = {"parts.csv": "^part,kind,medium,quantity,usd,watts,estimate"}
_DESIGNS = "^design,family,tiers,radix,planes,"
_EXPORT = {
    "read-back.yaml": "^# Reads the exported topology and traffic, with the model",
    "not-expressed.txt": "^(- |$)",
    "paths.txt": r"^\S+ \S+",
    "point.yaml": r"\bfabric:",
    "topology.topo": r"^Nodes \d+\nTiers",
    "traffic.cm": r"^Nodes \d+\nConnections",
    "run.sh": "^#!/bin/sh\n# Set HTSIM",
    "topology.txt": r"^\d+ \d+ \d+",
    "flows.txt": r"^\d+\n",
    "trace.txt": "^0\n$",
    "config.txt": "^TOPOLOGY_FILE topology.txt\n",
    "SimAI.conf": "^FLOW_FILE flows.txt\n",
    "workload.txt": "^HYBRID_TRANSFORMER_FWD_IN_BCKWD ",
}
_FOLDERS = [
    {
        "summary.json": '\n  "critical_path_s": ',
        "flows.csv": "^id,src,dst,bytes,start_s,finish_s,operation",
        "links.csv": "^a,b,capacity_gbps,bytes,utilization,",
        "operations.csv": "^name,kind,start_s,finish_s",
        "queues.csv": "^time_s,a,b,index,queue_bytes,",
        "rates.csv": "^time_s,id,src,dst,operation,gbps",
    },
    {"cost.json": '\n  "cost_per_endpoint_usd": ', **_PARTS},
    {
        "growth.json": '\n  "servers_on_free_ports": ',
        "ports.csv": "^switch,tier,ports,free_before,",
        "cables.csv": "^action,a,b,length_m,",
        **_PARTS,
    },
    {"pfc.json": '\n  "deadlock_cycles": ', "ports.csv": "^switch,peer,index,gbps,"},
    {"failures.json": '\n  "baseline": ', "samples.csv": "^sample,.*outcome"},
    {"crosscheck.json": '\n  "worst_flows": ', "completion.csv": "^id,src,dst,bytes,operation,"},
    {"results.csv": "^.*error,warnings,point\n", "spread.csv": "^.*seeds,failed,mean_"},
    {
        "design.json": '\n  "best_time_s": ',
        "designs.csv": _DESIGNS,
        "front.csv": _DESIGNS,
        "winner.yaml": "^name: ",
    },
    _EXPORT,
]
"""What the files of each command have in them. The first is the lead."""
_LONE = r'<footer>Made by flowmodel |^\{"traceEvents":\[\{"ph":"M"|^size_bytes,time_us,.*,limit\n|\n  "median_error": '
"""A report, a trace, a table of sizes or a calibration."""
READ_BYTES = 2**24
TOGETHER_S = 2.0
"""A file that was modified this long after the others came into place has been edited."""


def released_files(lead: Path) -> dict[Path, bool]:
    """The files that were written with ``lead``, and whether each seems to be as it was."""
    marks = next((marks for marks in _FOLDERS if lead.name == next(iter(marks))), None)
    if marks is None:
        return {lead: True} if _has(lead, _LONE) else {}
    homes = [lead.parent, *(lead.parent.glob("[0-9]*/") if marks is _EXPORT else ())]
    found = {
        home / name: (home / name).stat()
        for home in homes
        if _has(home / lead.name, marks[lead.name])
        for name, mark in marks.items()
        if _has(home / name, mark)
    }
    placed = min((about.st_ctime for about in found.values()), default=0.0)
    return {path: about.st_mtime <= placed + TOGETHER_S for path, about in found.items()}


def _has(path: Path, mark: str) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return bool(re.search(mark, file.read(READ_BYTES)))
