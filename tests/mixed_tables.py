"""Random tables of the kinds of column that users have, with a planted linear signal."""

from typing import NamedTuple

import numpy as np

# Each turns a standard normal column into its kind.
KINDS = {
    "normal": lambda z, rng: z,
    "counts": lambda z, rng: rng.poisson(np.exp(rng.uniform(-1, 3) + z / 2)),
    "levels": lambda z, rng: np.digitize(z, np.sort(rng.normal(size=rng.integers(1, 7)))),
    "skewed": lambda z, rng: np.exp(z * rng.uniform(0.5, 1.2)),
    "heavy tails": lambda z, rng: z / np.sqrt(rng.chisquare(3, len(z)) / 3),
    "rare flags": lambda z, rng: z > rng.uniform(1.6, 2.4),
    "shares": lambda z, rng: 1 / (1 + np.exp(-z)),
}
FRESH_ROWS = 2000


class Problem(NamedTuple):
    X: np.ndarray  # with any wild cells
    clean: np.ndarray
    y: np.ndarray
    fresh: np.ndarray
    fresh_y: np.ndarray
    factors: int


def draw(seed, most_rows=5000, most_cols=300):
    rng = np.random.default_rng(seed)
    rows, cols = np.exp(rng.uniform(np.log([60, 5]), np.log([most_rows, most_cols]))).astype(int)
    total, factors = rows + FRESH_ROWS, int(rng.integers(2, min(cols - 2, 10)))
    common = rng.normal(size=(total, factors)) @ rng.normal(size=(factors, cols)) / factors**0.5
    Z = common + rng.uniform(0.3, 2) * rng.normal(size=(total, cols))
    kinds = rng.choice(list(KINDS), rng.integers(1, 5), replace=False)
    X = np.column_stack([KINDS[rng.choice(kinds)](z / z.std(), rng) for z in Z.T]).astype(float)

    causes = rng.choice(cols, rng.integers(1, min(cols, 8) + 1), replace=False)
    signal = X[:, causes] @ (rng.normal(size=len(causes)) / X[:, causes].std(axis=0))
    y = signal / signal.std() + rng.uniform(0.05, 0.7) * rng.normal(size=total)
    if rng.random() < 0.5:
        X = (X + rng.normal(0, 10, cols)) * 10 ** rng.uniform(-3, 4, cols)
    spoilt = X[:rows].copy()
    for column in rng.choice(causes, rng.integers(0, 4) * (rng.random() < 0.5)):
        size = rng.choice([-9999, 1e9]) * X[:, column].std()
        spoilt[rng.integers(rows), column] = X[:, column].mean() + size
    return Problem(spoilt, X[:rows], y[:rows], X[rows:], y[rows:], factors)
