"""Denoising of pictures and signals of any size."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from ._data.albums import Album
from ._data.inputs import result_type
from ._estimators.base import Choosing, transaction
from ._models.denoiser import tiles, training
from ._models.denoiser.fitted import FittedDenoiser
from ._models.parameters import DenoiserParameters
from ._parameters import draw_seed

__all__ = ["ConvDenoiser"]


@dataclass(eq=False, repr=False)
class ConvDenoiser(DenoiserParameters, Choosing):
    """A fully convolutional denoiser for pictures, signals and spectra.

    X is one array, a stack, or a list of arrays of different sizes, in any numeric type and range.
    It learns from clean examples and a named ``noise``, from real pairs, or from noisy data alone.

    Parameters
    ----------
    ndim : {1, 2}, default=2
        1 for signals and spectra, 2 for pictures.
    channel_axis : int or None, default=None
        The axis of X that holds colours or channels, such as -1. None: there is no such axis.
    noise : {"gaussian", "poisson", "salt_and_pepper"} or None, default=None
        With a name, X is clean and this noise is added in training. With None, X is noisy.
    noise_level : float, pair of floats or "auto", default="auto"
        A standard deviation in the data's units, the size of one count, or the share of values
        hit. A pair is a range. "auto" is 0 to the data's standard deviation, 1, and 0 to 0.3.
    steps : int or "auto", default="auto"
        The effort. "auto" grows with the root of the number of pixels. On a few noisy pictures,
        many more steps learn their noise by heart.
    width : int or "auto", default="auto"
        The network's channels at the middle one of its three scales. "auto" grows with ``steps``.
    batch_size, learning_rate : default="auto"
        A batch is a number of patches, by default with up to 16,384 pixels in all.
    precision : {"auto", "float32", "float64", "bfloat16"}, default="auto"
        Convolutions are computed in float32 unless it is "float64".
    others
        See the common parameters.

    Attributes
    ----------
    noise_level_ : float, or array with an entry per channel
        The standard deviation of the noise that it was trained to remove, in the units of X.
    loss_curve_ : list of float
        The mean squared error of each 20 steps, in units of that noise. On noisy data alone it
        includes the targets' own noise.
    n_features_in_ : int
        The number of channels.
    recipe_ : read-only mapping
        Each parameter that was "auto", with the value that the fit used.

    Examples
    --------
    >>> import numpy as np
    >>> from eigencoder import ConvDenoiser
    >>> noisy = np.sin(np.arange(3000) / 50) + np.random.default_rng(0).normal(0, 0.3, 3000)
    >>> model = ConvDenoiser(ndim=1, steps=20).fit(noisy)
    >>> model.denoise(noisy).shape, round(model.noise_level_, 1)
    ((3000,), 0.3)
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.three_d_array = False, True
        return tags

    def __eigencoder_state__(self) -> FittedDenoiser:
        return self._fitted_

    def __eigencoder_adopt__(self, fitted: FittedDenoiser) -> None:
        self._fitted_, self.loss_curve_, level = fitted, fitted.losses, fitted.noise_level
        self.noise_level_ = float(level[0]) if fitted.channel_axis is None else level

    def __eigencoder_graph__(self) -> Any:
        return self._fitted_

    def _album(self, X: Any, name: str) -> Album:
        album = Album.of(X, self.ndim, self.channel_axis, name)
        album.ranges(name)
        return album

    @transaction(fresh=True)
    def fit(self, X: Any, y: Any = None, *, X_clean: Any = None) -> Self:
        """Learn from clean X if ``noise`` is set, and otherwise from noisy X.

        ``X_clean`` holds the clean twins of noisy X. y is ignored.
        """
        album = self._album(X, "X")
        clean = None if X_clean is None else self._album(X_clean, "X_clean")
        if self.noise is None and not isinstance(self.noise_level, str):
            raise ValueError(
                "noise_level describes the noise to add to clean X, so it needs a noise such as "
                "'gaussian'. For noisy X, leave both unset."
            )
        if clean and self.noise:
            raise ValueError("With X_clean, X is noisy already. Leave noise at None.")
        if clean:
            album, clean = album.paired_with(clean)
        backend = self._backend(album.sources[0])
        fitted = training.fit(self, backend, album, clean, draw_seed(self.random_state))
        self.n_features_in_ = album.channels
        self.__eigencoder_adopt__(fitted)
        return self

    def denoise(self, X: Any) -> Any:
        """The clean data that the model expects behind X, as floats in the same structure.

        float32 stays float32, and other types give float64. Large pictures go through in tiles.
        """
        self._require_fitted()
        fitted = self._fitted_
        album = Album.of(X, fitted.design.ndim, fitted.channel_axis)
        album.require_channels(fitted.design.channels)
        results = [np.empty(array.shape, result_type(array)) for array in album.given]
        backend = self._backend(album.sources[0])
        for stack, ranges, result in zip(album.stacks, album.ranges(), results, strict=True):
            tiles.denoise(backend, fitted, stack, ranges, album.as_stack(result))
        return album.like_sources(results)
