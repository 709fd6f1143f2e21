"""Reads the rows of a supervised fit: those with labels, and those that only show the inputs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._data.classes import Classes
from .._data.columns import ColumnStats
from .._data.inputs import as_weights, take_rows
from .._data.labels import labelled_rows
from .._data.limits import Witness
from .._data.scaling import choose_space
from .._data.survey import Survey, sample_size
from .._data.targets import Counts, Labelled, Numbers, is_tame, survey_targets
from .._training.dataset import Source
from .._types import Array, Matrix
from .intake import Intake

Targets = Classes | Numbers


class LabelledRows:
    """X with its y, of which a marker may leave some rows without a label."""

    def __init__(
        self, intake: Intake, X: Matrix, y: Array, weights: Array | None, marker: Any
    ) -> None:
        self.X, self.weights = intake.resident(X), weights
        self._intake, self._count = intake, len(y)
        self._rows, self.labels = labelled_rows(y, marker)
        self.label_weights = None if weights is None else weights[self._rows]

    def surveyed(
        self, targets: Numbers, predict: Callable[[Matrix], Matrix] | None = None
    ) -> Numbers:
        """With a scaling from these rows, which goes on from the earlier one in a stream."""
        known, numbers, X = targets.encode(self.labels), np.arange(self._count)[self._rows], self.X
        rows = Labelled(known, self.label_weights, lambda i: take_rows(X, numbers[i]), X.shape[1])
        backend = self._intake.backend(known)
        if isinstance(targets, Counts):
            return targets.including(ColumnStats.of(backend, known, self.label_weights))
        survey = survey_targets(backend, rows, self._intake.seed, targets.survey, predict)
        return targets._replace(scaling=choose_space(survey, "feature").scaling, survey=survey)

    def source(self, targets: Targets, first: bool = False) -> Source:
        """Unlabelled rows get weight zero, and so do wild targets in a model's ``first`` rows.

        A later batch keeps those, clamped: more of them may show that they were real.
        """
        known, own = targets.encode(self.labels), self.label_weights
        if isinstance(targets, Classes):
            if targets.weights is not None:
                own = targets.weights[known[:, 0]] * (1 if own is None else own)
        elif first and targets.survey and not (tame := is_tame(known, targets.survey)).all():
            own = tame * (1.0 if own is None else own)
        if not isinstance(self._rows, slice):
            spread, weights = (
                np.zeros((self._count, known.shape[1]), known.dtype),
                np.zeros(self._count),
            )
            spread[self._rows], weights[self._rows] = known, 1 if own is None else own
            known, own = spread, weights
        return self._intake.source([self.X], known, as_weights(own, self._count))

    def inputs(self, labelled: Source, targets: Targets) -> Source:
        """All of X's rows, whatever their labels and the classes' weights."""
        weighted = isinstance(targets, Classes) and targets.weights is not None
        if isinstance(self._rows, slice) and not weighted:
            return labelled.without_targets()
        return self._intake.source([self.X], None, self.weights)

    def witness(self, labelled: Source) -> Witness:
        """A far input is real if it shows in the targets."""

        def draw() -> tuple[Array, Array]:
            sample = labelled.sample(sample_size(self.X.shape[1]), self._intake.seed)
            inputs, targets, _ = sample.examples
            assert targets is not None
            return inputs.parts[0], targets.parts[0]

        return Witness(draw)

    def to_learn_from(
        self, targets: Targets, extra: Matrix | None
    ) -> tuple[Source, Source, Survey]:
        """The labelled rows; the rows for scaling and pretraining, with ``extra``; their survey."""
        intake, labelled, weights = self._intake, self.source(targets, first=True), self.weights
        own, witness = self.inputs(labelled, targets), self.witness(labelled)
        survey, (own, labelled) = intake.surveyed(intake.readings(own), witness, own, labelled)
        if extra is None:
            return labelled, own, survey
        intake.require_like(survey, intake.source([extra]), "X_unlabeled")
        if weights is not None:
            weights = np.concatenate(
                [weights / weights[weights > 0].mean(), np.ones(extra.shape[0])]
            )
        everything = intake.source([self.X, extra], None, weights)
        table = intake.readings(everything)
        survey, (everything, labelled) = intake.surveyed(table, witness, everything, labelled)
        return labelled, everything, survey
