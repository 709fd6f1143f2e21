"""Opens model files."""

import os
from typing import Any

from ._files import container
from .anomaly import AnomalyDetector
from .autoencoder import Autoencoder, DenoisingAutoencoder
from .denoiser import ConvDenoiser
from .pca import PCA, LinearAutoencoder
from .supervised import DeepClassifier, DeepRegressor

_ESTIMATORS = (
    AnomalyDetector,
    Autoencoder,
    ConvDenoiser,
    DeepClassifier,
    DeepRegressor,
    DenoisingAutoencoder,
    LinearAutoencoder,
    PCA,
)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``save`` wrote. No code from the file runs.

    A model that was fitted with ``backend="cupy"`` comes back with ``backend="auto"``, so that it
    works without a GPU.

    Raises
    ------
    ValueError
        If the file is cut short, damaged, from a newer format, or its shapes disagree.
    """
    return container.load(path, {cls.__name__: cls for cls in _ESTIMATORS})
