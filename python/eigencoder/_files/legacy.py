"""Converts format versions 1 and 2, which held the estimators' attributes by name, to version 3.

It works on JSON and tensors alone, so that no change to the code can affect it.
"""

from typing import Any

import numpy as np

from .._types import Array

_ACTIVATIONS = ("identity", "relu", "leaky_relu", "tanh", "sigmoid", "softmax")
_SUBSPACE_RESULT = {
    "components_": "axes",
    "n_components_": "count",
    "explained_variance_": "variances",
    "explained_variance_ratio_": "variance_ratios",
    "singular_values_": "singular_values",
    "mean_": "mean",
    "scale_": "scale",
    "noise_variance_": "noise_variance",
    "n_samples_": "rows",
    "eigenvalues_": "eigenvalues",
}
Json = dict[str, Any]


def _scaling(node: Json) -> Json:
    return node["fields"] | {"limits": None}


def _recipe(**chosen: Any) -> Json:
    return {"type": "dict", "items": [list(pair) for pair in chosen.items()]}


def _node(name: str, op: str, inputs: list[str], **options: Any) -> Json:
    return {"name": name, "op": op, "inputs": inputs, "options": options}


def _graph(layers: list[Json], coefs: list[Json], intercepts: list[Json]) -> Json:
    nodes = [_node("x", "input", [], table="inputs")]
    for depth, layer in enumerate((layer["fields"] for layer in layers), 1):
        activation = _ACTIVATIONS[layer["activation"]]
        options = {
            "weights": f"weights.{layer['weights']}",
            "bias": f"bias.{layer['bias']}",
            "transposed": layer["transposed"],
            "activation": "identity" if activation == "softmax" else activation,
        }
        nodes.append(_node(f"layer.{depth}", "dense", [nodes[-1]["name"]], **options))
        if activation == "softmax":
            nodes.append(_node("probabilities", "softmax", [nodes[-1]["name"]]))
    weights = {f"weights.{i}": node for i, node in enumerate(coefs)}
    return {"nodes": nodes, "tensors": weights | {f"bias.{i}": b for i, b in enumerate(intercepts)}}


class Converter:
    def __init__(self, tensors: dict[str, Array]) -> None:
        self.tensors = dict(tensors)

    def convert(self, node: Any) -> Any:
        """Free-form values are written as before, apart from the estimators among them."""
        if isinstance(node, list):
            return [self.convert(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "type" in node and "parameters" in node:
            return self._model(node)
        return {key: self.convert(item) for key, item in node.items()}

    def _new_tensor(self, array: Array) -> Json:
        name = f"converted.{len(self.tensors)}"
        self.tensors[name] = array
        return {"type": "tensor", "name": name, "shape": list(array.shape)}

    def _model(self, node: Json) -> Json:
        name, parameters = node["type"], self.convert(node["parameters"])
        model = {
            "type": "model",
            "estimator": name,
            "parameters": parameters,
            "output": node["output"],
        }
        if not (state := self.convert(node["state"])):
            return model
        model["column_count"] = state.pop("n_features_in_")
        model["column_names"] = state.pop("feature_names_in_", None)
        if name in ("PCA", "LinearAutoencoder"):
            model["fitted"] = self._subspace(state)
        elif name == "AnomalyDetector":
            model["fitted"] = self._detector(state, model["column_count"])
        else:
            model["fitted"] = self._network(state, parameters)
        return model | {"attached": {k: v for k, v in state.items() if not k.startswith("_")}}

    # Each of these takes the public attributes that it knows out of the state.

    def _network(self, state: Json, parameters: Json) -> Json:
        coefs, intercepts = state.pop("coefs_"), state.pop("intercepts_")
        space, optimizer = state["_space_"]["fields"], dict(state["_state_"]["fields"])
        if optimizer["moments"]:
            # Those of a bias were a matrix of one row.
            velocity, mean_square = (
                old[: len(coefs)]
                + [self._new_tensor(self.tensors[a["name"]][0]) for a in old[len(coefs) :]]
                for old in map(optimizer["moments"]["fields"].get, ("velocity", "energy"))
            )
            optimizer["moments"] = {"velocity": velocity, "mean_square": mean_square}
        decay = (
            {"weight_decay": state["_auto_decay_"]} if parameters["weight_decay"] == "auto" else {}
        )
        del state["n_iter_"]
        fitted = {
            "graph": _graph(state["_layers_"]["items"], coefs, intercepts),
            "encoder_layers": state["_depth_"],
            "float32": state["_single_"],
            "seed": state["_seed_"],
            "columns": space | {"scaling": _scaling(space["scaling"])},
            "survey": None,
            "recipe": _recipe(**decay),
            "history": {
                "training": state.pop("loss_curve_"),
                "validation": state.pop("validation_curve_"),
                "pretraining": state.pop("pretrain_curves_"),
            },
            "optimizer": optimizer,
            "schema": None,
            "possible": None,
        }
        if "classes_" in state:
            fitted["targets"] = {
                "labels": state.pop("classes_"),
                "weights": state["_class_weights_"],
            }
        elif "n_outputs_" in state:
            fitted["targets"] = {
                "count": state.pop("n_outputs_"),
                "flat": state["_flat_"],
                "scaling": _scaling(state["_target_scaling_"]),
                "survey": None,
            }
        return fitted

    def _subspace(self, state: Json) -> Json:
        summary = decomposition = None
        if state.get("_summary_"):
            summary = state["_summary_"]["fields"]
            summary = summary | {"blocks": summary["blocks"]["items"]}
        if "_squares_" in state:
            decomposition = {
                "columns": state["_columns_"]["fields"],
                "scaling": _scaling(state["_scaling_"]),
                "squares": state["_squares_"],
                "remainder": state["_remainder_"],
                "deviations": state.get("_deviations_"),
            }
        return {
            "float32": state["_single_"],
            "summary": summary,
            "decomposition": decomposition,
            "result": {
                key: state.pop(old) for old, key in _SUBSPACE_RESULT.items() if old in state
            },
        }

    def _detector(self, state: Json, cols: int) -> Json:
        usual = self.tensors[state["_usual_errors_"]["name"]]
        blank = np.full_like(usual, state["_blank_error_"]) / max(cols, 1)
        return {
            "columns": {
                "scaling": _scaling(state["_scaling_"]),
                "centres": state["_centres_"],
                "groups": state["_groups_"],
                # Version 1 weighed all columns alike.
                "weights": state.get("_column_weights_") or self._new_tensor(np.ones_like(usual)),
            },
            "models": state.pop("estimators_"),
            "gap_costs": self._new_tensor(np.stack([usual, blank])),
            "calibration": state["_calibration_"],
            "offset": state.pop("offset_"),
            "recipe": _recipe(),
        }
