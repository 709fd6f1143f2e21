"""The graphs of a linear model. Their one tensor holds the axes as rows."""

from .._graph.graph import Builder, Graph
from .._graph.ops import Dense, Input

CODES = "codes"


def _chain(**layers: Dense) -> Graph:
    build = Builder()
    value = build.add("x", Input())
    for name, layer in layers.items():
        value = build.add(name, layer, value)
    return build.graph()


DECODER = _chain(rows=Dense("axes"))
AUTOENCODER = _chain(**{CODES: Dense("axes", transposed=True)}, rows=Dense("axes"))
ENCODER = AUTOENCODER.up_to(CODES)
