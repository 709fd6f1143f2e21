"""The parameters and training stages that all four networks share."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from .._backends.spec import (
    ACTIVATIONS,
    NOISES,
    OPTIMIZERS,
    UNSCALED,
    Affine,
    Array,
    Examples,
    Layer,
    Matrix,
    Network,
    Settings,
    Table,
)
from .._base import Encoder, Shapes
from .._columns import ColumnStats
from .._inputs import is_dask
from .._machine import require_memory
from .._parameters import (
    AUTO,
    FLAG,
    NONE,
    RANDOM_STATE,
    draw_seed,
    integer,
    is_sequence,
    number,
    one_of,
    one_or_more,
    parameter,
    per_item,
)
from .dataset import Dataset, Session, Source, TrainingState, scaled_values
from .initial import output_bias, random_weights
from .noise import noise_table
from .scaling import Space, require_same_scale
from .training import Schedule, penalty, train

ACTIVATION = one_of(*ACTIVATIONS[:-1])
RATE = number(0, 1)
_FEWEST_ROWS_TO_SCALE = 10
_SAMPLE_ENTRIES = 2**20


@dataclass(eq=False, repr=False)
class NetworkEstimator(Encoder):
    hidden_layer_sizes: Sequence[int] | int = parameter(
        (256, 32), one_or_more(integer(1)), positional=True
    )
    activation: str | Sequence[str] = parameter("relu", one_or_more(ACTIVATION))
    pretrain_epochs: int | str = parameter(0, AUTO | integer(0))
    epochs: int | str = parameter("auto", AUTO | integer(0))
    noise: str | None = parameter(None, one_of(*NOISES))
    noise_level: Any = parameter("auto", AUTO | one_or_more(number(0)))
    hidden_noise_level: Any = parameter("auto", AUTO | one_or_more(number(0)))
    init: str = parameter("auto", one_of("auto", "random", "pca"))
    optimizer: str = parameter("adam", one_of(*OPTIMIZERS))
    learning_rate: float | str = parameter("auto", AUTO | number(0, exclusive=True))
    momentum: float = parameter(0.9, RATE)
    schedule: str = parameter("cosine", one_of("cosine", "constant"))
    batch_size: int | str = parameter("auto", AUTO | integer(1))
    weight_decay: float | str = parameter("auto", AUTO | number(0))
    weight_elimination: float = parameter(0.0, number(0))
    dropout: float | str = parameter("auto", AUTO | RATE)
    input_dropout: float | str = parameter("auto", AUTO | RATE)
    early_stopping: bool = parameter(False, FLAG)
    validation_fraction: float = parameter(0.1, number(0, 1, exclusive=True))
    patience: int = parameter(10, integer(1))
    scale: str | None = parameter("auto", one_of("auto", "feature", "global") | NONE)
    precision: str = parameter("float32", one_of("float32", "float64", "bfloat16"))
    random_state: Any = parameter(None, RANDOM_STATE)

    # ---- What a subclass decides

    def _settings(self, data: Source) -> Settings:
        """For training the whole network."""
        raise NotImplementedError

    def _auto_epochs(self, rows: int) -> int:
        raise NotImplementedError

    # ---- Setting up

    @property
    def _gaps(self) -> bool:
        return self.__dict__.get("missing") == "ignore"

    def _widths(self) -> list[int]:
        sizes: Any = self.hidden_layer_sizes
        return [self.n_features_in_, *map(int, sizes if is_sequence(sizes) else [sizes])]

    def _activations(self) -> list[str]:
        return per_item("activation", self.activation, len(self._widths()) - 1, "hidden layers")

    def _source(self, inputs: list[Matrix], targets: Matrix | None, weights: Any) -> Source:
        if any(map(is_dask, [*inputs, targets])):
            from .._cluster.dataset import scatter_rows

            return scatter_rows(self, inputs, targets, weights)
        backend = self._backend(inputs[0])
        table = Table([backend.resident(part) for part in inputs])
        expected = None if targets is None else Table([backend.resident(targets)])
        return Dataset.of(backend, Examples(table, expected, weights))

    def _require_finite(self, stats: ColumnStats, name: str = "X") -> ColumnStats:
        stats.require_finite(name, self._column_names(), self._gaps)
        return stats

    def _require_like(self, reference: ColumnStats, other: ColumnStats, name: str) -> None:
        require_same_scale(reference, self._require_finite(other, name), name)

    def _begin(self, X: Any) -> Matrix:
        X = self._first_input(X)
        self._seed_ = draw_seed(self.random_state)
        self._single_ = self.precision != "float64"
        self._state_ = TrainingState()
        self._auto_decay_ = 0.0
        self.loss_curve_: list[float] = []
        self.validation_curve_: list[float] = []
        self.pretrain_curves_: list[list[float]] = []
        self.n_iter_ = 0
        return X

    def _require_rows_to_scale(self, rows: int) -> None:
        if self.scale is not None and rows < _FEWEST_ROWS_TO_SCALE:
            raise ValueError(
                f"The first call to partial_fit fixes the scaling, and {rows} rows are too few to "
                f"estimate it. Start with at least {_FEWEST_ROWS_TO_SCALE} typical rows, or scale "
                "the data yourself and set scale=None."
            )

    def _build(
        self, widths: list[int], activations: list[str], tied_from: int | None = None
    ) -> None:
        """Random weights for a chain of layers, of which those after ``tied_from`` are tied."""
        count = sum(a * b for a, b in pairwise(widths))
        require_memory(count * (20 if self._single_ else 40), f"A network of layer sizes {widths}")
        rng = np.random.default_rng(self._seed_)
        self.coefs_: list[Array] = []
        self.intercepts_: list[Array] = []
        layers = []
        for i, activation in enumerate(activations):
            tied = tied_from is not None and i >= tied_from
            if not tied:
                self.coefs_.append(
                    random_weights(widths[i], widths[i + 1], activation, self._single_, rng)
                )
            self.intercepts_.append(np.zeros(widths[i + 1], self.coefs_[0].dtype))
            place = len(activations) - 1 - i if tied else i
            layers.append(Layer(place, i, tied, ACTIVATIONS.index(activation)))
        # Inputs that are not centred would start whole units on or off.
        self.intercepts_[0] -= np.einsum("i,ij->j", self._space_.mean, self.coefs_[0])
        self._layers_ = tuple(layers)
        self._depth_ = len(self._widths()) - 1

    def _network(self, layers: tuple[Layer, ...] | None = None) -> Network:
        return Network(self.coefs_, self.intercepts_, layers or self._layers_)

    def _sample_values(self, data: Source, most_rows: int) -> Array:
        """Scaled rows, with zeros in the gaps."""
        rows = min(most_rows, max(64, _SAMPLE_ENTRIES // self.n_features_in_))
        values = scaled_values(data.sample(rows, self._seed_).examples.inputs)
        return np.nan_to_num(values.astype(np.float32), copy=False)

    # ---- Training

    def _batch_size(self, rows: int) -> int:
        if self.batch_size != "auto":
            return min(int(self.batch_size), rows)
        return min(rows, 32 if rows < 3000 else 64 if rows < 20000 else 128)

    def _common_settings(self, rows: int, loss: str, stage: int = 0) -> Settings:
        return Settings(
            single=self._single_,
            batch_size=self._batch_size(rows),
            loss=loss,
            optimizer=self.optimizer,
            momentum=float(self.momentum),
            weight_decay=self._auto_decay_
            if self.weight_decay == "auto"
            else float(self.weight_decay),
            weight_elimination=float(self.weight_elimination),
            gaps=self._gaps,
            seed=self._seed_ + stage,
            bfloat16=self.precision == "bfloat16",
        )

    def _rate(self, outputs: int, constant: bool) -> float:
        if self.learning_rate != "auto":
            return float(self.learning_rate)
        widest = max(self._widths())
        if self.optimizer == "sgd":
            # The loss sums over the outputs, so its curvature grows with them.
            return 0.3 * (1 - self.momentum) / max(10, outputs, widest / 10)
        return self._adam_rate(widest) * (0.5 if constant else 1)

    def _adam_rate(self, widest: int) -> float:
        return min(3e-3, 1.0 / widest)

    def _schedule(self, epochs: int, network: Network) -> Schedule:
        cosine = self.schedule == "cosine"
        outputs = network.weights_of(network.layers[-1]).shape[1]
        return Schedule(epochs, self._rate(outputs, not cosine), cosine)

    def _dropout_rates(self, rows: int) -> list[float]:
        """On each layer's input."""
        first, rest = (
            0.0 if rate == "auto" else float(rate) for rate in (self.input_dropout, self.dropout)
        )
        return [first] + [rest] * (len(self._layers_) - 1)

    def _training_network(self, rows: int) -> Network:
        rates = zip(self._layers_, self._dropout_rates(rows), strict=True)
        return self._network(tuple(layer._replace(dropout=rate) for layer, rate in rates))

    def _pretrain_layer(
        self, data: Source, depth: int, epochs: int, decoder: Layer, first_loss: str
    ) -> tuple[Array, Array]:
        """Trains layer ``depth`` as an autoencoder. Returns its decoder's weights and bias."""
        below = self._layers_[:depth]
        space, level, relative = self._space_, self.noise_level, False
        if below:
            values = self._sample_values(data, 512)
            backend = self._backend(values)
            values = self._forward(self._network(below), values, UNSCALED, self._single_, False)
            space = Space.of(ColumnStats.of(backend, values), UNSCALED, self._space_.pixels)
            levels = per_item(
                "hidden_noise_level", self._hidden_levels(), self._depth_ - 1, "deeper layers"
            )
            level, relative = levels[depth - 1], True
        settings = self._common_settings(
            data.rows, "squared_error" if below else first_loss, depth + 1
        )
        settings = settings._replace(
            frozen_layers=depth,
            noise=self.noise,
            noise_table=noise_table(self.noise, level, space, relative),
        )
        coefs = self.coefs_[: depth + 1]
        if not decoder.transposed:
            coefs.append(coefs[depth].T * 0.5)
        start = output_bias(ACTIVATIONS[decoder.activation], space.mean)
        network = Network(
            coefs,
            [*self.intercepts_[: depth + 1], start],
            (*self._layers_[: depth + 1], decoder._replace(weights=len(coefs) - 1, bias=depth + 1)),
        )
        schedule = self._schedule(epochs, network)
        label = f"pretrain layer {depth + 1}"
        session = data.session(network, settings)
        network, losses, _ = train(
            data, session, network, settings, schedule, None, label, self.verbose
        )
        self.pretrain_curves_.append(losses)
        self.coefs_[depth], self.intercepts_[depth] = (
            network.coefs[depth],
            network.intercepts[depth],
        )
        return network.coefs[-1], network.intercepts[-1]

    def _hidden_levels(self) -> Any:
        """A level for every layer is accepted too; the first layer's is ``noise_level``."""
        levels = self.hidden_noise_level
        return levels[1:] if is_sequence(levels) and len(levels) == self._depth_ else levels

    def _pretraining_epochs(self, rows: int) -> int:
        if self.pretrain_epochs != "auto":
            return int(self.pretrain_epochs)
        return int(np.clip(2500 / rows**0.5, 1, 60))

    def _fine_tune(self, data: Source, validation: Source | None) -> None:
        epochs = self._auto_epochs(data.rows) if self.epochs == "auto" else int(self.epochs)
        if epochs:
            network, settings = self._training_network(data.rows), self._settings(data)
            session = data.session(network, settings)
            self._train(data, session, network, settings, epochs, validation, "train")

    def _train(
        self,
        data: Source,
        session: Session,
        network: Network,
        settings: Settings,
        epochs: int,
        validation: Source | None,
        label: str,
    ) -> None:
        schedule = self._schedule(epochs, network)
        if self.early_stopping:
            schedule = schedule._replace(patience=self.patience)
        self._record(
            *train(data, session, network, settings, schedule, validation, label, self.verbose)
        )

    def _record(
        self, network: Network, losses: list[float], validation_losses: list[float]
    ) -> None:
        self.coefs_, self.intercepts_, _ = network
        self.loss_curve_ = self.loss_curve_ + losses
        self.validation_curve_ = self.validation_curve_ + validation_losses
        self.n_iter_ += len(losses)

    def _one_pass(self, data: Source) -> None:
        if not isinstance(data, Dataset):
            raise TypeError("partial_fit takes batches in memory. Pass a Dask array to fit.")
        network, settings = self._training_network(data.rows), self._settings(data)
        schedule = Schedule(1, self._rate(len(self.intercepts_[-1]), constant=True), cosine=False)
        session = data.session(network, settings, self._state_)
        self._record(*train(data, session, network, settings, schedule, None, "train", False))
        self._state_ = session.state()

    # ---- Using the fitted network

    def _loss_and_gradients(
        self, X: Matrix, targets: Matrix | None, scaling: Affine
    ) -> tuple[float, list[Array], list[Array]]:
        data = Dataset(
            self._backend(X), Examples(Table([X]), None if targets is None else Table([targets]))
        )
        self._require_finite(data.stats())
        settings = self._settings(data)
        settings = settings._replace(noise=None, trim_fraction=0.0, batch_size=min(data.rows, 256))
        network = self._network()
        trainer = data.backend.trainer(network, settings, None)
        loss, gradients = trainer.gradients(data.scaled(self._space_.scaling, scaling).examples)
        return loss / data.rows + penalty(network, settings), *network.with_parameters(gradients)[
            :2
        ]

    def _run(self, X: Any, depth: int | None = None, undo: Affine = UNSCALED) -> Matrix:
        """The output of the first ``depth`` layers, or of all."""
        network = self.coefs_, self.intercepts_, self._layers_[:depth]
        return self._forward(network, X, self._space_.scaling, self._single_, self._gaps, undo)

    def _transform(self, X: Any) -> Matrix:
        return self._run(self._input(X), self._depth_)

    @property
    def _n_features_out(self) -> int:
        return len(self.intercepts_[self._depth_ - 1])

    def _expected_shapes(self) -> Shapes:
        space: Space = self._space_
        width = self.n_features_in_
        per_column = (*space.scaling, space.mean, space.spread, space.lowest, space.highest)
        shapes: Shapes = {f"column statistic {i}": (a, (width,)) for i, a in enumerate(per_column)}
        for i, layer in enumerate(self._layers_):
            fan_out = self.intercepts_[layer.bias].size
            shapes[f"intercepts_[{i}]"] = self.intercepts_[layer.bias], (fan_out,)
            shapes[f"coefs_ of layer {i}"] = self._network().weights_of(layer), (width, fan_out)
            width = fan_out
        for kind, arrays in enumerate(self._state_.moments or ()):
            pairs = zip(arrays, self.coefs_ + self.intercepts_, strict=True)
            for i, (moment, value) in enumerate(pairs):
                shapes[f"optimizer moment {kind}.{i}"] = moment, np.atleast_2d(value).shape
        return shapes
