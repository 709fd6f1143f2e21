"""The training stages that all four networks share."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from .._backends.spec import (
    ACTIVATIONS,
    UNSCALED,
    Affine,
    Examples,
    Layer,
    Network,
    Settings,
    Table,
)
from .._data.columns import ColumnStats
from .._data.inputs import is_dask
from .._data.limits import Vouch
from .._data.scaling import Space, choose_space, require_same_scale
from .._data.survey import Readings, Survey
from .._models.initial import output_bias, random_weights, start_from_pca
from .._models.noise import noise_table
from .._models.rescaling import Scalings, follow_scaling
from .._native.machine import require_memory
from .._parameters import (
    draw_seed,
    per_item,
)
from .._training.dataset import Dataset, Session, Source, TrainingState, filled_values, readings
from .._training.loop import Schedule, penalty, train
from .._types import Array, Matrix
from .base import Shapes, column_shapes
from .network_parameters import NetworkParameters

_SAMPLE_ENTRIES = 2**20
_MOST_STRAYS = 0.05  # of the rows
_LOOKS = 20  # at the held-out rows, in a run that keeps its best weights
_FINISH_LENGTH, _FINISH_RATE = 0.2, 0.7  # beside those of the main run


@dataclass(eq=False, repr=False)
class NetworkEstimator(NetworkParameters):
    # ---- What a subclass decides

    def _settings(self, data: Source) -> Settings:
        """For training the whole network."""
        raise NotImplementedError

    def _auto_epochs(self, rows: int) -> int:
        raise NotImplementedError

    # ---- Setting up

    def _source(self, inputs: list[Matrix], targets: Matrix | None, weights: Any) -> Source:
        if any(map(is_dask, [*inputs, targets])):
            from .._training.cluster import scatter_rows

            return scatter_rows(self, inputs, targets, weights)
        backend = self._backend(inputs[0])
        table = Table([backend.resident(part) for part in inputs])
        expected = None if targets is None else Table([backend.resident(targets)])
        return Dataset.of(backend, Examples(table, expected, weights))

    def _require_finite(self, stats: ColumnStats, name: str = "X") -> ColumnStats:
        stats.require_finite(name, self._column_names(), self._gaps)
        return stats

    def _readings(self, data: Source, name: str = "X", targets: bool = False) -> Readings:
        return readings(data, self._require_finite(data.stats(targets), name), self._seed_, targets)

    def _surveyed(
        self, table: Readings, vouch: Vouch, data: Source, *parts: Source
    ) -> tuple[Survey, list[Source]]:
        """The survey of the rows fit to learn from, and those rows of data and of its parts."""
        survey = Survey.of(table, self.scale, vouch)
        strays = table.stats, survey.limits
        kept = data.without_stray_rows(*strays, _MOST_STRAYS) if self.scale else data
        if kept is data:
            return survey, [data, *parts]
        survey = Survey.of(self._readings(kept), self.scale, vouch)
        return survey, [kept, *(part.without_stray_rows(*strays, 0.5) for part in parts)]

    def _require_like(self, reference: Survey, other: Source, name: str) -> None:
        survey = Survey.of(self._readings(other, name), self.scale)
        require_same_scale(reference.stats, survey.stats, name)

    def _follow(self, batch: Readings, vouch: Vouch) -> None:
        """Moves the scaling on with a stream."""
        if self._survey_ is not None and self.scale is not None:
            self._adopt(self._survey_.extended(batch, vouch))

    def _scalings(self) -> Scalings:
        return self._space_.scaling, self._space_.scaling

    def _adopt(self, survey: Survey) -> None:
        self._survey_: Survey | None = None if self.scale is None else survey
        self._space_ = self._choose_space(survey)

    def _choose_space(self, survey: Survey) -> Space:
        return choose_space(survey, self.scale)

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
        return filled_values(data.sample(rows, self._seed_).examples.inputs)

    def _start_from_pca(self, data: Source, network: Network, decodes: bool) -> None:
        if data.rows > 1:
            sample = self._sample_values(data, 20_000)
            start_from_pca(self._backend(sample), network, sample, decodes)

    # ---- Training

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

    def _dropout_rates(self, rows: int, stream: bool) -> list[float]:
        """On each layer's input."""
        first, rest = (
            0.0 if rate == "auto" else float(rate) for rate in (self.input_dropout, self.dropout)
        )
        return [first] + [rest] * (len(self._layers_) - 1)

    def _training_network(self, rows: int, stream: bool = False) -> Network:
        rates = zip(self._layers_, self._dropout_rates(rows, stream), strict=True)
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

    def _fine_tune(self, data: Source, validation: Source | None, keep_best: bool = False) -> None:
        epochs = self._auto_epochs(data.rows) if self.epochs == "auto" else int(self.epochs)
        if epochs:
            network, settings = self._training_network(data.rows), self._settings(data)
            session = data.session(network, settings)
            self._train(data, session, network, settings, epochs, validation, "train", keep_best)

    def _train(
        self,
        data: Source,
        session: Session,
        network: Network,
        settings: Settings,
        epochs: int,
        validation: Source | None,
        label: str,
        keep_best: bool = False,
    ) -> None:
        schedule = self._schedule(epochs, network)
        if self.early_stopping:
            schedule = schedule._replace(patience=self.patience)
        elif keep_best:
            schedule = schedule._replace(patience=epochs, stride=-(-epochs // _LOOKS))
        self._record(
            *train(data, session, network, settings, schedule, validation, label, self.verbose)
        )

    def _finish(self, data: Source, epochs_so_far: float) -> None:
        """A short run that takes in the rows that were held out."""
        network, settings = self._training_network(data.rows), self._settings(data)
        schedule = self._schedule(max(1, round(_FINISH_LENGTH * epochs_so_far)), network)
        schedule = schedule._replace(rate=_FINISH_RATE * schedule.rate)
        session = data.session(network, settings)
        self._record(
            *train(data, session, network, settings, schedule, None, "finish", self.verbose)
        )

    def _record(
        self, network: Network, losses: list[float], validation_losses: list[float]
    ) -> None:
        self.coefs_, self.intercepts_, _ = network
        self.loss_curve_ = self.loss_curve_ + losses
        self.validation_curve_ = self.validation_curve_ + validation_losses
        self.n_iter_ += len(losses)

    def _one_pass(self, data: Source, before: Scalings | None) -> None:
        """``before`` holds the scalings of the batch before, if there was one."""
        if not isinstance(data, Dataset):
            raise TypeError("partial_fit takes batches in memory. Pass a Dask array to fit.")
        after = self._scalings()
        data = data.scaled(*after)
        if before and self._survey_ and self.scale:
            self.coefs_, self.intercepts_, _ = follow_scaling(
                self._network(), before, after, self._survey_.runs_away, data, self._settings(data)
            )
        network, settings = self._training_network(data.rows, stream=True), self._settings(data)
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
        width = self.n_features_in_
        shapes = column_shapes("column", width, self._space_, self._survey_)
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
