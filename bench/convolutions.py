"""Convolutional networks beside PyTorch (training) and ONNX Runtime (inference).

It needs the peers: pip install ".[peers]".
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

import eigencoder as ec
from eigencoder import Conv1D, Conv2D
from eigencoder._native import NATIVE_BFLOAT16
from harness import OURS, race, report, start
from sweep_data import Call, log_uniform, pick, require_agreement

# Layers, the shape of X, and a batch.
CASES = {
    **{
        f"{channels} channels, 40 x 40": ((Conv2D(channels),) * 4, (64, 40, 40), 8)
        for channels in (16, 32, 64)
    },
    **{
        f"{channels} channels, 512 x 512": ((Conv2D(channels),) * 4, (2, 512, 512), 2)
        for channels in (32, 64)
    },
    "stride 2, colour": ((Conv2D(32, stride=2), Conv2D(64, stride=2)), (256, 32, 32, 3), 64),
    "5 x 5, pooled": ((Conv2D(32, 5, pool=2), Conv2D(64, 5, pool=2)), (512, 28, 28), 128),
    "signals, 9 taps": ((Conv1D(32, 9), Conv1D(64, 9, pool=4)), (128, 1024), 32),
}
_RATE = 1e-4


def _in_pytorch(model: Any) -> Any:
    """The same layers with the same weights, channels last."""
    import torch
    from torch import nn

    modules: list[Any] = []
    layers = model.__eigencoder_state__().stack.layers
    for layer, weights, bias in zip(layers, model.coefs_, model.intercepts_, strict=True):
        window = layer.window
        kernel, stride = (window.kernel_height, window.kernel_length), window.stride
        padding = [min((side - 1) // 2, max(side - stride, 0)) for side in kernel]
        pool = [min(window.pool, side) for side in window.unpooled]
        if window.mirrored:
            spare = [(side - 1) % stride for side in window.fine[:2]]
            own = nn.ConvTranspose2d(window.units, window.channels, kernel, stride, padding, spare)
            modules += [nn.Upsample(window.unpooled)] * (window.pool > 1)
        else:
            own = nn.Conv2d(window.channels, window.units, kernel, stride, padding)
        own.weight.data = torch.tensor(
            weights.reshape(*kernel, window.channels, -1).transpose(3, 2, 0, 1)
        )
        own.bias.data = torch.tensor(bias)
        if window.mirrored and stride == 1:
            # Both peers run a plain convolution faster, and this one is the same map.
            plain = nn.Conv2d(window.units, window.channels, kernel, 1, padding)
            plain.weight.data, plain.bias = own.weight.data.flip(2, 3).swapaxes(0, 1), own.bias
            own = plain
        modules += [own, *[nn.ReLU(inplace=True)] * (layer.activation == "relu")]
        modules += [nn.MaxPool2d(pool)] * (window.pool > 1 and not window.mirrored)
    return nn.Sequential(*modules).to(memory_format=torch.channels_last)


def _train(network: Any, X: Any, batch: int, narrow: bool) -> float:
    import torch

    optimizer, total = torch.optim.Adam(network.parameters(), _RATE, fused=True), 0.0
    for rows in torch.randperm(len(X)).split(batch):
        pictures = X[rows].contiguous(memory_format=torch.channels_last)
        with torch.autocast("cpu", enabled=narrow):
            loss = torch.nn.functional.mse_loss(network(pictures), pictures, reduction="sum")
        optimizer.zero_grad()
        (loss / len(rows)).backward()
        optimizer.step()
        total += loss.item()
    return total / len(X)


def _in_onnx_runtime(network: Any, X: Any) -> Any:
    """PyTorch's own export, with the channels first and fixed sizes, as the runtime likes them."""
    import onnxruntime
    import torch

    program = torch.onnx.export(network.eval(), (X,), input_names=["X"], verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    feeds = {"X": X.contiguous().numpy()}
    return lambda: session.run(None, feeds)[0].transpose(0, 2, 3, 1)


def calls(name: str, layers: Any, shape: tuple[int, ...], batch: int) -> Iterator[Call]:
    """An autoencoder's epoch under Adam, and its reconstruction."""
    import torch

    X = np.random.default_rng(0).random(shape, np.float32)
    options = {"optimizer": "adam", "learning_rate": _RATE, "schedule": "constant", "scale": None}
    model = ec.Autoencoder(layers, epochs=0, batch_size=batch, random_state=0, **options).fit(X)
    grid = model.__eigencoder_state__().stack.windows[0].fine
    pictures = torch.tensor(X).reshape(-1, *grid).permute(0, 3, 1, 2)
    session = _in_onnx_runtime(_in_pytorch(model), pictures)
    yield Call(f"{name} reconstruct", partial(model.reconstruct, X), {"ONNX Runtime": session})

    kinds = {"PyTorch": False} | ({"PyTorch, bfloat16": True} if NATIVE_BFLOAT16 else {})
    peers = {
        own: partial(_train, _in_pytorch(model), pictures, batch, narrow)
        for own, narrow in kinds.items()
    }
    trained = clone(model).set_params(epochs=1)
    yield Call(f"{name} fit", lambda: trained.fit(X).loss_curve_[0], peers, 0.05)


def convolution_calls(rng: np.random.Generator) -> Iterator[Call]:
    """For the sweep. Sides are multiples of what the strides and pools divide them by."""
    kind, layers, step = pick(rng, Conv1D, Conv2D, Conv2D), [], 1
    for _ in range(rng.integers(1, 4)):
        stride, pool = pick(rng, (1, 1), (1, 1), (2, 1), (1, 2))
        layers.append(kind(log_uniform(rng, 4, 96), pick(rng, 3, 3, 5, 7), stride, pool))
        step *= stride * pool
    sides = [
        step * log_uniform(rng, 4, 2000 ** (1 / kind.axes) * 3 / step) for _ in range(kind.axes)
    ]
    rows = log_uniform(rng, 2, 2e5 / np.prod(sides))
    shape = rows, *sides, pick(rng, 1, 1, 3, 12)
    batch = log_uniform(rng, max(1, rows // 50), rows)
    yield from calls(f"Autoencoder{tuple(layers)} {shape}, batch {batch}", layers, shape, batch)


def main() -> None:
    options = start(__doc__)
    for name, case in CASES.items():
        for call in calls(name, *case) if options.only in name else ():
            require_agreement(call)
            report(call.name, race({OURS: call.ours, **call.peers}, options.repeats), {})


if __name__ == "__main__":
    main()
