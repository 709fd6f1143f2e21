"""Sparse matrices whose arrays are wrong."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import eigencoder as ec
from support import ESTIMATORS, outputs, small, table


def cut(name, part):
    return lambda matrix: setattr(matrix, name, getattr(matrix, name)[part])


def put(name, place, value):
    return lambda matrix: getattr(matrix, name).__setitem__(place, value)


COMPRESSED = [
    (cut("indptr", slice(3)), "indptr has shape"),
    (cut("indices", slice(-1)), "indices has shape"),
    (cut("data", slice(-1)), "indices has shape"),
    (cut("data", None), "data has shape"),
    (put("indptr", 0, 1), "indptr must rise"),
    (put("indptr", 1, 10**6), "indptr must rise"),
    (put("indptr", -1, 10**6), "indptr must rise"),
    (put("indices", -1, 10**9), "index 1000000000"),
    (put("indices", 0, -1), "index -1"),
]
FAULTS = [
    *((form, *fault) for form in ("csr", "csc", "bsr") for fault in COMPRESSED),
    ("coo", put("row", 3, 10**9), "row has the index"),
    ("coo", put("col", 3, -1), "col has the index"),
    ("coo", cut("data", slice(-1)), "row has shape"),
    ("dia", cut("offsets", slice(-1)), "offsets has shape"),
    ("dia", put("offsets", 0, 0), "twice"),
    ("dia", lambda matrix: setattr(matrix, "offsets", matrix.offsets + np.int64(2**40)), "range"),
    ("lil", lambda matrix: matrix.rows[0].__setitem__(0, 10**9), "rows has the index"),
    ("lil", lambda matrix: matrix.data[0].append(1.0), "same length"),
]


def broken(X, container=scipy.sparse.csr_array):
    for form, spoil, message in FAULTS:
        matrix = container(X).tobsr((2, 2)) if form == "bsr" else container(X).asformat(form)
        spoil(matrix)
        yield matrix, f"not a valid {form.upper()} matrix.*{message}"


@pytest.mark.parametrize("container", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_broken_matrix_is_refused_and_left_alone(cls, container, backend):
    X, y = table(60, 8)
    model = small(cls, backend=backend).fit(X, y)
    for matrix, message in broken(X, container):
        before = pickle.dumps(matrix)
        with pytest.raises(ValueError, match=message):
            model.fit(matrix, y)
        with pytest.raises(ValueError, match=message):
            outputs(model, matrix)
        assert pickle.dumps(matrix) == before


@pytest.mark.parametrize("rows", [20, 80])
def test_arrays_that_agree_with_each_other_must_agree_with_the_shape(rows):
    X = table(80, 8)[0]
    matrix, other = scipy.sparse.csr_array(X[:60]), scipy.sparse.csr_array(X[:rows])
    matrix.data, matrix.indices, matrix.indptr = other.data, other.indices, other.indptr
    with pytest.raises(ValueError, match=rf"indptr has shape \({rows + 1},\), not \(61,\)"):
        ec.PCA(2).fit(X).transform(matrix)


@pytest.mark.parametrize("form", ["csr", "csc", "bsr", "coo", "dia", "lil", "dok"])
def test_sound_matrices_of_each_format_are_read(form):
    X = table(60, 8)[0]
    model = ec.PCA(2).fit(X)
    for dense in (X, np.zeros_like(X)):
        matrix = scipy.sparse.csr_array(dense).asformat(form)
        if form in ("csr", "csc"):  # spare room after the last entry
            matrix.data, matrix.indices = np.r_[matrix.data, 1], np.r_[matrix.indices, 99]
        before = pickle.dumps(matrix)
        assert_allclose(model.transform(matrix), model.transform(dense), atol=1e-9)
        assert pickle.dumps(matrix) == before


def test_eigh_refuses_a_broken_matrix():
    for matrix, message in broken(np.ones((8, 8))):
        with pytest.raises(ValueError, match=f"A is {message}"):
            ec.linalg.eigh(matrix)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_an_index_out_of_range_is_found_anywhere_in_a_row(dtype):
    X = np.float32([[0, 0, 0], [1, 2, 3], [0, 0, 0], [0, 4, 5]])
    model, top = ec.PCA(1).fit(X), np.iinfo(dtype).max // 2 + 2  # which narrows to a valid index
    for place in range(5):
        for index in (-1, 3, top):
            matrix = scipy.sparse.csr_array(X)
            matrix.indices, matrix.indptr = (
                matrix.indices.astype(dtype),
                matrix.indptr.astype(dtype),
            )
            matrix.indices[place] = index
            with pytest.raises(ValueError, match=f"index {index}"):
                model.transform(matrix)
