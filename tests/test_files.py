"""Model files and pickles."""

import functools
import json
import operator
import os
import pickle
import re
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator

import eigencoder as ec
from support import ESTIMATORS, NETWORKS, assert_same_outputs, outputs, small, table

FIXTURES = Path(__file__).parent / "fixtures"


def reloaded(model, folder):
    model.save(folder / "model")
    return ec.load(folder / "model")


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_round_trip_keeps_everything(cls, tmp_path):
    X, y = table()
    X = pd.DataFrame(X, columns=["007", "1e3", "null", "é", "a.b", "", '"'])
    model = small(cls).fit(X, y)
    loaded = reloaded(model, tmp_path)
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    assert_array_equal(loaded.feature_names_in_, X.columns)
    assert_same_outputs(outputs(loaded, X), outputs(model, X))
    assert os.listdir(tmp_path) == ["model"]


def test_unusual_parameters_and_labels_survive(tmp_path):
    X, y = table()
    labels = np.array(["1", "2.0", "None"], object)[y]
    encoder = FrozenEstimator(small(ec.DenoisingAutoencoder, noise_level=np.full(7, 0.1)).fit(X))
    for state in (np.random.RandomState(3), np.random.default_rng(3)):
        model = small(
            ec.DeepClassifier, encoder=encoder, class_weight={"1": 2.0}, random_state=state
        )
        loaded = reloaded(model.set_output(transform="pandas").fit(X, labels), tmp_path)
        assert loaded.classes_.tolist() == ["1", "2.0", "None"]
        pd.testing.assert_frame_equal(
            loaded.fit(X, labels).transform(X), model.fit(X, labels).transform(X)
        )


@pytest.mark.parametrize("cls", [*NETWORKS, ec.PCA, ec.LinearAutoencoder])
def test_resumed_training_matches_bit_for_bit(cls, tmp_path):
    X, y = table()
    extra = {"classes": [0, 1, 2]} if cls is ec.DeepClassifier else {}
    model = small(cls).partial_fit(X[:60], y[:60], **extra)
    copies = reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))
    expected = outputs(model.partial_fit(X[60:], y[60:]), X)
    for resumed in copies:
        assert_same_outputs(outputs(resumed.partial_fit(X[60:], y[60:]), X), expected)


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_a_model_moves_between_backends(cls, backend, tmp_path):
    X, y = table()
    model = small(cls, backend=backend).fit(X, y)
    loaded = reloaded(model, tmp_path)
    assert loaded.backend != "cupy"
    for part in (loaded, *getattr(loaded, "estimators_", ())):
        assert part.backend != "cupy"
    assert_same_outputs(outputs(loaded.set_params(backend="cpp"), X), outputs(model, X), 1e-5)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    X = table()[0]
    ec.PCA(2).fit(X).save(tmp_path / "model")

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        ec.PCA(3).fit(X).save(tmp_path / "model")
    with pytest.raises(NotFittedError):
        ec.PCA().save(tmp_path / "model")
    assert ec.load(tmp_path / "model").n_components_ == 2
    assert os.listdir(tmp_path) == ["model"]


def make_socket(name):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(name)


@pytest.mark.parametrize(
    ("make", "kind"), [(os.mkfifo, "named pipe"), (make_socket, "socket"), (os.mkdir, "directory")]
)
def test_only_a_regular_file_is_replaced(make, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    make("target")
    os.symlink("target", "link")
    before, model = os.stat("target"), ec.PCA(2).fit(table()[0])
    for path in ("target", "link"):
        with pytest.raises(OSError, match=f"{path}: it is a {kind}, not a regular file"):
            model.save(path)
    assert os.stat("link") == before
    assert sorted(os.listdir()) == ["link", "target"]


def test_a_pipe_without_a_path_is_refused():
    reader, writer = os.pipe()
    with open(reader), open(writer), pytest.raises(OSError, match="pipe"):
        ec.PCA(2).fit(table()[0]).save(f"/dev/fd/{writer}")


def test_saving_through_a_link_keeps_the_link(tmp_path):
    (tmp_path / "link").symlink_to("model")
    for count in (2, 3):
        ec.PCA(count).fit(table()[0]).save(tmp_path / "link")
        assert ec.load(tmp_path / "model").n_components_ == count
    assert (tmp_path / "link").is_symlink()


def contents(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_no_attribute_name_is_in_a_file(cls, tmp_path):
    model = small(cls).fit(*table())
    model._cache_ = np.ones(3)
    model.save(tmp_path / "model")
    metadata, tensors = contents(tmp_path / "model")
    words = set(re.findall(r"\w+", " ".join([metadata["model"], *tensors])))
    assert [word for word in words if word[0] == "_" or word[-1] == "_"] == []


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_attributes_of_the_users_own_are_kept(cls, tmp_path):
    model = small(cls).fit(*table())
    model.trained_on_ = {"rows": (1, "2")}
    assert reloaded(model, tmp_path).trained_on_ == model.trained_on_


def test_a_model_that_edits_have_broken_replaces_no_file(tmp_path):
    X = table()[0]
    model = small(ec.Autoencoder).fit(X)
    model.save(tmp_path / "model")
    expected, model.coefs_[1] = model.reconstruct(X), model.coefs_[1][:-1]
    with pytest.raises(ValueError, match=r"Cannot save.*coefs_"):
        model.save(tmp_path / "model")
    assert_array_equal(ec.load(tmp_path / "model").reconstruct(X), expected)


def test_pruned_models_are_saved_as_they_are(tmp_path):
    X = table()[0]
    network, linear = small(ec.Autoencoder).fit(X), ec.PCA(3).fit(X)
    network.coefs_[:2] = network.coefs_[0][:, :5], network.coefs_[1][:5]
    network.intercepts_[0] = network.intercepts_[0][:5]
    linear.components_ = linear.components_[:2]
    for model in (network, linear):
        assert_allclose(reloaded(model, tmp_path).reconstruct(X), model.reconstruct(X), 1e-6)


def places_in(node, path=()):
    yield path
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(min(len(node), 3)):
            yield from places_in(node[key], (*path, key))


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_any_wrong_entry_is_refused_as_damage(cls, tmp_path):
    for version in (1, 3):
        metadata, tensors = contents(
            FIXTURES / f"version-{version}" / f"{cls.__name__}.safetensors"
        )
        for *path, last in list(places_in(json.loads(metadata["model"])))[1::3]:
            model = json.loads(metadata["model"])
            functools.reduce(operator.getitem, path, model)[last] = [{}] if len(path) % 2 else "?"
            changed = metadata | {"model": json.dumps(model)}
            safetensors.numpy.save_file(tensors, tmp_path / "changed", changed)
            with pytest.raises(ValueError, match="is damaged"):
                ec.load(tmp_path / "changed")


def rewritten(folder, change, version=1):
    metadata, tensors = contents(FIXTURES / f"version-{version}" / "Autoencoder.safetensors")
    change(metadata, tensors)
    safetensors.numpy.save_file(tensors, folder / "changed", metadata)
    return folder / "changed"


def shrink_consistently(metadata, tensors):
    tensors["model.coefs_.1"] = tensors["model.coefs_.1"][:-1].copy()
    model = json.loads(metadata["model"])
    model["state"]["coefs_"][1]["shape"][0] -= 1
    metadata["model"] = json.dumps(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, t: m.update(format_version="99"), "newer format"),
        (lambda m, t: m.clear(), "not an eigencoder model"),
        (
            lambda m, t: t.update({"model.coefs_.0": np.zeros((2, 2))}),
            r"coefs_.0 has shape \(2, 2\)",
        ),
        (shrink_consistently, r"weights.1 has shape \(11, 3\)"),
        (lambda m, t: t.pop("model.intercepts_.0"), "intercepts_"),
        (lambda m, t: t["model.coefs_.0"].fill(1), "checksum"),
        (lambda m, t: m.update(model='{"type": "os.system", "fields": {}}'), "damaged"),
    ],
)
def test_bad_files_say_what_is_wrong(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        ec.load(rewritten(tmp_path, change))


def in_graph(old, new):
    return lambda metadata, _: metadata.update(model=metadata["model"].replace(old, new, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, t: t.update({"model.graph.bias.0": np.zeros(2)}), r"bias.0 has shape \(2,\)"),
        (lambda m, t: t.pop("model.graph.weights.0"), "weights.0"),
        (lambda m, t: t["model.graph.weights.0"].fill(1), "checksum"),
        (in_graph('"op": "dense"', '"op": "eval"'), "eval"),
        (in_graph('"inputs": ["x"]', '"inputs": ["layer.2"]'), "earlier nodes"),
        (in_graph('"transposed": false', '"transposed": true'), "shape"),
        (in_graph('"estimator": "Autoencoder"', '"estimator": "Popen"'), "Popen"),
    ],
)
def test_a_bad_graph_says_what_is_wrong(tmp_path, change, message):
    with pytest.raises(ValueError, match=f"damaged.*{message}"):
        ec.load(rewritten(tmp_path, change, version=3))


@settings(max_examples=300)
@given(
    st.sampled_from(ESTIMATORS),
    st.sampled_from([1, 3]),
    st.floats(0, 1, exclude_max=True),
    st.integers(0, 255),
)
def test_a_damaged_file_is_refused_or_unharmed(tmp_path_factory, cls, version, position, flip):
    original = FIXTURES / f"version-{version}" / f"{cls.__name__}.safetensors"
    content = bytearray(original.read_bytes())
    place = int(position * len(content))
    content[place] ^= flip
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(content if flip else content[:place])
    try:
        model = ec.load(path)
    except ValueError as error:
        assert flip or "cut short" in str(error)  # noqa: PT017
    else:
        assert_same_outputs(outputs(model, table()[0]), outputs(ec.load(original), table()[0]))
