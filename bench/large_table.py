"""A frame of a million rows and 30 mixed columns, against PyTorch behind a ColumnTransformer.

Both sides train the same hidden layers with dropout and Adam, on the same batches and for the same
epochs, from the raw frame. Each contender has a process of its own. Its memory is the peak beyond
what the process held before the fit, as a multiple of the frame's; reading that needs Linux.
"""

import ctypes
import gc
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import eigencoder as ec
from eigencoder._native import NATIVE_BFLOAT16
from harness import OURS, start

HIDDEN, DROPOUT, RATE, TEST_ROWS = (128, 128), 0.2, 3e-3, 20_000
LEVELS = (2, 3, 4, 5, 8, 12, 20, 30, 50)  # and one column of --levels
MOST_ONE_HOT, VECTOR_LENGTH = 32, 16
Predictor = Callable[[Any], Any]


def table(rows: int, most_levels: int, seed: int) -> tuple[Any, Any]:
    """Ten columns of categories, and twenty of measurements with gaps, amounts and counts."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0)
    columns, signal = {}, np.zeros(rows)
    for i in range(20):
        z = rng.standard_normal(rows)
        signal += effects.normal(0, 0.4) * (np.abs(z) - 0.8 if i % 2 else z)
        gapped = np.where(rng.random(rows) < 0.05, np.nan, z)
        columns[f"number {i}"] = (gapped, np.exp(z), np.exp(z + 1).astype(np.int64))[i % 3]
    for i, count in enumerate((*LEVELS, most_levels)):
        codes = (count * rng.random(rows) ** 2).astype(np.int32)
        signal += effects.normal(0, 0.4, count)[codes]
        columns[f"category {i}"] = pd.Categorical.from_codes(codes, [f"l{j}" for j in range(count)])
    return pd.DataFrame(columns), signal + rng.logistic(size=rows) > 0


def ours(X: Any, y: Any, options: Any) -> Predictor:
    model = ec.DeepClassifier(
        HIDDEN,
        epochs=options.epochs,
        batch_size=options.batch,
        dropout=DROPOUT,
        learning_rate=RATE,
        n_threads=options.threads,
        backend=options.backend,
        random_state=0,
    ).fit(X, y)
    return lambda rows: model.predict_proba(rows)[:, 1]


def transformer(X: Any, embedded: list[str]) -> Any:
    """Its last columns are the codes of the ``embedded`` ones."""
    few = [name for name in X.select_dtypes("category") if name not in embedded]
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, dtype=np.float32)
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(copy=False))
    return make_column_transformer(
        (numbers, X.select_dtypes("number").columns),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32), few),
        (codes, embedded),
    )


def pytorch(X: Any, y: Any, options: Any, bfloat16: bool, compiled: bool) -> Predictor:
    """With embeddings for many levels, the whole table in one tensor, and fused Adam."""
    import torch
    from torch import nn

    torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    counts = {name: len(X[name].cat.categories) for name in X.select_dtypes("category")}
    embedded = [name for name, count in counts.items() if count > MOST_ONE_HOT]
    columns = transformer(X, embedded)

    def tensor(values: Any) -> Any:
        return torch.from_numpy(np.ascontiguousarray(values, np.float32))

    data, labels = tensor(columns.fit_transform(X)), tensor(y)
    plain = data.shape[1] - len(embedded)
    starts = torch.tensor(np.cumsum([1, *(counts[name] + 1 for name in embedded)]))
    vectors = nn.Embedding(int(starts[-1]), VECTOR_LENGTH)
    nn.init.zeros_(vectors.weight)
    layers: list[Any] = []
    for fan_in, fan_out in pairwise((plain + VECTOR_LENGTH * len(embedded), *HIDDEN)):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU(inplace=True), nn.Dropout(DROPOUT)]
    network = nn.Sequential(*layers, nn.Linear(HIDDEN[-1], 1))

    def logits(rows: Any) -> Any:
        found = vectors(rows[:, plain:].long() + starts[:-1]).flatten(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            return network(torch.cat([rows[:, :plain], found], 1))[:, 0].float()

    def loss(rows: Any, targets: Any) -> Any:
        return nn.functional.binary_cross_entropy_with_logits(logits(rows), targets)

    measure = torch.compile(loss, dynamic=False) if compiled else loss
    adam = torch.optim.Adam([*network.parameters(), vectors.weight], RATE, fused=True)
    steps = len(data) // options.batch
    rates = iter(RATE * (1 + np.cos(np.linspace(0, np.pi, steps * options.epochs))) / 2)
    for _ in range(options.epochs):
        for batch in torch.randperm(len(data)).split(options.batch)[:steps]:
            adam.param_groups[0]["lr"] = float(next(rates))
            adam.zero_grad()
            measure(data.index_select(0, batch), labels.index_select(0, batch)).backward()
            adam.step()
    network.eval()
    return lambda rows: logits(tensor(columns.transform(rows))).detach().numpy()


CONTENDERS = {
    OURS: ours,
    "PyTorch float32": partial(pytorch, bfloat16=False, compiled=False),
    "PyTorch float32, compiled": partial(pytorch, bfloat16=False, compiled=True),
}
if NATIVE_BFLOAT16:
    CONTENDERS["PyTorch bfloat16"] = partial(pytorch, bfloat16=True, compiled=False)
    CONTENDERS["PyTorch bfloat16, compiled"] = partial(pytorch, bfloat16=True, compiled=True)


def resident_bytes(entry: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(entry))


def measure(name: str, options: Any) -> tuple[float, float, float]:
    """Seconds, memory and AUC. A short fit goes first, so that imports and compiling are free."""
    X, y = table(options.rows, options.levels, 1)
    CONTENDERS[name](X[:TEST_ROWS], y[:TEST_ROWS], options)
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, begin = resident_bytes("VmRSS"), time.perf_counter()
    predict = CONTENDERS[name](X, y, options)
    seconds, memory = time.perf_counter() - begin, resident_bytes("VmHWM") - before
    X_test, y_test = table(TEST_ROWS, options.levels, 2)
    return seconds, memory / X.memory_usage(deep=True).sum(), roc_auc_score(y_test, predict(X_test))


def add_options(parser: Any) -> None:
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--levels", type=int, default=1000, help="of the column that has the most")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--threads", type=int, default=2, help="for both sides")


def main() -> None:
    options = start(__doc__, add_options)
    print(f"\n{'':28}{'seconds':>9}{'memory':>9}{'AUC':>9}")
    for name in CONTENDERS:
        if options.only in name:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                seconds, memory, auc = process.submit(measure, name, options).result()
            print(f"{name:28}{seconds:9.2f}{memory:8.2f}x{auc:9.4f}", flush=True)


if __name__ == "__main__":
    main()
