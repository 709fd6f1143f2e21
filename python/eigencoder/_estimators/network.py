"""What the four networks share: their fitted state, and running it."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from .._backends.spec import UNSCALED, Examples, Table
from .._graph.graph import Export, Output
from .._models.dense import Objective, Stack
from .._models.export import in_user_units
from .._models.fitted import FittedNetwork, History
from .._models.intake import Intake
from .._models.parameters import NetworkParameters
from .._models.recipe import penalty_settings
from .._parameters import draw_seed
from .._training.dataset import Dataset
from .._training.loop import penalty
from .._types import Array, Matrix
from .base import Encoder, column_names


class NetworkEstimator(Encoder, NetworkParameters):
    def __eigencoder_state__(self) -> FittedNetwork:
        # The public attributes rule, since users edit and assign them.
        history = History(self.loss_curve_, self.validation_curve_, self.pretrain_curves_)
        return self._fitted_._replace(stack=self._stack(), history=history)

    def __eigencoder_adopt__(self, fitted: FittedNetwork) -> None:
        self._fitted_, self._graphs_ = fitted, fitted.stack.graphs(fitted.depth)
        self._undo_ = fitted.scalings()[1].inverse()
        self.coefs_, self.intercepts_, _ = fitted.stack
        self.loss_curve_, self.validation_curve_, self.pretrain_curves_ = fitted.history
        self.n_iter_ = len(self.loss_curve_)

    @property
    def recipe_(self) -> Mapping[str, Any]:
        """Each parameter that was "auto", with the value that the last fit used."""
        self._require_fitted()
        return MappingProxyType(self._fitted_.chosen)

    def _accepts_gaps(self) -> bool:
        return False

    def _stack(self) -> Stack:
        return Stack(list(self.coefs_), list(self.intercepts_), self._fitted_.stack.layers)

    def _intake(self, earlier: FittedNetwork | None = None) -> Intake:
        seed = earlier.seed if earlier else draw_seed(self.random_state)
        return Intake(self, seed, column_names(self), self._accepts_gaps())

    def _next_batch(self, X: Any) -> tuple[Matrix, FittedNetwork | None]:
        """The checked rows, and the model so far."""
        if self.__sklearn_is_fitted__():
            return self._input(X), self.__eigencoder_state__()
        return self._first_input(X), None

    def _outputs(self, X: Matrix) -> Matrix:
        """In the user's units."""
        fitted, gaps, tensors = (
            self._fitted_,
            self._accepts_gaps(),
            [*self.coefs_, *self.intercepts_],
        )
        graph = self._graphs_.whole[gaps]
        return self._forward(
            graph, tensors, X, fitted.space.scaling, self._undo_, fitted.single, gaps
        )

    def _transform(self, X: Any) -> Matrix:
        X, fitted, gaps = self._input(X), self._fitted_, self._accepts_gaps()
        graph, tensors = self._graphs_.encoder[gaps], [*self.coefs_, *self.intercepts_]
        return self._forward(graph, tensors, X, fitted.space.scaling, UNSCALED, fitted.single, gaps)

    @property
    def _n_features_out(self) -> int:
        return len(self.intercepts_[self._fitted_.depth - 1])

    def _export(self, *outputs: Output) -> Export:
        core = self._stack().network(self._accepts_gaps())
        return Export(in_user_units(core, *self._fitted_.scalings()), outputs, self._fitted_.single)

    def _loss_and_gradients(
        self, X: Matrix, targets: Matrix | None, loss: str
    ) -> tuple[float, list[Array], list[Array]]:
        fitted, stack, intake = self._fitted_, self._stack(), self._intake(self._fitted_)
        examples = Examples(Table([X]), None if targets is None else Table([targets]))
        data = Dataset(intake.backend(X), examples)
        examples = data.scaled(*fitted.scalings()).examples
        network = stack.learning(Objective(loss, targets is not None, intake.gaps))
        settings = penalty_settings(self, fitted.single, min(data.rows, 256), fitted.chosen)
        trainer = data.backend.trainer(network, examples, settings, None)
        total, gradients = trainer.gradients(examples)
        # Where X is its own target, a bad value shows in the loss, unless it is only huge.
        if targets is not None or X.dtype == np.float64 or not math.isfinite(total):
            intake.finite_stats(data)
        coefs, intercepts, _ = stack.with_parameters(gradients)
        return total / data.rows + penalty(network, settings), coefs, intercepts
