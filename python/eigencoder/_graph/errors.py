"""Turns a graph that reconstructs rows into one that measures how well."""

from .graph import Builder, Graph, remembered
from .ops import Input, SquaredError


@remembered
def error_graph(
    output: Graph, gaps: bool = False, has_targets: bool = False, has_units: bool = False
) -> Graph:
    """Each row's squared distance from the output. The columns' units are a last tensor."""
    build = Builder()
    x = build.add("x", Input())
    y = build.embed(output, x)
    target = build.add("target", Input("targets")) if has_targets else x
    build.add("error", SquaredError("units" if has_units else None, gaps), y, target)
    return build.graph()
