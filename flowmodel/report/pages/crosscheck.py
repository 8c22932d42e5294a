"""The report of a cross-check."""

from functools import partial

from flowmodel.report.distributions import engines
from flowmodel.report.page import Block, Card, Page, Section, Text, plot, shown
from flowmodel.report.pages.parts import costs_of_run, parts_section
from flowmodel.report.pages.run import run_sections
from flowmodel.results.text import Row
from flowmodel.scenario.model import Scenario
from flowmodel.scenario.pipeline import run
from flowmodel.studies.crosscheck import compare
from flowmodel.studies.crosscheck.compare import AGAIN, Crosscheck, CrosscheckSummary
from flowmodel.units import format_time


def crosscheck_page(found: Crosscheck, scenario: Scenario) -> Page:
    """The sections on one run are the packet engine's or, if only a piece was checked, the default engine's."""
    summary, piece = found.summary, found.summary["piece"]
    scores = compare.scores(summary)
    engine = "auto" if piece else "packet"
    result = run(scenario, engine=engine)
    answer, *chance = compare.verdict(summary)
    reasons = [_piece(summary, piece)] if piece else []
    reasons += [*compare.how_auto_ran(summary), *chance]
    reasons.append(f"In the {engine} engine{' over the whole run' * bool(piece)}: {result.summary['limit']}")
    cards = [
        Card(
            f"{name} engine",
            format_time(scores[name]["makespan_s"]),
            "the reference" if name == "packet" else f"{scores[name]['per_flow_error']:.1%} off per flow",
        )
        for name in ("auto", "flow", "ode", "packet")
        if name in scores
    ]
    about = f"From here on, the whole run in the {engine} engine."
    return Page(
        "crosscheck",
        summary["name"],
        answer,
        reasons,
        [*cards, Card("Flows compared", f"{summary['flows']:,}")],
        [
            Section("Engines", _engines(found)),
            *run_sections(result, about),
            parts_section(costs_of_run(result)),
        ],
        summary["warnings"],
        summary["assumptions"],
        scenario,
    )


def _piece(summary: CrosscheckSummary, piece: Row) -> str:
    return (
        f"The whole run is too large ({summary['packets']:,} packets), so the figures are those of "
        f"{summary['flows']:,} flows around {', '.join(piece['links'])}, from {format_time(piece['from_s'])} "
        f"to {format_time(piece['to_s'])}."
    )


def _engines(found: Crosscheck) -> list[Block]:
    worst = [(name, flows) for name, flows in found.summary["worst_flows"].items() if flows]
    return [
        plot(partial(engines, found), "The same flows' completion times in each engine."),
        shown(compare.engines_table(found.summary), f"'{AGAIN}' differs from packet only by chance."),
        *map(Text, compare.refusals(found.summary)),
        *(shown(compare.worst_table(name, flows), f"Where {name} differs most.") for name, flows in worst),
    ]
