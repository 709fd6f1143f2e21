"""Deep networks for labels and numbers, pretrained layer by layer."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from ._backends import beside, namespace_of, to_host
from ._backends.spec import Affine, Settings
from ._data.labels import distinct_labels
from ._data.scaling import choose_space
from ._data.survey import Survey
from ._data.targets import Labelled, is_tame, survey_targets
from ._estimators.base import Shapes, column_shapes, row_wise, transaction
from ._estimators.supervised import SupervisedNetwork
from ._parameters import FLAG, Rule, number, one_of, parameter
from ._training.dataset import Dataset, Source
from ._training.self_training import SelfTraining
from ._types import Array, Matrix

__all__ = ["DeepClassifier", "DeepRegressor"]

_BLOCK_PROBABILITIES = 2**21  # that predict holds at a time
_WEIGHT_PER_CLASS = Rule(
    lambda value: isinstance(value, dict) and all(map(number(0).accepts, value.values())),
    "a dict of weights by label",
)


@dataclass(eq=False, repr=False)
class DeepClassifier(ClassifierMixin, SupervisedNetwork):
    """A stack of denoising autoencoders, fine-tuned to predict labels of any type.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(128, 128)
    input_noise : float, default=0
        The standard deviation of Gaussian noise on the scaled inputs while fine-tuning. Pixels
        are scaled onto [0, 1], and other columns to unit spread. It suits long runs.
    encoder : fitted Autoencoder, optional
        Its encoder and scaling replace the hidden layers and pretraining. It is left unchanged.
    unlabeled_label : optional
        The value in y, such as -1, that marks an unlabelled row. NaN or ``pandas.NA`` marks
        every missing label: NaN, None, a null or a masked entry.
    class_weight : dict, "balanced" or None, default=None
    self_training : bool, default=True
        Go on learning from unlabelled rows while fine-tuning, through the model's own
        predictions.
    others
        See the network parameters and the common parameters.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coefs_, intercepts_, loss_curve_, validation_curve_, pretrain_curves_, n_iter_
        As in :class:`Autoencoder`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from eigencoder import DeepClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> DeepClassifier(random_state=0).fit(X, y).predict(X[:2])
    array([0, 0])
    """

    class_weight: Any = parameter(None, one_of(None, "balanced") | _WEIGHT_PER_CLASS)
    self_training: bool = parameter(True, FLAG)

    @transaction(fresh=False)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass at a constant rate. The first call needs all the ``classes``."""
        if classes is None and not self.__sklearn_is_fitted__():
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if classes is not None:
            classes = distinct_labels(classes)
            if self.__sklearn_is_fitted__() and not np.array_equal(classes, self.classes_):
                raise ValueError(f"classes={classes} is not the same as before: {self.classes_}.")
        return self._partial_fit(X, y, sample_weight, classes)

    def _as_targets(self, y: Any, rows: int) -> Array:
        return column_or_1d(super()._as_targets(y, rows), warn=True)

    def _learn_targets(self, y: Array, weights: Array | None, classes: Any) -> None:
        check_classification_targets(check_array(y, ensure_2d=False, dtype=None, input_name="y"))
        self.classes_: Array = np.unique(y) if classes is None else classes
        self._class_weights_: Array | None = None
        if isinstance(self.class_weight, dict):
            named, present = set(self.class_weight), set(self.classes_.tolist())
            # A fold may lack a class, but a stray name beside a missing one is a mistake.
            if named - present and present - named:
                raise ValueError(f"class_weight names labels that are not in y: {named - present}.")
            given = [self.class_weight.get(label, 1) for label in self.classes_.tolist()]
            self._class_weights_ = np.array(given, np.float64)
        elif self.class_weight == "balanced":
            totals = np.bincount(self._encode_targets(y)[:, 0], weights, len(self.classes_))
            self._class_weights_ = totals.mean() / np.where(totals > 0, totals, totals.mean())

    def _encode_targets(self, y: Array) -> Array:
        codes = np.searchsorted(self.classes_, y).clip(max=len(self.classes_) - 1)
        unknown = self.classes_[codes] != y
        if unknown.any():
            raise ValueError(f"y has the label {y[unknown][0]!r}, which is not among the classes.")
        return codes.astype(np.int32)[:, None]

    def _target_weights(self, targets: Array, weights: Array | None) -> Array | None:
        if self._class_weights_ is None:
            return weights
        return self._class_weights_[targets[:, 0]] * (1 if weights is None else weights)

    def _head(self) -> tuple[int, str]:
        return len(self.classes_), "softmax"

    def _settings(self, data: Source) -> Settings:
        return self._tuning_settings(data.rows, "class_entropy")

    def _self_train(self, labelled: Source, everything: Source, validation: Source | None) -> bool:
        wanted = self.self_training and self.n_iter_
        if not (wanted and isinstance(labelled, Dataset) and isinstance(everything, Dataset)):
            return False
        unlabelled = everything.numbers(np.arange(everything.rows))
        unlabelled = unlabelled[~np.isin(unlabelled, labelled.rows_with_weight())]
        if len(unlabelled) <= labelled.rows:
            return False
        rows = labelled.rows + len(unlabelled)
        epochs = self._auto_epochs(rows) if self.epochs == "auto" else int(self.epochs)
        network = self._training_network(labelled.rows)
        if self.input_dropout == "auto":
            # The lesson is agreement between a damaged row and the whole one, so damage it more.
            first = network.layers[0]._replace(dropout=0.35 if self._space_.pixels else 0.1)
            network = network._replace(layers=(first, *network.layers[1:]))
        settings = self._settings(everything)
        if self.weight_decay == "auto":
            # Guessed labels are mostly right for pictures, and worth less in a table.
            settings = settings._replace(
                weight_decay=self._decay_for(
                    rows if self._space_.pixels else (rows * labelled.rows) ** 0.5
                )
            )
        session = SelfTraining(labelled, everything, unlabelled, network, settings)
        self._train(session.data, session, network, settings, epochs, validation, "self-train")
        return True

    def _expected_shapes(self) -> Shapes:
        shape = self.intercepts_[-1].shape
        own = {"classes_": (self.classes_, shape), "class weights": (self._class_weights_, shape)}
        return super()._expected_shapes() | own

    @row_wise
    def predict_proba(self, X: Any) -> Matrix:
        """Each row's probabilities, in the order of ``classes_``."""
        probabilities = self._run(self._input(X))
        if probabilities.dtype != self.coefs_[0].dtype:
            # einsum adds up short rows several times faster than sum does.
            probabilities /= namespace_of(probabilities).einsum("ij->i", probabilities)[:, None]
        return probabilities

    @row_wise
    def predict(self, X: Any) -> Matrix:
        """Each row's most probable label. Text labels are always on the host."""
        X = self._input(X)
        rows, step = X.shape[0], _BLOCK_PROBABILITIES // len(self.classes_) + 1
        if rows <= step:
            best = self._run(X).argmax(axis=1)
        else:
            blocks = (X[start : start + step] for start in range(0, rows, step))
            best = namespace_of(X).concatenate([self._run(b).argmax(axis=1) for b in blocks])
        if type(best) is np.ndarray:
            return self.classes_[best]
        if self.classes_.dtype.kind in "biuf":
            return beside(best, self.classes_)[best]
        return self.classes_[to_host(best)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows predicted right."""
        from sklearn.metrics import accuracy_score

        return self._metric(accuracy_score, self.predict(X), y, sample_weight)


@dataclass(eq=False, repr=False)
class DeepRegressor(RegressorMixin, SupervisedNetwork):
    """A stack of denoising autoencoders, fine-tuned to predict one or several numbers.

    It takes the parameters of :class:`DeepClassifier`, except ``class_weight`` and
    ``self_training``. Targets are standardised for training unless ``scale=None``.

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
        return tags

    @transaction(fresh=False)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Make one pass at a constant rate. The scaling of X and y follows the stream."""
        return self._partial_fit(X, y, sample_weight, None)

    def _learn_targets(self, y: Array, weights: Array | None, classes: Any) -> None:
        self._flat_ = y.ndim == 1
        self.n_outputs_: int = 1 if self._flat_ else y.shape[1]
        self._target_scaling_ = Affine()
        self._target_survey_: Survey | None = None

    def _survey_targets(self, rows: Labelled) -> None:
        earlier = self._target_survey_
        if self.scale is None or (hasattr(self, "coefs_") and not (earlier and self._survey_)):
            return
        backend = self._backend(rows.targets)
        self._target_survey_ = survey_targets(backend, rows, self._seed_, earlier, self._predict)
        self._target_scaling_ = choose_space(self._target_survey_, "feature").scaling

    def _predict(self, X: Matrix) -> Matrix:
        return self._run(X, None, self._target_scaling_.inverse())

    def _tame(self, targets: Array) -> Array:
        if self._target_survey_ is None:
            return super()._tame(targets)
        return is_tame(targets, self._target_survey_)

    def _encode_targets(self, y: Array) -> Array:
        y = check_array(y, ensure_2d=False, dtype=(np.float64, np.float32), input_name="y")
        targets = y.reshape(len(y), -1)
        if targets.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {targets.shape[1]} targets; expected {self.n_outputs_}.")
        return targets

    def _target_scaling(self) -> Affine:
        return self._target_scaling_

    def _head(self) -> tuple[int, str]:
        return self.n_outputs_, "identity"

    def _settings(self, data: Source) -> Settings:
        return self._tuning_settings(data.rows, "squared_error")

    def _expected_shapes(self) -> Shapes:
        own = column_shapes("target", self.n_outputs_, self._target_scaling_, self._target_survey_)
        own["the output layer"] = self.intercepts_[-1], (self.n_outputs_,)
        return super()._expected_shapes() | own

    @row_wise
    def predict(self, X: Any) -> Matrix:
        """Each row's targets, in their own units."""
        predictions = self._predict(self._input(X))
        return predictions[:, 0] if self._flat_ else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R²."""
        from sklearn.metrics import r2_score

        return self._metric(r2_score, self.predict(X), y, sample_weight)
