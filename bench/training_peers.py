"""The same autoencoder, start, batches and Adam steps in other libraries.

Each function returns a callable that trains and gives the mean loss of its last epoch.
"""

import operator
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    name: str
    rows: int
    widths: tuple[int, ...]
    tied: bool
    noise_level: float
    batch: int
    # PyTorch and scikit-learn run only these defaults, with masking or no noise.
    activation: str = "tanh"
    loss: str = "squared_error"
    noise: str = "masking"
    optimizer: str = "adam"
    bfloat16: bool = False  # of JAX's products

    @property
    def rate(self) -> float:
        return 1e-3 if self.optimizer == "adam" else 1e-3 / max(self.widths)

    @property
    def flops(self) -> int:
        """Three products per layer, less the gradient of the input, which no one needs."""
        sizes = [a * b for a, b in zip(self.widths, self.widths[1:], strict=False)]
        return 2 * self.rows * (6 * sum(sizes) - sizes[0])


def forward(
    case: Case, weights: Any, biases: Any, x: Any, activation: Any, product: Any = operator.matmul
) -> Any:
    layers = [*weights, *(w.T for w in weights[::-1])] if case.tied else weights
    for i, (w, b) in enumerate(zip(layers, biases, strict=True)):
        x = product(x, w) + b
        x = activation(x) if i < len(layers) - 1 else x
    return x


def jax_loss(case: Case, parameters: Any, x: Any, key: Any) -> Any:
    """Salt and pepper are one and zero."""
    import jax
    import jax.numpy as jnp

    noisy, level = x, case.noise_level
    if level and case.noise == "masking":
        noisy = x * jax.random.bernoulli(key, 1 - level, x.shape)
    elif level and case.noise == "gaussian":
        noisy = x + level * jax.random.normal(key, x.shape)
    elif level:
        draw = jax.random.uniform(key, x.shape)
        noisy = jnp.where(draw < level, draw < level / 2, x)

    def product(a: Any, b: Any) -> Any:
        dtype = jnp.bfloat16 if case.bfloat16 else jnp.float32
        return jnp.dot(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)

    z = forward(case, *parameters, noisy, getattr(jax.nn, case.activation), product)
    terms = (z - x) ** 2 if case.loss == "squared_error" else jax.nn.softplus(z) - z * x
    return terms.sum() / len(x)


def with_jax(case: Case, X: Any, coefs: Any, intercepts: Any) -> Callable[[], float]:
    import jax
    import jax.numpy as jnp

    @jax.jit
    def epoch(parameters: Any, data: Any, order: Any) -> Any:
        def step(state: Any, rows: Any) -> Any:
            values, first, second, count = state
            key = jax.random.fold_in(jax.random.key(0, impl="rbg"), count)
            value, gradient = jax.value_and_grad(jax_loss, 1)(case, values, data[rows], key)
            count += 1
            if case.optimizer == "sgd":
                first = jax.tree.map(lambda m, g: 0.9 * m + g, first, gradient)
                values = jax.tree.map(lambda w, m: w - case.rate * m, values, first)
                return (values, first, second, count), value
            first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradient)
            second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradient)
            rate = case.rate * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
            values = jax.tree.map(
                lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), values, first, second
            )
            return (values, first, second, count), value

        zeros = jax.tree.map(jnp.zeros_like, parameters)
        state, losses = jax.lax.scan(step, (parameters, zeros, zeros, 0), order)
        return state[0], losses.mean()

    start, data = jax.tree.map(jnp.asarray, (coefs, intercepts)), jnp.asarray(X)
    rng = np.random.default_rng(0)

    def run() -> float:
        order = rng.permutation(len(X))[: len(X) // case.batch * case.batch]
        return float(epoch(start, data, order.reshape(-1, case.batch))[1])

    return run


def with_torch(case: Case, X: Any, coefs: Any, intercepts: Any, mode: str) -> Callable[[], float]:
    """``mode`` is "eager", "compiled" or "autocast" (compiled, in bfloat16)."""
    import torch

    data = torch.from_numpy(X)
    start = [torch.tensor(array) for array in (*coefs, *intercepts)]
    values = [array.clone().requires_grad_() for array in start]

    def loss(x: Any) -> Any:
        noisy = x * (torch.rand_like(x) >= case.noise_level) if case.noise_level else x
        with torch.autocast("cpu", torch.bfloat16, enabled=mode == "autocast"):
            output = forward(case, values[: len(coefs)], values[len(coefs) :], noisy, torch.tanh)
        return ((output - x) ** 2).sum() / len(x)

    if mode != "eager":
        torch.compiler.reset()
        loss = torch.compile(loss, dynamic=False)

    def run() -> float:
        with torch.no_grad():
            for value, first in zip(values, start, strict=True):
                value.copy_(first)
        optimizer = torch.optim.Adam(values, lr=case.rate, fused=True)
        steps = len(X) // case.batch
        total = torch.zeros(())
        for rows in torch.randperm(len(X))[: steps * case.batch].view(steps, -1):
            optimizer.zero_grad()
            value = loss(data[rows])
            value.backward()
            optimizer.step()
            total += value.detach()
        return float(total) / steps

    return run


def with_scikit_learn(case: Case, X: Any) -> Callable[[], float]:
    """It has no tying or noise, and starts from its own random weights."""
    from sklearn.neural_network import MLPRegressor

    hidden = case.widths[1:] + case.widths[-2:0:-1]
    model = MLPRegressor(
        hidden_layer_sizes=hidden,
        activation="tanh",
        alpha=0,
        batch_size=case.batch,
        learning_rate_init=case.rate,
        max_iter=1,
        random_state=0,
    )

    def run() -> float:
        with warnings.catch_warnings(action="ignore"):
            return 2 * case.widths[0] * model.fit(X, X).loss_

    return run
