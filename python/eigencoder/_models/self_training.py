"""Fine-tuning on unlabelled rows through the network's own predictions."""

import numpy as np

from .._backends import to_host
from .._backends.spec import Examples, Settings, Table
from .._data.inputs import take_rows
from .._graph.graph import Network
from .._training.dataset import Dataset, LocalSession, Rates, TrainingState
from .._training.progress import Advance
from .._types import Array
from .stack import Stack

_LABELLED_SHARE = 0.4  # of each epoch's rows, at least
_TEMPERATURE = 0.75  # below one, so that doubtful rows drift towards their likeliest class
_BALANCING_ROUNDS = 3
_SLACK = 0.5  # standard errors by which a class's share may drift


class SelfTraining(LocalSession):
    """Each epoch draws a label for each clean row from its prediction, and trains under dropout.

    The network thus learns to give a damaged row the label it gives the whole one. Drawing, unlike
    taking the likeliest class, lets an early mistake be undone.
    """

    def __init__(
        self,
        labelled: Dataset,
        everything: Dataset,
        unlabelled: Array,
        stack: Stack,
        network: Network,
        settings: Settings,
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
        self._stack = stack
        self.rows = len(self._known) + len(unlabelled)
        self.steps_per_epoch = -(-self.rows // self.batch)
        self._shares: Array | None = None

    def _probabilities(self) -> Array:
        """Tilted towards the first epoch's class shares, so that an easy class cannot take over."""
        graph, tensors = self._stack.updated(self.network()).network(gaps=True)
        (parts, scaling), measure = (
            self.data.examples.inputs,
            self.data.backend.compile(graph).measure,
        )
        blocks = [
            measure(tensors, Examples(Table([X], scaling)), self.settings.single) for X in parts
        ]
        if any(block is None for block in blocks):
            raise ValueError("Training diverged: the predictions overflow. Lower learning_rate.")
        probabilities = np.concatenate([to_host(block) for block in blocks])[self._unknown]
        if self._shares is None:
            counts = np.bincount(probabilities.argmax(axis=1), minlength=probabilities.shape[1])
            self._shares = (counts + 1) / (counts + 1).sum()
        # The fewer the labels, the less those shares can be trusted.
        slack = _SLACK * np.sqrt(self._shares * (1 - self._shares) / len(self._known))
        for _ in range(_BALANCING_ROUNDS):
            found = probabilities.mean(axis=0) + 1e-9
            probabilities *= found.clip(self._shares - slack, self._shares + slack) / found
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def run_epoch(self, rates: Rates, advance: Advance) -> float:
        odds = (self._probabilities() ** (1 / _TEMPERATURE)).cumsum(axis=1)
        draws = self._rng.random((len(odds), 1)) * odds[:, -1:]
        self._labels[self._unknown, 0] = (odds < draws).sum(axis=1)
        known = max(round(_LABELLED_SHARE * self.rows), len(self._known))
        order = np.concatenate(
            [
                np.resize(self._rng.permutation(self._known), known),
                self._rng.permutation(self._unknown)[: self.rows - known],
            ]
        )
        return self.run_rows(self._rng.permutation(order), rates, advance) / self.rows
