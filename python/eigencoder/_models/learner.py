"""Takes a stack through the stages of a recipe, and keeps the record."""

from typing import Any

import numpy as np

from .._backends import choose_backend
from .._backends.spec import UNSCALED, Affine, Backend
from .._data.columns import ColumnStats
from .._data.possible import Possible
from .._data.scaling import Space
from .._data.survey import Survey
from .._training.dataset import Session, Source, TrainingState, filled_values
from .._training.loop import train
from .._types import Array
from .features import as_first_layer_reads
from .fitted import FittedNetwork, History
from .graphs import FIELDS, Layer
from .initial import output_bias, start_from_pca, unit_means
from .intake import Intake
from .parameters import NetworkParameters
from .recipe import Inherited, Recipe
from .rescaling import follow_scaling
from .stack import Stack
from .stages import Stage

_SAMPLE_ENTRIES = 2**20
_LOOKS = 20  # at the held-out rows, in a run that keeps its best weights
_FINISH_LENGTH = 0.2  # beside that of the main run


def inherited_by_stream(earlier: FittedNetwork) -> Inherited:
    stack = earlier.stack
    output = stack.layers[-1].activation
    return Inherited(
        stack.first(earlier.depth), output, earlier.single, earlier.space, earlier.chosen
    )


class Learner:
    def __init__(
        self, given: NetworkParameters, recipe: Recipe, stack: Stack, history: History | None = None
    ) -> None:
        self.recipe, self.stack = recipe, stack
        self.history = history or History([], [], [])
        self._given, self._space, self._settings = given, recipe.space, recipe.main.settings
        self._progress = TrainingState()

    def _backend(self) -> Backend:
        """For samples, which are on the host."""
        return choose_backend(self._given.backend, self._given.n_threads, None)

    def _sample(self, data: Source, most_rows: int) -> Array:
        """As the first layer reads them."""
        rows = min(most_rows, max(64, _SAMPLE_ENTRIES // self.recipe.widths[0]))
        sample = data.sample(rows, self._settings.seed)
        if self.stack.layout:
            sample = as_first_layer_reads(sample, self.stack, self._settings.single)
        return filled_values(sample.examples.inputs)

    def start_from_pca(self, data: Source, decodes: bool) -> None:
        if self.recipe.from_pca and data.rows > 1:
            stack = self.stack if decodes else self.stack.first(len(self.recipe.widths) - 1)
            start_from_pca(self._backend(), stack, self._sample(data, 20_000), decodes)

    def _space_after(self, data: Source, depth: int) -> Space:
        """What the output of the first layers is like."""
        if not depth:
            return self._space
        layers = self.stack.first(depth)._replace(layout=None)
        (graph, tensors), backend = layers.network(), self._backend()
        sample = self._sample(data, 512)
        values = backend.compile(graph).run(
            tensors, sample, UNSCALED, UNSCALED, self._settings.single
        )
        if values is None:
            ColumnStats.of(backend, sample).refuse("X", None, False)
        return Space.of(ColumnStats.of(backend, values), UNSCALED, self._space.pixels)

    def pretrain_layer(self, data: Source, stage: Stage, decoder: Layer) -> tuple[Array, Array]:
        """Trains one layer as an autoencoder. Returns its decoder's weights and bias."""
        depth, stack = stage.objective.frozen_layers, self.stack
        space, coefs = self._space_after(data, depth), stack.coefs[: depth + 1]
        if window := stack.layers[depth].window:
            decoder = decoder._replace(window=window.mirror())
        bias = output_bias(decoder.activation, unit_means(space.mean, decoder.window))
        if stack.layout and not depth:
            decoder, bias = Layer(0, 0, activation=FIELDS), np.zeros(stack.layout.form.outputs)
            coefs.append(np.zeros((coefs[0].shape[1], len(bias)), coefs[0].dtype))
        elif not decoder.transposed:
            coefs.append((coefs[depth] if window else coefs[depth].T) * 0.5)
        small = Stack(
            coefs,
            [*stack.intercepts[: depth + 1], bias],
            (*stack.layers[: depth + 1], decoder._replace(weights=len(coefs) - 1, bias=depth + 1)),
            stack.layout,
        )
        session = data.session(stage.network(small, space), stage.settings)
        label = f"pretrain layer {depth + 1}"
        network, losses, _ = train(data, session, stage.schedule, None, label, self.recipe.bars)
        self.history.pretraining.append(losses)
        coefs, intercepts, _, layout = small.updated(network)
        stack.coefs[depth], stack.intercepts[depth] = coefs[depth], intercepts[depth]
        self.stack = stack._replace(layout=layout)
        return coefs[-1], intercepts[-1]

    def train(
        self,
        data: Source,
        stage: Stage,
        label: str,
        validation: Source | None = None,
        keep_best: bool = False,
        session: Session | None = None,
    ) -> None:
        schedule, epochs = stage.schedule, stage.schedule.epochs
        if not epochs:
            return
        if self._given.early_stopping:
            schedule = schedule._replace(patience=self._given.patience)
        elif keep_best:
            schedule = schedule._replace(patience=epochs, stride=-(-epochs // _LOOKS))
        session = session or data.session(stage.network(self.stack, self._space), stage.settings)
        network, losses, judged = train(
            data, session, schedule, validation, label, self.recipe.bars
        )
        self.stack, earlier = self.stack.updated(network), self.history
        self.history = History(
            earlier.training + losses, earlier.validation + judged, earlier.pretraining
        )

    def choose_decay(self, data: Source, held: Source, validation: Source | None) -> None:
        """Trains on under each further penalty, for as long as that does better on ``held``.

        A noisy table needs fifty times the penalty of a clean one, and only fresh rows can tell.
        """
        main, single = self.recipe.main, self._settings.single

        def judged(decay: float) -> tuple[float, float, Stack]:
            return held.mean_loss(main.network(self.stack, self._space), single), decay, self.stack

        best = judged(main.settings.weight_decay)
        for turn, decay in enumerate(self.recipe.decays, 1):
            stage = main.with_settings(weight_decay=decay, seed=main.settings.seed + 100 * turn)
            self.train(data, stage, "train on", validation)
            if (own := judged(decay))[0] >= best[0]:
                break
            best = own
        _, decay, self.stack = best
        finish = self.recipe.finish and self.recipe.finish.with_settings(weight_decay=decay)
        chosen = self.recipe.chosen | {"weight_decay": decay}
        self.recipe = self.recipe._replace(chosen=chosen, finish=finish)

    def finish(self, data: Source, epochs_so_far: float) -> None:
        """A short run that takes in the rows that were held out."""
        assert self.recipe.finish is not None
        epochs = max(1, round(_FINISH_LENGTH * epochs_so_far))
        self.train(data, self.recipe.finish.lasting(epochs), "finish")

    def one_pass(
        self, batch: Source, outputs: Affine, earlier: FittedNetwork | None, survey: Survey | None
    ) -> None:
        """Over a stream's batch. ``survey`` is None unless the scaling has moved on."""
        scalings, stage = (self._space.scaling, outputs), self.recipe.main
        data = batch.scaled(*scalings).local()
        if data is None:
            raise TypeError("partial_fit takes batches in memory. Pass a Dask array to fit.")
        if earlier and survey:
            self.stack = follow_scaling(
                self.stack, earlier.scalings(), scalings, survey.runs_away, data, stage, self._space
            )
        network = stage.network(self.stack, self._space)
        session = data.session(network, stage.settings, earlier.progress if earlier else None)
        self.train(data, stage, "train", session=session)
        self._progress = session.state()

    def fitted(
        self,
        survey: Survey | None,
        intake: Intake,
        targets: Any = None,
        possible: Possible | None = None,
    ) -> FittedNetwork:
        # A stream replaces its weights at once, so a copy would not repay.
        stack = self.stack if self._progress.steps else self.stack.aligned()
        return FittedNetwork(
            stack,
            len(self.recipe.widths) - 1,
            self._settings.single,
            self._settings.seed,
            self._space,
            survey,
            targets,
            self.recipe.chosen,
            self.history,
            self._progress,
            intake.schema,
            possible,
            intake.row_shape,
        )
