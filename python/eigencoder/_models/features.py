"""Rows as the layers of a stack see them."""

import numpy as np

from .._backends import to_host
from .._backends.spec import Table
from .._training.dataset import Dataset
from .._types import Array
from .stack import Stack


def outputs_of(stack: Stack, sample: Dataset, single: bool) -> Array:
    graph, tensors = stack.network(gaps=True)
    values = sample.backend.compile(graph).measure(tensors, sample.examples, single)
    if values is None:
        raise ValueError("Training diverged: the outputs overflow. Lower learning_rate.")
    return np.asarray(to_host(values))


def as_first_layer_reads(sample: Dataset, stack: Stack, single: bool) -> Dataset:
    """With gaps filled, and with a table's fields spread over their slots."""
    if stack.layout is None and not np.isnan(sample.examples.inputs.parts[0]).any():
        return sample
    inputs = Table([outputs_of(stack.first(0), sample, single)])
    return Dataset(sample.backend, sample.examples._replace(inputs=inputs))
