"""How an autoencoder is built and trained."""

import numpy as np

from .._data.columns import ColumnStats
from .._data.limits import Witness
from .._data.possible import Possible
from .._data.scaling import Space, require_same_scale
from .._data.survey import Readings
from .._training.dataset import Source
from .._training.judging import hold_out, judges_from
from .._types import Array, Matrix
from .fitted import FittedNetwork
from .initial import output_bias, random_stack, unit_means
from .intake import Intake
from .learner import Learner, inherited_by_stream
from .parameters import AutoencoderParameters
from .recipe import Recipe, clean_scaling, for_autoencoder
from .rival import WORTHWHILE, linear_winner

_FEWEST_FAR_ROWS = 10
_MOST_DENOISING_EPOCHS, _MOST_DENOISING_STEPS = 800, 6000


def _witness(table: Readings) -> Witness:
    """Far cells are real if they are more than a few, and other columns go along with them."""
    return Witness(lambda: (table.sample, table.sample), _FEWEST_FAR_ROWS)


def _require_probabilities(recipe: Recipe, stats: ColumnStats, surveyed: bool) -> None:
    """A space that was ``surveyed`` knows the range of these values, less the wild ones."""
    if recipe.main.objective.loss == "cross_entropy":
        space = recipe.space if surveyed else Space.of(stats, recipe.space.scaling)
        space.require_probabilities(stats)


def _beginner(given: AutoencoderParameters, recipe: Recipe) -> Learner:
    widths, activations, mean = recipe.widths, recipe.activations, recipe.space.mean
    single, seed = recipe.main.settings.single, recipe.main.settings.seed
    layout = recipe.layout
    widths = [*widths, *widths[-2:0:-1], layout.form.outputs if layout else widths[0]]
    windows = [*recipe.windows, *(window and window.mirror() for window in recipe.windows[::-1])]
    stack = random_stack(widths, activations, given.tied, mean, layout, single, seed, windows)
    if not layout:
        stack.intercepts[-1][:] = output_bias(activations[-1], unit_means(mean, windows[-1]))
    return Learner(given, recipe, stack)


def _pretrain(learner: Learner, data: Source) -> None:
    for depth, stage in enumerate(learner.recipe.pretraining):
        stack = learner.stack
        mirror = stack.layers[-1 - depth]
        # The decoder's activation is used where the loss can see through it.
        hidden_relu = depth and mirror.activation == "relu"
        decoder = mirror._replace(activation="identity") if hidden_relu else mirror
        weights, bias = learner.pretrain_layer(data, stage, decoder)
        stack.coefs[mirror.weights], stack.intercepts[-1 - depth] = weights, bias


def _train_on_while_it_helps(learner: Learner, data: Source, held: Source) -> None:
    """Fresh noise makes every epoch new, so a small table can take far more of them."""
    stage, settings = learner.recipe.main, learner.recipe.main.settings
    most = min(_MOST_DENOISING_EPOCHS, _MOST_DENOISING_STEPS * settings.batch_size / data.rows)
    judged = learner.history.validation
    earlier = min(judged[: len(judged) // 4 + 1])
    while (best := min(learner.history.validation)) < (1 - WORTHWHILE) * earlier:
        epochs, stack, earlier = len(learner.history.training), learner.stack, best
        if 2 * epochs > most:
            return
        longer = stage.with_settings(seed=settings.seed + epochs)
        learner.train(data, longer.lasting(epochs), "train on", held, keep_best=True)
        if min(learner.history.validation) == best:
            learner.stack = stack


def _settle_with_rival(learner: Learner, kept: Source, held: Source, final: Source) -> None:
    """The network was trained on ``kept``. The winner on ``held`` learns the ``final`` rows."""
    stage, space, history = learner.recipe.main, learner.recipe.space, learner.history
    judges = judges_from(held, stage.settings.seed)
    if linear := linear_winner(learner.stack, kept, judges, final, stage, space):
        learner.stack = linear
    elif final is not kept:
        best = int(np.argmin(history.validation))
        learner.finish(final, len(history.training) * (best + 1) / len(history.validation))
    if final is not kept:
        learner.history = learner.history._replace(validation=[])


def _learn(learner: Learner, data: Source, validation: Source | None) -> None:
    recipe, kept, held = learner.recipe, data, validation
    if recipe.held_out:
        kept, held = hold_out(data, recipe.held_out, recipe.main.settings.seed, stratify=False)
    learner.start_from_pca(kept, decodes=not recipe.layout)
    _pretrain(learner, data.without_targets())
    learner.train(kept, recipe.main, "train", held, keep_best=kept is not data)
    if recipe.rivalled and held:
        if kept is not data and recipe.main.objective.noise:
            _train_on_while_it_helps(learner, kept, held)
        _settle_with_rival(learner, kept, held, data)


def fit(
    given: AutoencoderParameters,
    intake: Intake,
    X: Matrix,
    weights: Array | None,
    X_val: Matrix | None,
    X_clean: Matrix | None,
) -> FittedNetwork:
    data = intake.source([X], X_clean, weights)
    table = observed = intake.readings(data)
    noisy, (data,) = intake.surveyed(table, _witness(table), data)
    clean = noisy
    if X_clean is not None:
        table = intake.readings(data, "X_clean", targets=True)
        clean = intake.survey(table, _witness(table))
        require_same_scale(noisy.stats, clean.stats, "X_clean")
    validation, intake = None, intake.having_seen(observed.stats, table.stats)
    if X_val is not None:
        validation = intake.source([X_val])
        intake.require_like(noisy, validation, "X_val")
    elif given.early_stopping:
        data, validation = data.split(given.validation_fraction, intake.seed, stratify=False)

    survey, validated = clean._replace(limits=noisy.limits), validation is not None
    facts = intake.facts(survey, data, X, validated=validated, has_targets=data.has_targets)
    recipe = for_autoencoder(given, facts)
    _require_probabilities(recipe, table.stats, surveyed=True)
    inputs = outputs = recipe.space.scaling
    if clean is not noisy and not intake.schema:
        outputs = clean_scaling(given, clean, recipe.activations[-1])
    learner = _beginner(given, recipe)
    _learn(learner, data.scaled(inputs, outputs), validation and validation.scaled(inputs, outputs))
    possible = Possible.of(table.stats, table.sample)
    return learner.fitted(survey if given.scale else None, intake, possible=possible)


def partial_fit(
    given: AutoencoderParameters,
    intake: Intake,
    X: Matrix,
    weights: Array | None,
    earlier: FittedNetwork | None,
) -> FittedNetwork:
    data = intake.source([X], None, weights)
    batch = intake.readings(data)
    if earlier:
        survey = intake.followed(earlier.survey, batch, _witness(batch))
    else:
        survey = intake.survey(batch, _witness(batch))
    intake = intake.having_seen(batch.stats, earlier=earlier)
    facts = intake.facts(survey, data, X, stream=True)
    recipe = for_autoencoder(given, facts, earlier and inherited_by_stream(earlier))
    survey = survey if given.scale else None
    _require_probabilities(recipe, batch.stats, surveyed=survey is not None)
    if earlier:
        learner = Learner(given, recipe, earlier.stack, earlier.history)
    else:
        learner = _beginner(given, recipe)
        learner.start_from_pca(data.scaled(recipe.space.scaling), decodes=not recipe.layout)
    learner.one_pass(data, recipe.space.scaling, earlier, survey)
    possible = Possible.of(batch.stats, batch.sample)
    # A file of an older format does not know its earlier rows, and one batch cannot speak for them.
    known = (earlier.possible and earlier.possible.merge(possible)) if earlier else possible
    return learner.fitted(survey or (earlier and earlier.survey), intake, possible=known)
