"""The rules of the classifier and the regressor."""

from ..._data.heads import Head
from ..._data.scaling import choose_space
from ..._training.judging import can_spare_judges
from ..graphs import Objective
from ..layout import flagging
from ..parameters import SupervisedParameters
from ..stages import NoiseLevel, Stage
from .choices import Facts, Inherited, Recipe
from .rules import Rules

_SIDE_PER_SHIFT = 14
_MANY_IMAGES = 20_000  # from here on, heavy dropout leaves a network short of its best fit
# Tried in turn on a mixed table, from that of a noisy one to that of a clean one.
_TABLE_PRIORS = (50, 12, 3, 0.75)
_TABLE_PRIOR = 10.0  # their middle, where no rows are held out to choose
_TABLE_DROPOUT = 0.2  # less than for arrays, as the chosen penalty does part of its work
_TABLE_EFFORT = 4000, 50  # for each penalty, which starts from the last one's weights


def _label_decay(labels: float, given: SupervisedParameters, pixels: bool, mixed: bool) -> float:
    """A fixed prior counts for less with each label. Pixels rely more on dropout."""
    prior, most = (0.3, 2e-4) if pixels else (_TABLE_PRIOR if mixed else 2.0, 0.02)
    return 0.0 if given.scale is None else min(most, prior / labels)


def _label_dropout(rules: Rules, rows: int, pixels: bool, classifies: bool) -> tuple[float, float]:
    first, rest = (0.15, 0.2) if pixels and rows >= _MANY_IMAGES else (0.2 * pixels, 0.3)
    # A picture keeps its class when it loses pixels, but not its measurements.
    first *= classifies and not rules.facts.windows
    if rules.facts.fields:
        rest = _TABLE_DROPOUT
    # A stream's rows are new, and after a fit a few units may carry the whole linear model.
    rest *= not rules.facts.stream or (pixels and classifies)
    # A narrow layer has no units to spare.
    rest *= min(1.0, min(rules.widths[1:]) / 128)
    return float(rules.choose("input_dropout", first)), float(rules.choose("dropout", rest))


def _shift(rules: Rules, classifies: bool) -> int:
    """A picture keeps its class when it moves a little, but not its measurements."""
    height, length, _ = rules.facts.windows[0].fine if rules.facts.windows else (1, 1, 1)
    shift = int(rules.choose("max_shift", classifies * (min(height, length) // _SIDE_PER_SHIFT)))
    if shift and height == 1:
        raise ValueError(f"max_shift={shift} needs Conv2D layers.")
    return shift


def units_for_linear(outputs: int, head: Head) -> int:
    """In each layer of a blend. One class's logit can be taken as zero."""
    return 2 * (outputs - head.exclusive)


def for_supervised(
    given: SupervisedParameters,
    facts: Facts,
    outputs: int,
    head: Head,
    inherited: Inherited | None = None,
) -> Recipe:
    rules = Rules(given, facts, inherited)
    choose, rows, classifies = rules.choose, facts.rows, head.classifies
    if facts.survey and facts.fields:
        space = rules.table_space(facts.survey)
    elif facts.survey:
        space = choose_space(facts.survey, choose.scale(facts.survey))
        # That a cell is missing often says something.
        if not (inherited or space.pixels or facts.windows) and facts.survey.stats.gaps.any():
            rules.use(flagging(facts.survey.stats.gaps))
    else:
        assert inherited is not None
        choose.inherited_scale(space := inherited.space)
    pixels = space.pixels or bool(facts.windows)
    decay, *others = (decays := rules.decays(_TABLE_PRIORS)) or [
        _label_decay(rows, given, pixels, bool(facts.fields))
    ]
    if facts.stream:
        decay = inherited.chosen.get("weight_decay", 0.0) if inherited else 0.0

    # No blend if the user has chosen how to train, or a linear model has no room or no chance.
    shaped = given.weight_elimination or given.input_noise or inherited or facts.stream
    free = given.scale and all(map(choose.free, ("epochs", "weight_decay", "input_dropout")))
    room = 0 < 4 * units_for_linear(outputs, head) <= min(rules.widths[1:])
    rivalled = bool(free and room and not shaped and not (pixels and classifies))
    rivalled &= can_spare_judges(rows) and not facts.windows

    noise = "gaussian" if given.input_noise else None
    level = NoiseLevel(given.input_noise, "scaled")
    shift = _shift(rules, classifies)
    effort = _TABLE_EFFORT if facts.fields else (10_000, 100)

    def on(rows: int, decay: float, dropout: tuple[float, float], counted: int = 0) -> Stage:
        epochs = rules.epochs("epochs", rules.epochs_on(counted or rows, *effort), 1)
        objective = Objective(head.loss, True, facts.gaps, noise, dropout, shift=shift)
        return rules.stage(rows, epochs, outputs, objective, level, decay)

    held_out = rules.held_out(rivalled or bool(decays))
    kept = rows - held_out
    main = on(kept, decay, _label_dropout(rules, kept, pixels, classifies))
    dropout = _label_dropout(rules, rows, pixels, classifies)
    self_training = None
    if head.exclusive and facts.unlabelled > rows and main.schedule.epochs:
        both = rows + facts.unlabelled
        # Guessed labels are mostly right for pictures, and worth less in a table.
        lighter = _label_decay(
            both if pixels else (both * rows) ** 0.5, given, pixels, bool(facts.fields)
        )
        # The lesson is agreement between a damaged row and the whole one, so damage it more.
        damage = float(choose("input_dropout", 0.35 if pixels else 0.1))
        self_training = on(facts.all_rows, lighter, (damage, dropout[1]), both)
    # For a mixed table or convolutions, pretraining repays only on rows that have no label.
    if inherited or ((facts.fields or facts.windows) and facts.all_rows <= rows):
        epochs = int(choose("pretrain_epochs", 0)) * (not inherited)
    else:
        epochs = rules.pretraining_epochs(facts.all_rows)
    stages = rules.pretraining(facts.all_rows, epochs, Objective(gaps=facts.gaps), space, decay)
    return rules.recipe(
        activations=[*rules.activations, head.activation],
        space=space,
        from_pca=choose("init", "random") == "pca" and not inherited,
        pretraining=stages,
        main=main,
        finish=rules.finish(on(rows, decay, dropout)) if held_out else None,
        held_out=held_out,
        rivalled=rivalled,
        decays=tuple(others),
        self_training=self_training,
    )
