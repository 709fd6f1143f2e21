"""An estimator as JSON, and back. Reading builds only the classes that it is given."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from .schema import FITTED
from .values import Reading, Writing


def _is_public_fitted(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _added_by_user(model: Any, fitted: Any) -> dict[str, Any]:
    """The public attributes that an estimator with this state would not have by itself."""
    bare = type(model)()
    bare.n_features_in_ = model.n_features_in_
    bare.__eigencoder_adopt__(fitted)
    own = {*vars(bare), "feature_names_in_"}
    return {k: v for k, v in vars(model).items() if _is_public_fitted(k) and k not in own}


def write_model(model: Any, path: str, file: Writing) -> dict[str, Any]:
    def named(items: dict[str, Any], section: str) -> dict[str, Any]:
        return {key: file.value(item, f"{path}.{section}.{key}") for key, item in items.items()}

    name = type(model).__name__
    if name not in FITTED:
        raise TypeError(f"Cannot save {path}: a model file cannot hold a {name}.")
    node = {
        "type": "model",
        "estimator": name,
        "parameters": named(model.get_params(deep=False), "parameters"),
        "output": getattr(model, "_sklearn_output_config", {}).get("transform"),
    }
    if not model.__sklearn_is_fitted__():
        return node
    fitted = model.__eigencoder_state__()
    return node | {
        "column_count": int(model.n_features_in_),
        "column_names": file.value(getattr(model, "feature_names_in_", None), f"{path}.names"),
        "fitted": FITTED[name].write(fitted, path, file),
        "attached": named(_added_by_user(model, fitted), "attached"),
    }


def read_model(classes: Mapping[str, Any], node: Any, file: Reading) -> Any:
    cls, kind = classes[node["estimator"]], FITTED[node["estimator"]]
    model = cls(**{name: file.value(item) for name, item in node["parameters"].items()})
    if model.backend == "cupy":
        model.backend = "auto"
    if node["output"] is not None:
        model.set_output(transform=node["output"])
    if "fitted" not in node:
        return model
    model.n_features_in_ = cols = int(node["column_count"])
    if (names := file.value(node["column_names"])) is not None:
        if np.shape(names) != (cols,):
            raise ValueError(f"the column names have shape {np.shape(names)}, not {(cols,)}")
        model.feature_names_in_ = np.asarray(names)
    own = dataclasses.replace(file, sizes={"columns": cols})
    model.__eigencoder_adopt__(kind.read(node["fitted"], own))
    for name, item in node["attached"].items():
        if not _is_public_fitted(name) or hasattr(cls, name) or name in vars(model):
            raise ValueError(f"{name!r} cannot be attached to the model")
        setattr(model, name, file.value(item))
    return model
