"""The graph of an anomaly detector: from scaled rows to each cell's error, and on to a verdict."""

import numpy as np

from .._backends.spec import Affine
from .._graph.graph import Builder, Graph, Network, remembered
from .._graph.ops import CellErrors, Choose, Dense, Input, Nearest, Recentre
from .._types import Array
from .export import RESULT
from .fitted import Grouping

ERRORS, SCORE, VERDICT = "errors", "score", "verdict"
VERDICTS = np.array([1, -1])  # of the verdict's two columns
_LARGEST_INPUT = 1e15  # to a model, in the scaled space: its square still fits float32
_FIRST_COLUMN = np.array([[1.0, 0.0]])


def for_scoring(scaling: Affine) -> Affine:
    """The fitted limits keep wild cells out of training. A score takes each cell as it is."""
    shift, factor, _ = scaling
    assert shift is not None and factor is not None
    with np.errstate(over="ignore"):
        reach = _LARGEST_INPUT / factor
        return Affine(shift, factor, np.stack([shift - reach, shift + reach]))


@remembered
def _graph(models: tuple[Graph, ...], charges_gaps: bool) -> Graph:
    build = Builder(("centres", "groups", "weights", "gap_costs", "minus", "first", "offset"))
    z = build.add("x", Input())
    centre = build.add("centre", Nearest("centres"), z)
    residual = build.add("residual", Recentre("centres"), z, centre)
    expected, *others = [
        build.embed(model.up_to(RESULT), residual, f"group.{i}.") for i, model in enumerate(models)
    ]
    if others:
        expected = build.add("expected", Choose("groups"), centre, expected, *others)
    errors = CellErrors("weights", "gap_costs" if charges_gaps else None)
    build.add(SCORE, Dense("minus"), build.add(ERRORS, errors, residual, expected))
    build.add(VERDICT, Dense("first", "offset"), SCORE)
    return build.graph()


def scoring_network(
    grouping: Grouping, models: list[Network], gap_costs: Array | None, offset: float = 0.0
) -> Network:
    """Each of ``models`` reconstructs its group's rows. Without ``gap_costs``, gaps stay NaN."""
    _, centres, groups, weights = grouping
    own = [
        centres,
        groups[:, None],
        weights,
        weights if gap_costs is None else gap_costs,  # holds the place
        np.full((len(weights), 1), -1.0),
        _FIRST_COLUMN,
        np.array([-offset, 0.0]),
    ]
    graph = _graph(tuple(model.graph for model in models), gap_costs is not None)
    return Network(graph, [*own, *(tensor for model in models for tensor in model.tensors)])
