"""The rules of the autoencoders."""

from ..._backends.spec import Affine
from ..._data.pictures import looks_like_ink
from ..._data.scaling import Space, choose_space
from ..._data.survey import Survey
from ..._layers import Conv2D
from ..._parameters import as_list, is_sequence
from ..._training.judging import can_spare_judges
from ..graphs import FIELDS, Objective
from ..parameters import AutoencoderParameters
from ..stages import NoiseLevel, Stage
from .choices import Choices, Facts, Inherited, Recipe
from .rules import Rules, epochs_for

# The loss sums over the pixels, so the penalty that balances it grows with them.
_DECAY_PER_PIXEL = 5e-7
# A mixed table with gaps is learned by hiding cells and guessing them.
_HIDDEN_CELLS = 0.3
_SHOWN_WEIGHT = 0.1  # copying a shown cell is not the task, but it keeps the code informative
_FILLING_PRIOR, _FILLING_DROPOUT = 1.0, 0.15
_ROOMY_CODE = 32  # a narrower one has fewer units to spare for dropout
_FILLING_EFFORT = 2  # times the epochs and the batch, since few cells of a row teach anything


def _output_activation(given: AutoencoderParameters, survey: Survey, choose: Choices) -> str:
    if given.loss == "cross_entropy":
        if (output := choose("output_activation", "sigmoid")) != "sigmoid":
            raise ValueError(
                f"loss='cross_entropy' needs output_activation='sigmoid'; got {output!r}."
            )
        return output
    # At a bound, a sigmoid removes all of a pixel's noise.
    cleans = given.noise is not None and given.scale in ("auto", "global") and survey.pixels
    inky = cleans and looks_like_ink(survey.stats)
    return choose("output_activation", "sigmoid" if inky else "identity")


def _reconstruction_space(
    given: AutoencoderParameters, survey: Survey, output: str, choose: Choices
) -> Space:
    bounded = output == "sigmoid"
    # A table is not made into probabilities unasked: if it holds none, the fit says so.
    pictures = survey.pixels or isinstance(as_list(given.hidden_layer_sizes)[0], Conv2D)
    unscaled = survey.stats.in_unit_range or (given.loss == "cross_entropy" and not pictures)
    scale = choose("scale", None) if bounded and unscaled else choose.scale(survey)
    return choose_space(survey, scale, bounded, clamped=given.scale is not None)


def _for_table(given: AutoencoderParameters, rules: Rules, inherited: Inherited | None) -> Recipe:
    """Each field has its own output and loss."""
    if given.loss != "squared_error" or given.output_activation not in ("auto", "identity"):
        raise ValueError(
            "X has categories or dates, so each column has its own output and loss. Leave loss and "
            "output_activation at their defaults."
        )
    choose, facts, noise = rules.choose, rules.facts, given.noise
    choose("output_activation", "identity")
    fills = facts.gaps and noise in (None, "masking") and not facts.has_targets
    # A stream's rows are new, so it needs no restraint, and its first ones do not show the range.
    settled = fills and not facts.stream
    if facts.survey:
        space = rules.table_space(facts.survey, histograms=settled)
    else:
        assert inherited is not None
        choose.inherited_scale(space := inherited.space)
    if fills and choose.free("noise_level"):
        noise, level = "masking", NoiseLevel(choose("noise_level", _HIDDEN_CELLS), "data")
    else:
        noise, level = noise or ("masking" if fills else None), rules.noise_level(noise, space)
    decay = rules.table_decay(_FILLING_PRIOR) * settled
    decay = inherited.chosen.get("weight_decay", decay) if inherited else decay
    thinned = _FILLING_DROPOUT * settled * min(1.0, min(rules.widths[1:]) / _ROOMY_CODE)
    dropout = float(choose("input_dropout", 0.0)), float(choose("dropout", thinned))
    noise = None if facts.has_targets else noise
    shown = _SHOWN_WEIGHT if fills else 1.0
    objective = Objective(given.loss, facts.has_targets, facts.gaps, noise, dropout, shown=shown)

    rows, effort = facts.rows, _FILLING_EFFORT if settled else 1
    epochs = rules.epochs("epochs", effort * epochs_for(rows, 6000, 200), 1)
    trim = float(given.trim_fraction)
    main = rules.stage(rows, epochs, rules.widths[0], objective, level, decay, trim, effort)
    pretraining = rules.pretraining_epochs(rows)
    return rules.recipe(
        activations=[*rules.activations, *rules.activations[-2::-1], FIELDS],
        space=space,
        from_pca=choose("init", "random") == "pca",
        pretraining=rules.pretraining(rows, pretraining, Objective(), space, decay),
        main=main,
        finish=None,
        held_out=0,
        rivalled=False,
        decays=(),
    )


def for_autoencoder(
    given: AutoencoderParameters, facts: Facts, inherited: Inherited | None = None
) -> Recipe:
    rules = Rules(given, facts, inherited)
    choose, widths, encoder, rows = rules.choose, rules.widths, rules.activations, facts.rows
    linear_code = len(encoder) > 1 and not is_sequence(given.activation) and not inherited
    encoder[-1] = choose("code_activation", "identity" if linear_code else encoder[-1])
    if facts.fields:
        return _for_table(given, rules, inherited)
    if inherited:
        choose("output_activation", output := inherited.output_activation)
        space = inherited.space
    else:
        assert facts.survey is not None
        output = _output_activation(given, facts.survey, choose)
    if facts.survey:
        space = _reconstruction_space(given, facts.survey, output, choose)
    else:
        choose.inherited_scale(space)

    noise, gaps, decay = given.noise, facts.gaps, 0.0
    inky = output == "sigmoid" and space.pixels and not facts.windows
    if noise is not None and given.scale is not None and inky:
        rules.widest, decay = max(1, rules.widest // 4), _DECAY_PER_PIXEL * widths[0]
    decay = inherited.chosen.get("weight_decay", decay) if inherited else decay
    if noise is None and gaps:
        # Only values hidden on purpose teach the network to fill a gap.
        noise, level = "masking", NoiseLevel(0.2, "data")
        choose("noise_level", level.value)
    else:
        level = rules.noise_level(noise, space)

    pretraining = rules.pretraining_epochs(rows)
    # PCA would learn the very outliers that trimming is there to ignore.
    plain = output == "identity" and not (given.trim_fraction or pretraining or facts.stream)
    plain &= not facts.windows
    # A very short run should not pay for PCA.
    long_run = choose.free("epochs") or int(given.epochs) >= 3
    helps = plain and long_run and min(widths[1:]) < min(widths[0], rows)
    from_pca = choose("init", "pca" if helps else "random") == "pca"
    # There is no rival if the user has chosen how to train, or asks for more than the least error.
    penalised = given.weight_elimination or given.weight_decay not in ("auto", 0)
    free = choose.free("epochs") and not penalised and given.init != "random"
    lossy = min(widths[1:]) < widths[0] or noise is not None
    rivalled = plain and free and lossy and can_spare_judges(rows)

    dropout = float(choose("input_dropout", 0.0)), float(choose("dropout", 0.0))
    # Real pairs bring their own noise.
    objective = Objective(
        given.loss, facts.has_targets, gaps, None if facts.has_targets else noise, dropout
    )

    def on(rows: int) -> Stage:
        epochs = rules.epochs("epochs", rules.epochs_on(rows, 6000, 200), 1)
        return rules.stage(
            rows, epochs, widths[0], objective, level, decay, float(given.trim_fraction)
        )

    held_out = rules.held_out(rivalled)
    main = on(rows - held_out)
    stages = rules.pretraining(rows, pretraining, Objective(given.loss, gaps=gaps), space, decay)
    return rules.recipe(
        activations=[*encoder, *encoder[-2::-1], output],
        space=space,
        from_pca=from_pca,
        pretraining=stages,
        main=main,
        finish=rules.finish(on(rows)) if held_out else None,
        held_out=held_out,
        rivalled=rivalled,
        decays=(),
    )


def clean_scaling(given: AutoencoderParameters, survey: Survey, output: str) -> Affine:
    """For the clean twins of noisy rows, which have limits of their own."""
    return _reconstruction_space(given, survey, output, Choices(given, False)).scaling
