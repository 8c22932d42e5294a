"""Which GPUs serve which phase, in what replicas."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from flowmodel.arrays import IntArray, divisors
from flowmodel.errors import ScenarioError, under
from flowmodel.fabric.graph import Fabric
from flowmodel.spec import Count, Spec
from flowmodel.wording import count, nearest, nearest_multiples
from flowmodel.workload.hosts import Hosts, select_hosts
from flowmodel.workload.inference.compute import Work
from flowmodel.workload.placement import are_whole_domains, domain_of, fill, spare_note, take
from flowmodel.workload.plan import Plan

DEFAULT_MOST_EP = 64
WEIGHTS_SHARE = 0.6
"""The most of a GPU's memory that the default ``tp`` fills with weights, to leave room for the cache."""


class Pool(Spec):
    """The GPUs of one phase, or of both. They form replicas of ``ep`` GPUs, or of ``tp`` if ``ep`` is 1."""

    hosts: Hosts | None = None
    """A count of free GPUs, or a choice of hosts. By default, what another pool leaves, or else an equal part."""
    tp: Count | None = None
    """The GPUs of a worker, which share each of its requests; by default the fewest that hold the weights."""
    ep: Count | None = None
    """The GPUs over which the experts are spread, a multiple of ``tp``; by default as many as can, up to 64."""
    batch: Annotated[Count, Field(le=10**7)] | None = None
    """The most that a worker takes in one step: 8,192 tokens in prefill, and 256 requests in decode or in
    a shared pool. A prompt that does not fit is cut into chunks."""


class Replicas(NamedTuple):
    """A pool as it is laid out."""

    gpus: IntArray
    """Replicas by workers by the GPUs of each."""
    work: Work

    @property
    def n_workers(self) -> int:
        """In the whole pool."""
        return int(self.gpus[:, :, 0].size)

    def __str__(self) -> str:
        return f"{count(len(self.gpus), 'replica')} with tp {self.work.tp} and ep {self.work.ep}"


def lay_out(
    plan: Plan, pools: Mapping[str, Pool], work_on: Callable[[IntArray], Work]
) -> dict[str, Replicas]:
    """The pools, by name. Named hosts are taken first, then counts from those that are left, and then the rest.

    ``work_on`` gives the work on some GPUs, for any ``tp`` and ``ep``.
    """
    fabric, left = plan.fabric, plan.hosts
    laid: dict[str, Replicas] = {}
    taken = left[:0]
    for name in sorted(
        pools, key=lambda name: (pools[name].hosts is None, isinstance(pools[name].hosts, int))
    ):
        pool = pools[name]
        among = plan.hosts if isinstance(pool.hosts, str | tuple) else left
        if not among.size:
            raise ScenarioError("no host is left for this pool. Give the other fewer, or add hosts.", name)
        with under(name, "hosts"):
            hosts = select_hosts(pool.hosts, fabric, among, plan.draft.groups)
            if (both := hosts[np.isin(hosts, taken)]).size:
                raise ScenarioError(
                    f"{both.size:,} hosts, such as {fabric.nodes.name(both[0])}, are in both pools. "
                    "Give each pool its own."
                )
        if pool.hosts is None and not laid and len(pools) > 1:
            hosts = _half(fabric, hosts)
        work = work_on(hosts)
        with under(name):
            (gpus, work), taken = _replicas(plan, name, pool, hosts, among, work)
        plan.runs_on(gpus.ravel(), apart=True)
        laid[name] = Replicas(gpus, replace(work, roofline=work_on(gpus.ravel()).roofline))
        left = left[~np.isin(left, taken)]
    return laid


def _half(fabric: Fabric, hosts: IntArray) -> IntArray:
    """The first half of the servers, or of the GPUs if there is one server."""
    home = domain_of(fabric, hosts)
    homes = np.unique(home)
    return hosts[home < homes[homes.size // 2]] if homes.size > 1 else hosts[: max(hosts.size // 2, 1)]


def _replicas(
    plan: Plan, name: str, pool: Pool, hosts: IntArray, among: IntArray, work: Work
) -> tuple[Replicas, IntArray]:
    """The pool, and the GPUs that it is given, spares included."""
    fabric = plan.fabric
    is_free = pool.hosts is None or (not isinstance(pool.hosts, int) and are_whole_domains(fabric, hosts))
    work = _shaped(
        pool, hosts.size, work, lambda ep: not is_free or fill(fabric, hosts, [ep]).size == hosts.size
    )
    spans = (work.n_gpus, work.tp)
    if isinstance(pool.hosts, int):
        hosts = take(fabric, among, hosts.size, spans, plan.claims)
    used = fill(fabric, hosts, spans, work.n_gpus) if is_free else hosts
    if used.size < hosts.size:
        plan.assume(spare_note(f"{plan.name}'s {name} pool", used.size, hosts.size))
    return _checked(plan, pool, used, work), hosts


def _checked(plan: Plan, pool: Pool, hosts: IntArray, work: Work) -> Replicas:
    model, tp, ep, size = work.model, work.tp, work.ep, work.n_gpus
    if model.heads % tp:
        near = nearest(tp, divisors(model.heads))
        raise ScenarioError(f"{tp} GPUs cannot share the model's {model.heads} heads. Use {near}.", "tp")
    if ep > max(model.experts, 1):
        raise ScenarioError(
            f"the model has {model.experts} experts to spread over {ep} GPUs. Use at most {model.experts or 1}.",
            "ep",
        )
    if ep > 1 and ep % tp:
        near = nearest_multiples(ep, tp)
        raise ScenarioError(f"{ep} GPUs are not whole workers with tp {tp}. Use {near}.", "ep")
    if hosts.size < size or (hosts.size % size and pool.hosts is not None):
        near = nearest_multiples(hosts.size, size)
        raise ScenarioError(
            f"{hosts.size:,} GPUs are not whole replicas of {size:,} (tp {tp}, ep {ep}). Use {near} GPUs, "
            f"or replicas of {nearest(size, divisors(hosts.size))}."
        )
    if spare := hosts.size % size:
        plan.assume(f"Replicas of {size:,} leave {count(spare, 'GPU')} idle.", code="idle-gpus")
    return Replicas(hosts[: hosts.size - spare].reshape(-1, size // tp, tp), work)


def _shaped(pool: Pool, n_gpus: int, work: Work, tiles: Callable[[int], bool]) -> Work:
    """With the pool's ``tp`` and ``ep``, or their defaults. ``tiles`` tells the sizes that leave no GPU spare."""
    model, most = work.model, min(n_gpus, pool.ep if pool.ep and pool.ep > 1 else n_gpus)
    powers = [2**power for power in range(most.bit_length()) if model.heads % 2**power == 0]
    for tp in [pool.tp] if pool.tp else powers:
        spreads = [ep for ep in range(tp, min(model.experts, DEFAULT_MOST_EP) + 1, tp) if n_gpus % ep == 0]
        ep = pool.ep or next(filter(tiles, reversed(spreads)), max(spreads, default=1))
        shaped = replace(work, tp=tp, ep=ep)
        if shaped.weights <= WEIGHTS_SHARE * work.device.memory:
            break
    return shaped
