"""The sweep's calls on the networks and the anomaly detector."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.ensemble import IsolationForest
from sklearn.neural_network import MLPClassifier, MLPRegressor

import eigencoder as ec
from harness import decaying
from inference_peers import Dense, folded_layers, with_numpy, with_onnx_runtime
from sweep_data import BY_HAND, MOST_WORK, Call, dense, draw_data, log_uniform, pick, same_method
from training import model_for
from training_peers import Case, jax_loss, with_jax

_ACTIVATIONS = ("relu", "tanh", "sigmoid", "identity", "leaky_relu")


def _draw_network(rng: np.random.Generator) -> tuple[Any, tuple[int, ...]]:
    sizes = tuple(log_uniform(rng, 3, 400) for _ in range(rng.integers(1, 3)))
    return draw_data(rng, lambda cols: MOST_WORK / 4 / (cols + 400) / max(sizes)), sizes


def _with_open_limits(model: Any) -> Any:
    """The peers do not clamp wild cells. We still spend the time on it."""
    model.__eigencoder_state__().space.scaling.limits[:] = [[-np.inf], [np.inf]]
    return model


def _forward_peers(
    layers: list[Dense], X: Any, finish: Callable[[Any], Any] = lambda output: output
) -> dict[str, Callable[[], Any]]:
    """They compute in float32 and answer in the type that we do."""
    session = with_onnx_runtime(layers)
    dtype = np.float32 if dense(X[:1]).dtype == np.float32 else np.float64

    def by_hand() -> Any:
        rows = X.astype(np.float32, copy=False) if scipy.sparse.issparse(X) else dense(X, "f4")
        return finish(with_numpy(layers, rows)).astype(dtype, copy=False)

    return {
        BY_HAND: by_hand,
        "ONNX Runtime": lambda: finish(session(dense(X, "f4"))).astype(dtype, copy=False),
    }


def supervised_calls(rng: np.random.Generator) -> Iterator[Call]:
    """scikit-learn's MLP gets the same steps, and is spared the scaling that we do."""
    data, sizes = _draw_network(rng)
    X, query, rows = data.training, data.query, data.training.shape[0]
    y, batch = np.arange(rows) % 3, log_uniform(rng, max(1, rows // 500), rows)
    activation, optimizer = pick(rng, *_ACTIVATIONS[:-1]), pick(rng, "adam", "sgd")
    classifies = pick(rng, True, False)
    ours = (ec.DeepClassifier if classifies else ec.DeepRegressor)(
        sizes,
        activation=activation,
        optimizer=optimizer,
        batch_size=batch,
        epochs=2,
        pretrain_epochs=0,
        dropout=0,
        input_dropout=0,
        weight_decay=0,
        learning_rate=1e-9,
    ).fit(X, y)
    peer = (MLPClassifier if classifies else MLPRegressor)(
        hidden_layer_sizes=sizes,
        activation=activation.replace("sigmoid", "logistic"),
        solver=optimizer,
        batch_size=batch,
        max_iter=2,
        alpha=0,
        learning_rate_init=1e-12,
    ).fit(X, y)
    name = f"{type(ours).__name__}{sizes} {activation}"
    for method in ("fit", "partial_fit"):
        pair = same_method(method, clone(ours).fit(X, y), clone(peer).fit(X, y), X, y)
        yield Call(f"{name} {method}, {optimizer}, batch {batch}, {data.describe(X)}", *pair, None)

    # A row that leaves every unit off would otherwise tie its classes, and rounding would choose.
    ours.intercepts_[-1] += 0.01 * np.arange(ours.intercepts_[-1].size, dtype=np.float32)
    layers, shape = folded_layers(_with_open_limits(ours)), data.describe(query)
    for layer, weights, bias in zip(layers, peer.coefs_, peer.intercepts_, strict=True):
        weights[:], bias[:] = layer.weights, layer.bias
    raw = "predict_proba" if classifies else "predict"
    call, peers = same_method(raw, ours, peer, query)
    yield Call(f"{name} {raw} {shape}", call, peers | _forward_peers(layers, query))
    if classifies:
        yield Call(f"{name} predict {shape}", *same_method("predict", ours, peer, query), 0.1)
    yield Call(f"{name} score {data.describe(X)}", *same_method("score", ours, peer, X, y), 0.1)
    yield Call(
        f"{name} transform {shape}",
        partial(ours.transform, query),
        _forward_peers(layers[:-1], query),
    )


def autoencoder_calls(rng: np.random.Generator) -> Iterator[Call]:
    data, sizes = _draw_network(rng)
    activation, tied = pick(rng, *_ACTIVATIONS), pick(rng, True, False)
    cls = pick(rng, ec.Autoencoder, ec.DenoisingAutoencoder)
    ours = cls(sizes, activation=activation, tied=tied, epochs=1, missing="ignore", scale="feature")
    layers, X = folded_layers(_with_open_limits(ours.fit(data.training))), data.query
    name, shape = f"{cls.__name__}{sizes} {activation}{' tied' * tied}", data.describe(X)
    codes, units = ours.transform(X), np.float32(ours.__eigencoder_state__().space.scaling.factor)

    def errors(output: Any, factor: Any = None) -> Any:
        output -= dense(X)
        output = output if factor is None else np.multiply(output, factor, out=output)
        return np.einsum("ij,ij->i", output, output)

    whole = _forward_peers(layers, X)
    methods = {
        "transform": (X, _forward_peers(layers[: len(sizes)], X)),
        "inverse_transform": (codes, _forward_peers(layers[len(sizes) :], codes)),
        "reconstruct" if cls is ec.Autoencoder else "denoise": (X, whole),
        "reconstruction_error": (X, _forward_peers(layers, X, errors)),
    }
    if cls is ec.Autoencoder:
        methods["score"] = X, _forward_peers(layers, X, lambda y: -errors(y, units).mean())
    for method, (argument, peers) in methods.items():
        yield Call(f"{name} {method} {shape}", partial(getattr(ours, method), argument), peers)

    holed = np.where(rng.random(X.shape) < 0.2, np.nan, dense(X, "f4"))
    mean = np.float32(ours.__eigencoder_state__().space.scaling.shift)

    def impute() -> Any:
        gaps = np.isnan(holed)
        return np.where(gaps, with_numpy(layers, np.where(gaps, mean, holed)), holed)

    yield Call(f"{name} impute {holed.shape}", partial(ours.impute, holed), {BY_HAND: impute})


def autoencoder_training_calls(rng: np.random.Generator) -> Iterator[Call]:
    import jax

    widths = log_uniform(rng, 4, 20_000), log_uniform(rng, 4, 600), log_uniform(rng, 2, 100)
    rows = log_uniform(rng, 100, min(1e6, MOST_WORK / 6 / (widths[0] + widths[2]) / widths[1]))
    batch = log_uniform(rng, max(1, rows // 1000, rows * widths[0] * widths[1] // 3e8), rows)
    case = Case(
        "",
        rows // batch * batch,
        widths,
        pick(rng, True, False),
        pick(rng, 0, 0.3, 0.3),
        batch,
        pick(rng, *_ACTIVATIONS),
        pick(rng, "squared_error", "cross_entropy"),
        pick(rng, "masking", "gaussian", "salt_and_pepper"),
        pick(rng, "adam", "sgd"),
    )
    X = (decaying(case.rows, widths[0]) * np.float32(0.2)).clip(0, 1)
    start = model_for(case, epochs=0).fit(X)
    weights = start.coefs_, start.intercepts_
    peers = {"JAX": with_jax(case, X, *weights)}
    name = "Autoencoder " + " ".join(map(str, case[1:-1]))
    yield Call(f"{name} fit", lambda: model_for(case).fit(X).loss_curve_[-1], peers, 0.3)
    stream = model_for(case, epochs=0).fit(X)
    yield Call(f"{name} partial_fit", partial(stream.partial_fit, X), peers, None)

    gradient = jax.jit(jax.value_and_grad(partial(jax_loss, case._replace(noise_level=0))))
    arguments = jax.device_put((weights, X))
    yield Call(
        f"{name} loss_and_gradients",
        lambda: start.loss_and_gradients(X)[0],
        {"JAX": lambda: jax.block_until_ready(gradient(*arguments, None))[0]},
    )


def detector_calls(rng: np.random.Generator) -> Iterator[Call]:
    """Isolation Forest is the fastest detector of like accuracy. It has scores and flags only."""
    data = draw_data(rng, lambda cols: min(1e5, MOST_WORK / 1000 / cols))
    X, query = data.training, data.query
    ours, peer = ec.AnomalyDetector().fit(X), IsolationForest(n_jobs=-1).fit(X)
    pair = same_method("fit", clone(ours), clone(peer), X)
    yield Call(f"AnomalyDetector.fit {data.describe(X)}", *pair, None)
    scores = {"scikit-learn": partial(peer.score_samples, query)}
    for method in (
        "predict",
        "score_samples",
        "decision_function",
        "p_values",
        "explain",
        "calibrate",
    ):
        call = partial(getattr(ours, method), query)
        yield Call(f"AnomalyDetector.{method} {data.describe(query)}", call, scores, None)
