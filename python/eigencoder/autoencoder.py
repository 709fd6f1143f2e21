"""Autoencoders: plain and denoising."""

import math
from dataclasses import dataclass
from typing import Any, Self

import scipy.sparse

from ._backends import namespace_of
from ._backends.spec import UNSCALED, Examples, Table
from ._data.frames import with_index_of
from ._data.inputs import as_weights, is_dask, result_type
from ._data.shapes import row_shape
from ._data.units import ErrorUnits
from ._estimators.base import row_wise, transaction
from ._estimators.network import NetworkEstimator
from ._graph.graph import Export, Network, Output
from ._models import autoencoder
from ._models.export import RESULT
from ._models.fitted import FittedNetwork
from ._models.graphs import Objective, layer_name
from ._models.parameters import NOISE, AutoencoderParameters
from ._models.recipe import default_noise_level
from ._parameters import parameter
from ._types import Array, Matrix

__all__ = ["Autoencoder", "DenoisingAutoencoder"]


@dataclass(eq=False, repr=False)
class Autoencoder(AutoencoderParameters, NetworkEstimator):
    """A network that learns to reconstruct its input through a code.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 32)
        The encoder's widths. The last one is the code, and the decoder mirrors the others.
        :class:`Conv1D` or :class:`Conv2D` layers may come first.
    tied : bool, default=False
        The decoder uses the encoder's weights, transposed.
    code_activation : str, default="auto"
        "auto" is "identity", unless ``activation`` names every layer or there is only one.
    output_activation : str, default="auto"
        "auto" is "sigmoid" for cross-entropy and otherwise "identity", unless there is ``noise``
        and the data is pixels that lie mostly near their bounds, like ink on paper.
    loss : {"squared_error", "cross_entropy"}, default="squared_error"
    trim_fraction : float, default=0
        The share of each batch's worst rows that training ignores.
    others
        See the network parameters and the common parameters.

    Attributes
    ----------
    coefs_ : list of arrays of shape (fan_in, fan_out)
        Encoder, then decoder. A tied decoder has no entry. A convolution and its mirror both have
        the shape (taps × channels of the finer picture, channels of the coarser one).
    intercepts_ : list of arrays, one per layer
    loss_curve_, validation_curve_ : list of float, one per epoch
    pretrain_curves_ : list of lists of float, one per pretrained layer
    n_iter_ : int
    recipe_ : read-only mapping
        Each parameter that was "auto", with the value that the fit used.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from eigencoder import Autoencoder
    >>> Autoencoder((64, 8), epochs=5).fit_transform(load_digits().data).shape
    (1797, 8)
    """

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
        """Make one pass at a constant rate. The scaling follows the stream."""
        X, earlier = self._next_batch(X)
        weights, intake = as_weights(sample_weight, X.shape[0]), self._intake(earlier)
        self.__eigencoder_adopt__(autoencoder.partial_fit(self, intake, X, weights, earlier))
        return self

    def _fit(self, X: Any, sample_weight: Any, X_val: Any, X_clean: Any) -> Self:
        X, intake = self._first_rows(X, X_clean=X_clean), self._intake()
        clean, weights = self._clean_input(X, X_clean), as_weights(sample_weight, X.shape[0])
        if X_val is not None and clean is not None:
            raise ValueError("X_val has no clean twin. With X_clean, use validation_fraction.")
        X_val = None if X_val is None else self._further_rows(X_val, "X_val")
        self.__eigencoder_adopt__(autoencoder.fit(self, intake, X, weights, X_val, clean))
        return self

    def _clean_input(self, X: Matrix, X_clean: Any) -> Matrix | None:
        clean = None if X_clean is None else self._further_rows(X_clean, "X_clean")
        if clean is not None and clean.shape != X.shape:
            raise ValueError(f"X_clean has shape {clean.shape}, but X has shape {X.shape}.")
        return clean

    def __eigencoder_adopt__(self, fitted: FittedNetwork) -> None:
        super().__eigencoder_adopt__(fitted)
        self._error_units_ = ErrorUnits.of_data(fitted.space.scaling)

    def __eigencoder_graph__(self) -> Export:
        codes = Output("transform", layer_name(self._fitted_.depth))
        return self._export(codes, Output("reconstruct", RESULT, fields=True))

    def _possible(self, values: Matrix) -> Matrix:
        possible = self._fitted_.possible
        return values if possible is None else possible.nearest(values)

    def _restored(self, values: Matrix, like: Any, from_codes: bool = False) -> Any:
        if shape := self._row_shape_ if from_codes else row_shape(like):
            return values.reshape(len(values), *shape)
        if self._schema_:
            values = self._schema_.decode(self._possible(values), None if from_codes else like)
            values = with_index_of(like, values) if from_codes else values
        return self._presented(values, like)

    @row_wise
    def inverse_transform(self, X: Any) -> Any:
        """Decode codes into the data's columns and units."""
        self._require_fitted()
        codes, graph = self._codes_input(X, self._n_features_out), self._graphs_.decoder
        tensors = [*self.coefs_, *self.intercepts_, *self._layout_]
        values = self._forward(graph, tensors, codes, UNSCALED, self._undo_, self._fitted_.single)
        return self._restored(values, X, from_codes=True)

    @row_wise
    def reconstruct(self, X: Any) -> Any:
        """Encode and decode each row. The result is in the data's units.

        It follows ``set_output``. A frame with categories or dates comes back as one like it.
        """
        return self._restored(self._outputs(self._input(X)), X)

    @row_wise
    def reconstruction_error(self, X: Any) -> Matrix:
        """Each row's sum of squared differences from its reconstruction, in the data's units.

        With categories or dates, it is the sum of the columns' losses, which have no unit.
        """
        X = self._input(X)
        if self._schema_:
            return self._losses(X)
        gaps = self._accepts_gaps()
        network = Network(self._graphs_.whole[gaps], [*self.coefs_, *self.intercepts_])
        return self._squared_errors(network, X, self._error_units_, self._fitted_.single, gaps)

    @row_wise
    def impute(self, X: Any) -> Any:
        """A copy of X with each gap filled, in the form that ``reconstruct`` gives.

        A fill is a level that was seen, a whole number in a column of whole numbers, and not
        negative in a column that never was.
        """
        if self.missing == "error":
            raise ValueError("impute needs a model fitted with missing='auto' or 'ignore'.")
        rows = self._input(X)
        rows = rows.toarray() if scipy.sparse.issparse(rows) else rows
        rows = rows.astype(result_type(rows), copy=False)
        fills, xp = self._possible(self._outputs(rows)), namespace_of(rows)
        if self._schema_:
            return self._presented(self._schema_.filled(X, fills), X)
        filled = xp.where(xp.isnan(rows), fills, rows)
        return self._restored(filled, X) if row_shape(X) else self._imputed(filled, X)

    def _losses(self, X: Matrix) -> Matrix:
        """Without a source of rows, which takes longer to set up than a few rows to score."""
        fitted, gaps = self._fitted_, self._accepts_gaps(X)
        graph, tensors = self._stack().learning(Objective(self.loss, False, gaps))
        examples = Examples(Table([X], fitted.space.scaling))
        return self._measure(graph, tensors, examples, fitted.single, gaps)

    def _mean_loss(self, X: Matrix) -> float:
        if math.isnan(loss := float(self._losses(X).sum()) / X.shape[0]):
            self._refuse(X, self._accepts_gaps())
        return loss

    def _score(self, X: Any, clean: Any, sample_weight: Any, noise: str | None) -> float:
        X, fitted = self._input(X), self._fitted_
        if clean is None and sample_weight is None and noise is None and not is_dask(X):
            return -self._mean_loss(X)
        intake, space, clean = self._fitted_intake(), fitted.space, self._clean_input(X, clean)
        data = intake.source([X], clean, as_weights(sample_weight, X.shape[0]))
        table = None
        # A bad value shows in the loss, unless noise hides it or it is in a target.
        if noise is not None or self._schema_:
            intake.finite_stats(data)
        if noise is not None:
            table = default_noise_level(noise, space.pixels).table(noise, space)
        if clean is not None:
            intake.finite_stats(data, "X_clean", targets=True)
        objective = Objective(self.loss, data.has_targets, intake.gaps, noise)
        network = self._stack().learning(objective, table)
        loss = data.scaled(*fitted.scalings()).mean_loss(network, fitted.single)
        if math.isnan(loss):
            data.stats().refuse("X", intake.column_names, intake.gaps)
        return -loss

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the mean loss, in the scaled space and without penalties."""
        return self._score(X, None, sample_weight, None)

    def loss_and_gradients(self, X: Any, y: Any = None) -> tuple[float, list[Array], list[Array]]:
        """The loss with its penalties, and its gradients in ``coefs_`` and ``intercepts_``.

        There is no noise or dropout.
        """
        return self._loss_and_gradients(self._input(X), None, self.loss)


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

    noise: str | None = parameter("masking", NOISE)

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

    def denoise(self, X: Any) -> Any:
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
