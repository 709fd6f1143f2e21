"""Turns checked matrices into sources of rows, and surveys them."""

from typing import NamedTuple

from .._backends import choose_backend
from .._backends.spec import Backend, Examples, Table
from .._data.columns import ColumnStats
from .._data.inputs import is_dask
from .._data.limits import Vouch
from .._data.scaling import require_same_scale
from .._data.survey import Readings, Survey
from .._training.dataset import Dataset, Source, readings
from .._types import Array, Matrix
from .parameters import NetworkParameters

_MOST_STRAYS = 0.05  # of the rows


class Intake(NamedTuple):
    given: NetworkParameters
    seed: int
    column_names: list[str] | None
    gaps: bool

    def backend(self, X: Matrix) -> Backend:
        return choose_backend(self.given.backend, self.given.n_threads, X)

    def resident(self, X: Matrix) -> Matrix:
        return X if is_dask(X) else self.backend(X).resident(X)

    def source(
        self, inputs: list[Matrix], targets: Matrix | None = None, weights: Array | None = None
    ) -> Source:
        if any(map(is_dask, [*inputs, targets])):
            from .._training.cluster import scatter_rows

            given = self.given
            return scatter_rows(inputs, targets, weights, given.backend, given.n_threads, self.seed)
        backend = self.backend(inputs[0])
        table = Table([backend.resident(part) for part in inputs])
        expected = None if targets is None else Table([backend.resident(targets)])
        return Dataset.of(backend, Examples(table, expected, weights))

    def finite_stats(self, data: Source, name: str = "X", targets: bool = False) -> ColumnStats:
        stats = data.stats(targets)
        stats.require_finite(name, self.column_names, self.gaps)
        return stats

    def readings(self, data: Source, name: str = "X", targets: bool = False) -> Readings:
        return readings(data, self.finite_stats(data, name, targets), self.seed, targets)

    def surveyed(
        self, table: Readings, vouch: Vouch, data: Source, *parts: Source
    ) -> tuple[Survey, list[Source]]:
        """The survey of the rows fit to learn from, and those rows of data and of its parts."""
        scale = self.given.scale
        survey = Survey.of(table, scale, vouch)
        strays = table.stats, survey.limits
        kept = data.without_stray_rows(*strays, _MOST_STRAYS) if scale else data
        if kept is data:
            return survey, [data, *parts]
        survey = Survey.of(self.readings(kept), scale, vouch)
        return survey, [kept, *(part.without_stray_rows(*strays, 0.5) for part in parts)]

    def require_like(self, reference: Survey, other: Source, name: str) -> None:
        survey = Survey.of(self.readings(other, name), self.given.scale)
        require_same_scale(reference.stats, survey.stats, name)

    def followed(self, earlier: Survey | None, batch: Readings, vouch: Vouch) -> Survey | None:
        """A stream's survey after this batch; None if its scaling is fixed."""
        return earlier.extended(batch, vouch) if earlier and self.given.scale else None
