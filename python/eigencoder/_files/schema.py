"""Format version 3: what a file holds for each estimator. docs/model-files.md describes it.

The keys in quotes are the format. Changing one takes a new version, and a step in legacy.py.
"""

from typing import Any

import numpy as np

from .._backends.spec import Affine, OptimizerState
from .._data.classes import Classes, Indicators
from .._data.columns import ColumnStats
from .._data.heads import COUNTS, INDICATORS
from .._data.possible import Possible
from .._data.scaling import Space
from .._data.survey import Survey
from .._data.targets import Counts, Numbers
from .._graph.graph import Network
from .._graph.ops.expand import Slots
from .._linear.fitted import Decomposition, FittedSubspace
from .._linear.problem import Columns
from .._linear.summary import Summary
from .._models.denoiser.fitted import FittedDenoiser
from .._models.denoiser.unet import Design, output_graph
from .._models.denoiser.units import Units
from .._models.fitted import (
    FittedDetector,
    FittedNetwork,
    History,
    Memory,
    Reference,
)
from .._models.stack import Stack
from .._training.dataset import TrainingState
from .fields import SCHEMA
from .kinds import Entries, GraphOf, Kind, Many, Optional, Record, Tensor, Value

FORMAT_VERSION = 3

FLAG, INTEGER, NUMBER = Value(bool), Value(int), Value(int | float)
PER_COLUMN, VECTOR = Tensor("columns"), Tensor(None)


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _scaling(size: str) -> Record:
    return Record(
        Affine,
        shift=("shift", Optional(Tensor(size))),
        factor=("factor", Optional(Tensor(size))),
        limits=("limits", Optional(Tensor(2, size))),
    )


def _survey(size: str) -> Optional:
    each = Tensor(size)
    statistics = Record(
        ColumnStats,
        weight=("weight", each),
        mean=("mean", each),
        squares=("squares", each),
        lowest=("lowest", each),
        highest=("highest", each),
        gaps=("gaps", each),
        single=("float32", FLAG),
    )
    return Optional(
        Record(
            Survey,
            stats=("statistics", statistics),
            limits=("limits", Tensor(2, size)),
            pixels=("pixels", FLAG),
            strays=("recent_strays", each),
            first_spread=("first_spread", each),
        )
    )


_SPACE = Record(
    Space,
    scaling=("scaling", _scaling("columns")),
    mean=("mean", PER_COLUMN),
    spread=("spread", PER_COLUMN),
    lowest=("lowest", PER_COLUMN),
    highest=("highest", PER_COLUMN),
    pixels=("pixels", FLAG),
)
_HISTORY = Record(
    History,
    training=("training", Many(NUMBER)),
    validation=("validation", Many(NUMBER)),
    pretraining=("pretraining", Many(Many(NUMBER))),
)
_MOMENTS = Record(
    OptimizerState,
    velocity=("velocity", Many(Value(np.ndarray))),
    mean_square=("mean_square", Many(Value(np.ndarray))),
)
_OPTIMIZER = Record(
    TrainingState, optimizer=("moments", Optional(_MOMENTS)), steps=("steps", INTEGER)
)
_POSSIBLE = Record(
    Possible,
    lowest=("lowest", PER_COLUMN),
    highest=("highest", PER_COLUMN),
    whole=("whole", PER_COLUMN),
)
_CLASSES = Record(
    Classes,
    labels=("labels", Value(np.ndarray)),
    weights=("weights", Optional(Tensor("outputs"))),
)
_NUMBERS = Record(
    Numbers,
    outputs=("count", INTEGER),
    flat=("flat", FLAG),
    scaling=("scaling", _scaling("outputs")),
    survey=("survey", _survey("outputs")),
)


# These have the keys of the record that they extend. The graph's last activation tells them apart.
_VARIANTS = {(Classes, INDICATORS.activation): Indicators, (Numbers, COUNTS.activation): Counts}


def _checked_network(targets: Any = None, **fields: Any) -> FittedNetwork:
    if variant := _VARIANTS.get((type(targets), fields["stack"].layers[-1].activation)):
        targets = variant(*targets)
    fitted = FittedNetwork(targets=targets, **fields)
    stack, widths, layout = fitted.stack, fitted.stack.widths(), fitted.stack.layout
    outputs = fitted.targets.outputs if fitted.targets else widths[0]
    if layout:
        layout.require_fit(len(fitted.space.mean), fitted.schema and fitted.schema.fields)
        outputs = outputs if fitted.targets else layout.form.outputs
    _require(bool(layout) or not fitted.schema, "the table has no layout")
    _require(widths[-1] == outputs, f"the output layer has {widths[-1]} units, not {outputs}")
    cols = len(fitted.space.mean)
    _require(np.prod(fitted.row_shape or cols) == cols, "the rows' shape does not fit the columns")
    _require(0 < fitted.depth < len(stack.layers), "the code is not a hidden layer")
    shapes = [tensor.shape for tensor in stack.network().trained()]
    for moments in fitted.progress.optimizer or ():
        _require(
            [a.shape for a in moments] == shapes, "the optimizer's shapes are not the network's"
        )
    return fitted._replace(stack=stack.aligned())


def _network(**targets: tuple[str, Kind]) -> Record:
    return Record(
        _checked_network,
        stack=("graph", GraphOf(Stack.network, Stack.of)),
        depth=("encoder_layers", INTEGER),
        single=("float32", FLAG),
        seed=("seed", INTEGER),
        space=("columns", _SPACE),
        survey=("survey", _survey("columns")),
        chosen=("recipe", Value(dict)),
        history=("history", _HISTORY),
        progress=("optimizer", _OPTIMIZER),
        schema=("schema", Optional(SCHEMA)),
        possible=("possible", Optional(_POSSIBLE)),
        row_shape=("row_shape", Optional(Many(INTEGER, tuple))),
        **targets,
    )


_SUMMARY = Record(
    Summary,
    rows=("rows", INTEGER),
    weight=("weight", NUMBER),
    origin=("origin", PER_COLUMN),
    offset=("offset", PER_COLUMN),
    scatter=("scatter", Optional(Tensor("columns", "columns"))),
    blocks=("blocks", Many(Tensor(None, "columns"), tuple)),
)
_COLUMN_TOTALS = Record(
    Columns,
    rows=("rows", INTEGER),
    weight=("weight", NUMBER),
    mean=("mean", PER_COLUMN),
    squares=("squares", PER_COLUMN),
)
_DECOMPOSITION = Record(
    Decomposition,
    columns=("columns", _COLUMN_TOTALS),
    scaling=("scaling", _scaling("columns")),
    squares=("squares", Tensor("axes")),
    remainder=("remainder", NUMBER),
    deviations=("deviations", Optional(Tensor("axes"))),
)


def _checked_subspace(**fields: Any) -> FittedSubspace:
    fitted = FittedSubspace(**fields)
    unsolved = fitted.summary is not None and fitted.decomposition is None
    _require(unsolved or "components_" in fitted.attributes, "it has no axes")
    return fitted


def _subspace(**attributes: tuple[str, Kind]) -> Record:
    public = Entries(
        components_=("axes", Tensor(None, "columns")),
        n_components_=("count", INTEGER),
        **attributes,
    )
    return Record(
        _checked_subspace,
        single=("float32", FLAG),
        summary=("summary", Optional(_SUMMARY)),
        decomposition=("decomposition", Optional(_DECOMPOSITION)),
        attributes=("result", public),
        possible=("possible", Optional(_POSSIBLE)),
    )


def _checked_detector(**fields: Any) -> FittedDetector:
    fitted = FittedDetector(**fields)
    (shift, factor, _), centres, groups, _, memory, slots = fitted.reference
    _require(shift is not None and factor is not None, "the detector has no scaling")
    fits = (slots is None) == (fitted.schema is None)
    fits = fits and (slots is not None or centres.shape[1] == fitted.gap_costs.shape[1])
    _require(fits, "the detector's slots do not fit the columns")
    numbers = [] if memory else np.unique(groups).tolist()
    _require(numbers == list(range(len(fitted.estimators))), "the groups do not match their models")
    _require(not memory or 0 < memory.neighbours < len(centres), "the memory has too few rows")
    for model in fitted.estimators:
        fits = hasattr(model, "reconstruct") and model.n_features_in_ == centres.shape[1]
        _require(fits, "a group's model does not fit the columns")
    return fitted


_PER_SLOT = Tensor("slots")
_MEMORY = Record(
    Memory,
    neighbours=("neighbours", INTEGER),
    spread=("spread", _PER_SLOT),
    factor=("factor", Tensor("slots", None)),
    distance_weights=("distance_weights", _PER_SLOT),
    discounts=("discounts", Tensor("centres")),
)
_REFERENCE = Record(
    Reference,
    scaling=("scaling", _scaling("columns")),
    centres=("centres", Tensor("centres", "slots")),
    groups=("groups", Tensor("centres")),
    weights=("weights", _PER_SLOT),
    memory=("memory", Optional(_MEMORY)),
    slots=("slots", Optional(Tensor(len(Slots._fields), "slots"))),
)


def _checked_denoiser(**fields: Any) -> FittedDenoiser:
    fitted = FittedDenoiser(**fields)
    design, axis = fitted.design, fitted.channel_axis
    _require(design.ndim in (1, 2) and -design.ndim - 1 <= (axis or -1) < 0, "the axes are unknown")
    _require(design.channels == len(fitted.noise_level), "the network has other channels")
    _require(0 < len(design.widths) == len(design.blocks), "the scales disagree")
    _require(min(design.blocks) > 0 and sum(design.blocks) < len(fitted.tensors), "it lacks layers")
    Network(output_graph(design, (1, 1)), fitted.tensors).widths(2 * design.channels)
    return fitted


_DESIGN = Record(
    Design,
    ndim=("dimensions", INTEGER),
    channels=("channels", INTEGER),
    widths=("widths", Many(INTEGER, tuple)),
    blocks=("blocks", Many(INTEGER, tuple)),
)
_UNITS = Record(
    Units,
    lowest=("lowest", PER_COLUMN),
    highest=("highest", PER_COLUMN),
    centre=("centre", PER_COLUMN),
    spread=("spread", PER_COLUMN),
    detail=("detail", PER_COLUMN),
    gain=("gain", PER_COLUMN),
    offset=("offset", PER_COLUMN),
    correction=("correction", PER_COLUMN),
)

FITTED: dict[str, Kind] = {
    "Autoencoder": _network(),
    "DenoisingAutoencoder": _network(),
    "DeepClassifier": _network(targets=("targets", _CLASSES)),
    "DeepRegressor": _network(targets=("targets", _NUMBERS)),
    "ConvDenoiser": Record(
        _checked_denoiser,
        design=("design", _DESIGN),
        tensors=("tensors", Many(Value(np.ndarray))),
        units=("units", _UNITS),
        channel_axis=("channel_axis", Optional(INTEGER)),
        noise_level=("noise_level", PER_COLUMN),
        losses=("history", Many(NUMBER)),
        chosen=("recipe", Value(dict)),
    ),
    "PCA": _subspace(
        explained_variance_=("variances", VECTOR),
        explained_variance_ratio_=("variance_ratios", VECTOR),
        singular_values_=("singular_values", VECTOR),
        mean_=("mean", Optional(PER_COLUMN)),
        scale_=("scale", Optional(PER_COLUMN)),
        noise_variance_=("noise_variance", NUMBER),
        n_samples_=("rows", INTEGER),
    ),
    "LinearAutoencoder": _subspace(eigenvalues_=("eigenvalues", VECTOR)),
    "AnomalyDetector": Record(
        _checked_detector,
        reference=("columns", _REFERENCE),
        estimators=("models", Many(Value())),
        gap_costs=("gap_costs", Tensor(2, "columns")),
        calibration=("calibration", VECTOR),
        offset=("offset", NUMBER),
        chosen=("recipe", Value(dict)),
        schema=("schema", Optional(SCHEMA)),
    ),
}
