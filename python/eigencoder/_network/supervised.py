"""What the classifier and the regressor share: pretraining, then a head trained on labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._backends import to_host
from .._backends.spec import ACTIVATIONS, NOISES, UNSCALED, Affine, Array, Layer, Matrix, Settings
from .._base import transaction
from .._columns import ColumnStats
from .._inputs import as_weights, is_dask
from .._labels import as_labels, labelled_rows
from .._parameters import ANYTHING, AUTO, integer, number, one_of, one_or_more, parameter
from .base import NetworkEstimator
from .dataset import Dataset, Source
from .initial import start_from_pca
from .noise import noise_table
from .scaling import choose_space

_MANY_IMAGES = 20_000  # from here on, heavy dropout leaves a network short of its best fit


@dataclass(eq=False, repr=False)
class SupervisedNetwork(NetworkEstimator):
    hidden_layer_sizes: Sequence[int] | int = parameter(
        (128, 128), one_or_more(integer(1)), positional=True
    )
    pretrain_epochs: int | str = parameter("auto", AUTO | integer(0))
    noise: str | None = parameter("masking", one_of(*NOISES))
    input_noise: float = parameter(0.0, number(0))
    encoder: Any = parameter(None, ANYTHING)
    unlabeled_label: Any = parameter(None, ANYTHING)

    # ---- What a subclass decides

    def _learn_targets(self, y: Array, weights: Array | None, classes: Any) -> None:
        """Remembers what it needs to know about the labelled rows' targets."""
        raise NotImplementedError

    def _encode_targets(self, y: Array) -> Array:
        """One row per target, as a backend reads them."""
        raise NotImplementedError

    def _head(self) -> tuple[int, str]:
        """The output layer's width and activation."""
        raise NotImplementedError

    def _target_scaling(self) -> Affine:
        return UNSCALED

    def _target_weights(self, targets: Array, weights: Array | None) -> Array | None:
        return weights

    def _train_head(self, labelled: Source, everything: Source, validation: Source | None) -> None:
        self._fine_tune(labelled, validation)

    # ---- Reading the data

    def _as_targets(self, y: Any, rows: int) -> Array:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = as_labels(y)
        if y.ndim == 0 or len(y) != rows:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {rows} rows and shape {y.shape}."
            )
        return y

    def _labelled_source(
        self, X: Matrix, y: Any, weights: Array | None, learn: bool = False, classes: Any = None
    ) -> Source:
        """Unlabelled rows get weight zero."""
        y = self._as_targets(y, X.shape[0])
        rows, labels = labelled_rows(y, self.unlabeled_label)
        own = None if weights is None else weights[rows]
        if learn:
            self._learn_targets(labels, own, classes)
        known = self._encode_targets(labels)
        own = self._target_weights(known, own)
        if isinstance(rows, slice):
            return self._source([X], known, as_weights(own, len(y)))
        targets, spread = np.zeros((len(y), known.shape[1]), known.dtype), np.zeros(len(y))
        targets[rows], spread[rows] = known, 1 if own is None else own
        return self._source([X], targets, as_weights(spread, len(y)))

    def _scaled(self, data: Source) -> Source:
        return data.scaled(self._space_.scaling, self._target_scaling())

    # ---- Setting up

    def _fitted_encoder(self) -> Any:
        from sklearn.frozen import FrozenEstimator

        from ..autoencoder import Autoencoder

        encoder = self.encoder
        encoder = encoder.estimator if isinstance(encoder, FrozenEstimator) else encoder
        if not isinstance(encoder, Autoencoder):
            raise ValueError(f"encoder must be a fitted autoencoder or None; got {encoder!r}.")
        if not encoder.__sklearn_is_fitted__():
            raise ValueError(
                "encoder is not fitted. Fit it first; under clone or cross-validation, wrap it in "
                "sklearn.frozen.FrozenEstimator to keep it fitted."
            )
        names = encoder._column_names(), self._column_names()
        if encoder.n_features_in_ != self.n_features_in_ or (all(names) and names[0] != names[1]):
            raise ValueError(
                f"encoder was fitted on other columns ({names[0] or encoder.n_features_in_}) than "
                f"X has ({names[1] or self.n_features_in_})."
            )
        return encoder

    def _widths(self) -> list[int]:
        return super()._widths() if self.encoder is None else self._fitted_encoder()._widths()

    def _set_up(self, data: Source, stats: ColumnStats) -> None:
        outputs, output_activation = self._head()
        widths = [*self._widths(), outputs]
        if self.encoder is None:
            self._space_ = choose_space(stats, self.scale)
            self._build(widths, [*self._activations(), output_activation])
            if self.init == "pca" and data.rows > 1:
                sample = self._sample_values(data.scaled(self._space_.scaling), 20_000)
                stack = self._network(self._layers_[:-1])
                start_from_pca(self._backend(sample), stack, sample, decodes=False)
            return
        encoder = self._fitted_encoder()
        self._space_ = encoder._space_
        layers = encoder._layers_[: encoder._depth_]
        self._build(
            widths, [*(ACTIVATIONS[layer.activation] for layer in layers), output_activation]
        )
        for i in range(len(layers)):
            self.coefs_[i][:], self.intercepts_[i][:] = encoder.coefs_[i], encoder.intercepts_[i]

    # ---- Training

    def _tuning_settings(self, rows: int, loss: str) -> Settings:
        settings = self._common_settings(rows, loss)
        if not self.input_noise:
            return settings
        space = self._space_._replace(scaling=UNSCALED)
        table = noise_table("gaussian", self.input_noise, space, relative=False)
        return settings._replace(noise="gaussian", noise_table=table)

    def _dropout_rates(self, rows: int) -> list[float]:
        pixels = self._space_.pixels
        first, rest = (0.15, 0.2) if pixels and rows >= _MANY_IMAGES else (0.2 * pixels, 0.3)
        # A narrow layer has no units to spare.
        rest *= min(1.0, min(self._widths()[1:]) / 128)
        first = first if self.input_dropout == "auto" else float(self.input_dropout)
        return [first] + [rest if self.dropout == "auto" else float(self.dropout)] * self._depth_

    def _auto_epochs(self, rows: int) -> int:
        return int(np.clip(10_000 / rows**0.5, 1, 100))

    def _everything(
        self, X: Matrix, labelled: Source, weights: Array | None, X_unlabeled: Any
    ) -> tuple[Source, ColumnStats]:
        """The rows that scaling and pretraining use."""
        # The labelled rows may already be on a device or a cluster.
        if isinstance(labelled, Dataset):
            X = labelled.examples.inputs.parts[0]
        plain = self.unlabeled_label is None and self.__dict__.get("class_weight") is None
        own = labelled.without_targets() if plain else self._source([X], None, weights)
        stats = self._require_finite(own.stats())
        if X_unlabeled is None:
            return own, stats
        extra = self._input(X_unlabeled, "X_unlabeled")
        if weights is not None:
            weights = np.concatenate(
                [weights / weights[weights > 0].mean(), np.ones(extra.shape[0])]
            )
        everything = self._source([X, extra], None, weights)
        extra_stats = (
            self._source([extra], None, None).stats() if not is_dask(extra) else everything.stats()
        )
        self._require_like(stats, extra_stats, "X_unlabeled")
        return everything, extra_stats if is_dask(extra) else stats.merge(extra_stats)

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
        X = self._begin(X)
        weights = as_weights(sample_weight, X.shape[0])
        labelled = self._labelled_source(X, y, weights, learn=True)
        everything, stats = self._everything(X, labelled, weights, X_unlabeled)
        validation = None
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        if X_val is not None:
            validation = self._labelled_source(self._input(X_val, "X_val"), y_val, None)
            self._require_like(stats, validation.stats(), "X_val")
        elif self.early_stopping:
            stratify = self._head()[1] == "softmax"
            labelled, validation = labelled.split(self.validation_fraction, self._seed_, stratify)

        self._set_up(everything, stats)
        if self.scale is not None:
            # A fixed prior counts for less with each row. Pixels rely more on dropout.
            self._auto_decay_ = min(0.02, (0.3 if self._space_.pixels else 2.0) / everything.rows)
        everything = self._scaled(everything)
        epochs = self._pretraining_epochs(everything.rows) if self.encoder is None else 0
        for depth in range(self._depth_ if epochs else 0):
            self._pretrain_layer(
                everything, depth, epochs, Layer(0, transposed=True), "squared_error"
            )
        self._train_head(
            self._scaled(labelled), everything, validation and self._scaled(validation)
        )
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        first = not self.__sklearn_is_fitted__()
        X = self._begin(X) if first else self._input(X)
        weights = as_weights(sample_weight, X.shape[0])
        data = self._labelled_source(X, y, weights, first, classes)
        everything, stats = self._everything(X, data, weights, None)
        if first:
            if self.encoder is None:
                self._require_rows_to_scale(everything.rows)
            self._set_up(everything, stats)
        self._one_pass(self._scaled(data))
        return self

    def loss_and_gradients(self, X: Any, y: Any = None) -> tuple[float, list[Array], list[Array]]:
        """The loss with its penalties, and its gradients in ``coefs_`` and ``intercepts_``.

        There is no noise or dropout.
        """
        X = self._input(X)
        targets = self._encode_targets(self._as_targets(y, X.shape[0]))
        return self._loss_and_gradients(X, targets, self._target_scaling())

    def _metric(self, metric: Any, predictions: Matrix, y: Any, sample_weight: Any) -> float:
        """Over the labelled rows."""
        predictions = np.asarray(to_host(predictions))
        y, weights = (
            self._as_targets(y, len(predictions)),
            as_weights(sample_weight, len(predictions)),
        )
        rows, known = labelled_rows(y, self.unlabeled_label)
        return float(
            metric(
                known, predictions[rows], sample_weight=None if weights is None else weights[rows]
            )
        )
