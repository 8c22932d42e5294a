"""The rules by which the flow engine shares bandwidth."""

from abc import abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple

from scipy.sparse import csr_array

from flowmodel.arrays import FloatArray, IntArray
from flowmodel.errors import ScenarioError
from flowmodel.notes import Note
from flowmodel.spec import Family, is_from_script


class Contest(NamedTuple):
    """The rows that are sending at one instant, over the columns that they use."""

    matrix: csr_array
    """The bytes that each column, a link or another resource, carries per byte of each row."""
    capacity: FloatArray
    """Each column's bytes per second."""
    weight: FloatArray
    """Each row's rate per unit of fair share: 1 for a flow."""
    left: FloatArray
    """The payload that each row has still to send."""
    rows: IntArray
    """Their numbers in the route matrix."""
    copies: FloatArray
    """The payload that each row delivers per byte of its own: 1 for a flow."""
    tc: IntArray
    """Each row's traffic class."""
    log_prices: FloatArray | None = None
    """The logarithm of each column's price at the run's last solve. A solver may start from it, and update it."""


class Objective(Family):
    """How the flow engine shares bandwidth."""

    assumptions: ClassVar[tuple[Note, ...]] = ()

    def model_post_init(self, context: Any) -> None:
        if is_from_script(type(self)) and not isinstance(self, Allocation):
            raise ScenarioError(
                f"{type(self).__name__} would never be asked for rates. Derive it from fm.Allocation."
            )


class MaxMin(Objective):
    """Weighted max-min fairness: no flow can gain except from one that has no more."""

    kind: Literal["max-min"] = "max-min"


class Allocation(Objective):
    """An objective that is solved afresh, outside the engine's kernel, whenever a transfer starts or ends."""

    exact_solves: ClassVar[int] = 200
    """``tolerance: auto`` stays exact for this many solves."""

    @abstractmethod
    def rates(self, contest: Contest) -> FloatArray:
        """Each row's rate in bytes per second: finite, 0 or more, and within every capacity."""
