"""What every estimator shares: common parameters, input checks, safe refits and saving."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar, cast

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from .._backends import BACKENDS, choose_backend
from .._backends.spec import UNSCALED, Affine, Backend, Examples, Network, NetworkFields, Table
from .._data.columns import ColumnStats
from .._data.inputs import (
    FLOAT32,
    READABLE,
    as_matrix,
    column_labels,
    for_sklearn,
    is_dask,
    result_type,
)
from .._parameters import AUTO, FLAG, NONE, declared, integer, one_of, parameter
from .._types import Array, Matrix

Model = TypeVar("Model", bound="Estimator")
Arguments = ParamSpec("Arguments")
Shapes = dict[str, tuple[Any, Any]]  # name: (an array or None, the shape it must have)


def column_shapes(name: str, cols: int, *records: Any) -> Shapes:
    """For the arrays in nested named tuples, each with an entry or a pair of limits per column."""
    shapes: Shapes = {}
    for record in filter(None, records):
        for field, value in record._asdict().items():
            if isinstance(value, tuple):
                shapes |= column_shapes(f"{name} {field}", cols, value)
            elif field not in ("pixels", "single"):
                shapes[f"{name} {field}"] = value, (2, cols) if field == "limits" else (cols,)
    return shapes


def is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("__")


def transaction(
    *, fresh: bool
) -> Callable[
    [Callable[Concatenate[Model, Arguments], Model]], Callable[Concatenate[Model, Arguments], Model]
]:
    """Runs a fitting method on a draft, so that a failure or Ctrl-C leaves the model as it was.

    The method must replace fitted arrays, never write into them.
    """

    def decorate(method: Callable[Concatenate[Model, Arguments], Model]) -> Any:
        @functools.wraps(method)
        def run(self: Model, *args: Any, **kwargs: Any) -> Model:
            self._check_parameters()
            draft = object.__new__(type(self))
            draft.__dict__ = self.__dict__.copy()
            if fresh and "n_features_in_" in draft.__dict__:
                draft.__dict__ = {k: v for k, v in vars(self).items() if not is_fitted_name(k)}
            method(draft, *args, **kwargs)
            self.__dict__ = draft.__dict__
            return self

        return run

    return decorate


def row_wise(method: Callable[[Model, Any], Matrix]) -> Callable[[Model, Any], Matrix]:
    """Marks a method that treats each row alone, and so maps lazily over a Dask array."""

    @functools.wraps(method)
    def run(self: Model, X: Any) -> Matrix:
        if not is_dask(X):
            return method(self, X)
        from .lazy import map_rows

        return map_rows(self, method.__name__, X)

    return run


@dataclass(eq=False, repr=False)
class Estimator(BaseEstimator):
    backend: str = parameter("auto", one_of(*BACKENDS))
    n_threads: int | None = parameter(None, NONE | integer(1))
    verbose: bool | int | str = parameter("auto", AUTO | FLAG | integer(0))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one safetensors file, which :func:`eigencoder.load` reads.

        The file is replaced atomically: a failure leaves an earlier one whole.
        """
        from .._loading import save

        save(self, path)

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _expected_shapes(self) -> Shapes:
        """What a loaded model's arrays must look like."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        values = self.__dict__
        for name, default, rule in declared(cast(Any, type(self))):
            if values[name] is not default:
                rule.check(name, values[name])

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")

    def _backend(self, X: Matrix) -> Backend:
        return choose_backend(self.backend, self.n_threads, X)

    def _first_input(self, X: Any) -> Matrix:
        """Checks training data and remembers its columns."""
        matrix = as_matrix(X)
        if hasattr(X, "columns"):
            validate_data(self, for_sklearn(X), skip_check_array=True, y="no_validation")
        self.n_features_in_: int = matrix.shape[1]
        return matrix

    def _input(self, X: Any, name: str = "X") -> Matrix:
        """Checks data against the columns seen in training."""
        state = self.__dict__
        if (
            type(X) is np.ndarray
            and len(shape := X.shape) == 2
            and shape[0]
            and shape[1] == state.get("n_features_in_")
            and X.dtype in READABLE
            and "feature_names_in_" not in state
        ):
            return X
        self._require_fitted()
        expected, found = self._column_names(), column_labels(X)
        agree = found == expected if expected else set(map(type, found)) <= {int}
        if not agree:
            self._check_column_order(expected, found)
        matrix = as_matrix(X, name)
        # scikit-learn words the errors and warnings, but takes long to find that there are none.
        if not agree or matrix.shape[1] != self.n_features_in_:
            named = for_sklearn(X) if found else matrix
            validate_data(self, named, skip_check_array=True, reset=False)
        return matrix

    @staticmethod
    def _check_column_order(expected: list[str] | None, found: list[Any]) -> None:
        """scikit-learn's own error for this does not say which column."""
        if expected is None or len(found) != len(expected) or set(found) != set(expected):
            return
        for seen, wanted in zip(found, expected, strict=True):
            if seen != wanted:
                raise ValueError(
                    "The feature names should match those that were passed during fit.\n"
                    "Feature names must be in the same order as they were in fit.\n"
                    f"Found column {seen!r} in the place of {wanted!r}."
                )

    def _column_names(self) -> list[str] | None:
        names = self.__dict__.get("feature_names_in_")
        return None if names is None else names.tolist()

    def _codes_input(self, codes: Any, width: int) -> Matrix:
        matrix = as_matrix(codes)
        if matrix.shape[1] != width:
            raise ValueError(f"X has {matrix.shape[1]} columns, but the codes have {width}.")
        if matrix is not codes and (found := column_labels(codes)):
            self._check_code_order(found)
        return matrix

    def _check_code_order(self, found: list[Any]) -> None:
        """Only the names that ``transform`` gives have an order; a user's own say nothing."""
        expected = self.get_feature_names_out().tolist()
        places = {name: place for place, name in enumerate(expected)}
        for earlier, later in pairwise(name for name in found if name in places):
            if places[earlier] >= places[later]:
                raise ValueError(
                    "The code columns must be in the same order as transform gives them. Found "
                    f"column {earlier!r} before {later!r}. Select them by get_feature_names_out()."
                )

    def _refuse(self, X: Matrix, gaps: bool = False, name: str = "X") -> NoReturn:
        names = self._column_names() if X.shape[1] == self.n_features_in_ else None
        ColumnStats.of(self._backend(X), X).refuse(name, names, gaps)

    def _forward(
        self,
        network: NetworkFields,
        X: Matrix,
        scaling: Affine,
        single: bool,
        gaps: bool,
        undo: Affine = UNSCALED,
    ) -> Matrix:
        backend = choose_backend(self.backend, self.n_threads, X)
        result = backend.predict(network, X, scaling, single, gaps, undo, X.dtype == FLOAT32)
        if result is None:
            self._refuse(X, gaps)
        return result

    def _squared_errors(
        self,
        network: Network,
        X: Matrix,
        scaling: Affine,
        single: bool,
        gaps: bool,
        units: Array | None,
    ) -> Matrix:
        """Each row's squared reconstruction error, with column j's error times ``units[j]``."""
        # The largest unit is applied in float64, where its square cannot overflow.
        largest = 1.0 if units is None else float(units.max())
        # The network reads a wild cell clamped, but its error is that of the cell as it is.
        given = None if scaling.limits is None else Table([X], scaling.unlimited())
        errors = self._backend(X).row_losses(
            network,
            Examples(Table([X], scaling), given),
            single,
            gaps,
            "squared_error",
            None if units is None else units / largest,
        )
        if errors is None:
            self._refuse(X, gaps)
        return (errors * largest**2).astype(result_type(X), copy=False)


class _ContainerOutput(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    def transform(self, X: Any) -> Any:
        # scikit-learn wraps this method to honour set_output.
        return self._transform(X)


class _PlainOutput:
    """Ahead of scikit-learn's wrapper, which takes longer than encoding one row."""

    _transform: Any

    def transform(self, X: Any) -> Any:
        """Encode the rows of X.

        Returns
        -------
        array of shape (n_samples, code size)
        """
        if (
            "_sklearn_output_config" in self.__dict__
            or get_config()["transform_output"] != "default"
        ):
            return _ContainerOutput.transform(self, X)  # type: ignore[arg-type]
        if type(X) is np.ndarray or not is_dask(X):
            return self._transform(X)
        from .lazy import map_rows

        return map_rows(self, "_transform", X)


class Encoder(_PlainOutput, _ContainerOutput, Estimator):
    """An estimator whose ``_transform`` gives codes."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
