"""A checkpoint, written to storage over the same fabric."""

from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from flowmodel.errors import ScenarioError
from flowmodel.units import PositiveSize, format_rate, format_size, format_time
from flowmodel.wording import count
from flowmodel.workload.graph import Findings, Outcome
from flowmodel.workload.hosts import Hosts
from flowmodel.workload.item import Item
from flowmodel.workload.plan import Plan
from flowmodel.workload.training.accelerator import BYTES
from flowmodel.workload.training.transformer import Transformer
from flowmodel.workload.training.work import ADAM_BYTES, MASTER_BYTES

BYTES_PER_PARAMETER = BYTES["bf16"] + MASTER_BYTES + ADAM_BYTES


class Checkpoint(Item):
    """Each rank writes an equal shard, and each storage host takes an equal part. Give ``model`` or ``size``."""

    kind: Literal["checkpoint"] = "checkpoint"
    storage: Hosts
    """The hosts that store it, such as h60-h63. They write as fast as their links deliver."""
    model: Transformer | None = None
    """The model whose weights and optimizer state are written: 14 bytes for each parameter."""
    size: PositiveSize | None = None
    """The whole checkpoint."""
    ranks: Hosts | None = None
    """The writers, as the first so many or a choice of hosts; all but the storage by default."""

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if (self.model is None) == (self.size is None):
            raise ScenarioError("give either 'model', such as llama3-70b, or 'size', such as 1TB.")
        return self

    def emit(self, plan: Plan) -> None:
        storage, writers = plan.select(self.storage, "storage"), plan.select(self.ranks, "ranks")
        stores = np.isin(writers, storage)
        if stores.all() or (stores.any() and self.ranks is not None):
            name = plan.fabric.nodes.name(writers[stores.argmax()])
            raise ScenarioError(f"{name} would write to itself. Choose hosts that are not ranks.", "storage")
        writers = writers[~stores]
        if self.model:
            plan.assume(*self.model.idle_keys(plan.job))
            idle = ("context", "top_k", "servers_per_token")
            plan.assume(*self.model.unused(*idle, because="only the parameters are written", item=plan.job))
        size = float(self.model.parameters * BYTES_PER_PARAMETER if self.model else self.size or 0)
        # The file is cut wherever a writer's shard or a storage host's part ends.
        whole = writers.size * storage.size
        cuts = np.union1d(np.arange(0, whole + 1, storage.size), np.arange(0, whole + 1, writers.size))
        flows = plan.flows(
            writers[cuts[:-1] // storage.size],
            storage[cuts[:-1] // writers.size],
            np.diff(cuts) * size / whole,
        )
        name, is_printed = plan.name, plan.is_first_run

        def report(outcome: Outcome) -> Findings:
            seconds = float(outcome.finish[flows].max() - outcome.start[flows].min())
            line = (
                f"{name}: {writers.size:,} ranks wrote {format_size(size)} to {count(storage.size, 'storage host')} "
                f"in {format_time(seconds)}, at {format_rate(size / seconds)}."
            )
            return Findings({"size_bytes": size, "write_time_s": seconds}, [line] * is_printed)

        plan.report = report
