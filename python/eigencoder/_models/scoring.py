"""The graph of an anomaly detector: from scaled rows to each field's error, and on to a verdict.

A row is expected to be the mean of its nearest centres, plus what a corrector makes of the rest.
The corrector is a memory's linear model, or the estimator of the nearest centre's group.
"""

import numpy as np

from .._backends.spec import Affine
from .._graph import ops
from .._graph.graph import Builder, Graph, Network, remembered
from .._types import Array
from .export import RESULT
from .fitted import Reference
from .indicators import membership

NEIGHBOURS, EXPECTED, SCORE, VERDICT = "near", "expected", "score", "verdict"
VERDICTS = np.array([1, -1])  # of the verdict's two columns
# In the scaled space, without and with a memory's large weights: its error still fits float32.
_LARGEST_INPUT = {False: 1e15, True: 1e10}
# In the neighbours' mean. The rest is the table's own, which adds a coarse scale to the fine one.
TRUST = 0.8
_FIRST_COLUMN = np.array([[1.0, 0.0]])


def for_scoring(reference: Reference) -> Affine:
    """The fitted limits keep wild cells out of training. A score takes each cell as it is."""
    shift, factor, _ = reference.scaling
    assert shift is not None and factor is not None
    with np.errstate(over="ignore"):
        reach = _LARGEST_INPUT[reference.memory is not None] / factor
        return Affine(shift, factor, np.stack([shift - reach, shift + reach]))


@remembered
def _graph(models: tuple[Graph, ...], neighbours: int, has_slots: bool, gaps: bool) -> Graph:
    """No ``neighbours`` means no memory."""
    build = Builder()
    add, x = build.add, build.add("x", ops.Input())
    slots = add("slots", ops.Expand("slots"), x) if has_slots else x
    near = add(NEIGHBOURS, ops.Nearest("centres", neighbours or 1, neighbours > 0), slots)
    mean = add("mean", ops.Recall("centres"), near)
    rest = add("rest", ops.Combine("to_rest"), slots, mean)
    if neighbours:
        rest = add("whole", ops.Complete("factor"), rest) if gaps else rest
        code = add("code", ops.Dense("factor"), rest)
        explained = add("explained", ops.Dense("factor", transposed=True), code)
        add(EXPECTED, ops.Combine("to_expected"), mean, rest, explained)
        errors = add("corrected", ops.CellErrors("weights"), rest, explained)
        distances = add("distances", ops.Recall("centres"), near, slots)
        errors = add("both", ops.Combine("to_errors"), errors, distances)
        errors = add("local", ops.Times(), errors, add("discount", ops.Recall("discounts"), near))
    else:
        explained, *others = [
            build.embed(model.up_to(RESULT), rest, f"group.{i}.") for i, model in enumerate(models)
        ]
        if others:
            explained = add("explained", ops.Choose("groups"), near, explained, *others)
        add(EXPECTED, ops.Combine("to_expected"), mean, explained)
        errors = add("corrected", ops.CellErrors("weights"), rest, explained)
    if has_slots:
        errors = add("observed", ops.FillGaps(), errors) if gaps else errors
        errors = add("by field", ops.Dense("membership"), errors)
    errors = add("charged", ops.ChargeGaps("gap_costs"), errors, x) if gaps else errors
    add(VERDICT, ops.Dense("first", "offset"), add(SCORE, ops.Dense("minus"), errors))
    return build.graph()


def errors_of(graph: Graph) -> str:
    """The node that has each field's error."""
    return next(node.inputs[0] for node in graph.nodes if node.name == SCORE)


def error_gains(spread: Array, factor: Array) -> Array:
    """From what a memory leaves unexplained to the error, without a slot's own part in it."""
    return spread / (1 - np.einsum("ij,ij->i", factor, factor, dtype=float))


def scoring_network(
    reference: Reference, models: list[Network], gap_costs: Array, gaps: bool, offset: float = 0.0
) -> Network:
    """Each of ``models`` reconstructs what its group's centres leave."""
    _, centres, groups, weights, memory, slots = reference
    ones, fields = np.ones(len(weights)), gap_costs.shape[1]
    named = {
        "centres": centres,
        "groups": groups[:, None],
        "weights": weights,
        "to_rest": np.array([ones, -ones]),
        "to_expected": np.array([ones, ones]),
        "gap_costs": gap_costs,
        "minus": np.full((fields, 1), -1.0),
        "first": _FIRST_COLUMN,
        "offset": np.array([-offset, 0.0]),
    }
    if memory:
        gain = error_gains(memory.spread, memory.factor)
        named["to_rest"] = np.array([ones, -TRUST * ones]) / memory.spread
        named["to_expected"] = np.array([TRUST * ones, memory.spread - gain, gain])
        named["to_errors"] = np.array([ones, memory.distance_weights])
        named["factor"], named["discounts"] = memory.factor, memory.discounts[:, None]
    if slots is not None:
        named |= {"slots": slots, "membership": membership(slots, fields)}
    for i, model in enumerate(models):
        named |= {f"group.{i}.{name}": tensor for name, tensor in model.named().items()}
    graphs = tuple(model.graph for model in models)
    graph = _graph(graphs, memory.neighbours if memory else 0, slots is not None, gaps)
    return Network(graph, [named[name] for name in graph.tensors])
