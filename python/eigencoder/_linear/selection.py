"""Rules that choose the number of components from the spectrum."""

import numpy as np

from .._types import Array


def by_variance_fraction(fraction: float, most: int, values: Array, total: float) -> int:
    """The fewest components that explain more than ``fraction`` of the variance."""
    if total <= 0:
        return 1
    return min(int(np.searchsorted(np.cumsum(values) / total, fraction, side="right")) + 1, most)


def by_evidence(samples: float, values: Array, total: float) -> int:
    """The count with the highest Laplace evidence (Minka, 2000, equation 30)."""
    from scipy.special import gammaln

    size = len(values)
    if size == 1 or total <= 0:
        return 1
    # The evidence does not depend on the units, so they are chosen to suit the floor.
    floor = 1e-15
    values = np.maximum(values / values[0], floor / 2)
    halves = (size - np.arange(size)) / 2
    log_prior = np.cumsum(gammaln(halves) - halves * np.log(np.pi) - np.log(2))
    tails = np.cumsum(values[::-1])[::-1]
    evidence = np.full(size, -np.inf)
    curvature = 0.0  # the part of log|A| that does not involve the noise variance
    with np.errstate(divide="ignore", invalid="ignore"):
        for k in range(1, min(size, int(np.count_nonzero(values >= floor)) + 1)):
            kept, newest = values[:k], values[k - 1]
            curvature += (
                np.log(newest - values[k:]).sum() + np.log(1 / newest - 1 / kept[:-1]).sum()
            )
            noise = max(floor, tails[k] / (size - k))
            free = size * k - k * (k + 1) / 2
            log_hessian = curvature + (size - k) * np.log(1 / noise - 1 / kept).sum()
            log_likelihood = -samples / 2 * (np.log(kept).sum() + (size - k) * np.log(noise))
            evidence[k] = (
                log_prior[k - 1]
                + log_likelihood
                - log_hessian / 2
                + (free + k) / 2 * np.log(2 * np.pi / samples)
            )
    # Exactly tied eigenvalues make the approximation singular.
    return max(1, int(np.where(np.isfinite(evidence), evidence, -np.inf).argmax()))
