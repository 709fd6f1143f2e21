"""Networks on NumPy or CuPy: the mathematics that the C++ core follows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from .._types import Array, Matrix
from .device import Host
from .formulas import ENERGY_DECAY, EPSILON, formulas_for
from .spec import ACTIVATIONS, NO_BIAS, Examples, Layer, Moments, Network, Settings, Table


class Reader:
    """Brings scaled rows of a table to the device."""

    def __init__(self, device: Host, table: Table, dtype: Any) -> None:
        self._xp = xp = device.xp
        self._formulas = formulas_for(xp, device.fuse)
        self._parts = table.parts
        self._dtype = dtype
        self._shift, self._factor, self._limits = (
            None if a is None else xp.asarray(a) for a in table.scaling
        )

    def _take(self, part: Matrix, rows: Array | slice, cols: slice) -> Matrix:
        if scipy.sparse.issparse(part):
            return self._xp.asarray(part[rows][:, cols].toarray())
        if isinstance(part, self._xp.ndarray) and not isinstance(rows, slice):
            rows = self._xp.asarray(rows)
        return self._xp.asarray(part[rows, cols])

    def read(self, rows: Array | slice, cols: slice = slice(None)) -> Matrix:
        if len(self._parts) == 1:
            block = self._take(self._parts[0], rows, cols)
        else:
            block = self._interleave(rows, cols)
        if self._limits is not None:
            block = self._formulas.limit(block, self._limits[0, cols], self._limits[1, cols])
        if self._shift is not None and self._factor is not None:
            block = self._formulas.scale(block, self._shift[cols], self._factor[cols])
        elif self._shift is not None:
            block = block - self._shift[cols]
        return block.astype(self._dtype, copy=False)

    def _interleave(self, rows: Array | slice, cols: slice) -> Matrix:
        numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        block = self._xp.empty((len(numbers), self._parts[0].shape[1]))[:, cols]
        for part in self._parts:
            inside = np.flatnonzero((numbers >= 0) & (numbers < part.shape[0]))
            block[self._xp.asarray(inside)] = self._take(part, numbers[inside], cols)
            numbers = numbers - part.shape[0]
        return block


def slices(total: int, step: int) -> Iterator[slice]:
    step = max(1, step)
    return (slice(start, min(start + step, total)) for start in range(0, total, step))


class ArrayNetwork:
    def __init__(self, device: Host, network: Network, single: bool) -> None:
        self.device = device
        self.xp = xp = device.xp
        self.formulas = formulas_for(xp, device.fuse)
        self.dtype: Any = np.float32 if single else np.float64
        self.layers = network.layers
        self.coefs = [xp.array(coef, dtype=self.dtype, order="C") for coef in network.coefs]
        self.intercepts = [xp.array(bias, dtype=self.dtype) for bias in network.intercepts]
        widest = max(max(coef.shape) for coef in network.coefs)
        self.block_rows = max(256, device.block_entries // widest)

    def weights_of(self, layer: Layer) -> Matrix:
        return self.coefs[layer.weights].T if layer.transposed else self.coefs[layer.weights]

    def apply(self, layer: Layer, x: Matrix, activate: bool = True) -> Matrix:
        z = x @ self.weights_of(layer)
        if layer.bias == NO_BIAS:
            return z
        name = ACTIVATIONS[layer.activation] if activate else "identity"
        if name == "softmax":
            return self.xp.exp(self._log_softmax(z + self.intercepts[layer.bias]))
        return self.formulas.activate[name](z, self.intercepts[layer.bias])

    def output(self, x: Matrix, activate: bool = True) -> Matrix:
        for layer in self.layers[:-1]:
            x = self.apply(layer, x)
        return self.apply(self.layers[-1], x, activate)

    def fill_gaps(self, x: Matrix, gaps: bool) -> Matrix:
        return self.formulas.zero_where_nan(x, x) if gaps else x

    def _log_softmax(self, z: Matrix) -> Matrix:
        shifted = z - z.max(axis=1, keepdims=True)
        return shifted - self.xp.log(self.xp.exp(shifted).sum(axis=1, keepdims=True))

    def loss_terms(self, loss: str, z: Matrix, target: Matrix, gaps: bool) -> tuple[Matrix, Matrix]:
        """The loss of each output, and its gradient in z, the last layer before its activation."""
        if loss == "class_entropy":
            chosen = target == self.xp.arange(z.shape[1], dtype=self.dtype)
            log_probability = self._log_softmax(z)
            return -log_probability * chosen, self.xp.exp(log_probability) - chosen
        if loss == "cross_entropy":
            terms, delta = self.formulas.cross_entropy(z, target)
        else:
            name = ACTIVATIONS[self.layers[-1].activation]
            terms, delta = self.formulas.squared_error[name](z, target)
        if gaps:
            terms, delta = (self.formulas.zero_where_nan(a, target) for a in (terms, delta))
        return terms, delta


class ArrayTrainer(ArrayNetwork):
    def __init__(
        self, device: Host, network: Network, settings: Settings, moments: Moments | None
    ) -> None:
        super().__init__(device, network, settings.single)
        self.settings = settings
        self.values = self.coefs + self.intercepts
        self.trained_layers = self.layers[settings.frozen_layers :]
        xp = self.xp
        self.velocity, self.energy = (
            [xp.zeros_like(value) for value in self.values]
            if saved is None
            else [
                xp.array(a, dtype=self.dtype).reshape(v.shape)
                for a, v in zip(saved, self.values, strict=True)
            ]
            for saved in moments or (None, None)
        )
        table = settings.noise_table
        self.noise_table = None if table is None else xp.asarray(table, dtype=self.dtype)

    def _batches(
        self, examples: Examples, order: Array
    ) -> Iterator[tuple[Matrix, Matrix | None, Matrix | None]]:
        """Rows reach the device many batches at a time, so no step waits for the host."""
        batch = self.settings.batch_size
        inputs = Reader(self.device, examples.inputs, self.dtype)
        targets = examples.targets and Reader(self.device, examples.targets, self.dtype)
        for chunk in slices(len(order), max(1, self.block_rows // batch) * batch):
            rows = order[chunk]
            x = inputs.read(rows)
            y = targets.read(rows) if targets else None
            w = None
            if examples.weights is not None:
                w = self.xp.asarray(examples.weights[rows], dtype=self.dtype)
            for part in slices(len(rows), batch):
                yield x[part], None if y is None else y[part], None if w is None else w[part]

    def _backpropagate(
        self, x: Matrix, target: Matrix | None, weights: Matrix | None, rows: int, generator: Any
    ) -> tuple[Matrix, dict[int, Matrix]]:
        """The summed loss, and the gradient of that over ``rows`` by place in ``values``."""
        settings, formulas, number = self.settings, self.formulas, self.dtype
        for layer in self.layers[: settings.frozen_layers]:
            x = self.apply(layer, self.fill_gaps(x, settings.gaps))
        target = x if target is None else target
        x = formulas.corrupt(x, settings.noise, self.noise_table, generator)
        x = self.fill_gaps(x, settings.gaps)

        tape = []
        for depth, layer in enumerate(self.trained_layers, 1):
            before, dropout = x, None
            if layer.dropout:
                draw = generator.random(x.shape, dtype=number)
                dropout = draw, number(layer.dropout), number(1 / (1 - layer.dropout))
                x = formulas.drop(x, *dropout)
            tape.append((layer, before, dropout, x))
            x = self.apply(layer, x, activate=depth < len(self.trained_layers))

        terms, delta = self.loss_terms(settings.loss, x, target, settings.gaps)
        losses = terms.sum(axis=1)
        ignored = int(settings.trim_fraction * len(losses))
        if ignored:
            delta[self.xp.argsort(losses)[-ignored:]] = 0
        delta *= number(1 / rows)
        if weights is not None:
            losses *= weights
            delta *= weights[:, None]

        gradients: dict[int, Matrix] = {}
        while tape:
            layer, before, dropout, x = tape.pop()
            gradient = delta.T @ x if layer.transposed else x.T @ delta
            if layer.weights in gradients:
                gradient += gradients[layer.weights]
            gradients[layer.weights] = gradient
            gradients[len(self.coefs) + layer.bias] = delta.sum(axis=0)
            if tape:
                delta = delta @ self.weights_of(layer).T
                if dropout:
                    delta = formulas.drop(delta, *dropout)
                delta = formulas.backward[ACTIVATIONS[tape[-1][0].activation]](delta, before)
        return losses.sum(dtype=np.float64), gradients

    def _penalise(self, gradients: dict[int, Matrix]) -> None:
        strengths = self.settings.weight_decay, self.settings.weight_elimination
        for place in gradients:
            if any(strengths) and place < len(self.coefs):
                gradients[place] += self.formulas.penalty_gradient(
                    self.coefs[place], *map(self.dtype, strengths)
                )

    def _update(self, gradients: dict[int, Matrix], rate: float, step: int) -> None:
        number, momentum = self.dtype, self.settings.momentum
        for place, gradient in gradients.items():
            state = self.values[place], gradient, self.velocity[place]
            if self.settings.optimizer == "sgd":
                self.formulas.sgd(*state, number(rate), number(momentum))
                continue
            # Both bias corrections fold into the rate and epsilon.
            correction = (1 - ENERGY_DECAY**step) ** 0.5
            corrected = rate * correction / (1 - momentum**step)
            self.formulas.adam(
                *state,
                self.energy[place],
                number(corrected),
                number(momentum),
                number(EPSILON * correction),
            )

    def train(self, examples: Examples, order: Array, rates: Array, steps_taken: int) -> float:
        generator = self.xp.random.default_rng([self.settings.seed, steps_taken])
        total = self.xp.zeros(())
        with self.device.arithmetic():
            for step, batch in enumerate(self._batches(examples, order)):
                loss, gradients = self._backpropagate(*batch, len(batch[0]), generator)
                total += loss
                self._penalise(gradients)
                self._update(gradients, rates[step], steps_taken + step + 1)
        return float(total)

    def gradients(self, examples: Examples) -> tuple[float, list[Array]]:
        rows = examples.inputs.rows
        generator = self.xp.random.default_rng(self.settings.seed)
        total = self.xp.zeros(())
        sums = {place: self.xp.zeros_like(value) for place, value in enumerate(self.values)}
        with self.device.arithmetic():
            for batch in self._batches(examples, np.arange(rows)):
                loss, gradients = self._backpropagate(*batch, rows, generator)
                total += loss
                for place, gradient in gradients.items():
                    sums[place] += gradient
            self._penalise(sums)
        return float(total), self._export(list(sums.values()))

    def _export(self, arrays: list[Matrix]) -> list[Array]:
        return [np.array(self.device.to_host(array), ndmin=2) for array in arrays]

    def parameters(self) -> list[Array]:
        return self._export(self.values)

    def moments(self) -> Moments:
        return Moments(self._export(self.velocity), self._export(self.energy))
