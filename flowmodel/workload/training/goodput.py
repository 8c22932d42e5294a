"""What a long run achieves, given how often cables and GPUs fail.

A failure of a GPU, or of an adapter's only cable, stops the job, which goes back to its last checkpoint. Any other
cable is routed round, and slows the job until it is mended. So is an adapter's, where the server has failover.
"""

import math
from contextlib import suppress

import numpy as np

from flowmodel.arrays import BoolArray, IntArray
from flowmodel.errors import ScenarioError, UnreachableError
from flowmodel.fabric.graph import Fabric
from flowmodel.notes import Note
from flowmodel.seeds import generator
from flowmodel.units import long_time
from flowmodel.workload.graph import Findings, Outcome, Without
from flowmodel.workload.plan import Plan
from flowmodel.workload.training.figures import Report
from flowmodel.workload.training.spec import Reliability

SAMPLES = 8
"""The runs with cables down, from which the mean speed is estimated."""
MOST_FAILURES_PER_TRY = 100
"""In the time that one checkpoint takes to reach. Past it, the share of useful time is below 1e-40."""


def useful_share(rate: float, interval: float, checkpoint: float, restart: float, wait: float) -> float:
    """The share of time that goes into work which is kept, under failures at this rate.

    It is Daly's expected time for one interval and its checkpoint, which is exact for failures at random
    times. They can strike the restart too, but not the ``wait`` before it.
    """
    if not rate:
        return interval / (interval + checkpoint)
    return interval / (
        math.exp(rate * restart) * (1 / rate + wait) * math.expm1(rate * (interval + checkpoint))
    )


def best_interval(rate: float, checkpoint: float) -> float:
    """The interval that makes ``useful_share`` largest."""
    from scipy.special import lambertw

    if rate * checkpoint < 1e-8:  # where Young's approximation is the more accurate in floating point
        return math.sqrt(2 * checkpoint / rate)
    return float(1 + lambertw(-math.exp(-1 - rate * checkpoint)).real) / rate


def cables_of(fabric: Fabric, gpus: IntArray) -> tuple[int, IntArray]:
    """How many cables the job cannot do without, and the cables whose loss may slow it."""
    network, servers = fabric.network, fabric.servers
    is_mine: BoolArray = np.zeros(network.n_nodes, bool)
    if servers:
        rails = servers.rail_of(gpus)[:, None] + np.arange(servers.stripes)
        is_mine[servers.nic_on(gpus[:, None], rails)] = True
    else:
        is_mine[gpus] = True
    is_alone = np.bincount(network.tail[network.alive], minlength=network.n_nodes) == 1
    is_leaf = is_alone & (np.arange(network.n_nodes) < network.n_endpoints)
    if servers and servers.spec.failover:
        is_leaf[servers.adapters] = False
    spare = network.alive & ~is_leaf[network.tail] & ~is_leaf[network.head]
    return int(np.count_nonzero(is_mine & is_leaf)), np.flatnonzero(spare[::2])


class Goodput:
    """Reads a long run's figures from one step, and from that step with cables down."""

    def __init__(self, given: Reliability, report: Report, plan: Plan) -> None:
        self.given, self.report, self.seed = given, report, plan.draft.seed
        gpus = report.step.parallel.ranks
        vital, self.cables = cables_of(plan.fabric, gpus)
        self.rate = vital / given.link_mtbf + (gpus.size / given.gpu_mtbf if given.gpu_mtbf else 0.0)
        """Stops per second."""
        one_try = given.checkpoint_interval + given.checkpoint_time + given.restart
        if self.rate * one_try > MOST_FAILURES_PER_TRY:
            raise ScenarioError(
                f"the job would stop every {long_time(1 / self.rate)}, and never reach a checkpoint. A mean time "
                "between failures is that of one cable or GPU, such as 50y. Raise it, or checkpoint more often.",
                "reliability",
            )
        plan.assume(
            f"{plan.job} stops when one of its {vital:,} adapters' cables{' or a GPU' * bool(given.gpu_mtbf)} fails, "
            f"{'takes a spare' if given.spares else 'waits for the repair (spares: false)'} and restarts in "
            f"{given.restart}; a checkpoint takes {given.checkpoint_time}. The other {self.cables.size:,} cables only "
            f"slow it, by the mean of {SAMPLES} runs.",
            code="interruptions",
        )

    def _speeds(self, outcome: Outcome, without: Without) -> tuple[float, int]:
        """The mean speed while cables fail and are mended, and how many of the samples cut the job apart."""
        from scipy.stats import binom

        down = binom(self.cables.size, self.given.repair / (self.given.link_mtbf + self.given.repair))
        if not (any_down := float(down.sf(0))):
            return 1.0, 0
        counts = down.isf(any_down * (np.arange(SAMPLES) + 0.5) / SAMPLES).astype(int)
        healthy, speeds = self.report.seconds(outcome), np.zeros(SAMPLES)
        for sample, count in enumerate(counts):
            gone = generator(self.seed, "goodput", sample).choice(self.cables, count, replace=False)
            with suppress(UnreachableError):
                speeds[sample] = healthy / self.report.seconds(without(gone))
        return 1 - any_down * (1 - float(speeds.mean())), int(np.count_nonzero(speeds == 0))

    def __call__(self, outcome: Outcome, without: Without) -> Findings:
        given, rate, name = self.given, self.rate, self.report.name
        wait = 0.0 if given.spares else float(given.repair)
        speed, cut_apart = self._speeds(outcome, without)
        share = useful_share(rate, given.checkpoint_interval, given.checkpoint_time, given.restart, wait)
        tokens_per_s = self.report.step.parallel.tokens / self.report.mean_seconds(outcome) * share * speed
        figures = {
            "goodput": share * speed,
            "useful_time": share,
            "speed_with_cables_down": speed,
            "cables_down": self.cables.size * given.repair / (given.link_mtbf + given.repair),
            "interruptions": given.duration * rate / (1 + rate * wait),
            "duration_s": float(given.duration),
            "tokens_per_s": tokens_per_s,
            "tokens": tokens_per_s * given.duration,
        }
        line = (
            f"{name}: goodput {figures['goodput']:.1%} over {long_time(given.duration)}, or {figures['tokens']:.3g} "
            f"tokens. {share:.1%} of the time is useful, after checkpoints and {figures['interruptions']:,.1f} stops; "
            f"with {figures['cables_down']:.3g} cables down on average, steps run at {speed:.1%} of their speed."
        )
        if rate and given.checkpoint_time:
            figures["best_interval_s"] = best = best_interval(rate, given.checkpoint_time)
            figures["best_goodput"] = speed * useful_share(
                rate, best, given.checkpoint_time, given.restart, wait
            )
            line += f" A checkpoint every {long_time(best)} would give {figures['best_goodput']:.1%}."
        warning = Note(
            "cut-apart",
            f"In {cut_apart} of {SAMPLES} samples the failed cables left two hosts with no path. {name} is taken to "
            "stand still for that share of the time, which is rough."
            " Add paths between the switches, or shorten the repairs.",
        )
        return Findings(figures, [line], [warning] * bool(cut_apart))
