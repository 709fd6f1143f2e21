"""Puts a graph between its scalings, so that it reads and writes the user's units."""

from .._backends.spec import UNSCALED, Affine
from .._graph.graph import Builder, Graph, Network, remembered
from .._graph.ops import Input, Scale
from .._linear.projection import CODES
from .._types import Array

RESULT, WHITENED = "result", "whitened"


def _tensors(scaling: Affine) -> list[Array]:
    return [array for array in scaling if array is not None]


@remembered
def _between(
    core: Graph, inputs: tuple[bool, ...], outputs: tuple[bool, ...], whitens: bool
) -> Graph:
    def scale(side: str, present: tuple[bool, ...], inverse: bool) -> Scale:
        parts = zip(Scale.constants, present, strict=True)
        shift, factor, limits = (f"{side}.{part}" if has else None for part, has in parts)
        return Scale(shift, factor, limits, inverse)

    build = Builder(core.tensors)
    x = build.add("x", Input())
    x = build.add("scaled", scale("input", inputs, False), x) if any(inputs) else x
    build.add(RESULT, scale("output", outputs, True), build.embed(core, x))
    if whitens:
        build.add(WHITENED, Scale(factor="whitening"), CODES)
    return build.graph()


def in_user_units(
    core: Network, inputs: Affine, outputs: Affine = UNSCALED, whitening: Array | None = None
) -> Network:
    """``whitening`` multiplies a linear model's codes, beside the rest."""
    outputs = outputs.unlimited()
    present = (tuple(array is not None for array in side) for side in (inputs, outputs))
    graph = _between(core.graph, *present, whitening is not None)
    extra = [] if whitening is None else [whitening]
    return Network(graph, [*core.tensors, *_tensors(inputs), *_tensors(outputs), *extra])
