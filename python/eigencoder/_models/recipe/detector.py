"""The rules of the anomaly detector."""

from typing import Any, NamedTuple

from ..._data.survey import Survey
from ..._parameters import CommonParameters
from ..parameters import AutoencoderParameters
from .choices import Choices

_TRIM_FRACTION = 0.15


class DetectorRecipe(NamedTuple):
    chosen: dict[str, Any]
    scale: str | None
    trim_fraction: float


def for_detector(
    given: CommonParameters, estimator: Any, survey: Survey, on_device: bool, gaps: bool
) -> DetectorRecipe:
    choose = Choices(given, on_device)
    choose("missing", "ignore" if gaps else "error")
    own = estimator.trim_fraction if isinstance(estimator, AutoencoderParameters) else 0
    trim = choose("trim_fraction", _TRIM_FRACTION if estimator is None else float(own))
    return DetectorRecipe(choose.made, choose.scale(survey), float(trim))
