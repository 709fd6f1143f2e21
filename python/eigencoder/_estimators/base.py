"""What every estimator shares: common parameters, input checks, safe refits and saving."""

import copy
import functools
import os
from collections.abc import Callable, Mapping
from itertools import pairwise
from types import MappingProxyType
from typing import Any, Concatenate, NoReturn, cast

import numpy as np
from numpy import ndarray  # np.ndarray is slow to look up, beside the time of one row
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from .._backends import CORE_NAMES, choose_backend
from .._backends.cpp import array_runner
from .._backends.spec import UNSCALED, Affine, Backend, Examples, Table
from .._data.columns import ColumnStats
from .._data.frames import in_library, library_of
from .._data.inputs import (
    FLOAT32,
    READABLE,
    as_matrix,
    column_labels,
    for_sklearn,
    is_dask,
    is_lazy,
    result_type,
)
from .._data.restoring import fill_gaps
from .._data.schema import Schema
from .._data.units import ErrorUnits
from .._graph.errors import error_graph
from .._graph.graph import Export, Graph, Network
from .._parameters import CommonParameters, declared
from .._types import Array, Matrix


def column_names(model: Any) -> list[str] | None:
    names = getattr(model, "feature_names_in_", None)
    return None if names is None else names.tolist()


def transaction[Model: Estimator, **Arguments](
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
            draft.__dict__ = vars(self).copy()
            fitted = [name for name in vars(self) if name[-1] == "_"] if fresh else []
            if fitted and self.__sklearn_is_fitted__():
                for name in fitted:
                    delattr(draft, name)
            method(draft, *args, **kwargs)
            self.__dict__ = draft.__dict__
            return self

        return run

    return decorate


def row_wise[Model: Estimator](
    method: Callable[[Model, Any], Matrix],
) -> Callable[[Model, Any], Matrix]:
    """Marks a method that treats each row alone, and so maps lazily over a Dask collection."""

    @functools.wraps(method)
    def run(self: Model, X: Any) -> Matrix:
        if type(X) is ndarray or not is_lazy(X):
            return method(self, X)
        return self._lazily(method.__name__, X)

    return run


class Estimator(BaseEstimator, CommonParameters):
    """Files, export and other estimators know it by its three ``__eigencoder_`` methods alone."""

    _schema_: Schema | None = None  # of a table with levels or dates

    def __eigencoder_state__(self) -> Any:
        """All that was fitted, as a record from the fitted.py of _models or _linear."""
        raise NotImplementedError

    def __eigencoder_adopt__(self, fitted: Any) -> None:
        """Takes on such a record, once ``n_features_in_`` and any column names are set."""
        raise NotImplementedError

    def __eigencoder_graph__(self) -> Export:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one safetensors file, which :func:`eigencoder.load` reads.

        The file is replaced atomically: a failure leaves an earlier one whole.
        """
        from .._files.container import save

        self._require_fitted()
        save(self, path)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_features_in_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_parameters(self) -> None:
        for name, default, rule in declared(cast(Any, type(self))):
            if (value := getattr(self, name)) is not default:
                rule.check(name, value)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")

    def _backend(self, X: Matrix) -> Backend:
        return choose_backend(self.backend, self.n_threads, X)

    def _first_input(self, X: Any, dtype: Any = None) -> Matrix:
        """Checks training data and remembers its columns. ``dtype`` is that of encoded fields."""
        matrix = self._as_rows(X, "X", dtype)
        if hasattr(X, "columns"):
            validate_data(self, for_sklearn(X), skip_check_array=True, y="no_validation")
        self.n_features_in_: int = matrix.shape[1]
        return matrix

    def _as_rows(self, X: Any, name: str, dtype: Any) -> Matrix:
        if self._schema_:
            single = (type(X) is ndarray or is_dask(X)) and X.dtype == FLOAT32
            matrix = self._schema_.encode(X, dtype or (np.float32 if single else np.float64), name)
        else:
            matrix = as_matrix(X, name)
        if not is_dask(matrix):
            return matrix
        from .._data.chunks import row_chunks

        return row_chunks(matrix)

    def _input(self, X: Any, name: str = "X", dtype: Any = None) -> Matrix:
        """Checks data against the columns seen in training."""
        if (
            type(X) is ndarray
            and len(shape := X.shape) == 2
            and shape[0]
            and shape[1] == getattr(self, "n_features_in_", None)
            and X.dtype in READABLE
            and not hasattr(self, "feature_names_in_")
            and self._schema_ is None
        ):
            return X
        self._require_fitted()
        self._check_names(X)
        matrix = self._as_rows(X, name, dtype)
        if matrix.shape[1] != self.n_features_in_:
            validate_data(self, matrix, skip_check_array=True, reset=False)
        return matrix

    def _check_names(self, X: Any) -> None:
        expected, found = column_names(self), column_labels(X)
        agree = found == expected if expected else not found or set(map(type, found)) == {int}
        # scikit-learn words the errors and warnings, but takes long to find that there are none.
        if not agree:
            self._check_column_order(expected, found)
            unnamed = np.empty((1, self.n_features_in_))
            named = for_sklearn(X) if found else unnamed
            validate_data(self, named, skip_check_array=True, reset=False)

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

    def _lazily(self, method: str, X: Any) -> Any:
        """Maps a method that treats each row alone over a Dask array or frame."""
        from .._data.chunks import map_method, thread_allowance

        # A copy, so that a later refit does not change what is yet to be computed.
        model = copy.deepcopy(self)
        model.n_threads = thread_allowance(model.n_threads)
        if isinstance(self, Encoder):
            # The workers do not share this process's configuration.
            model.set_output(transform=self._output_library() or "default")
        reads_rows = method != "inverse_transform"
        if is_dask(X) and column_names(model) and reads_rows:
            self._check_names(X)
            del model.feature_names_in_
        return map_method(getattr(model, method), X, self._schema_ if reads_rows else None)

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
        names = column_names(self) if X.shape[1] == self.n_features_in_ else None
        ColumnStats.of(self._backend(X), X).refuse(name, names, gaps)

    def _forward(
        self,
        graph: Graph,
        tensors: list[Array],
        X: Matrix,
        scaling: Affine,
        undo: Affine = UNSCALED,
        single: bool | None = None,
        gaps: bool = False,
    ) -> Matrix:
        if type(X) is ndarray and self.backend in CORE_NAMES:
            run = array_runner(graph, self.n_threads)
        else:
            run = self._backend(X).compile(graph).run
        result = run(tensors, X, scaling, undo, single)
        if result is None:
            self._refuse(X, gaps)
        return result

    def _squared_errors(
        self, network: Network, X: Matrix, units: ErrorUnits, single: bool, gaps: bool = False
    ) -> Matrix:
        """Each row's squared reconstruction error."""
        inputs, targets, weights, factor = units
        graph = error_graph(network.graph, gaps, targets is not None, weights is not None)
        tensors = network.tensors if weights is None else [*network.tensors, weights]
        examples = Examples(Table([X], inputs), targets and Table([X], targets))
        errors = self._measure(graph, tensors, examples, single, gaps)
        return (errors * factor).astype(result_type(X), copy=False)

    def _measure(
        self, graph: Graph, tensors: list[Array], examples: Examples, single: bool, gaps: bool
    ) -> Matrix:
        """Each row's loss."""
        (X,) = examples.inputs.parts
        losses = self._backend(X).compile(graph).measure(tensors, examples, single)
        if losses is None:
            self._refuse(X, gaps)
        return losses[:, 0]


class Choosing(Estimator):
    """An estimator whose ``_fitted_`` record notes what it has ``chosen``."""

    @property
    def recipe_(self) -> Mapping[str, Any]:
        """Each parameter that was "auto", with the value that the last fit used."""
        self._require_fitted()
        return MappingProxyType(self._fitted_.chosen)


class _ContainerOutput(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    def transform(self, X: Any) -> Any:
        # scikit-learn wraps this method to honour set_output.
        return self._transform(X)


class _PlainOutput:
    """Ahead of scikit-learn's wrapper, which takes longer than encoding one row."""

    _transform: Any
    _lazily: Any

    def transform(self, X: Any) -> Any:
        """Encode the rows of X.

        Returns
        -------
        array of shape (n_samples, code size)
        """
        if hasattr(self, "_sklearn_output_config") or get_config()["transform_output"] != "default":
            if is_lazy(X):
                return self._lazily("transform", X)
            return _ContainerOutput.transform(self, X)  # type: ignore[arg-type]
        if type(X) is ndarray or not is_lazy(X):
            return self._transform(X)
        return self._lazily("_transform", X)


class Encoder(_PlainOutput, _ContainerOutput, Estimator):
    """An estimator whose ``_transform`` gives codes."""

    def _output_library(self) -> str | None:
        """The kind of frame that ``set_output`` asks for."""
        own = getattr(self, "_sklearn_output_config", {}).get("transform")
        library = own or get_config()["transform_output"]
        return None if library == "default" else library

    def _presented(self, rows: Any, like: Any) -> Any:
        """Rows with the data's columns, as the kind of frame that ``set_output`` asks for."""
        if (library := self._output_library()) is None:
            return rows
        names = column_names(self) or column_labels(rows) or range(self.n_features_in_)
        return in_library(rows, library, like, names)

    def _imputed(self, filled: Matrix, X: Any) -> Any:
        """A frame of numbers that comes back as a frame keeps its columns' types."""
        keeps_types = library_of(X) and self._output_library()
        return self._presented(fill_gaps(X, filled) if keeps_types else filled, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
