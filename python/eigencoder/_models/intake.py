"""Turns checked matrices into sources of rows, and surveys them."""

from functools import partial
from typing import Any, NamedTuple

from .._backends import choose_backend, on_device, to_host
from .._backends.spec import Backend, Examples, Table
from .._data.columns import ColumnStats
from .._data.inputs import is_dask
from .._data.limits import Vouch
from .._data.scaling import require_same_scale
from .._data.schema import Schema
from .._data.shapes import Shape
from .._data.survey import Readings, Survey, sample_size
from .._training.dataset import Dataset, Source, readings
from .._types import Array, Matrix
from .fitted import FittedNetwork
from .parameters import NetworkParameters
from .recipe import Facts
from .windows import Window

_MOST_STRAYS = 0.05  # of the rows


class Intake(NamedTuple):
    given: NetworkParameters
    seed: int
    column_names: list[str] | None
    gaps: bool  # are allowed
    schema: Schema | None = None
    row_shape: Shape | None = None  # None: the rows are flat
    windows: tuple[Window, ...] = ()  # of the convolutional layers

    @property
    def scale(self) -> str | None:
        if self.schema and self.given.scale not in ("auto", "feature"):
            raise ValueError(
                f"scale={self.given.scale!r} needs columns of one unit, but X has categories or "
                "dates. Leave scale at 'auto'."
            )
        return "feature" if self.schema else self.given.scale

    def having_seen(self, *stats: ColumnStats, earlier: FittedNetwork | None = None) -> Intake:
        """From here on, gaps are allowed if they were asked for or the training rows had any."""
        inherited = bool(earlier and earlier.met_gaps and self.gaps)
        found = inherited or any(own.gaps.any() for own in stats)
        return self._replace(gaps=self.given.missing == "ignore" or found)

    def _sparing_levels(self, vouch: Vouch | None) -> Vouch | None:
        """No level's code is wild."""
        if (schema := self.schema) is None:
            return vouch
        return lambda place, *far: (
            schema.fields[place].kind == "levels" or bool(vouch and vouch(place, *far))
        )

    def survey(self, table: Readings, vouch: Vouch | None = None) -> Survey:
        return Survey.of(table, self.scale, self._sparing_levels(vouch))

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
        # The first part decides where the work is done.
        follows = (
            backend.resident if on_device(inputs[0]) else lambda X: backend.resident(to_host(X))
        )
        table = Table(list(map(follows, inputs)))
        expected = None if targets is None else Table([follows(targets)])
        return Dataset.of(backend, Examples(table, expected, weights))

    def finite_stats(self, data: Source, name: str = "X", targets: bool = False) -> ColumnStats:
        stats = data.stats(targets)
        name = f"{name} of shape {(data.rows, *self.row_shape)}" if self.row_shape else name
        stats.require_finite(name, self.column_names, self.gaps)
        return stats

    def readings(self, data: Source, name: str = "X", targets: bool = False) -> Readings:
        table = readings(data, self.finite_stats(data, name, targets), self.seed, targets)
        return table._replace(channels=self.windows[0].channels) if self.windows else table

    def surveyed(
        self, table: Readings, vouch: Vouch, data: Source, *parts: Source
    ) -> tuple[Survey, list[Source]]:
        """The survey of the rows fit to learn from, and those rows of data and of its parts."""
        survey = self.survey(table, vouch)
        strays = table.stats, survey.limits
        kept = data.without_stray_rows(*strays, _MOST_STRAYS) if self.scale else data
        if kept is data:
            return survey, [data, *parts]
        survey = self.survey(self.readings(kept), vouch)
        return survey, [kept, *(part.without_stray_rows(*strays, 0.5) for part in parts)]

    def require_like(self, reference: Survey, other: Source, name: str) -> None:
        survey = self.survey(self.readings(other, name))
        require_same_scale(reference.stats, survey.stats, name)

    def followed(self, earlier: Survey | None, batch: Readings, vouch: Vouch) -> Survey | None:
        """A stream's survey after this batch; None if its scaling is fixed."""
        return (
            earlier.extended(batch, self._sparing_levels(vouch)) if earlier and self.scale else None
        )

    def facts(self, survey: Survey | None, data: Source, X: Matrix, **others: Any) -> Facts:
        """``data`` are the rows to train the whole network on."""
        sample = partial(data.sample, sample_size(X.shape[1]), self.seed)
        fields = self.schema and self.schema.fields
        return Facts(
            survey,
            data.rows,
            self.seed,
            on_device(X),
            self.gaps,
            fields,
            sample,
            self.windows,
            **others,
        )
