"""What the classifier and the regressor share."""

from typing import Any, NoReturn, Self

import numpy as np
from sklearn.frozen import FrozenEstimator

from .._backends import to_host
from .._data.inputs import as_weights, column_labels
from .._data.labels import as_targets, labelled_rows
from .._data.schema import Schema
from .._data.shapes import Shape, same_grid
from .._models import supervised
from .._models.fitted import FittedNetwork
from .._models.intake import Intake
from .._models.labelled import LabelledRows, Targets
from .._models.parameters import ClassifierParameters, SupervisedParameters
from .._models.windows import Window
from .._types import Array, Matrix
from .base import column_names, transaction
from .network import NetworkEstimator


def _refuse_encoder(known: Any, found: Any) -> NoReturn:
    raise ValueError(f"encoder was fitted on other columns ({known}) than X has ({found}).")


class SupervisedNetwork(SupervisedParameters, NetworkEstimator):
    def _first_targets(self, rows: LabelledRows, classes: Any) -> Targets:
        raise NotImplementedError

    def _later_targets(self, rows: LabelledRows, earlier: FittedNetwork) -> Targets:
        assert earlier.targets is not None
        return earlier.targets

    def _as_targets(self, y: Any, rows: int) -> Array:
        return as_targets(y, rows, type(self).__name__, isinstance(self, ClassifierParameters))

    def _rows(self, intake: Intake, X: Matrix, y: Any, sample_weight: Any) -> LabelledRows:
        weights = as_weights(sample_weight, X.shape[0])
        return LabelledRows(
            intake, X, self._as_targets(y, X.shape[0]), weights, self.unlabeled_label
        )

    def _first_schema(self, X: Any, stream: bool, further: dict[str, Any]) -> Schema | None:
        """An encoder knows the levels by its own codes."""
        if (encoder := self._given_encoder()) is None:
            return super()._first_schema(X, stream, further)
        if (known := column_names(encoder)) and (found := column_labels(X)) and known != found:
            _refuse_encoder(known, found)
        return encoder.__eigencoder_state__().schema

    def _first_windows(self, shape: Shape) -> list[Window]:
        if (encoder := self._given_encoder()) is None:
            return super()._first_windows(shape)
        fitted = encoder.__eigencoder_state__()
        if fitted.row_shape and len(shape) > 1 and not same_grid(shape, fitted.row_shape):
            _refuse_encoder(f"rows of shape {fitted.row_shape}", shape)
        return fitted.stack.windows

    def _given_encoder(self) -> NetworkEstimator | None:
        encoder = self.encoder
        if encoder is None:
            return None
        encoder = encoder.estimator if isinstance(encoder, FrozenEstimator) else encoder
        if not isinstance(encoder, NetworkEstimator) or isinstance(encoder, SupervisedNetwork):
            raise ValueError(f"encoder must be a fitted autoencoder or None; got {encoder!r}.")
        if not encoder.__sklearn_is_fitted__():
            raise ValueError(
                "encoder is not fitted. Fit it first; under clone or cross-validation, wrap it in "
                "sklearn.frozen.FrozenEstimator to keep it fitted."
            )
        return encoder

    def _fitted_encoder(self) -> FittedNetwork | None:
        if (encoder := self._given_encoder()) is None:
            return None
        if encoder.n_features_in_ != self.n_features_in_:
            _refuse_encoder(encoder.n_features_in_, self.n_features_in_)
        return encoder.__eigencoder_state__()

    @transaction(fresh=True)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_unlabeled: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Pretrain on X and ``X_unlabeled`` together, then fine-tune on y.

        ``X_val`` and ``y_val`` give ``validation_curve_`` and serve early stopping.
        """
        X = self._first_rows(X, X_unlabeled=X_unlabeled)
        intake, extra, validation = self._intake(), None, None
        rows = self._rows(intake, X, y, sample_weight)
        targets, encoder = self._first_targets(rows, None), self._fitted_encoder()
        if X_unlabeled is not None:
            extra = self._further_rows(X_unlabeled, "X_unlabeled")
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        if X_val is not None:
            validation = self._rows(intake, self._further_rows(X_val, "X_val"), y_val, None)
        fitted = supervised.fit(self, intake, rows, targets, encoder, extra, validation)
        self.__eigencoder_adopt__(fitted)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        X, earlier = self._next_batch(X)
        intake = self._intake(earlier)
        rows = self._rows(intake, X, y, sample_weight)
        if earlier:
            targets = self._later_targets(rows, earlier)
            fitted = supervised.later_batch(self, intake, rows, targets, earlier)
        else:
            targets = self._first_targets(rows, classes)
            fitted = supervised.first_batch(self, intake, rows, targets, self._fitted_encoder())
        self.__eigencoder_adopt__(fitted)
        return self

    def loss_and_gradients(self, X: Any, y: Any = None) -> tuple[float, list[Array], list[Array]]:
        """The loss with its penalties, and its gradients in ``coefs_`` and ``intercepts_``.

        There is no noise or dropout.
        """
        X, targets = self._input(X), self.__eigencoder_state__().targets
        assert targets is not None
        _, labels = labelled_rows(self._as_targets(y, X.shape[0]), None)
        return self._loss_and_gradients(X, targets.encode(labels), targets.head.loss)

    def _metric(self, metric: Any, predictions: Matrix, y: Any, sample_weight: Any) -> float:
        """Over the labelled rows."""
        predictions = np.asarray(to_host(predictions))
        y = self._as_targets(y, len(predictions))
        weights = as_weights(sample_weight, len(predictions))
        rows, known = labelled_rows(y, self.unlabeled_label)
        weights = None if weights is None else weights[rows]
        return metric(known, predictions[rows], weights)
