"""How an autoencoder is built and trained."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._backends.spec import ACTIVATIONS, Settings
from .._data.columns import ColumnStats
from .._data.inputs import as_weights
from .._data.limits import Witness
from .._data.pictures import looks_like_ink
from .._data.scaling import Space, choose_space, require_same_scale
from .._data.survey import Readings, Survey
from .._models.initial import output_bias
from .._models.noise import noise_table
from .._models.rival import WORTHWHILE, linear_winner
from .._parameters import AUTO, FLAG, is_sequence, one_of, parameter
from .._training.dataset import Source
from .._training.judging import can_spare_judges, hold_out, judges_from
from .._types import Matrix
from .network import NetworkEstimator
from .network_parameters import ACTIVATION, RATE

# The loss sums over the pixels, so the penalty that balances it grows with them.
_DECAY_PER_PIXEL = 5e-7
_FEWEST_FAR_ROWS = 10
_MOST_DENOISING_EPOCHS, _MOST_DENOISING_STEPS = 800, 6000


def _witness(table: Readings) -> Witness:
    """Far cells are real if they are more than a few, and other columns go along with them."""
    return Witness(table.sample, table.sample, _FEWEST_FAR_ROWS)


@dataclass(eq=False, repr=False)
class ReconstructingNetwork(NetworkEstimator):
    tied: bool = parameter(False, FLAG)
    code_activation: str = parameter("auto", AUTO | ACTIVATION)
    output_activation: str = parameter("auto", AUTO | ACTIVATION)
    loss: str = parameter("squared_error", one_of("squared_error", "cross_entropy"))
    missing: str = parameter("error", one_of("error", "ignore"))
    trim_fraction: float = parameter(0.0, RATE)

    def _partial_fit(self, X: Any, sample_weight: Any) -> Self:
        first = not self.__sklearn_is_fitted__()
        X = self._begin(X) if first else self._input(X)
        data = self._source([X], None, as_weights(sample_weight, X.shape[0]))
        batch, before = self._readings(data), None if first else self._scalings()
        if first:
            survey = Survey.of(batch, self.scale, _witness(batch))
            self._set_up(survey, self._output_activation(survey))
            if self.init == "pca":
                self._start_from_pca(data.scaled(*self._scalings()), self._network(), decodes=True)
        else:
            self._follow(batch, _witness(batch))
        self._require_probabilities(batch.stats)
        self._one_pass(data, before)
        return self

    def _fit(self, X: Any, sample_weight: Any, X_val: Any, X_clean: Any) -> Self:
        X = self._begin(X)
        clean = None if X_clean is None else self._clean_input(X, X_clean)
        data = self._source([X], clean, as_weights(sample_weight, X.shape[0]))
        table = self._readings(data)
        inputs, (data,) = self._surveyed(table, _witness(table), data)
        survey = inputs
        if clean is not None:
            table = self._readings(data, "X_clean", targets=True)
            survey = Survey.of(table, self.scale, _witness(table))
            require_same_scale(inputs.stats, survey.stats, "X_clean")
        output = self._output_activation(survey)
        validation = None
        if X_val is not None:
            if clean is not None:
                raise ValueError("X_val has no clean twin. With X_clean, use validation_fraction.")
            validation = self._source([self._input(X_val, "X_val")], None, None)
            self._require_like(inputs, validation, "X_val")
        elif self.early_stopping:
            data, validation = data.split(self.validation_fraction, self._seed_, stratify=False)

        self._set_up(survey._replace(limits=inputs.limits), output)
        self._require_probabilities(table.stats)
        scalings = self._space_.scaling, self._choose_space(survey).scaling
        self._learn(
            data.scaled(*scalings),
            validation and validation.scaled(*scalings),
            output,
        )
        return self

    def _learn(self, data: Source, validation: Source | None, output: str) -> None:
        kept, held, rivalled = data, validation, self._has_linear_rival(output, data.rows)
        if rivalled and validation is None:
            kept, held = hold_out(data, self._seed_, stratify=False)
        if self._starts_from_pca(output, data.rows):
            self._start_from_pca(kept, self._network(), decodes=True)
        if pretraining := self._pretraining_epochs(data.rows):
            self._pretrain(data.without_targets(), pretraining)
        self._fine_tune(kept, held, keep_best=kept is not data)
        if rivalled and held:
            if kept is not data and self._settings(kept).noise:
                self._train_on_while_it_helps(kept, held)
            self._settle_with_rival(kept, held, data)

    def _clean_input(self, X: Matrix, X_clean: Any) -> Matrix:
        clean = self._input(X_clean, "X_clean")
        if clean.shape != X.shape:
            raise ValueError(f"X_clean has shape {clean.shape}, but X has shape {X.shape}.")
        return clean

    def _hidden_activations(self) -> list[str]:
        """The encoder's, then the decoder's."""
        encoder = self._activations()
        if self.code_activation != "auto":
            encoder[-1] = self.code_activation
        elif len(encoder) > 1 and not is_sequence(self.activation):
            encoder[-1] = "identity"
        return [*encoder, *encoder[-2::-1]]

    def _output_activation(self, survey: Survey) -> str:
        output = self.output_activation
        if self.loss == "cross_entropy":
            if output not in ("auto", "sigmoid"):
                raise ValueError(
                    f"loss='cross_entropy' needs output_activation='sigmoid'; got {output!r}."
                )
            return "sigmoid"
        if output != "auto":
            return output
        # At a bound, a sigmoid removes all of a pixel's noise.
        cleans = self.noise is not None and self.scale in ("auto", "global")
        return (
            "sigmoid" if cleans and survey.pixels and looks_like_ink(survey.stats) else "identity"
        )

    def _cleans_images(self) -> bool:
        bounded = ACTIVATIONS[self._layers_[-1].activation] == "sigmoid"
        return self.noise is not None and self.scale is not None and bounded and self._space_.pixels

    def _adam_rate(self, widest: int) -> float:
        return super()._adam_rate(max(1, widest // 4) if self._cleans_images() else widest)

    def _starts_from_pca(self, output: str, rows: int) -> bool:
        """Only a bottleneck has PCA as its rival, and a very short run should not pay for it."""
        if self.init != "auto":
            return self.init == "pca"
        widths = self._widths()
        long_run = self.epochs == "auto" or int(self.epochs) >= 3
        # PCA would learn the very outliers that trimming is there to ignore.
        plain = not self.trim_fraction and not self._pretraining_epochs(rows)
        bottleneck = min(widths[1:]) < min(widths[0], rows)
        return output == "identity" and long_run and plain and bottleneck

    def _set_up(self, survey: Survey, output: str) -> None:
        widths = self._widths()
        self._survey_ = None if self.scale is None else survey
        self._space_ = choose_space(survey, self.scale, output == "sigmoid", self.loss)
        self._build(
            widths + widths[-2::-1],
            [*self._hidden_activations(), output],
            len(widths) - 1 if self.tied else None,
        )
        self.intercepts_[-1][:] = output_bias(output, self._space_.mean)
        if self._cleans_images():
            self._auto_decay_ = _DECAY_PER_PIXEL * self.n_features_in_

    def _choose_space(self, survey: Survey) -> Space:
        bounded = ACTIVATIONS[self._layers_[-1].activation] == "sigmoid"
        return choose_space(survey, self.scale, bounded, self.loss)

    def _require_probabilities(self, given: ColumnStats) -> None:
        if self.loss == "cross_entropy":
            space = self._space_ if self._survey_ else Space.of(given, self._space_.scaling)
            space.require_probabilities(given)

    def _pretrain(self, data: Source, epochs: int) -> None:
        for depth in range(self._depth_):
            mirror = self._layers_[-1 - depth]
            # The decoder's activation is used where the loss can see through it.
            rectified = ACTIVATIONS[mirror.activation] == "relu"
            decoder = mirror._replace(activation=0) if depth and rectified else mirror
            weights, bias = self._pretrain_layer(data, depth, epochs, decoder, self.loss)
            self.coefs_[mirror.weights], self.intercepts_[mirror.bias] = weights, bias

    def _has_linear_rival(self, output: str, rows: int) -> bool:
        """Unless the user has chosen how to train, or asks for more than the least error."""
        widths = self._widths()
        lossy = min(widths[1:]) < widths[0] or self._training_noise()[0] is not None
        shaped = self.trim_fraction or self.weight_elimination or self._pretraining_epochs(rows)
        plain = not shaped and self.weight_decay in ("auto", 0) and self.init != "random"
        free = self.epochs == "auto" and can_spare_judges(rows)
        return output == "identity" and lossy and plain and free

    def _train_on_while_it_helps(self, data: Source, held: Source) -> None:
        """Fresh noise makes every epoch new, so a small table can take far more of them."""
        settings = self._settings(data)
        most_epochs = min(
            _MOST_DENOISING_EPOCHS, _MOST_DENOISING_STEPS * settings.batch_size / data.rows
        )
        earlier = min(self.validation_curve_[: len(self.validation_curve_) // 4 + 1])
        while (best := min(self.validation_curve_)) < (1 - WORTHWHILE) * earlier:
            if 2 * self.n_iter_ > most_epochs:
                return
            network, earlier = self._training_network(data.rows), best
            session = data.session(network, settings._replace(seed=settings.seed + self.n_iter_))
            self._train(data, session, network, settings, self.n_iter_, held, "train on", True)
            if min(self.validation_curve_) == best:
                self.coefs_, self.intercepts_, _ = network

    def _settle_with_rival(self, kept: Source, held: Source, final: Source) -> None:
        """The network was trained on ``kept``. The winner on ``held`` learns the ``final`` rows."""
        judges = judges_from(held, self._seed_)
        linear = linear_winner(self._network(), kept, judges, final, self._settings(final))
        if linear is not None:
            self.coefs_, self.intercepts_, _ = linear
        elif final is not kept:
            best = int(np.argmin(self.validation_curve_))
            self._finish(final, self.n_iter_ * (best + 1) / len(self.validation_curve_))
        if final is not kept:
            self.validation_curve_ = []

    def _training_noise(self) -> tuple[str | None, Any]:
        if self.noise is None and self._gaps:
            # Only values hidden on purpose teach the network to fill a gap.
            return "masking", 0.2
        return self.noise, self.noise_level

    def _settings(self, data: Source) -> Settings:
        # Real pairs bring their own noise.
        noise, level = (None, None) if data.has_targets else self._training_noise()
        return self._common_settings(data.rows, self.loss)._replace(
            noise=noise,
            noise_table=noise_table(noise, level, self._space_, relative=False),
            trim_fraction=float(self.trim_fraction),
        )

    def _auto_epochs(self, rows: int) -> int:
        return int(np.clip(6000 / rows**0.5, 1, 200))
