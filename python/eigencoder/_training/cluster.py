"""Networks on a cluster: one shuffle, then rounds of local training and averaging."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import scipy.sparse
from distributed import Client, get_client

from .._backends import choose_backend
from .._backends.spec import UNSCALED, Affine, Backend, Examples, OptimizerState, Settings, Table
from .._data.chunks import chunks_of, row_chunks
from .._data.columns import ColumnStats
from .._data.inputs import as_matrix
from .._graph.graph import Network
from .._types import Array
from .dataset import Dataset, Rates, TrainingState
from .progress import Advance

# Workers drift apart between rounds; each round costs a model's worth of traffic per worker.
_MOST_STEPS_PER_ROUND = 100


def _deal(arrays: tuple[Any, ...], seed: list[int], hands: int) -> list[tuple[Any, ...]]:
    """Deals one chunk's rows at random into equal hands."""
    X, *others = arrays
    # Checked first: joining the hands would drop a mask, and indexing trusts a sparse matrix.
    arrays = as_matrix(X) if X.shape[0] else X, *others
    rng = np.random.default_rng(seed)
    order = rng.permutation(X.shape[0])
    first = int(rng.integers(hands))
    picks = [np.sort(order[(hand + first) % hands :: hands]) for hand in range(hands)]
    return [tuple(None if a is None else a[rows] for a in arrays) for rows in picks]


def _collect(backend: str, threads: int, *hands: tuple[Any, ...]) -> Dataset | None:
    def join(pieces: tuple[Any, ...]) -> Any:
        if pieces[0] is None:
            return None
        return (
            scipy.sparse.vstack(pieces)
            if scipy.sparse.issparse(pieces[0])
            else np.concatenate(pieces)
        )

    X, targets, weights = map(join, zip(*hands, strict=True))
    if X.shape[0] == 0 or (weights is not None and not weights.any()):
        return None
    X = as_matrix(X)
    examples = Examples(
        Table([X]), None if targets is None else Table([as_matrix(targets)]), weights
    )
    return Dataset.of(choose_backend(backend, threads, X), examples)


def _rows(shard: Dataset | None) -> int:
    return 0 if shard is None else shard.rows


def scatter_rows(
    inputs: list[Any],
    targets: Any,
    weights: Array | None,
    backend: str,
    n_threads: int | None,
    seed: int,
) -> ClusterDataset:
    """Gives each worker a random share of every chunk, so that sorted chunks do no harm."""
    try:
        client = get_client()
    except ValueError:
        raise ValueError(
            "Fitting a network on a Dask array needs a dask.distributed Client. Start one first."
        ) from None
    threads = client.nthreads()
    if not threads:
        raise ValueError("The Dask cluster has no workers.")
    X = da.concatenate([row_chunks(da.asarray(part)) for part in inputs])
    chunks = zip(X.to_delayed().ravel(), chunks_of(targets, X), chunks_of(weights, X), strict=True)
    dealt = [
        dask.delayed(_deal, nout=len(threads))(arrays, [seed, i], len(threads))
        for i, arrays in enumerate(chunks)
    ]
    tasks = []
    for hand, (worker, allowance) in enumerate(sorted(threads.items())):
        pieces = [hands[hand] for hands in dealt]
        with dask.annotate(workers=[worker], allow_other_workers=True):
            tasks.append(dask.delayed(_collect)(backend, n_threads or allowance, *pieces))
    shards = client.compute(tasks, optimize_graph=False)
    sizes = client.gather(client.map(_rows, shards))
    filled = [shard for shard, size in zip(shards, sizes, strict=True) if size]
    return ClusterDataset(
        client,
        choose_backend(backend, n_threads, None),
        filled,
        [size for size in sizes if size],
        targets is not None,
    )


def _on_shard(
    shard: Dataset, views: tuple[Any, ...], action: Callable[..., Any], *args: Any
) -> Any:
    for view, arguments in views:
        shard = view(shard, *arguments)
    return action(shard, *args)


def _side_of_split(shard: Dataset, side: int, *arguments: Any) -> Dataset:
    return shard.split(*arguments)[side]


def _sample(shard: Dataset, count: int, seed: int | None) -> Examples:
    return shard.sample(count, seed).examples


@dataclass(frozen=True)
class ClusterDataset:
    client: Client
    backend: Backend  # for samples brought to this process
    shards: list[Any]  # futures of a Dataset
    sizes: list[int]
    has_targets: bool
    # Applied to a shard where it lies, so that no second future holds the same rows.
    views: tuple[Any, ...] = ()

    def submit(self, shard: int, action: Callable[..., Any], *args: Any) -> Any:
        return self.client.submit(
            _on_shard, self.shards[shard], self.views, action, *args, pure=False
        )

    def gather(self, action: Callable[..., Any], *args: Any) -> list[Any]:
        return self.client.gather([self.submit(i, action, *args) for i in range(len(self.shards))])

    def _viewed(self, view: Callable[..., Dataset], *arguments: Any) -> Self:
        return replace(self, views=(*self.views, (view, arguments)))

    @property
    def rows(self) -> int:
        return sum(self.sizes)

    def stats(self, targets: bool = False, limits: Array | None = None) -> ColumnStats:
        return reduce(ColumnStats.merge, self.gather(Dataset.stats, targets, limits))

    def scaled(self, inputs: Affine, targets: Affine = UNSCALED) -> Self:
        return self._viewed(Dataset.scaled, inputs, targets)

    def without_targets(self) -> Self:
        return replace(self._viewed(Dataset.without_targets), has_targets=False)

    def without_stray_rows(self, stats: ColumnStats, limits: Array, most: float) -> Self:
        if stats.lies_within(limits):
            return self
        # Not a view, which would search the shard again in every round.
        arguments = Dataset.without_stray_rows, stats, limits, most
        shards = [self.submit(i, *arguments) for i in range(len(self.shards))]
        sizes = self.client.gather(self.client.map(_rows, shards))
        return self if sizes == self.sizes else replace(self, shards=shards, sizes=sizes, views=())

    def split(self, fraction: float, seed: int, stratify: bool) -> tuple[Self, Self]:
        kept, held = (
            self._viewed(_side_of_split, side, fraction, seed, stratify) for side in (0, 1)
        )
        return replace(kept, sizes=kept.gather(_rows)), replace(held, sizes=held.gather(_rows))

    def sample(self, count: int, seed: int | None) -> Dataset:
        inputs, targets, weights = zip(
            *self.gather(_sample, -(-count // len(self.shards)), seed), strict=True
        )

        def join(tables: tuple[Table, ...]) -> Table:
            return Table([np.concatenate([table.parts[0] for table in tables])], tables[0].scaling)

        joined = None if weights[0] is None else np.concatenate(weights)
        return Dataset(self.backend, Examples(join(inputs), targets[0] and join(targets), joined))

    def local(self) -> None:
        return None

    def mean_loss(self, network: Network, single: bool) -> float:
        model = self.client.scatter([network], hash=False)[0]
        loss, weight = np.sum(self.gather(Dataset.loss_and_weight, model, single), axis=0)
        return float(loss / weight)

    def session(self, network: Network, settings: Settings) -> ClusterSession:
        return ClusterSession(self, network, settings)


def _train_round(
    shard: Dataset,
    network: Network,
    earlier: Any,
    settings: Settings,
    steps: int,
    epoch: int,
    first_row: int,
    rates: Array,
) -> tuple[list[Array], float, int, OptimizerState | None]:
    batch = settings.batch_size
    order = np.random.default_rng([settings.seed, epoch]).permutation(shard.rows)
    # A shard that is a few rows short wraps round, so that all take the same steps.
    order = order[(first_row + np.arange(len(rates) * batch)) % shard.rows]
    session = shard.session(network, settings, TrainingState(earlier and earlier[3], steps))
    loss = session.run_rows(
        shard.numbers(order), lambda first, count: rates[first - steps :][:count], lambda _: None
    )
    return session.network().trained(), loss, len(order), session.state().optimizer


def _without_state(result: tuple[Any, ...]) -> tuple[Any, ...]:
    return result[:3]


class ClusterSession:
    """Each worker keeps its own optimizer state; only weights travel."""

    def __init__(self, data: ClusterDataset, network: Network, settings: Settings) -> None:
        self.data = data
        self.rows = data.rows
        self.steps = 0
        self.settings = settings._replace(batch_size=min(settings.batch_size, max(data.sizes)))
        self.steps_per_epoch = -(-data.rows // (len(data.sizes) * self.settings.batch_size))
        self.start = self._network = network
        self._results: list[Any] = [None] * len(data.sizes)

    def run_epoch(self, rates: Rates, advance: Advance) -> float:
        client, settings = self.data.client, self.settings
        epoch, total, seen = self.steps // self.steps_per_epoch, 0.0, 0
        rounds = -(-self.steps_per_epoch // _MOST_STEPS_PER_ROUND)
        for steps in np.array_split(np.arange(self.steps_per_epoch), rounds):
            model = client.scatter([self._network], hash=False)[0]
            self._results = [
                self.data.submit(
                    i,
                    _train_round,
                    model,
                    earlier,
                    settings._replace(seed=settings.seed + (i << 32)),
                    self.steps,
                    epoch,
                    int(steps[0]) * settings.batch_size,
                    rates(self.steps, len(steps)),
                )
                for i, earlier in enumerate(self._results)
            ]
            results = client.gather(client.map(_without_state, self._results, pure=False))
            arrays, losses, rows = zip(*results, strict=True)
            means = [reduce(np.add, copies) / len(copies) for copies in zip(*arrays, strict=True)]
            self._network = self._network.with_trained(means)
            self.steps += len(steps)
            total, seen = total + sum(losses), seen + sum(rows)
            advance(self.data.rows * len(steps) // self.steps_per_epoch)
        return total / seen

    def network(self) -> Network:
        return self._network
