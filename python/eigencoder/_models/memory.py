"""The default detector: a memory of typical rows, and a linear model of what they leave over.

A slot's error has two terms of equal usual size. Its squared distance from the nearest rows shows
a row in an empty place. What the other slots cannot predict of its difference from their mean
shows a broken rule, even one that is far tighter than the rows are close.
"""

from typing import NamedTuple

import numpy as np

from .._backends.spec import UNSCALED, Backend, Operand
from .._linear import routes
from .._linear.problem import Request
from .._types import Array, Matrix
from .fitted import Memory, Reference
from .scoring import EXPECTED, NEIGHBOURS, TRUST, error_gains, scoring_network

_NEIGHBOURS = 5
# Scoring a row costs the memory's rows times its slots, and ranking as much as some more slots.
_FEWEST_ROWS, _MOST_ROWS, _MOST_WORK, _RANKING = 128, 2048, 2**16, 24
_ROWS_PER_AXIS = 4
# Beside the slots' mean: a rule is never taken for tighter, nor a distance for smaller.
_RULE_FLOOR, _DISTANCE_FLOOR = 0.002, 0.1
_RESOLUTION = 1e-6  # a variance, for rows that all have twins
# A flag that surprises in this share of rows is normal. Rarer surprises cost ever more.
_COMMON = 0.025
_FILLING_ROUNDS = 3
# A loose group is forgiven its usual errors, up to this many times the median. With no limit, so
# would be a crowd of outliers.
_LOOSEST, _SMOOTHING_ROUNDS = 3, 4
_FORGIVEN = 0.85  # as an exponent. Not all, so that the looser of two rows still ranks worse


def memory_size(slots: int) -> int:
    return int(np.clip(_MOST_WORK // (slots + _RANKING), _FEWEST_ROWS, _MOST_ROWS))


def _discounts(errors: Array, near: Array) -> Array:
    for _ in range(_SMOOTHING_ROUNDS):
        errors = (errors + errors.take(near).sum(axis=0)) / (len(near) + 1)
    usual = np.partition(errors, len(errors) // 2)[len(errors) // 2] + _RESOLUTION
    return (usual / errors.clip(usual, _LOOSEST * usual)) ** _FORGIVEN


class Remembering(NamedTuple):
    backend: Backend
    flips: Array  # what it costs that a slot of two values, one apart, has the other; else infinite
    by_column: bool  # or else all slots have one unit

    def _run(self, reference: Reference, node: str, rows: Array, gaps: bool) -> Matrix:
        graph, tensors = scoring_network(reference, [], np.zeros((2, rows.shape[1])), gaps)
        return self.backend.compile(graph.up_to(node)).run(tensors, rows, UNSCALED, UNSCALED, True)

    def _pooled(self, variances: Array, floor: float) -> Array:
        mean = variances.mean()
        return (variances if self.by_column else 0 * variances + mean) + floor * mean + _RESOLUTION

    def _weights(self, usual: Array, floored: Array) -> Array:
        surprises = np.maximum(1, (_COMMON / np.maximum(usual, _RESOLUTION)) ** 2)
        return np.minimum(1 / floored, self.flips * surprises)

    def _factor(self, rests: Array) -> tuple[Array, float]:
        """By probabilistic PCA; and the variance that its precision is relative to."""
        rows, slots = rests.shape
        rank = min(slots, max(1, rows // _ROWS_PER_AXIS))
        request = Request(rank, centre=False, standardize=False, single=True)
        _, (squares, axes), remainder = routes.solve(self.backend, rests, None, request)[0]
        floor = _RULE_FLOOR + (2 * rank / rows) ** 2  # few rows show rules by chance
        noise = remainder / rows / max(slots - rank, 1) + floor
        shares = np.maximum(1 - noise / (squares / rows + floor), 0)
        return np.ascontiguousarray(axes.T * np.sqrt(shares), np.float32), noise

    def _fitted(self, rows: Array, observed: Array) -> Reference:
        """``observed`` is each slot's share of cells that are not fills, which fit too well."""
        ones, count = np.ones(rows.shape[1]), min(_NEIGHBOURS, len(rows) - 1)
        memory = Memory(count, ones, 0 * ones[:, None], ones, np.ones(len(rows)))
        reference = Reference(UNSCALED, rows, np.zeros(len(rows), np.int32), ones, memory)
        near = self._run(reference, NEIGHBOURS, rows, False).T.astype(np.intp, order="C")
        rests, distances = np.zeros((2, *rows.shape), rows.dtype)
        for numbers in near:
            differences = rows.take(numbers, axis=0)
            differences -= rows
            rests += differences
            distances += np.square(differences, out=differences)
        usual = np.einsum("ij->j", distances).astype(float) / near.size
        distance_weights = self._weights(usual, self._pooled(usual, _DISTANCE_FLOOR))

        rests *= TRUST / count
        rests -= (1 - TRUST) * rows
        spread = np.sqrt(
            self._pooled(np.einsum("ij,ij->j", rests, rests).astype(float) / len(rows), _RULE_FLOOR)
        )
        rests /= spread.astype(rests.dtype)
        factor, noise = self._factor(rests)
        to_error = error_gains(spread, factor)
        usual = noise * spread * to_error / observed
        weights = self._weights(usual, usual) * to_error**2
        codes = self.backend.product(Operand(rests, single=True), factor)
        rests -= self.backend.product(Operand(codes, single=True), factor.T)

        broken = np.einsum("ij,j->i", np.square(rests, out=rests), weights.astype(rests.dtype))
        remote = np.einsum("ij,j->i", distances, (distance_weights / count).astype(rests.dtype))
        # A flag that is nearly always right must not be scaled up to a usual error.
        first, second = (0.5 / max(float(term.mean()), 1) for term in (broken, remote))
        discounts = _discounts(first * broken + second * remote, near)
        memory = Memory(count, spread, factor, second * distance_weights, discounts)
        return reference._replace(weights=first * weights, memory=memory)

    def fit(self, rows: Array, gaps: Array) -> Reference:
        """A usual row scores about one. The gaps hold first guesses, which it improves."""
        observed = np.maximum(1 - gaps.mean(axis=0), 1 / len(rows))
        reference = self._fitted(rows, observed)
        for _ in range(_FILLING_ROUNDS if gaps.any() else 0):
            expected = self._run(reference, EXPECTED, np.where(gaps, np.nan, rows), True)
            reference = self._fitted(np.where(gaps, expected, rows), observed)
        return reference
