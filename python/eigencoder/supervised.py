"""Deep networks for labels and numbers, pretrained layer by layer."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy import ndarray  # np.ndarray is slow to look up, beside the time of one row
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from ._backends import beside, namespace_of, to_host
from ._data.classes import Classes, Indicators
from ._data.labels import distinct_labels
from ._data.metrics import accuracy, r_squared
from ._data.targets import Counts, Numbers
from ._estimators.base import row_wise, transaction
from ._estimators.supervised import SupervisedNetwork
from ._graph.graph import Export, Output
from ._models.export import RESULT
from ._models.fitted import FittedNetwork
from ._models.labelled import LabelledRows
from ._models.parameters import ClassifierParameters, RegressorParameters
from ._types import Array, Matrix

__all__ = ["DeepClassifier", "DeepRegressor"]

_BLOCK_PROBABILITIES = 2**21  # that predict holds at a time
_EVEN_ODDS = 0.5
_KINDS = {"squared_error": Numbers, "poisson": Counts}


@dataclass(eq=False, repr=False)
class DeepClassifier(ClassifierMixin, ClassifierParameters, SupervisedNetwork):
    """A stack of denoising autoencoders, fine-tuned to predict labels of any type.

    y is a vector of labels, or a multilabel matrix with a column of 0 and 1 for each label.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(128, 128)
        :class:`Conv1D` or :class:`Conv2D` layers may come first.
    max_shift : int or "auto", default="auto"
        With :class:`Conv2D` layers, the most pixels by which a training picture is moved at
        random. "auto" is a fourteenth of its side for a classifier, and 0 for a regressor.
    input_noise : float, default=0
        The standard deviation of Gaussian noise on the scaled inputs while fine-tuning. Pixels
        are scaled onto [0, 1], and other columns to unit spread. It suits long runs.
    encoder : fitted Autoencoder, optional
        Its encoder and scaling replace the hidden layers and pretraining. It is left unchanged.
    unlabeled_label : optional
        The value in y, such as -1, that marks an unlabelled row. NaN or ``pandas.NA`` marks
        every missing label: NaN, None, a null or a masked entry.
    class_weight : dict, "balanced" or None, default=None
        Not for a multilabel y.
    self_training : bool, default=True
        Go on learning from unlabelled rows while fine-tuning, through the model's own
        predictions. A multilabel y skips it.
    others
        See the network parameters and the common parameters.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        For a multilabel y, the numbers of its columns.
    coefs_, intercepts_, loss_curve_, validation_curve_, pretrain_curves_, n_iter_, recipe_
        As in :class:`Autoencoder`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from eigencoder import DeepClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> DeepClassifier(random_state=0).fit(X, y).predict(X[:2])
    array([0, 0])
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @transaction(fresh=False)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass at a constant rate. The first call needs all the ``classes``."""
        if classes is None and not self.__sklearn_is_fitted__():
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if classes is not None:
            classes = distinct_labels(classes)
            if self.__sklearn_is_fitted__():
                self._classes().require(classes)
        return self._partial_fit(X, y, sample_weight, classes)

    def _classes(self) -> Classes:
        assert isinstance(self._fitted_.targets, Classes)
        return self._fitted_.targets._replace(labels=np.asarray(self.classes_))

    def _first_targets(self, rows: LabelledRows, classes: Any) -> Classes:
        kind = Classes if rows.labels.ndim == 1 else Indicators
        return kind.of(rows.labels, rows.label_weights, self.class_weight, classes)

    def __eigencoder_state__(self) -> FittedNetwork:
        return super().__eigencoder_state__()._replace(targets=self._classes())

    def __eigencoder_adopt__(self, fitted: FittedNetwork) -> None:
        super().__eigencoder_adopt__(fitted)
        assert isinstance(fitted.targets, Classes)
        self.classes_: Array = fitted.targets.labels

    def __eigencoder_graph__(self) -> Export:
        labels = Output("predict", RESULT, labels=self.classes_)
        if type(self._fitted_.targets) is Indicators:
            labels = Output("predict", RESULT, threshold=_EVEN_ODDS)
        return self._export(labels, Output("predict_proba", RESULT))

    @row_wise
    def predict_proba(self, X: Any) -> Matrix:
        """Each row's probabilities, in the order of ``classes_``. Multilabel ones stand alone."""
        probabilities = self._outputs(self._input(X))
        if probabilities.dtype != self.coefs_[0].dtype and type(self._fitted_.targets) is Classes:
            # einsum adds up short rows several times faster than sum does.
            probabilities /= namespace_of(probabilities).einsum("ij->i", probabilities)[:, None]
        return probabilities

    @row_wise
    def predict(self, X: Any) -> Matrix:
        """Each row's most probable label, or 0 and 1 for each of a multilabel y's.

        Text labels are always on the host.
        """
        X = self._input(X)
        if type(self._fitted_.targets) is Indicators:
            return (self._outputs(X) > _EVEN_ODDS).astype(np.int64)
        rows, step = X.shape[0], _BLOCK_PROBABILITIES // len(self.classes_) + 1
        if rows <= step:
            best = self._outputs(X).argmax(1)
        else:
            blocks = (X[start : start + step] for start in range(0, rows, step))
            best = namespace_of(X).concatenate([self._outputs(b).argmax(axis=1) for b in blocks])
        if type(best) is ndarray:
            return self.classes_.take(best)
        if self.classes_.dtype.kind in "biuf":
            return beside(best, self.classes_)[best]
        return self.classes_[to_host(best)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows predicted right; for a multilabel y, in all their labels."""
        return self._metric(accuracy, self.predict(X), y, sample_weight)


@dataclass(eq=False, repr=False)
class DeepRegressor(RegressorMixin, RegressorParameters, SupervisedNetwork):
    """A stack of denoising autoencoders, fine-tuned to predict one or several numbers.

    It takes the parameters of :class:`DeepClassifier`, except ``class_weight`` and
    ``self_training``. Targets are standardised for training unless ``scale=None``.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default="squared_error"
        "poisson" is for counts and rates, which cannot be negative. The network learns the
        logarithm of their mean, so predictions are positive.

    Examples
    --------
    >>> from sklearn.datasets import load_linnerud
    >>> from eigencoder import DeepRegressor
    >>> X, y = load_linnerud(return_X_y=True)
    >>> DeepRegressor().fit(X, y).predict(X[:2]).shape
    (2, 3)
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    @transaction(fresh=False)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one pass at a constant rate. The scaling of X and y follows the stream."""
        return self._partial_fit(X, y, sample_weight, None)

    def _numbers(self) -> Numbers:
        assert isinstance(self._fitted_.targets, Numbers)
        return self._fitted_.targets

    def _first_targets(self, rows: LabelledRows, classes: Any) -> Numbers:
        flat = rows.labels.ndim == 1
        targets = _KINDS[self.loss](1 if flat else rows.labels.shape[1], flat)
        return targets if self.scale is None else rows.surveyed(targets)

    def _later_targets(self, rows: LabelledRows, earlier: FittedNetwork) -> Numbers:
        targets = self._numbers()
        if type(targets) is not _KINDS[self.loss]:
            raise ValueError(f"loss={self.loss!r} is not the loss of the earlier rows. Call fit.")
        follows = self.scale and targets.survey and earlier.survey
        return rows.surveyed(targets, self._outputs) if follows else targets

    def __eigencoder_adopt__(self, fitted: FittedNetwork) -> None:
        super().__eigencoder_adopt__(fitted)
        self.n_outputs_: int = self._numbers().outputs

    def __eigencoder_graph__(self) -> Export:
        return self._export(Output("predict", RESULT, self._numbers().flat))

    @row_wise
    def predict(self, X: Any) -> Matrix:
        """Each row's targets, in their own units."""
        predictions = self._outputs(self._input(X))
        return predictions[:, 0] if self._numbers().flat else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        return self._metric(r_squared, self.predict(X), y, sample_weight)
