"""Model files: arrays as safetensors, everything else as JSON in its metadata.

docs/model-files.md describes the format. Loading builds only the classes named here.
"""

import json
import math
import os
import secrets
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from sklearn.frozen import FrozenEstimator

from ._backends.spec import Affine, Layer, Moments
from ._data.columns import ColumnStats
from ._data.labels import is_missing_marker
from ._data.scaling import Space
from ._data.survey import Survey
from ._estimators.base import Estimator, is_fitted_name
from ._estimators.network import NetworkEstimator
from ._linear.problem import Columns
from ._linear.summary import Summary
from ._parameters import declared
from ._training.dataset import TrainingState
from ._types import Array
from ._version import __version__
from .anomaly import AnomalyDetector
from .autoencoder import Autoencoder, DenoisingAutoencoder
from .pca import PCA, LinearAutoencoder
from .supervised import DeepClassifier, DeepRegressor

FORMAT_VERSION = 3
_ESTIMATORS: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        AnomalyDetector,
        Autoencoder,
        DeepClassifier,
        DeepRegressor,
        DenoisingAutoencoder,
        LinearAutoencoder,
        PCA,
    )
}
_RECORDS: dict[str, Any] = {
    cls.__name__: cls
    for cls in (Affine, Columns, ColumnStats, Layer, Moments, Space, Summary, Survey, TrainingState)
}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def _encode(value: Any, path: str, tensors: dict[str, Array]) -> Any:
    """JSON for ``value``. Whatever is not a plain JSON value is an object with a "type"."""

    def each(items: Any) -> list[Any]:
        return [_encode(item, f"{path}.{i}", tensors) for i, item in enumerate(items)]

    def named(items: dict[str, Any]) -> dict[str, Any]:
        return {key: _encode(item, f"{path}.{key}", tensors) for key, item in items.items()}

    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        tensors[path] = np.ascontiguousarray(value, value.dtype.newbyteorder("="))
        return {"type": "tensor", "name": path, "shape": list(value.shape)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OUmM":
        items = value.astype(np.int64) if value.dtype.kind in "mM" else value
        return {"type": "labels", "dtype": value.dtype.str, "items": each(items.tolist())}
    if type(value) in _RECORDS.values():
        return {"type": type(value).__name__, "fields": named(value._asdict())}
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple | range):
        return {"type": "tuple", "items": each(value)}
    if isinstance(value, dict):
        return {"type": "dict", "items": each([list(pair) for pair in value.items()])}
    if isinstance(value, np.random.RandomState):
        return {"type": "RandomState", "fields": named({"state": value.get_state(legacy=False)})}
    if isinstance(value, np.random.Generator):
        return {"type": "Generator", "fields": named({"state": value.bit_generator.state})}
    if isinstance(value, FrozenEstimator):
        return {"type": "FrozenEstimator", "fields": named({"estimator": value.estimator})}
    if type(value) in _ESTIMATORS.values():
        state = {name: item for name, item in vars(value).items() if is_fitted_name(name)}
        return {
            "type": type(value).__name__,
            "parameters": named(value.get_params(deep=False)),
            "state": named(state),
            "output": vars(value).get("_sklearn_output_config", {}).get("transform"),
        }
    if np.ndim(value) == 0 and is_missing_marker(value):
        return _encode(math.nan, path, tensors)  # it marks the same labels, and needs no pandas
    if hasattr(value, "__array__") and np.ndim(value) == 1:
        return _encode(np.asarray(value), path, tensors)
    raise TypeError(f"Cannot save {path}: a model file cannot hold a {type(value).__name__}.")


def _migrate(model: Estimator, version: int) -> None:
    """Brings the state of a model from an earlier format up to date."""
    if version < 2 and isinstance(model, AnomalyDetector):
        model._column_weights_ = np.ones(model._usual_errors_.shape)
    if version < 3 and isinstance(model, NetworkEstimator):
        model._survey_ = None
    if version < 3 and isinstance(model, DeepRegressor):
        model._target_survey_ = None


def _restore_estimator(
    node: dict[str, Any], decode: Callable[[Any], Any], version: int
) -> Estimator:
    cls = _ESTIMATORS[node["type"]]
    expected = {name for name, *_ in declared(cls)} - ({"input_noise"} if version < 2 else set())
    if expected != set(node["parameters"]):
        raise ValueError(f"its parameters are not those of {cls.__name__}")
    model = cls(**{name: decode(item) for name, item in node["parameters"].items()})
    if model.backend == "cupy":
        model.backend = "auto"
    for name, item in node["state"].items():
        if not is_fitted_name(name) or hasattr(cls, name):
            raise ValueError(f"{name!r} is not a fitted attribute")
        vars(model)[name] = decode(item)
    if node["output"] is not None:
        model.set_output(transform=node["output"])
    if node["state"]:
        _migrate(model, version)
        shapes = model._expected_shapes()
        shapes["feature_names_in_"] = vars(model).get("feature_names_in_"), (model.n_features_in_,)
        for name, (array, shape) in shapes.items():
            if array is not None and array.shape != shape:
                raise ValueError(f"{name} has shape {array.shape}, but the model needs {shape}")
    return model


def _decode(node: Any, tensors: dict[str, Array], version: int) -> Any:
    def decode(item: Any) -> Any:
        return _decode(item, tensors, version)

    if isinstance(node, list):
        return [decode(item) for item in node]
    if not isinstance(node, dict):
        return node
    kind = node["type"]
    if kind == "tensor":
        tensor = tensors[node["name"]]
        if list(tensor.shape) != node["shape"]:
            raise ValueError(f"{node['name']} has shape {tensor.shape}, not {tuple(node['shape'])}")
        return tensor
    if kind == "float":
        return float(node["value"])
    if kind == "labels":
        # Text takes its width from the items, so that a file cannot ask for a huge one.
        dtype = np.dtype(node["dtype"])
        allowed: dict[str, Any] = {"O": object, "U": str, "m": dtype, "M": dtype}
        return np.array(decode(node["items"]), allowed[dtype.kind])
    if kind in ("tuple", "dict"):
        return (tuple if kind == "tuple" else dict)(decode(node["items"]))
    if kind in _ESTIMATORS:
        return _restore_estimator(node, decode, version)
    fields = {name: decode(item) for name, item in node["fields"].items()}
    if kind in ("RandomState", "Generator"):
        bits = _BIT_GENERATORS[fields["state"]["bit_generator"]]()
        if kind == "Generator":
            bits.state = fields["state"]
            return np.random.Generator(bits)
        generator = np.random.RandomState(bits)
        generator.set_state(fields["state"])
        return generator
    return FrozenEstimator(**fields) if kind == "FrozenEstimator" else _RECORDS[kind](**fields)


def _checksum(description: str, tensors: dict[str, Array]) -> str:
    total = zlib.crc32(description.encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].data, zlib.crc32(tensors[name].dtype.str.encode(), total))
    return f"{total:08x}"


def _require_replaceable(path: Path) -> None:
    """Renaming the draft would put a file in the place of a pipe, a socket or a device."""
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a directory, not a regular file.")
    if path.exists() and not path.is_file():
        kind = "named pipe" if path.is_fifo() else "socket" if path.is_socket() else "device"
        raise OSError(f"Cannot save to {path}: it is a {kind}, not a regular file.")


def save(model: Estimator, path: str | os.PathLike[str]) -> None:
    model._require_fitted()
    # Before resolving: the link /dev/stdout can lead to a pipe that has no path.
    _require_replaceable(Path(path))
    tensors: dict[str, Array] = {}
    description = json.dumps(_encode(model, "model", tensors), allow_nan=False)
    content = safetensors.numpy.save(
        tensors,
        {
            "format": "eigencoder",
            "format_version": str(FORMAT_VERSION),
            "library_version": __version__,
            "model": description,
            "crc32": _checksum(description, tensors),
        },
    )
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that ``save`` wrote. No code from the file runs.

    A model that was fitted with ``backend="cupy"`` comes back with ``backend="auto"``, so that it
    works without a GPU.

    Raises
    ------
    ValueError
        If the file is cut short, damaged, from a newer format, or its shapes disagree.
    """
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} is cut short (truncated), damaged, or not a model file: {error}"
        ) from error
    version = metadata.get("format_version", "")
    if metadata.get("format") != "eigencoder" or not version.isdecimal():
        raise ValueError(f"{path} is not an eigencoder model file.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has the newer format version {version}; eigencoder {__version__} reads up to "
            f"version {FORMAT_VERSION}. Upgrade eigencoder."
        )
    try:
        model = _decode(json.loads(metadata["model"]), tensors, int(version))
        if not isinstance(model, Estimator):
            raise ValueError("it holds no estimator")
        if _checksum(metadata["model"], tensors) != metadata["crc32"]:
            raise ValueError("its checksum does not match")
    except (
        AttributeError,
        LookupError,
        OverflowError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    return model
