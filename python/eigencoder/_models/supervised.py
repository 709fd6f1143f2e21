"""How the classifier and the regressor are trained: pretraining, then a head on the labels."""

import numpy as np

from .._data.heads import COUNTS, INDICATORS, Head
from .._data.scaling import Space
from .._data.survey import Survey
from .._training.dataset import Source
from .._training.judging import hold_out, judges_from
from .._types import Array, Matrix
from .blend import balanced, blend, fit_linear, tempered, weigh
from .fitted import FittedNetwork
from .graphs import Layer
from .initial import output_bias, random_stack
from .intake import Intake
from .labelled import LabelledRows, Targets
from .learner import Learner, inherited_by_stream
from .parameters import ClassifierParameters, SupervisedParameters
from .recipe import Facts, Inherited, for_supervised, units_for_linear
from .self_training import SelfTraining
from .stack import Stack

_QUIET_START = 0.1  # times the last weights, whose sums go through an exponential


def _beginner(
    given: SupervisedParameters, facts: Facts, targets: Targets, encoder: FittedNetwork | None
) -> Learner:
    """An encoder's layers and scaling replace the hidden layers and the survey."""
    head, single, inherited = targets.head, given.precision != "float64", None
    if encoder:
        hidden = encoder.stack.first(encoder.depth)
        facts, inherited = (
            facts._replace(survey=None),
            Inherited(hidden, "", single, encoder.space, {}),
        )
    recipe = for_supervised(given, facts, targets.outputs, head, inherited)
    spare = units_for_linear(targets.outputs, head) * recipe.rivalled
    widths = [recipe.widths[0], *(width - spare for width in recipe.widths[1:]), targets.outputs]
    mean, layout = recipe.space.mean, recipe.layout
    windows, seed = [*recipe.windows, None], facts.seed
    stack = random_stack(widths, recipe.activations, False, mean, layout, single, seed, windows)
    for i in range(encoder.depth if encoder else 0):
        stack.coefs[i][:], stack.intercepts[i][:] = hidden.coefs[i], hidden.intercepts[i]
    return Learner(given, recipe, stack)


def _start_at_the_mean(stack: Stack, labelled: Source, targets: Targets) -> None:
    """Rare labels and counts lie far from where a bias of zero starts."""
    if targets.head in (INDICATORS, COUNTS):
        mean = Space.of(labelled.stats(targets=True), targets.scaling).mean
        stack.intercepts[-1][:] = output_bias(targets.head.activation, mean)
    if targets.head == COUNTS:
        stack.coefs[-1] *= _QUIET_START


def _survey_to_keep(
    given: SupervisedParameters, survey: Survey, encoder: FittedNetwork | None
) -> Survey | None:
    return encoder.survey if encoder else survey if given.scale else None


def _rows_to_guess(given: SupervisedParameters, labelled: Source, everything: Source) -> Array:
    """The numbers of the rows that self-training may give labels."""
    wanted = isinstance(given, ClassifierParameters) and given.self_training
    known, seen = labelled.local(), everything.local()
    if not (wanted and known and seen) or known.rows == seen.examples.inputs.rows:
        return np.empty(0, np.intp)
    numbers = seen.numbers(np.arange(seen.rows))
    return numbers[~np.isin(numbers, known.rows_with_weight())]


def _self_train(
    learner: Learner,
    labelled: Source,
    everything: Source,
    guessed: Array,
    validation: Source | None,
) -> None:
    stage, known, seen = learner.recipe.self_training, labelled.local(), everything.local()
    assert stage and known and seen
    network = stage.network(learner.stack, learner.recipe.space)
    session = SelfTraining(known, seen, guessed, learner.stack, network, stage.settings)
    learner.train(session.data, stage, "self-train", validation, session=session)


def _learn_labels(
    learner: Learner,
    head: Head,
    labelled: Source,
    everything: Source,
    guessed: Array,
    validation: Source | None,
) -> None:
    recipe, settings = learner.recipe, learner.recipe.main.settings
    kept, held, mixture = labelled, validation, None
    if recipe.held_out:
        kept, held = hold_out(labelled, recipe.held_out, settings.seed, head.classifies)
    learner.train(kept, recipe.main, "train", validation)
    if recipe.decays and held:
        learner.choose_decay(kept, held, validation)
    if recipe.rivalled and held:
        linear = fit_linear(kept, learner.stack, head, settings)
        judges = judges_from(held, settings.seed, recipe.held_out)
        network = balanced(learner.stack, head, kept, settings)
        mixture = linear, weigh(network, linear, judges, settings.single)
    if kept is not labelled:
        learner.finish(labelled, len(learner.history.training))
        mixture = mixture and (fit_linear(labelled, learner.stack, head, settings), mixture[1])

    def mixed() -> Stack:
        return blend(learner.stack, *mixture) if mixture else learner.stack

    stack = mixed()
    if recipe.self_training:
        _self_train(learner, labelled, everything, guessed, validation)
        stack = tempered(mixed(), stack, judges_from(everything, settings.seed), settings.single)
    learner.stack = balanced(stack, head, labelled, settings)


def fit(
    given: SupervisedParameters,
    intake: Intake,
    rows: LabelledRows,
    targets: Targets,
    encoder: FittedNetwork | None,
    X_unlabeled: Matrix | None,
    validation_rows: LabelledRows | None,
) -> FittedNetwork:
    labelled, everything, survey = rows.to_learn_from(targets, X_unlabeled)
    validation, intake = None, intake.having_seen(survey.stats, earlier=encoder)
    if validation_rows:
        validation = validation_rows.source(targets)
        intake.require_like(survey, validation, "X_val")
    elif given.early_stopping:
        stratify = targets.head.classifies
        labelled, validation = labelled.split(given.validation_fraction, intake.seed, stratify)
    guessed = _rows_to_guess(given, labelled, everything)
    facts = intake.facts(
        survey,
        labelled,
        rows.X,
        validated=validation is not None,
        all_rows=everything.rows,
        unlabelled=len(guessed),
    )
    learner = _beginner(given, facts, targets, encoder)
    _start_at_the_mean(learner.stack, labelled, targets)
    scalings = learner.recipe.space.scaling, targets.scaling
    everything, validation = (
        everything.scaled(*scalings),
        validation and validation.scaled(*scalings),
    )
    learner.start_from_pca(everything, decodes=False)
    for stage in learner.recipe.pretraining:
        learner.pretrain_layer(everything, stage, Layer(0, 0, transposed=True))
    _learn_labels(
        learner, targets.head, labelled.scaled(*scalings), everything, guessed, validation
    )
    return learner.fitted(_survey_to_keep(given, survey, encoder), intake, targets)


def first_batch(
    given: SupervisedParameters,
    intake: Intake,
    rows: LabelledRows,
    targets: Targets,
    encoder: FittedNetwork | None,
) -> FittedNetwork:
    data, everything, survey = rows.to_learn_from(targets, None)
    intake = intake.having_seen(survey.stats, earlier=encoder)
    facts = intake.facts(survey, data, rows.X, stream=True, all_rows=everything.rows)
    learner = _beginner(given, facts, targets, encoder)
    _start_at_the_mean(learner.stack, data, targets)
    learner.start_from_pca(everything.scaled(learner.recipe.space.scaling), decodes=False)
    learner.one_pass(data, targets.scaling, None, None)
    return learner.fitted(_survey_to_keep(given, survey, encoder), intake, targets)


def later_batch(
    given: SupervisedParameters,
    intake: Intake,
    rows: LabelledRows,
    targets: Targets,
    earlier: FittedNetwork,
) -> FittedNetwork:
    data = rows.source(targets)
    batch = intake.readings(rows.inputs(data, targets))
    survey = intake.followed(earlier.survey, batch, rows.witness(data))
    intake = intake.having_seen(batch.stats, earlier=earlier)
    facts = intake.facts(survey, data, rows.X, stream=True)
    inherited = inherited_by_stream(earlier)
    recipe = for_supervised(given, facts, targets.outputs, targets.head, inherited)
    learner = Learner(given, recipe, earlier.stack, earlier.history)
    learner.one_pass(data, targets.scaling, earlier, survey)
    return learner.fitted(survey or earlier.survey, intake, targets)
