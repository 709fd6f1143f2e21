"""What the four networks share: their fitted state, and running it."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from sklearn.utils import Tags

from .._backends.spec import UNSCALED, Examples, Table
from .._data.inputs import has_gaps
from .._data.schema import Schema
from .._graph.graph import Export, Output
from .._models.dense import Stack
from .._models.export import in_user_units
from .._models.fitted import FittedNetwork, History
from .._models.graphs import Objective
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
        self._undo_, self._schema_ = fitted.scalings()[1].inverse(), fitted.schema
        self.coefs_, self.intercepts_, _, layout = fitted.stack
        self._layout_, self._met_gaps_ = layout.tensors if layout else [], fitted.met_gaps
        self.loss_curve_, self.validation_curve_, self.pretrain_curves_ = fitted.history
        self.n_iter_ = len(self.loss_curve_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    @property
    def recipe_(self) -> Mapping[str, Any]:
        """Each parameter that was "auto", with the value that the last fit used."""
        self._require_fitted()
        return MappingProxyType(self._fitted_.chosen)

    def _accepts_gaps(self, X: Matrix = None) -> bool:
        """A table's graph would take gaps in any case, so those of X are refused here."""
        if (self._met_gaps_ and self.missing == "auto") or self.missing == "ignore":
            return True
        if self._layout_ and X is not None and has_gaps(X):
            self._refuse(X)
        return False

    def _stack(self) -> Stack:
        return self._fitted_.stack._replace(
            coefs=list(self.coefs_), intercepts=list(self.intercepts_)
        )

    def _intake(self, earlier: FittedNetwork | None = None) -> Intake:
        """For training rows."""
        seed = earlier.seed if earlier else draw_seed(self.random_state)
        return Intake(self, seed, column_names(self), self.missing != "error", self._schema_)

    def _fitted_intake(self) -> Intake:
        return self._intake(self._fitted_)._replace(gaps=self._accepts_gaps())

    def _field_type(self) -> Any:
        """In which training holds a table's encoded fields."""
        return np.float64 if self.precision == "float64" else np.float32

    def _first_schema(self, X: Any, stream: bool, further: dict[str, Any]) -> Schema | None:
        return Schema.of(X, self.categorical_features, stream, further)

    def _first_rows(self, X: Any, stream: bool = False, **further: Any) -> Matrix:
        """``further`` are the other tables to train on, or None."""
        given = {name: table for name, table in further.items() if table is not None}
        self._schema_ = self._first_schema(X, stream, given)
        return self._first_input(X, self._field_type())

    def _further_rows(self, X: Any, name: str) -> Matrix:
        """To train or validate on."""
        return self._input(X, name, self._field_type())

    def _next_batch(self, X: Any) -> tuple[Matrix, FittedNetwork | None]:
        """The checked rows, and the model so far."""
        if not self.__sklearn_is_fitted__():
            return self._first_rows(X, stream=True), None
        if self._schema_:
            self._check_names(X)
        earlier = self.__eigencoder_state__().extended(X)
        self._schema_ = earlier.schema
        return self._further_rows(X, "X"), earlier

    def _outputs(self, X: Matrix) -> Matrix:
        """In the user's units."""
        fitted, gaps = self._fitted_, self._accepts_gaps(X)
        graph = self._graphs_.whole[gaps]
        tensors = [*self.coefs_, *self.intercepts_, *self._layout_]
        return self._forward(
            graph, tensors, X, fitted.space.scaling, self._undo_, fitted.single, gaps
        )

    def _transform(self, X: Any) -> Matrix:
        X, fitted = self._input(X), self._fitted_
        gaps, tensors = self._accepts_gaps(X), [*self.coefs_, *self.intercepts_, *self._layout_]
        graph = self._graphs_.encoder[gaps]
        return self._forward(graph, tensors, X, fitted.space.scaling, UNSCALED, fitted.single, gaps)

    @property
    def _n_features_out(self) -> int:
        return len(self.intercepts_[self._fitted_.depth - 1])

    def _export(self, *outputs: Output) -> Export:
        core = self._stack().network(self._accepts_gaps())
        network = in_user_units(core, *self._fitted_.scalings())
        return Export(network, outputs, self._fitted_.single, self._schema_, self._fitted_.possible)

    def _loss_and_gradients(
        self, X: Matrix, targets: Matrix | None, loss: str
    ) -> tuple[float, list[Array], list[Array]]:
        fitted, stack, intake = self._fitted_, self._stack(), self._fitted_intake()
        examples = Examples(Table([X]), None if targets is None else Table([targets]))
        data = Dataset(intake.backend(X), examples)
        examples = data.scaled(*fitted.scalings()).examples
        network = stack.learning(Objective(loss, targets is not None, intake.gaps))
        settings = penalty_settings(self, fitted.single, min(data.rows, 256), fitted.chosen)
        trainer = data.backend.trainer(network, examples, settings, None)
        total, gradients = trainer.gradients(examples)
        # Where X is its own target, a bad value shows in the loss, unless it is only huge.
        if targets is not None or stack.layout or X.dtype == np.float64 or not math.isfinite(total):
            intake.finite_stats(data)
        coefs, intercepts, *_ = stack.with_parameters(gradients)
        return total / data.rows + penalty(network, settings), coefs, intercepts
