"""What the four networks share: their fitted state, and running it."""

import math
from typing import Any, NoReturn

import numpy as np
from sklearn.utils import Tags

from .._backends.spec import UNSCALED, Examples, Table
from .._data.inputs import has_gaps
from .._data.schema import Schema
from .._data.shapes import Shape, flat_rows, row_shape, same_grid
from .._graph.graph import Export, Output
from .._models.export import in_user_units
from .._models.fitted import FittedNetwork, History
from .._models.graphs import Objective
from .._models.intake import Intake
from .._models.parameters import NetworkParameters
from .._models.recipe import penalty_settings
from .._models.stack import Stack
from .._models.windows import Window, windows_for
from .._parameters import as_list, draw_seed
from .._training.dataset import Dataset
from .._training.loop import penalty
from .._types import Array, Matrix
from .base import Choosing, Encoder, column_names


class NetworkEstimator(Encoder, Choosing, NetworkParameters):
    _row_shape_: Shape | None = None
    _windows_: tuple[Window, ...] = ()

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
        self._row_shape_, self._windows_ = fitted.row_shape, tuple(fitted.stack.windows)
        self.n_iter_ = len(self.loss_curve_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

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
        # A picture with gaps is more often a mistake than not.
        gaps = self.missing == "ignore" or (self.missing == "auto" and not self._windows_)
        form = self._schema_, self._row_shape_, self._windows_
        return Intake(self, seed, column_names(self), gaps, *form)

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
        self._row_shape_ = row_shape(X)
        self._schema_ = None if self._row_shape_ else self._first_schema(X, stream, given)
        rows = self._first_input(X, self._field_type())
        self._windows_ = tuple(self._first_windows(self._expected_shape() or rows.shape[1:]))
        if self._windows_ and self._schema_:
            raise ValueError("Convolutional layers need numbers, but X has categories or dates.")
        return rows

    def _first_windows(self, shape: Shape) -> list[Window]:
        return windows_for(as_list(self.hidden_layer_sizes), shape)

    def _expected_shape(self) -> Shape | None:
        given = self.input_shape
        return self._row_shape_ if given is None else tuple(map(int, as_list(given)))

    def _as_rows(self, X: Any, name: str, dtype: Any) -> Matrix:
        found, expected = row_shape(X), self._expected_shape()
        rows = super()._as_rows(flat_rows(X, name) if found else X, name, dtype)
        if expected and not (
            same_grid(found, expected) if found else rows.shape[1] == math.prod(expected)
        ):
            shape = rows.shape[0], *(found or rows.shape[1:])
            wanted = ", ".join(map(str, ("rows", *expected)))
            raise ValueError(f"{name} has shape {shape}, but must have shape ({wanted}).")
        return rows

    def _refuse(self, X: Matrix, gaps: bool = False, name: str = "X") -> NoReturn:
        if (shape := self._expected_shape()) and X.shape[1] == self.n_features_in_:
            name = f"{name} of shape {(X.shape[0], *shape)}"
        super()._refuse(X, gaps, name)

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
        depth = self._fitted_.depth
        if depth == len(self._windows_):
            return math.prod(self._windows_[-1].output)
        return len(self.intercepts_[depth - 1])

    def _export(self, *outputs: Output) -> Export:
        core = self._stack().network(self._accepts_gaps())
        network = in_user_units(core, *self._fitted_.scalings())
        fitted = self._fitted_
        return Export(
            network, outputs, fitted.single, self._schema_, fitted.possible, fitted.row_shape
        )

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
