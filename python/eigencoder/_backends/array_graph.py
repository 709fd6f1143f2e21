"""Runs a graph on NumPy or CuPy: the mathematics that the C++ core follows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from .._graph import random
from .._graph.arrays import Step
from .._graph.graph import Graph, Network
from .._graph.op import Traced
from .._graph.ops import Dense
from .._types import Array, Matrix
from .centred_sparse import CentredSparse
from .device import Host
from .reader import Reader, slices
from .spec import UNSCALED, Affine, Backend, Examples, Operand, Table


class ResidentNetwork:
    """A network whose tensors are on the device, for examples with certain columns."""

    def __init__(self, device: Host, network: Network, examples: Examples, single: bool) -> None:
        inputs, targets, _ = examples
        self.widths = widths = network.widths(inputs.cols, targets.cols if targets else 0)
        self.graph = network.graph
        self.width = widths[self.graph.nodes[-1].name]
        self.block_rows = max(256, device.block_entries // max(widths.values()))
        self.dtype: Any = np.float32 if single else np.float64
        used = {name for node in self.graph.nodes for name in node.op.tensors().values()}
        self.tensors = {
            name: device.tensor(tensor, self.dtype)
            for name, tensor in network.named().items()
            if name in used
        }
        self._device = device

    def reader(self, examples: Examples) -> Callable[[Array | slice], dict[str, Matrix | None]]:
        inputs = Reader(self._device, examples.inputs, self.dtype)
        targets = examples.targets and Reader(self._device, examples.targets, self.dtype)
        return lambda rows: {"inputs": inputs.read(rows), "targets": targets and targets.read(rows)}

    def forward(self, step: Step) -> dict[str, Traced]:
        tape: dict[str, Traced] = {}
        for name, op, inputs in self.graph.nodes:
            tape[name] = op.forward(step, [tape[value][0] for value in inputs])
        return tape


class ArrayProgram:
    def __init__(self, backend: Backend, device: Host, graph: Graph) -> None:
        self._backend = backend
        self._device = device
        self._graph = graph

    def run(
        self, tensors: list[Array], X: Matrix, scaling: Affine, undo: Affine, single: bool | None
    ) -> Matrix | None:
        network = Network(self._graph, tensors)
        dtype = np.float32 if X.dtype == np.float32 else np.float64
        single = dtype is np.float32 if single is None else single
        if scipy.sparse.issparse(X) and undo.shift is None and (layer := self._projection()):
            axes = network.named()[layer.weights].astype(np.float64)
            with self._device.arithmetic():
                centred = CentredSparse(self._backend, Operand(X, scaling))
                codes: Array = centred.times(axes.T if layer.transposed else axes).astype(dtype)
            return codes if np.isfinite(codes).all() else None
        return self._map_rows(network, Examples(Table([X], scaling)), single, 0, undo, dtype)

    def measure(
        self, tensors: list[Array], examples: Examples, single: bool, seed: int = 0
    ) -> Matrix | None:
        network = Network(self._graph, tensors)
        return self._map_rows(network, examples, single, seed, UNSCALED, np.float64)

    def _projection(self) -> Dense | None:
        """The layer, if the graph is one product, for which sparse rows can stay sparse."""
        last = self._graph.nodes[-1].op
        if len(self._graph.nodes) != 2 or not isinstance(last, Dense):
            return None
        return last if last.bias is None and last.activation == "identity" else None

    def _map_rows(
        self,
        network: Network,
        examples: Examples,
        single: bool,
        seed: int,
        undo: Affine,
        dtype: Any,
    ) -> Matrix | None:
        device, xp, inputs = self._device, self._device.xp, examples.inputs
        model = ResidentNetwork(device, network, examples, single)
        read, stays = model.reader(examples), isinstance(inputs.parts[0], xp.ndarray)
        shift, factor, _ = (None if a is None else xp.asarray(a) for a in undo)
        result, finite = (xp if stays else np).empty((inputs.rows, model.width), dtype), True
        with device.arithmetic():
            for rows in slices(inputs.rows, model.block_rows):
                given = model.dtype, model.tensors, read(rows), random.key_of(seed)
                step = Step(device.arrays, *given, rows.start, watches=True)
                y = model.forward(step)[self._graph.nodes[-1].name][0]
                y = y if factor is None else y * factor
                y = y if shift is None else y + shift
                result[rows] = y if stays else device.to_host(y)
                finite = step.finite & finite
        return result if bool(finite) else None
