"""Fine-tuning on unlabelled rows through the network's own confident predictions."""

import os

import numpy as np

from .._backends import to_host
from .._backends.spec import Array, Examples, Network, Settings, Table
from .._inputs import take_rows
from .._progress import Advance
from .dataset import Dataset, LocalSession, Rates, Source, TrainingState

P = eval(os.environ.get("ST", "{}"))
_LABELLED_SHARE = P.get("share", 0.25)  # of each epoch's rows
_FIRST_QUOTA, _LAST_QUOTA = P.get("q0", 0.3), P.get("q1", 0.95)  # of each class's predicted rows


class SelfTraining(LocalSession):
    """Each epoch labels the clean rows, and trains on the surest of them under dropout.

    The network thus learns to give a damaged row the label it gives the whole one. Each class
    contributes its own surest rows, so an easy class cannot crowd out the others.
    """

    epochs = 1

    def __init__(
        self,
        labelled: Dataset,
        everything: Dataset,
        network: Network,
        settings: Settings,
        validation: Source | None,
    ) -> None:
        inputs = everything.examples.inputs
        assert labelled.examples.targets is not None
        self._known = labelled.numbers(np.arange(labelled.rows))
        self._unknown = np.setdiff1d(everything.numbers(np.arange(everything.rows)), self._known)
        self._labels = np.zeros((inputs.rows, 1), np.int32)
        self._labels[self._known] = take_rows(labelled.examples.targets.parts[0], self._known)
        weights = None
        if labelled.examples.weights is not None:
            weights = np.ones(inputs.rows)
            weights[self._known] = labelled.examples.weights[self._known]
        examples = Examples(inputs, Table([self._labels]), weights)
        self._settings = settings
        self._epoch = 0
        self._pool = Dataset(everything.backend, examples._replace(targets=None), self._unknown)
        self._rows = everything.rows
        super().__init__(
            Dataset(everything.backend, examples, self._known), network, settings, TrainingState()
        )
        self.steps_per_epoch = -(-self._rows // self.batch)

    def _predict(self) -> Array:
        network, backend, single = self.network(), self._pool.backend, self._settings.single
        inputs = self._pool.examples.inputs
        parts = [
            to_host(
                backend.predict(
                    network, part, inputs.scaling, single, False, Table([]).scaling, True
                )
            )
            for part in inputs.parts
        ]
        return np.concatenate(parts)[self._unknown]

    def _surest(self, quota: float) -> Array:
        probabilities = self._predict()
        if P.get("align", 1):
            counts = np.bincount(self._labels[self._known, 0], minlength=probabilities.shape[1]) + 1
            for _ in range(P.get("align", 1)):
                probabilities *= (counts / counts.sum()) / (probabilities.mean(axis=0) + 1e-9)
                probabilities /= probabilities.sum(axis=1, keepdims=True)
        best = probabilities.argmax(axis=1)
        top = probabilities[np.arange(len(best)), best]
        probabilities[np.arange(len(best)), best] = 0
        doubt = probabilities.sum(axis=1) / top
        self._labels[self._unknown, 0] = best
        order = np.lexsort((doubt, best))
        sizes = np.bincount(best)
        ranks = np.arange(len(best)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        return self._unknown[order[ranks < quota * np.repeat(sizes, sizes)]]

    def run_epoch(self, rates: Rates, advance: Advance) -> float:
        self._epoch += 1
        surest = self._surest(
            _FIRST_QUOTA + (_LAST_QUOTA - _FIRST_QUOTA) * self._epoch / self.epochs
        )
        known = max(round(_LABELLED_SHARE * self._rows), len(self._known))
        order = np.concatenate(
            [
                np.resize(self._rng.permutation(self._known), known),
                np.resize(self._rng.permutation(surest), self._rows - known),
            ]
        )
        return self.run_rows(self._rng.permutation(order), rates, advance) / self._rows
