"""Training rows, the order in which they are visited, and one run of steps over them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import chain
from operator import add
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import scipy.sparse

from .._backends import beside, on_device, to_host
from .._backends.spec import UNSCALED, Affine, Backend, Examples, OptimizerState, Settings, Table
from .._data.columns import ColumnStats
from .._data.inputs import take_rows
from .._data.survey import Readings, sample_size
from .._graph.graph import Network
from .._graph.ops import Dropout, Noise, Shift
from .._types import Array, Matrix
from .progress import Advance

Rates = Callable[[int, int], Array]  # from a first step and a count
_WINDOW_ROWS = 2**18
_WINDOW_ENTRIES = 2**26
_BLOCKS_PER_WINDOW = 1024
_WORK_PER_CALL = 2**33  # multiply-adds of the forward pass, between updates of the progress bar
_WAITS_PER_CALL = 10  # and at least so many times the work that a backend's wait costs
_BUFFER_ENTRIES = 2**19
_A_FEW = 10  # wild cells of a column
_LARGEST_COPY = 2**28  # bytes


def shuffled_windows(rows: int, cols: int, batch: int, rng: np.random.Generator) -> Iterator[Array]:
    """A permutation in pieces of whole batches, each drawn from a bounded set of row blocks.

    A memmap is then read in runs, and the order takes bounded memory.
    """
    window = max(min(_WINDOW_ROWS, _WINDOW_ENTRIES // cols), batch)
    if rows <= window:
        yield rng.permutation(rows)
        return
    block = max(1, window // _BLOCKS_PER_WINDOW)
    starts = rng.permutation(-(-rows // block)) * block
    left = np.empty(0, np.int64)
    for group in np.array_split(starts, -(-rows // window)):
        order = (group[:, None] + np.arange(block)).ravel()
        order = np.concatenate([left, order[order < rows]])
        rng.shuffle(order)
        order, left = np.split(order, [len(order) // batch * batch])
        if len(order):
            yield order
    if len(left):
        yield left


def _for_shuffling(matrix: Matrix) -> Matrix:
    """A shuffled row of a column-major array costs a cache miss per entry, so a copy repays."""
    by_columns = isinstance(matrix, np.ndarray) and abs(matrix.strides[0]) < abs(matrix.strides[1])
    return np.ascontiguousarray(matrix) if by_columns and matrix.nbytes <= _LARGEST_COPY else matrix


def _take(table: Table, rows: Array) -> Table:
    """``rows`` is ascending."""
    if len(table.parts) == 1:
        return Table([take_rows(table.parts[0], rows)], table.scaling)
    blocks = []
    for part in table.parts:
        blocks.append(take_rows(part, rows[(rows >= 0) & (rows < part.shape[0])]))
        rows = rows - part.shape[0]
    return Table([np.concatenate(blocks)], table.scaling)


def _beyond(matrix: Matrix, columns: Array, limits: Array) -> Iterator[Matrix]:
    """Which cells of these columns lie beyond their limits, as sparse blocks of rows."""
    (low, high), step = limits[:, columns], max(16, _BUFFER_ENTRIES // len(columns))
    for start in range(0, matrix.shape[0], step):
        cells = take_rows(matrix[start : start + step, beside(matrix, columns)], slice(None))
        yield scipy.sparse.csr_array((cells < low) | (cells > high))


def scaled_values(table: Table) -> Array:
    """Of a table in one part, without infinite values."""
    shift, factor, limits = table.scaling
    values = table.parts[0] if limits is None else table.parts[0].clip(*limits)
    values = values - (np.zeros(1) if shift is None else shift)
    return values if factor is None else values * factor


def filled_values(table: Table) -> Array:
    """The scaled values in float32, with zeros in the gaps."""
    return np.nan_to_num(scaled_values(table).astype(np.float32), copy=False)


class Session(Protocol):
    """A network in training."""

    start: Network
    settings: Settings
    rows: int  # per epoch
    steps: int
    steps_per_epoch: int

    def run_epoch(self, rates: Rates, advance: Advance) -> float:
        """Returns the mean loss of the rows."""

    def network(self) -> Network: ...


class Source(Protocol):
    """Rows to train on, in this process or on a cluster."""

    @property
    def rows(self) -> int: ...

    @property
    def has_targets(self) -> bool: ...

    def stats(self, targets: bool = False, limits: Array | None = None) -> ColumnStats: ...

    def scaled(self, inputs: Affine, targets: Affine = ...) -> Self: ...

    def without_targets(self) -> Self: ...

    def without_stray_rows(self, stats: ColumnStats, limits: Array, most: float) -> Self:
        """Less the rows whose cell is one of a few beyond its column's limits.

        Even clamped, such a cell drags a small table's fit. One that recurs is learned as a code.
        No row is left out if over the share ``most`` would be.
        """

    def split(self, fraction: float, seed: int, stratify: bool) -> tuple[Self, Self]:
        """The rows to train on, and the rows held out."""

    def sample(self, count: int, seed: int | None) -> Dataset:
        """At most ``count`` random rows, dense and on the host. Without a seed, evenly spaced."""

    def local(self) -> Dataset | None:
        """The rows, if they are all in this process."""

    def mean_loss(self, network: Network, single: bool) -> float:
        """Without penalties or dropout. A denoiser's noise is drawn the same way at every call."""

    def session(self, network: Network, settings: Settings) -> Session: ...


def readings(data: Source, stats: ColumnStats, seed: int, targets: bool = False) -> Readings:
    """For a survey of the inputs or the targets, whose ``stats`` are known to be finite."""
    sample = data.sample(sample_size(len(stats.mean)), seed).examples
    table = (targets and sample.targets) or sample.inputs
    return Readings(stats, table.parts[0], data.rows, partial(data.stats, targets))


class TrainingState(NamedTuple):
    optimizer: OptimizerState | None = None
    steps: int = 0


@dataclass(frozen=True)
class Dataset:
    backend: Backend
    examples: Examples
    subset: Array | None = None  # the ascending numbers of the rows in use

    @classmethod
    def of(cls, backend: Backend, examples: Examples) -> Self:
        """Leaves out rows of weight zero, and gives the others a mean weight of one."""
        weights = examples.weights
        if weights is None:
            return cls(backend, examples)
        subset = None if weights.all() else np.flatnonzero(weights)
        weights = weights * (np.count_nonzero(weights) / weights.sum())
        return cls(backend, examples._replace(weights=weights), subset)

    @cached_property
    def rows(self) -> int:
        return self.examples.inputs.rows if self.subset is None else len(self.subset)

    @property
    def has_targets(self) -> bool:
        return self.examples.targets is not None

    def local(self) -> Self:
        return self

    def numbers(self, places: Array) -> Array:
        return places if self.subset is None else self.subset[places]

    def rows_with_weight(self) -> Array:
        """The numbers of all rows that count, those outside the subset included."""
        weights = self.examples.weights
        return np.arange(self.examples.inputs.rows) if weights is None else np.flatnonzero(weights)

    def stats(self, targets: bool = False, limits: Array | None = None) -> ColumnStats:
        table = (targets and self.examples.targets) or self.examples.inputs
        weights, stats = self.examples.weights, []
        for part in table.parts:
            own = None if weights is None else weights[: part.shape[0]]
            stats.append(ColumnStats.of(self.backend, part, own, limits))
            weights = None if weights is None else weights[part.shape[0] :]
        return reduce(ColumnStats.merge, stats)

    def scaled(self, inputs: Affine, targets: Affine = UNSCALED) -> Self:
        given, expected, weights = self.examples
        tables = Table(given.parts, inputs), expected and Table(expected.parts, targets)
        return type(self)(self.backend, Examples(*tables, weights), self.subset)

    def without_targets(self) -> Self:
        return type(self)(self.backend, self.examples._replace(targets=None), self.subset)

    def without_stray_rows(self, stats: ColumnStats, limits: Array, most: float) -> Self:
        if stats.lies_within(limits):
            return self
        suspects = np.flatnonzero(stats.exceeds(limits).any(axis=0) & stats.varies)
        if not len(suspects):
            return self
        parts = self.examples.inputs.parts
        wild = scipy.sparse.vstack([a for part in parts for a in _beyond(part, suspects, limits)])
        wild = wild if self.subset is None else wild[self.subset]
        dropped = wild @ (wild.sum(axis=0) <= _A_FEW)
        if not 0 < dropped.mean() <= most:
            return self
        inputs, _, weights = self.examples
        weights = np.ones(inputs.rows) if weights is None else weights.copy()
        weights[self.numbers(np.flatnonzero(dropped))] = 0
        return self.of(self.backend, self.examples._replace(weights=weights))

    def split(self, fraction: float, seed: int, stratify: bool) -> tuple[Self, Self]:
        count = max(1, round(fraction * self.rows))
        if count >= self.rows:
            raise ValueError(f"n_samples={self.rows} is too few to hold some out for validation.")
        order = self.numbers(np.random.default_rng(seed).permutation(self.rows))
        if stratify and self.examples.targets:
            classes = take_rows(self.examples.targets.parts[0], order)[:, 0]
            order = order[np.argsort(classes, kind="stable")]
        held = np.zeros(self.rows, bool)
        held[((np.arange(count) + 0.5) * (self.rows / count)).astype(np.intp)] = True
        return replace(self, subset=np.sort(order[~held])), replace(
            self, subset=np.sort(order[held])
        )

    def _is_plain(self) -> bool:
        """Whether ``take`` would give all the rows back as they are."""
        inputs, targets, _ = self.examples
        parts = inputs.parts + (targets.parts if targets else [])
        in_rows = all(type(part) is np.ndarray and part.flags.c_contiguous for part in parts)
        return in_rows and len(inputs.parts) == 1 and self.subset is None

    def take(self, rows: Array) -> Examples:
        inputs, targets, weights = self.examples
        return Examples(
            _take(inputs, rows),
            targets and _take(targets, rows),
            None if weights is None else weights[rows],
        )

    def sample(self, count: int, seed: int | None) -> Dataset:
        if count >= self.rows and self._is_plain():
            return self
        if count >= self.rows:
            places = np.arange(self.rows)
        else:
            # One row from each of `count` equal stretches, which takes no memory per row of data.
            edges = np.arange(count + 1) * self.rows // count
            places = edges[:-1]
            if seed is not None:
                places = np.random.default_rng(seed).integers(places, edges[1:])
        return Dataset(self.backend, self.take(self.numbers(places)))

    def blocks(self) -> Iterator[Examples]:
        """Copies of the rows in use, a bounded number at a time."""
        step = max(16, _BUFFER_ENTRIES // self.examples.inputs.cols)
        for start in range(0, self.rows, step):
            yield self.take(self.numbers(np.arange(start, min(start + step, self.rows))))

    def _block_losses(self, network: Network, single: bool) -> Iterator[tuple[Array, float]]:
        """The rows' weighted losses, which are NaN if a value is not finite, and their weight."""
        # Beside targets, noise is an aid to training and not a part of the task.
        graph = network.graph.without((Dropout, Noise, Shift) if self.has_targets else (Dropout,))
        programs = [self.backend.compile(graph.up_to(loss)) for loss in graph.losses]
        for seed, block in enumerate([self.examples] if self.subset is None else self.blocks()):
            terms = [program.measure(network.tensors, block, single, seed) for program in programs]
            if any(term is None for term in terms):
                terms = [np.full((block.inputs.rows, 1), np.nan)]
            losses, weights = to_host(reduce(add, terms))[:, 0], block.weights
            yield (losses, len(losses)) if weights is None else (losses * weights, weights.sum())

    def weighted_losses(self, network: Network, single: bool) -> Array:
        return np.concatenate([losses for losses, _ in self._block_losses(network, single)])

    @np.errstate(all="ignore")
    def loss_and_weight(self, network: Network, single: bool) -> tuple[float, float]:
        loss = weight = 0.0
        for losses, own in self._block_losses(network, single):
            loss, weight = loss + float(losses.sum()), weight + float(own)
        return loss, weight

    def mean_loss(self, network: Network, single: bool) -> float:
        loss, weight = self.loss_and_weight(network, single)
        return loss / weight

    def session(
        self, network: Network, settings: Settings, state: TrainingState | None = None
    ) -> LocalSession:
        return LocalSession(self, network, settings, state or TrainingState())


class LocalSession:
    def __init__(
        self, data: Dataset, network: Network, settings: Settings, state: TrainingState
    ) -> None:
        inputs = data.examples.inputs
        inputs = inputs._replace(parts=list(map(_for_shuffling, inputs.parts)))
        self.data = replace(data, examples=data.examples._replace(inputs=inputs))
        self.rows = data.rows
        self.steps = state.steps
        self.batch = settings.batch_size
        self.steps_per_epoch = -(-data.rows // self.batch)
        self.start, self.settings = network, settings
        self._trainer = data.backend.trainer(network, self.data.examples, settings, state.optimizer)
        self._rng = np.random.default_rng([settings.seed, state.steps])
        work = self.batch * network.work()
        per_call = max(_WORK_PER_CALL, _WAITS_PER_CALL * data.backend.step_cost)
        self._rows_per_call = self.batch * max(1, int(per_call // work))
        self._coming: Iterator[Array] | None = None

    def run_rows(self, order: Array, rates: Rates, advance: Advance) -> float:
        """Returns the sum of the rows' losses."""
        return float(self._queue_rows(order, rates, advance))

    def _queue_rows(self, order: Array, rates: Rates, advance: Advance) -> Any:
        """A device may still be working on the result."""
        total = 0.0
        for start in range(0, len(order), self._rows_per_call):
            rows = order[start : start + self._rows_per_call]
            count = -(-len(rows) // self.batch)
            total += self._trainer.train(
                self.data.examples, rows, rates(self.steps, count), self.steps
            )
            self.steps += count
            advance(len(rows))
        return total

    def _windows(self) -> Iterator[Array]:
        return shuffled_windows(self.rows, self.data.examples.inputs.cols, self.batch, self._rng)

    def run_epoch(self, rates: Rates, advance: Advance) -> float:
        total = 0.0
        for places in self._coming or self._windows():
            total += self._queue_rows(self.data.numbers(places), rates, advance)
        if on_device(total):
            # Shuffling takes the host about as long as an epoch of large batches takes a GPU.
            windows = self._windows()
            self._coming = chain([next(windows)], windows)
        return float(total) / self.rows

    def network(self) -> Network:
        return self.start.with_trained(self._trainer.values())

    def state(self) -> TrainingState:
        return TrainingState(self._trainer.state(), self.steps)
