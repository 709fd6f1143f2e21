"""Fine-tuning on unlabelled rows through the network's own confident predictions."""

import numpy as np

from .._backends import to_host
from .._backends.spec import UNSCALED, Array, Examples, Network, Settings, Table
from .._inputs import take_rows
from .._progress import Advance
from .dataset import Dataset, LocalSession, Rates, TrainingState

_LABELLED_SHARE = 0.1  # of each epoch's rows, at least
_FIRST_QUOTA = 0.6  # of each class's predicted rows; it rises to all of them
_BALANCING_ROUNDS = 3


def _class_shares(labels: Array, classes: int) -> Array:
    """The labels' shares, shrunk towards equal by as much of their spread as chance explains."""
    expected = len(labels) / classes
    excess = np.bincount(labels, minlength=classes) - expected
    chi_square = float(np.square(excess).sum() / expected)
    real = max(0.0, 1 - (classes - 1) / chi_square) if chi_square else 0.0
    return (expected + real * excess + 1) / (len(labels) + classes)


class SelfTraining(LocalSession):
    """Each epoch labels the clean rows, and trains on the surest of them under dropout.

    The network thus learns to give a damaged row the label it gives the whole one.
    """

    def __init__(
        self,
        labelled: Dataset,
        everything: Dataset,
        unlabelled: Array,
        network: Network,
        settings: Settings,
        epochs: int,
    ) -> None:
        inputs, (_, targets, weights) = everything.examples.inputs, labelled.examples
        assert targets is not None
        self._known, self._unknown = labelled.numbers(np.arange(labelled.rows)), unlabelled
        self._labels = np.zeros((inputs.rows, 1), np.int32)
        self._labels[self._known] = take_rows(targets.parts[0], self._known)
        if weights is not None:
            weights, known_weights = np.ones(inputs.rows), weights[self._known]
            weights[self._known] = known_weights
        examples = Examples(inputs, Table([self._labels]), weights)
        super().__init__(
            Dataset(everything.backend, examples, self._known), network, settings, TrainingState()
        )
        self._single = settings.single
        self.rows = len(self._known) + len(unlabelled)
        self.steps_per_epoch = -(-self.rows // self.batch)
        self._total_steps = epochs * self.steps_per_epoch

    def _probabilities(self) -> Array:
        """Tilted towards the labels' class shares, so that an easy class cannot take over."""
        network, (parts, scaling) = self.network(), self.data.examples.inputs
        predict = self.data.backend.predict
        blocks = [predict(network, X, scaling, self._single, False, UNSCALED, False) for X in parts]
        if any(block is None for block in blocks):
            raise ValueError("Training diverged: the predictions overflow. Lower learning_rate.")
        probabilities = np.concatenate([to_host(block) for block in blocks])[self._unknown]
        shares = _class_shares(self._labels[self._known, 0], probabilities.shape[1])
        for _ in range(_BALANCING_ROUNDS):
            probabilities *= shares / (probabilities.mean(axis=0) + 1e-9)
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def _label_surest(self, quota: float) -> Array:
        probabilities = self._probabilities()
        rows, best = np.arange(len(probabilities)), probabilities.argmax(axis=1)
        self._labels[self._unknown, 0] = best
        probabilities[rows, best] = 0
        order = np.lexsort((probabilities.sum(axis=1), best))
        sizes = np.bincount(best)
        ranks = rows - np.repeat(np.cumsum(sizes) - sizes, sizes)
        return self._unknown[order[ranks < quota * np.repeat(sizes, sizes)]]

    def run_epoch(self, rates: Rates, advance: Advance) -> float:
        done = (self.steps + self.steps_per_epoch) / self._total_steps
        surest = self._label_surest(_FIRST_QUOTA + (1 - _FIRST_QUOTA) * done)
        known = max(round(_LABELLED_SHARE * self.rows), len(self._known))
        order = np.concatenate(
            [
                np.resize(self._rng.permutation(self._known), known),
                np.resize(self._rng.permutation(surest), self.rows - known),
            ]
        )
        return self.run_rows(self._rng.permutation(order), rates, advance) / self.rows
