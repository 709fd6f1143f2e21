"""Autoencoders: plain and denoising."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.utils import Tags

from ._backends import namespace_of
from ._backends.spec import ACTIVATIONS, NOISES, UNSCALED, Array, Layer, Matrix, Network, Settings
from ._base import Shapes, row_wise, transaction
from ._columns import ColumnStats
from ._inputs import as_weights, result_type
from ._network.base import ACTIVATION, RATE, NetworkEstimator
from ._network.dataset import Source
from ._network.initial import output_bias, start_from_pca
from ._network.noise import noise_table
from ._network.scaling import choose_space, looks_like_ink
from ._parameters import AUTO, FLAG, is_sequence, one_of, parameter

__all__ = ["Autoencoder", "DenoisingAutoencoder"]

# The loss sums over the pixels, so the penalty that balances it grows with them.
_DECAY_PER_PIXEL = 5e-7


@dataclass(eq=False, repr=False)
class Autoencoder(NetworkEstimator):
    """A network that learns to reconstruct its input through a code.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 32)
        The encoder's widths. The last one is the code, and the decoder mirrors the others.
    tied : bool, default=False
        The decoder uses the encoder's weights, transposed.
    code_activation : str, default="auto"
        "auto" is "identity", unless ``activation`` names every layer or there is only one.
    output_activation : str, default="auto"
        "auto" is "sigmoid" for cross-entropy and otherwise "identity", unless there is ``noise``
        and the data is pixels that lie mostly near their bounds, like ink on paper.
    loss : {"squared_error", "cross_entropy"}, default="squared_error"
    missing : {"error", "ignore"}, default="error"
        With "ignore", NaN marks a gap, which is left out of the loss and the scores.
    trim_fraction : float, default=0
        The share of each batch's worst rows that training ignores.
    others
        See the network parameters and the common parameters.

    Attributes
    ----------
    coefs_ : list of arrays of shape (fan_in, fan_out)
        Encoder, then decoder. A tied decoder has no entry.
    intercepts_ : list of arrays, one per layer
    loss_curve_, validation_curve_ : list of float, one per epoch
    pretrain_curves_ : list of lists of float, one per pretrained layer
    n_iter_ : int

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from eigencoder import Autoencoder
    >>> Autoencoder((64, 8), epochs=5).fit_transform(load_digits().data).shape
    (1797, 8)
    """

    tied: bool = parameter(False, FLAG)
    code_activation: str = parameter("auto", AUTO | ACTIVATION)
    output_activation: str = parameter("auto", AUTO | ACTIVATION)
    loss: str = parameter("squared_error", one_of("squared_error", "cross_entropy"))
    missing: str = parameter("error", one_of("error", "ignore"))
    trim_fraction: float = parameter(0.0, RATE)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._gaps
        return tags

    @transaction(fresh=True)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, X_val: Any = None) -> Self:
        """Pretrain if asked, then train the whole network.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix or Dask array of shape (n_samples, n_features)
        y : ignored
        sample_weight : array of shape (n_samples,), optional
        X_val : array of shape (n_validation, n_features), optional
            Rows for ``validation_curve_`` and early stopping.
        """
        return self._fit(X, sample_weight, X_val, None)

    @transaction(fresh=False)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass at a constant rate. The first call fixes the scaling."""
        first = not self.__sklearn_is_fitted__()
        X = self._begin(X) if first else self._input(X)
        data = self._source([X], None, as_weights(sample_weight, X.shape[0]))
        stats = self._require_finite(data.stats())
        if first:
            self._require_rows_to_scale(data.rows)
            self._set_up(data, stats, self._output_activation(stats), self.init == "pca")
        elif self.loss == "cross_entropy":
            self._space_.require_probabilities(stats, slack=0.5)
        self._one_pass(data.scaled(self._space_.scaling))
        return self

    def _fit(self, X: Any, sample_weight: Any, X_val: Any, X_clean: Any) -> Self:
        X = self._begin(X)
        clean = None if X_clean is None else self._clean_input(X, X_clean)
        data = self._source([X], clean, as_weights(sample_weight, X.shape[0]))
        stats = inputs = self._require_finite(data.stats())
        if clean is not None:
            stats = data.stats(targets=True)
            self._require_like(inputs, stats, "X_clean")
        validation = None
        if X_val is not None:
            if clean is not None:
                raise ValueError("X_val has no clean twin. With X_clean, use validation_fraction.")
            validation = self._source([self._input(X_val, "X_val")], None, None)
            self._require_like(inputs, validation.stats(), "X_val")
        elif self.early_stopping:
            data, validation = data.split(self.validation_fraction, self._seed_, stratify=False)

        output = self._output_activation(stats)
        from_pca = self._starts_from_pca(output, data.rows)
        self._set_up(data, stats, output, from_pca)
        scaling = self._space_.scaling
        data = data.scaled(scaling, scaling)
        if pretraining := self._pretraining_epochs(data.rows):
            self._pretrain(data.without_targets(), pretraining)
        start = self._network()
        self._fine_tune(data, validation and validation.scaled(scaling, scaling))
        if from_pca and self.epochs == "auto":
            self._keep_better(start, data)
        return self

    def _clean_input(self, X: Matrix, X_clean: Any) -> Matrix:
        clean = self._input(X_clean, "X_clean")
        if clean.shape != X.shape:
            raise ValueError(f"X_clean has shape {clean.shape}, but X has shape {X.shape}.")
        return clean

    def _hidden_activations(self) -> list[str]:
        """The encoder's, then the decoder's."""
        encoder = self._activations()
        if self.code_activation != "auto":
            encoder[-1] = self.code_activation
        elif len(encoder) > 1 and not is_sequence(self.activation):
            encoder[-1] = "identity"
        return [*encoder, *encoder[-2::-1]]

    def _output_activation(self, stats: ColumnStats) -> str:
        output = self.output_activation
        if self.loss == "cross_entropy":
            if output not in ("auto", "sigmoid"):
                raise ValueError(
                    f"loss='cross_entropy' needs output_activation='sigmoid'; got {output!r}."
                )
            return "sigmoid"
        if output != "auto":
            return output
        # At a bound, a sigmoid removes all of a pixel's noise.
        cleans = self.noise is not None and self.scale in ("auto", "global")
        return "sigmoid" if cleans and looks_like_ink(stats) else "identity"

    def _cleans_images(self) -> bool:
        bounded = ACTIVATIONS[self._layers_[-1].activation] == "sigmoid"
        return self.noise is not None and self.scale is not None and bounded and self._space_.pixels

    def _adam_rate(self, widest: int) -> float:
        return super()._adam_rate(max(1, widest // 4) if self._cleans_images() else widest)

    def _starts_from_pca(self, output: str, rows: int) -> bool:
        """Only a bottleneck has PCA as its rival, and a very short run should not pay for it."""
        if self.init != "auto":
            return self.init == "pca"
        widths = self._widths()
        long_run = self.epochs == "auto" or int(self.epochs) >= 3
        # PCA would learn the very outliers that trimming is there to ignore.
        plain = not self.trim_fraction and not self._pretraining_epochs(rows)
        bottleneck = min(widths[1:]) < min(widths[0], rows)
        return output == "identity" and long_run and plain and bottleneck

    def _set_up(self, data: Source, stats: ColumnStats, output: str, from_pca: bool) -> None:
        widths = self._widths()
        self._space_ = choose_space(stats, self.scale, output == "sigmoid", self.loss)
        self._build(
            widths + widths[-2::-1],
            [*self._hidden_activations(), output],
            len(widths) - 1 if self.tied else None,
        )
        self.intercepts_[-1][:] = output_bias(output, self._space_.mean)
        if self._cleans_images():
            self._auto_decay_ = _DECAY_PER_PIXEL * self.n_features_in_
        if from_pca and data.rows > 1:
            sample = self._sample_values(data.scaled(self._space_.scaling), 20_000)
            start_from_pca(self._backend(sample), self._network(), sample, decodes=True)

    def _pretrain(self, data: Source, epochs: int) -> None:
        for depth in range(self._depth_):
            mirror = self._layers_[-1 - depth]
            # The decoder's activation is used where the loss can see through it.
            rectified = ACTIVATIONS[mirror.activation] == "relu"
            decoder = mirror._replace(activation=0) if depth and rectified else mirror
            weights, bias = self._pretrain_layer(data, depth, epochs, decoder, self.loss)
            self.coefs_[mirror.weights], self.intercepts_[mirror.bias] = weights, bias

    def _keep_better(self, start: Network, data: Source) -> None:
        """Where PCA is already the optimum, the steps' own noise can only make it worse."""
        sample, settings = (
            data.sample(2**22 // self.n_features_in_ + 1, 0),
            self._settings(data),
        )
        plain = not (settings.weight_decay or settings.weight_elimination or settings.trim_fraction)
        if plain and sample.mean_loss(start, settings) < sample.mean_loss(
            self._network(), settings
        ):
            self.coefs_, self.intercepts_, _ = start

    def _training_noise(self) -> tuple[str | None, Any]:
        if self.noise is None and self._gaps:
            # Only values hidden on purpose teach the network to fill a gap.
            return "masking", 0.2
        return self.noise, self.noise_level

    def _settings(self, data: Source) -> Settings:
        # Real pairs bring their own noise.
        noise, level = (None, None) if data.has_targets else self._training_noise()
        return self._common_settings(data.rows, self.loss)._replace(
            noise=noise,
            noise_table=noise_table(noise, level, self._space_, relative=False),
            trim_fraction=float(self.trim_fraction),
        )

    def _auto_epochs(self, rows: int) -> int:
        return int(np.clip(6000 / rows**0.5, 1, 200))

    def _autoencoder(self) -> Network:
        return self._network()

    def _expected_shapes(self) -> Shapes:
        output = self.intercepts_[-1], (self.n_features_in_,)
        return super()._expected_shapes() | {"the output layer": output}

    @row_wise
    def inverse_transform(self, X: Any) -> Matrix:
        """Decode codes into the data's columns and units."""
        self._require_fitted()
        codes = self._codes_input(X, self._n_features_out)
        decoder: tuple[Layer, ...] = self._layers_[self._depth_ :]
        undo = self._space_.scaling.inverse()
        return self._forward(self._network(decoder), codes, UNSCALED, self._single_, False, undo)

    @row_wise
    def reconstruct(self, X: Any) -> Matrix:
        """Encode and decode each row. The result is in the data's units."""
        return self._run(self._input(X), None, self._space_.scaling.inverse())

    @row_wise
    def reconstruction_error(self, X: Any) -> Matrix:
        """Each row's sum of squared differences from its reconstruction, in the data's units."""
        X, scaling = self._input(X), self._space_.scaling
        return self._squared_errors(
            self._network(), X, scaling, self._single_, self._gaps, scaling.inverse().factor
        )

    @row_wise
    def impute(self, X: Any) -> Matrix:
        """A copy of X with each NaN replaced by its reconstruction. Needs ``missing="ignore"``."""
        if not self._gaps:
            raise ValueError("impute needs a model fitted with missing='ignore'.")
        X = self._input(X)
        X = X.toarray() if scipy.sparse.issparse(X) else X
        X = X.astype(result_type(X), copy=False)
        xp = namespace_of(X)
        return xp.where(xp.isnan(X), self._run(X, None, self._space_.scaling.inverse()), X)

    def _score(self, X: Any, clean: Any, sample_weight: Any, noise: str | None) -> float:
        X = self._input(X)
        clean = None if clean is None else self._clean_input(X, clean)
        data = self._source([X], clean, as_weights(sample_weight, X.shape[0]))
        # A bad value shows in the loss, unless noise hides it or it is in a target.
        if noise is not None:
            self._require_finite(data.stats())
        if clean is not None:
            self._require_finite(data.stats(targets=True), "X_clean")
        settings = self._common_settings(data.rows, self.loss)._replace(
            noise=noise, noise_table=noise_table(noise, "auto", self._space_, relative=True)
        )
        scaling = self._space_.scaling
        loss = data.scaled(scaling, scaling).mean_loss(self._network(), settings)
        if np.isnan(loss):
            data.stats().refuse("X", self._column_names(), self._gaps)
        return -loss

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the mean loss, in the scaled space and without penalties."""
        return self._score(X, None, sample_weight, None)

    def loss_and_gradients(self, X: Any, y: Any = None) -> tuple[float, list[Array], list[Array]]:
        """The loss with its penalties, and its gradients in ``coefs_`` and ``intercepts_``.

        There is no noise or dropout.
        """
        return self._loss_and_gradients(self._input(X), None, UNSCALED)


@dataclass(eq=False, repr=False)
class DenoisingAutoencoder(Autoencoder):
    """An autoencoder that learns to recover clean rows from corrupted ones.

    It takes the parameters of :class:`Autoencoder`, with ``noise="masking"`` by default.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from eigencoder import DenoisingAutoencoder
    >>> X = load_digits().data
    >>> model = DenoisingAutoencoder((128,), noise="gaussian", noise_level=4, epochs=5).fit(X)
    >>> model.denoise(X[:3]).shape
    (3, 64)
    """

    noise: str | None = parameter("masking", one_of(*NOISES))

    @transaction(fresh=True)
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_clean: Any = None,
        X_val: Any = None,
    ) -> Self:
        """Learn from clean rows X, corrupted afresh in each epoch.

        With ``X_clean``, X holds the noisy twins of those rows and no noise is added.
        """
        return self._fit(X, sample_weight, X_val, X_clean)

    def denoise(self, X: Any) -> Matrix:
        """The clean rows that the model expects behind noisy ones, in the data's units."""
        return self.reconstruct(X)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, X_clean: Any = None
    ) -> float:
        """Minus the mean loss of recovering clean rows.

        X is corrupted with a fixed seed, by this kind of noise at its default level, so that scores
        at different ``noise_level`` values compare. With ``X_clean``, X is taken as already noisy.
        """
        return self._score(X, X_clean, sample_weight, self.noise if X_clean is None else None)
