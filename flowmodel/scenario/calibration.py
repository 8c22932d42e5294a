"""The parameters that a calibration has measured anew, as its file holds them."""

from typing import Annotated, Any

from pydantic import Field

from flowmodel.errors import ScenarioError, under
from flowmodel.parameters import Calibrated
from flowmodel.spec import Spec, clear_errors
from flowmodel.transport.software import Software


class _Entry(Spec):
    value: Annotated[float, Field(gt=1e-3, lt=1e3)]
    spread: Annotated[float, Field(ge=0, lt=10)]
    fitted_to: str
    subjects: tuple[str, ...] = ()


def calibrated_parameters(stored: dict[str, Any]) -> dict[str, Calibrated]:
    """A calibration's ``parameters``. One of an earlier release has none."""
    entries, found = stored.get("parameters", {}), {}
    if not isinstance(entries, dict):
        raise ScenarioError("give each parameter by its name.", "parameters")
    for name, entry in entries.items():
        with under("parameters", name), clear_errors():
            found[name] = Calibrated(**dict(_Entry.model_validate(entry)))
    return found


def parameters_of(software: Software) -> dict[str, Calibrated]:
    """Those of the file that ``software.path`` names, once the library has been resolved from it."""
    if software.path is None:
        return {}
    try:
        return calibrated_parameters(software.stored())
    except ScenarioError as error:
        raise ScenarioError(f"in {software.path.name}, {error}", "path") from None
