"""What analysts read from a PCA: its loadings, and each row's distance within it."""

import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose as close
from sklearn.exceptions import NotFittedError

import eigencoder as ec
from support import table


def test_loadings_rebuild_the_covariance_and_follow_edits():
    X = table(300, 6)[0]
    with pytest.raises(NotFittedError):
        _ = ec.PCA().loadings_
    model = ec.PCA().partial_fit(X[:100]).partial_fit(X[100:])
    close(model.loadings_ @ model.loadings_.T, np.cov(X.T), atol=1e-9)
    rebuilt = ec.PCA()
    rebuilt.components_, rebuilt.explained_variance_ = [[0.6, 0.8]], [4.0]
    close(rebuilt.loadings_, [[1.2], [1.6]])
    before = model.loadings_
    model.explained_variance_ *= 4
    model.components_[0] *= -1
    close(model.loadings_, before * [-2, 2, 2, 2, 2, 2])


@pytest.mark.parametrize("library", [pd, pl])
def test_standardized_loadings_are_named_and_follow_the_codes(library, tmp_path, monkeypatch):
    X, names = table(20, 4)[0], ["d", "=1+1", "007", "a"]
    model = ec.PCA(2, standardize=True).fit(library.DataFrame(dict(zip(names, X.T, strict=True))))
    codes = (X - model.mean_) / model.scale_ @ model.components_.T
    expected = pd.DataFrame(model.components_.T * codes.std(0, ddof=1), names, ["pca0", "pca1"])
    close(expected * np.sqrt(19 / 20), np.corrcoef(X.T, codes.T)[:4, 4:])
    model.save(tmp_path / "model")
    for each in (model, ec.load(tmp_path / "model")):
        pd.testing.assert_frame_equal(each.loadings_, expected)
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert type(model.loadings_) is np.ndarray


@pytest.mark.parametrize("whiten", [False, True])
def test_hotelling_is_the_mahalanobis_distance(backend, whiten):
    X = table(300, 5)[0]
    centred = X - X.mean(axis=0)
    expected = np.einsum("ij,jk,ik->i", centred, np.linalg.inv(np.cov(X.T)), centred)
    padded = np.column_stack([X, X[:, 0] + X[:, 1], np.full(len(X), 7.0)])
    model = ec.PCA(whiten=whiten, backend=backend)
    close(model.fit(padded).hotelling_t2(padded), expected, 1e-7)
    left = np.linalg.svd(centred, full_matrices=False)[0][:, :2]
    model.set_params(n_components=2).fit(X)
    close(model.hotelling_t2(X), (left**2).sum(axis=1) * (len(X) - 1), 1e-7)
