"""What the classifier and the regressor share: pretraining, then a head trained on labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._backends import to_host
from .._backends.spec import ACTIVATIONS, NOISES, UNSCALED, Affine, Layer, Network, Settings
from .._data.inputs import as_weights, take_rows
from .._data.labels import as_labels, labelled_rows
from .._data.limits import Witness
from .._data.survey import Survey, sample_size
from .._data.targets import Labelled
from .._models.blend import blend, fit_linear, tempered, units_for_linear, weigh
from .._models.noise import noise_table
from .._models.rescaling import Scalings
from .._parameters import ANYTHING, AUTO, integer, number, one_of, one_or_more, parameter
from .._training.dataset import Dataset, Source
from .._training.judging import can_spare_judges, hold_out, judges_from
from .._types import Array, Matrix
from .base import transaction
from .network import NetworkEstimator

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
        """Remembers what it needs to encode the labelled rows' targets."""
        raise NotImplementedError

    def _encode_targets(self, y: Array) -> Array:
        """One row per target, as a backend reads them."""
        raise NotImplementedError

    def _head(self) -> tuple[int, str]:
        """The output layer's width and activation."""
        raise NotImplementedError

    def _classifies(self) -> bool:
        return self._head()[1] == "softmax"

    def _target_scaling(self) -> Affine:
        return UNSCALED

    def _target_weights(self, targets: Array, weights: Array | None) -> Array | None:
        return weights

    def _survey_targets(self, rows: Labelled) -> None:
        """Sets their scaling from the first rows, or moves it on with a stream."""

    def _tame(self, targets: Array) -> Array:
        """Which rows' targets are fit to learn from."""
        return np.ones(len(targets), bool)

    def _self_train(self, labelled: Source, everything: Source, validation: Source | None) -> bool:
        """Goes on from the fine-tuned network, if that is called for. Returns whether it was."""
        return False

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
        self, X: Matrix, y: Any, weights: Array | None, purpose: str, classes: Any = None
    ) -> Source:
        """For the "first rows" that a model sees, a "later batch" or "validation".

        Unlabelled rows get weight zero.
        """
        y = self._as_targets(y, X.shape[0])
        rows, labels = labelled_rows(y, self.unlabeled_label)
        own = None if weights is None else weights[rows]
        if first := purpose == "first rows":
            self._learn_targets(labels, own, classes)
        known = self._encode_targets(labels)
        if purpose != "validation":
            numbers = np.arange(len(y))[rows]
            self._survey_targets(
                Labelled(known, own, lambda i: take_rows(X, numbers[i]), X.shape[1])
            )
        # A later batch keeps such rows, clamped: more of them may show that they were real.
        if first and not (tame := self._tame(known)).all():
            own = tame * (1.0 if own is None else own)
        own = self._target_weights(known, own)
        if isinstance(rows, slice):
            return self._source([X], known, as_weights(own, len(y)))
        targets, spread = np.zeros((len(y), known.shape[1]), known.dtype), np.zeros(len(y))
        targets[rows], spread[rows] = known, 1 if own is None else own
        return self._source([X], targets, as_weights(spread, len(y)))

    def _scalings(self) -> Scalings:
        return self._space_.scaling, self._target_scaling()

    def _scaled(self, data: Source) -> Source:
        return data.scaled(*self._scalings())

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

    def _set_up(self, data: Source, survey: Survey, spare: int = 0) -> None:
        """Leaves out ``spare`` units of each hidden layer."""
        outputs, output_activation = self._head()
        inputs, *hidden = self._widths()
        widths = [inputs, *(width - spare for width in hidden), outputs]
        if self.encoder is None:
            self._adopt(survey)
            self._build(widths, [*self._activations(), output_activation])
            if self.init == "pca":
                stack = self._network(self._layers_[:-1])
                self._start_from_pca(data.scaled(self._space_.scaling), stack, decodes=False)
            return
        encoder = self._fitted_encoder()
        self._space_, self._survey_ = encoder._space_, encoder._survey_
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

    def _dropout_rates(self, rows: int, stream: bool) -> list[float]:
        pixels = self._space_.pixels
        first, rest = (0.15, 0.2) if pixels and rows >= _MANY_IMAGES else (0.2 * pixels, 0.3)
        # A picture keeps its class when it loses pixels, but not its measurements.
        first *= self._classifies()
        # A stream's rows are new, and after a fit a few units may carry the whole linear model.
        rest *= not stream or (pixels and self._classifies())
        # A narrow layer has no units to spare.
        rest *= min(1.0, min(self._widths()[1:]) / 128)
        first = first if self.input_dropout == "auto" else float(self.input_dropout)
        return [first] + [rest if self.dropout == "auto" else float(self.dropout)] * self._depth_

    def _decay_for(self, labels: float) -> float:
        """A fixed prior counts for less with each label. Pixels rely more on dropout."""
        prior, most = (0.3, 2e-4) if self._space_.pixels else (2.0, 0.02)
        return 0.0 if self.scale is None else min(most, prior / labels)

    def _auto_epochs(self, rows: int) -> int:
        return int(np.clip(10_000 / rows**0.5, 1, 100))

    def _unlabelled(self, X: Matrix, labelled: Source, weights: Array | None) -> Source:
        """All of X's rows, whatever their labels and the classes' weights."""
        if self.unlabeled_label is None and self.__dict__.get("class_weight") is None:
            return labelled.without_targets()
        # The labelled rows may already be on a device or a cluster.
        resident = labelled.examples.inputs.parts[0] if isinstance(labelled, Dataset) else X
        return self._source([resident], None, weights)

    def _witness(self, labelled: Source) -> Witness:
        """A far input is real if it shows in the targets."""
        inputs, targets, _ = labelled.sample(sample_size(self.n_features_in_), self._seed_).examples
        assert targets is not None
        return Witness(inputs.parts[0], targets.parts[0])

    def _everything(
        self, X: Matrix, labelled: Source, weights: Array | None, X_unlabeled: Any
    ) -> tuple[Source, Source, Survey]:
        """The labelled rows to learn from; the rows for scaling and pretraining; their survey."""
        own, witness = self._unlabelled(X, labelled, weights), self._witness(labelled)
        survey, (own, labelled) = self._surveyed(self._readings(own), witness, own, labelled)
        if X_unlabeled is None:
            return labelled, own, survey
        extra = self._input(X_unlabeled, "X_unlabeled")
        self._require_like(survey, self._source([extra], None, None), "X_unlabeled")
        if weights is not None:
            weights = np.concatenate(
                [weights / weights[weights > 0].mean(), np.ones(extra.shape[0])]
            )
        X = own.examples.inputs.parts[0] if isinstance(own, Dataset) else X
        everything = self._source([X, extra], None, weights)
        table = self._readings(everything)
        survey, (everything, labelled) = self._surveyed(table, witness, everything, labelled)
        return labelled, everything, survey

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
        labelled = self._labelled_source(X, y, weights, "first rows")
        labelled, everything, survey = self._everything(X, labelled, weights, X_unlabeled)
        validation = None
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        if X_val is not None:
            X_val = self._input(X_val, "X_val")
            validation = self._labelled_source(X_val, y_val, None, "validation")
            self._require_like(survey, validation, "X_val")
        elif self.early_stopping:
            labelled, validation = labelled.split(
                self.validation_fraction, self._seed_, self._classifies()
            )

        spare = self._units_for_linear(labelled.rows, survey.pixels)
        self._set_up(everything, survey, spare)
        self._auto_decay_ = self._decay_for(labelled.rows)
        everything = self._scaled(everything)
        epochs = self._pretraining_epochs(everything.rows) if self.encoder is None else 0
        for depth in range(self._depth_ if epochs else 0):
            self._pretrain_layer(
                everything, depth, epochs, Layer(0, transposed=True), "squared_error"
            )
        validation = validation and self._scaled(validation)
        labelled = self._scaled(labelled)
        self._learn_labels(labelled, everything, validation, blended=spare > 0)
        return self

    def _units_for_linear(self, rows: int, pixels: bool) -> int:
        """Zero if the user has chosen how to train, or a linear model has no room or no chance."""
        units = units_for_linear(self._head()[0], self._classifies())
        shaped = self.weight_elimination or self.input_noise or self.encoder is not None
        free = self.epochs == self.weight_decay == self.input_dropout == "auto" and self.scale
        room = 4 * units <= min(self._widths()[1:]) and can_spare_judges(rows)
        hopeless = pixels and self._classifies()
        return units if free and room and not shaped and not hopeless else 0

    def _learn_labels(
        self, labelled: Source, everything: Source, validation: Source | None, blended: bool
    ) -> None:
        kept, held = labelled, validation
        if blended and validation is None:
            kept, held = hold_out(labelled, self._seed_, self._classifies())
        self._fine_tune(kept, validation)
        mixture = None
        if blended and held:
            network, settings = self._network(), self._settings(kept)
            linear = fit_linear(kept, network, settings)
            shares = weigh(network, linear, judges_from(held, self._seed_), settings)
            if kept is not labelled:
                self._finish(labelled, self.n_iter_)
                linear = fit_linear(labelled, network, settings)
            mixture = linear, shares

        def mixed() -> Network:
            return blend(self._network(), *mixture) if mixture else self._network()

        network = supervised = mixed()
        if self._self_train(labelled, everything, validation):
            rows = judges_from(everything, self._seed_)
            network = tempered(mixed(), supervised, rows, self._single_)
        self.coefs_, self.intercepts_, _ = network

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Self:
        first = not self.__sklearn_is_fitted__()
        X = self._begin(X) if first else self._input(X)
        before = None if first else self._scalings()
        weights = as_weights(sample_weight, X.shape[0])
        data = self._labelled_source(
            X, y, weights, "first rows" if first else "later batch", classes
        )
        if first:
            data, everything, survey = self._everything(X, data, weights, None)
            self._set_up(everything, survey)
        else:
            self._follow(self._readings(self._unlabelled(X, data, weights)), self._witness(data))
        self._one_pass(data, before)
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
