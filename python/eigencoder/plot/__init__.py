"""Pictures of fitted models. Each function draws on ``ax``, or on new axes, and returns them."""

from ._charts import anomaly_scores, explanation, scree, training_curves
from ._maps import biplot, code_map
from ._pictures import denoising
from ._rows import filters, reconstructions

__all__ = [
    "anomaly_scores",
    "biplot",
    "code_map",
    "denoising",
    "explanation",
    "filters",
    "reconstructions",
    "scree",
    "training_curves",
]
