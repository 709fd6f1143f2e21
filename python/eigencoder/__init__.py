"""Autoencoders, denoising, layer-wise pretraining and PCA on a C++ core."""

import importlib
from typing import TYPE_CHECKING, Any

# A broken build or EIGENCODER_ISA fails here, not later, and threadpoolctl learns of the core.
from ._native import machine as _machine  # noqa: F401
from ._version import __version__ as __version__

if TYPE_CHECKING:
    from . import linalg
    from . import plot as plot
    from ._config import show_config
    from ._files.onnx import to_onnx
    from ._layers import Conv1D, Conv2D
    from ._loading import load
    from .anomaly import AnomalyDetector
    from .autoencoder import Autoencoder, DenoisingAutoencoder
    from .denoiser import ConvDenoiser
    from .pca import PCA, LinearAutoencoder
    from .supervised import DeepClassifier, DeepRegressor

__all__ = [
    "PCA",
    "AnomalyDetector",
    "Autoencoder",
    "Conv1D",
    "Conv2D",
    "ConvDenoiser",
    "DeepClassifier",
    "DeepRegressor",
    "DenoisingAutoencoder",
    "LinearAutoencoder",
    "linalg",
    "load",
    "show_config",
    "to_onnx",
]

# Each topic is imported when it is first used.
_HOMES = {
    "AnomalyDetector": "anomaly",
    "Autoencoder": "autoencoder",
    "Conv1D": "_layers",
    "Conv2D": "_layers",
    "ConvDenoiser": "denoiser",
    "DeepClassifier": "supervised",
    "DeepRegressor": "supervised",
    "DenoisingAutoencoder": "autoencoder",
    "LinearAutoencoder": "pca",
    "PCA": "pca",
    "load": "_loading",
    "show_config": "_config",
    "to_onnx": "_files.onnx",
}


def __getattr__(name: str) -> Any:
    if name in ("linalg", "plot"):
        return importlib.import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "plot", "__version__"]
