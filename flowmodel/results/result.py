"""What ``run`` and ``steady_state`` return."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, ClassVar

from flowmodel.notes import Noted
from flowmodel.problem.problem import Problem
from flowmodel.results.answer import Answer, Shown, as_text, notes_html
from flowmodel.results.run import Run
from flowmodel.results.summary.keys import RunSummary
from flowmodel.results.summary.text import run_text

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_array

SERIES = {"queues.csv": "queues", "rates.csv": "rates"}
"""The further outputs of a run that followed queues."""
ROWS_SHOWN = 8


def _tables() -> ModuleType:
    from flowmodel.results import tables  # imports pandas, which a summary alone does not need

    return tables


def _routes() -> ModuleType:
    from flowmodel.results import routes  # likewise

    return routes


@dataclass(frozen=True, eq=False, repr=False)
class Result(Answer[RunSummary]):
    """The outcome of one run. Tables are made when first asked for."""

    _run: Run = field(repr=False)
    _problem: Problem = field(repr=False)
    outputs: ClassVar = {
        "summary.json": "summary",
        **{f"{name}.csv": name for name in ("flows", "links", "operations")},
    }

    @property
    def makespan_s(self) -> float:
        """When the last task ended."""
        return self._run.makespan

    @property
    def makespan_range_s(self) -> tuple[float, float]:
        """The bounds that are meant to hold the real makespan four times in five."""
        low, high = self.summary["makespan_range_s"]
        return low, high

    @cached_property
    def flows(self) -> pd.DataFrame:
        """A row per transfer: ``id, src, dst, bytes, start_s, finish_s, operation``. Bytes are payload."""
        return _tables().flows_table(self._run)

    @cached_property
    def links(self) -> pd.DataFrame:
        """A row per direction of each working cable: ``a, b, capacity_gbps, bytes, utilization, index, tier``."""
        return _tables().links_table(self._run)

    @cached_property
    def operations(self) -> pd.DataFrame:
        """A row per run of each item: ``name, kind, start_s, finish_s``, and the figures of its kind."""
        return _tables().operations_table(self._run)

    @cached_property
    def queues(self) -> pd.DataFrame:
        """Where queues were followed, the busiest links' queues, marks and pauses over time."""
        return _tables().queues_table(self._run)

    @cached_property
    def rates(self) -> pd.DataFrame:
        """Where queues were followed, some flows' rates over time."""
        return _tables().rates_table(self._run)

    @cached_property
    def _shares(self) -> csr_array:
        return _routes().link_shares(self._problem, self._run.transfers)

    @cached_property
    def paths(self) -> pd.DataFrame:
        """A row per link of each transfer, as the run begins: ``transfer, id, src, dst, a, b, index, tier, share``."""
        return _routes().paths_table(self._run, self._shares)

    def path(self, transfer: int) -> list[str]:
        """The nodes from the sender to the receiver, for a row of ``flows`` that takes one path."""
        return _routes().node_path(self._run.fabric, self.flows, self._shares, transfer)

    def _written(self) -> dict[str, str]:
        return self.outputs | (SERIES if self._run.timeline.traces is not None else {})

    def answer(self) -> str:
        return run_text(self.summary)

    def __repr__(self) -> str:
        return str(self.summary)


@dataclass(frozen=True, eq=False)
class SteadyState(Shown):
    """The rates of a workload's transfers when all of them send at once, for ever."""

    flows: pd.DataFrame
    """``id, src, dst, rate_gbps, bottleneck, operation``. Rates are payload."""
    links: pd.DataFrame
    """``a, b, capacity_gbps, load_gbps, utilization, index, tier``."""
    summary: Noted
    """The assumptions and warnings."""

    def _repr_html_(self) -> str:
        tables = {
            "The slowest flows": self.flows.nsmallest(ROWS_SHOWN, "rate_gbps"),
            "The busiest links": self.links.nlargest(ROWS_SHOWN, "utilization"),
        }
        shown = "".join(f"<p><b>{title}</b></p>{rows.to_html(index=False)}" for title, rows in tables.items())
        return as_text(f"<p>{len(self.flows):,} flows, all sending at once.</p>{shown}") + notes_html(
            self.summary
        )
