"""What each "auto" of a network means. A fit asks once, and then only follows the recipe."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .._backends.spec import Affine, Settings
from .._data.pictures import looks_like_ink
from .._data.scaling import Space, choose_space
from .._data.survey import Survey
from .._parameters import CommonParameters, is_sequence, per_item
from .._training.judging import can_spare_judges, held_out_rows
from .._training.loop import Schedule
from .._training.progress import Bars, is_watched
from .dense import Objective, Stack
from .parameters import AutoencoderParameters, NetworkParameters, SupervisedParameters
from .stages import NoiseLevel, Stage

# The loss sums over the pixels, so the penalty that balances it grows with them.
_DECAY_PER_PIXEL = 5e-7
_MANY_IMAGES = 20_000  # from here on, heavy dropout leaves a network short of its best fit
_FINISH_RATE = 0.7  # beside that of the main run
_SILENT_SECONDS = 2


class Facts(NamedTuple):
    """What the choices depend on, beside the parameters."""

    survey: Survey | None  # None if the scaling is inherited
    rows: int  # to train the whole network on
    seed: int
    on_device: bool
    stream: bool = False  # one pass of partial_fit
    validated: bool = False  # the user's rows judge the fit
    has_targets: bool = False
    all_rows: int = 0  # with those that have no label
    unlabelled: int = 0  # that self-training may use


class Inherited(NamedTuple):
    """What a stream's earlier batches, or an encoder, have settled."""

    hidden: Stack  # up to the code
    output_activation: str
    single: bool
    space: Space
    chosen: Mapping[str, Any]


class Recipe(NamedTuple):
    chosen: dict[str, Any]  # the value of each parameter that was "auto"
    widths: list[int]  # from the input to the last hidden layer of the encoder
    activations: list[str]  # of all layers
    space: Space
    from_pca: bool
    pretraining: list[Stage]  # one per hidden layer, or none
    main: Stage
    bars: Bars
    rivalled: bool = False  # a linear model takes part, and rows that were held out decide
    finish: Stage | None = None  # which then takes in those rows
    self_training: Stage | None = None


class Choices:
    """Hands out the user's value of a parameter, or notes the one that stands for "auto"."""

    def __init__(self, parameters: CommonParameters, on_device: bool) -> None:
        self._parameters = parameters
        self.made: dict[str, Any] = {}
        self("backend", "cupy" if on_device else "cpp")
        self.bars = Bars(
            bool(self("verbose", is_watched())), _SILENT_SECONDS * self.free("verbose")
        )

    def free(self, name: str) -> bool:
        return type(value := getattr(self._parameters, name)) is str and value == "auto"

    def __call__(self, name: str, automatic: Any) -> Any:
        """Where stages differ, the first one that asks is noted."""
        if not self.free(name):
            return getattr(self._parameters, name)
        self.made.setdefault(name, automatic)
        return automatic

    def scale(self, survey: Survey) -> str | None:
        return self("scale", "global" if survey.pixels else "feature")


def default_noise_level(noise: str | None, pixels: bool) -> NoiseLevel:
    for_pixels, for_tables = {
        None: (0.0, 0.0),
        "gaussian": (1.0, 0.3),
        "masking": (0.4, 0.15),
        "salt_and_pepper": (0.2, 0.05),
    }[noise]
    return NoiseLevel(for_pixels if pixels else for_tables, "spread")


def penalty_settings(
    given: NetworkParameters, single: bool, batch_size: int, chosen: Mapping[str, Any]
) -> Settings:
    """For the gradient of a fitted network, whose fit has ``chosen`` an automatic decay."""
    decay = chosen.get("weight_decay", 0.0) if given.weight_decay == "auto" else given.weight_decay
    return Settings(
        single,
        batch_size,
        weight_decay=float(decay),
        weight_elimination=float(given.weight_elimination),
        bfloat16=given.precision == "bfloat16",
    )


def _epochs_for(rows: int, effort: int, most: int) -> int:
    return int(min(max(effort / rows**0.5, 1), most))


def _hidden_sizes(parameters: NetworkParameters) -> list[int]:
    sizes: Any = parameters.hidden_layer_sizes
    return [*map(int, sizes if is_sequence(sizes) else [sizes])]


class _Rules:
    """Those that all networks share."""

    def __init__(self, given: NetworkParameters, facts: Facts, inherited: Inherited | None) -> None:
        self.given, self.facts = given, facts
        self.choose = Choices(given, facts.on_device)
        if inherited:
            self.widths, self.single = inherited.hidden.widths(), inherited.single
            self.activations = [layer.activation for layer in inherited.hidden.layers]
        else:
            assert facts.survey is not None
            self.widths = [len(facts.survey.stats.mean), *_hidden_sizes(given)]
            self.single = given.precision != "float64"
            depth = len(self.widths) - 1
            self.activations = per_item("activation", given.activation, depth, "hidden layers")
        self.widest = max(self.widths)  # which sets Adam's rate

    def epochs(self, name: str, automatic: int, in_stream: int) -> int:
        return int(self.choose(name, in_stream if self.facts.stream else automatic))

    def pretraining_epochs(self, rows: int) -> int:
        return self.epochs("pretrain_epochs", _epochs_for(rows, 2500, 60), 0)

    def noise_level(self, noise: str | None, space: Space) -> NoiseLevel:
        if not self.choose.free("noise_level"):
            return NoiseLevel(self.given.noise_level, "data")
        level = default_noise_level(noise, space.pixels)
        shown = level.value
        if noise == "gaussian":
            factor = 1 if space.scaling.factor is None else space.scaling.factor
            levels = (level.table(noise, space)[0] / factor).tolist()
            shown = levels[0] if len(set(levels)) == 1 else tuple(levels)
        self.choose("noise_level", shown)
        return level

    def stage(
        self,
        rows: int,
        epochs: int,
        outputs: int,
        objective: Objective,
        level: NoiseLevel,
        decay: float,
        trim_fraction: float = 0.0,
    ) -> Stage:
        given, choose, stream = self.given, self.choose, self.facts.stream
        cosine = given.schedule == "cosine" and not stream
        if given.optimizer == "sgd":
            # The loss sums over the outputs, so its curvature grows with them.
            rate = 0.3 * (1 - given.momentum) / max(10, outputs, max(self.widths) / 10)
        else:
            rate = min(3e-3, 1.0 / self.widest) * (1 if cosine else 0.5)
        batch = choose("batch_size", min(rows, 32 if rows < 3000 else 64 if rows < 20000 else 128))
        settings = Settings(
            self.single,
            min(int(batch), rows),
            given.optimizer,
            float(given.momentum),
            float(choose("weight_decay", decay)),
            float(given.weight_elimination),
            trim_fraction,
            self.facts.seed,
            given.precision == "bfloat16",
        )
        schedule = Schedule(1 if stream else epochs, float(choose("learning_rate", rate)), cosine)
        return Stage(objective, level, settings, schedule)

    def finish(self, stage: Stage) -> Stage:
        rate = _FINISH_RATE * stage.schedule.rate
        return stage._replace(schedule=stage.schedule._replace(rate=rate))

    def pretraining(
        self, rows: int, epochs: int, first: Objective, space: Space, decay: float
    ) -> list[Stage]:
        noise, depth = self.given.noise, len(self.widths) - 1
        level = self.noise_level(noise, space)
        hidden = self.choose("hidden_noise_level", default_noise_level(noise, space.pixels).value)
        if not epochs or self.facts.stream:
            return []
        # A level for every layer is accepted too; the first layer's is noise_level.
        hidden = hidden[1:] if is_sequence(hidden) and len(hidden) == depth else hidden
        levels = per_item("hidden_noise_level", hidden, depth - 1, "deeper layers")
        stages = []
        for i, own in enumerate([level, *(NoiseLevel(value, "spread") for value in levels)]):
            loss = "squared_error" if i else first.loss
            objective = first._replace(loss=loss, noise=noise, frozen_layers=i)
            stage = self.stage(rows, epochs, self.widths[i], objective, own, decay)
            stages.append(
                stage._replace(settings=stage.settings._replace(seed=self.facts.seed + i + 1))
            )
        return stages

    def kept_rows(self, rivalled: bool) -> int:
        rows = self.facts.rows
        return rows - held_out_rows(rows) if rivalled and not self.facts.validated else rows

    def chosen(self, inherited: Inherited | None) -> dict[str, Any]:
        """A stream's later batch leaves standing what only its start had to choose."""
        if not (inherited and self.facts.stream):
            return self.choose.made
        start = "init", "pretrain_epochs", "hidden_noise_level"
        earlier = {name: inherited.chosen[name] for name in start if name in inherited.chosen}
        return self.choose.made | {k: v for k, v in earlier.items() if k in self.choose.made}


def _inherited_scale(choose: Choices, space: Space) -> Space:
    choose(
        "scale", None if space.scaling.shift is None else "global" if space.pixels else "feature"
    )
    return space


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
    unscaled = survey.stats.in_unit_range or (given.loss == "cross_entropy" and not survey.pixels)
    scale = choose("scale", None) if bounded and unscaled else choose.scale(survey)
    return choose_space(survey, scale, bounded, clamped=given.scale is not None)


def for_autoencoder(
    given: AutoencoderParameters, facts: Facts, inherited: Inherited | None = None
) -> Recipe:
    rules = _Rules(given, facts, inherited)
    choose, widths, encoder, rows = rules.choose, rules.widths, rules.activations, facts.rows
    linear_code = len(encoder) > 1 and not is_sequence(given.activation) and not inherited
    encoder[-1] = choose("code_activation", "identity" if linear_code else encoder[-1])
    if inherited:
        choose("output_activation", output := inherited.output_activation)
        space = inherited.space
    else:
        assert facts.survey is not None
        output = _output_activation(given, facts.survey, choose)
    if facts.survey:
        space = _reconstruction_space(given, facts.survey, output, choose)
    _inherited_scale(choose, space)

    noise, gaps, decay = given.noise, given.missing == "ignore", 0.0
    if noise is not None and given.scale is not None and output == "sigmoid" and space.pixels:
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
        epochs = rules.epochs("epochs", _epochs_for(rows, 6000, 200), 1)
        return rules.stage(
            rows, epochs, widths[0], objective, level, decay, float(given.trim_fraction)
        )

    main = on(rules.kept_rows(rivalled))
    stages = rules.pretraining(rows, pretraining, Objective(given.loss, gaps=gaps), space, decay)
    activations = [*encoder, *encoder[-2::-1], output]
    finish = rules.finish(on(rows)) if rivalled else None
    return Recipe(
        rules.chosen(inherited),
        widths,
        activations,
        space,
        from_pca,
        stages,
        main,
        choose.bars,
        rivalled,
        finish,
    )


def clean_scaling(given: AutoencoderParameters, survey: Survey, output: str) -> Affine:
    """For the clean twins of noisy rows, which have limits of their own."""
    return _reconstruction_space(given, survey, output, Choices(given, False)).scaling


def _label_decay(labels: float, given: SupervisedParameters, pixels: bool) -> float:
    """A fixed prior counts for less with each label. Pixels rely more on dropout."""
    prior, most = (0.3, 2e-4) if pixels else (2.0, 0.02)
    return 0.0 if given.scale is None else min(most, prior / labels)


def _label_dropout(rules: _Rules, rows: int, pixels: bool, classifies: bool) -> tuple[float, float]:
    first, rest = (0.15, 0.2) if pixels and rows >= _MANY_IMAGES else (0.2 * pixels, 0.3)
    # A picture keeps its class when it loses pixels, but not its measurements.
    first *= classifies
    # A stream's rows are new, and after a fit a few units may carry the whole linear model.
    rest *= not rules.facts.stream or (pixels and classifies)
    # A narrow layer has no units to spare.
    rest *= min(1.0, min(rules.widths[1:]) / 128)
    return float(rules.choose("input_dropout", first)), float(rules.choose("dropout", rest))


def units_for_linear(outputs: int, classifies: bool) -> int:
    """In each layer of a blend. One class's logit can be taken as zero."""
    return 2 * (outputs - classifies)


def for_supervised(
    given: SupervisedParameters,
    facts: Facts,
    outputs: int,
    classifies: bool,
    inherited: Inherited | None = None,
) -> Recipe:
    rules = _Rules(given, facts, inherited)
    choose, rows = rules.choose, facts.rows
    if facts.survey:
        space = choose_space(facts.survey, choose.scale(facts.survey))
    else:
        assert inherited is not None
        space = _inherited_scale(choose, inherited.space)
    pixels = space.pixels
    decay = _label_decay(rows, given, pixels)
    if facts.stream:
        decay = inherited.chosen.get("weight_decay", 0.0) if inherited else 0.0

    # No blend if the user has chosen how to train, or a linear model has no room or no chance.
    shaped = given.weight_elimination or given.input_noise or inherited or facts.stream
    free = given.scale and all(map(choose.free, ("epochs", "weight_decay", "input_dropout")))
    room = 0 < 4 * units_for_linear(outputs, classifies) <= min(rules.widths[1:])
    rivalled = bool(free and room and not shaped and not (pixels and classifies))
    rivalled &= can_spare_judges(rows)

    loss = "class_entropy" if classifies else "squared_error"
    level = NoiseLevel(given.input_noise, "scaled")

    def on(rows: int, decay: float, dropout: tuple[float, float], counted: int = 0) -> Stage:
        epochs = rules.epochs("epochs", _epochs_for(counted or rows, 10_000, 100), 1)
        objective = Objective(loss, True, False, "gaussian" if given.input_noise else None, dropout)
        return rules.stage(rows, epochs, outputs, objective, level, decay)

    kept = rules.kept_rows(rivalled)
    main = on(kept, decay, _label_dropout(rules, kept, pixels, classifies))
    dropout = _label_dropout(rules, rows, pixels, classifies)
    self_training = None
    if facts.unlabelled > rows and main.schedule.epochs:
        both = rows + facts.unlabelled
        # Guessed labels are mostly right for pictures, and worth less in a table.
        lighter = _label_decay(both if pixels else (both * rows) ** 0.5, given, pixels)
        # The lesson is agreement between a damaged row and the whole one, so damage it more.
        damage = float(choose("input_dropout", 0.35 if pixels else 0.1))
        self_training = on(facts.all_rows, lighter, (damage, dropout[1]), both)
    if inherited:
        choose("pretrain_epochs", 0)
    epochs = 0 if inherited else rules.pretraining_epochs(facts.all_rows)
    stages = rules.pretraining(facts.all_rows, epochs, Objective(), space, decay)
    from_pca = choose("init", "random") == "pca" and not inherited
    activations = [*rules.activations, "softmax" if classifies else "identity"]
    finish = rules.finish(on(rows, decay, dropout)) if rivalled else None
    return Recipe(
        rules.chosen(inherited),
        rules.widths,
        activations,
        space,
        from_pca,
        stages,
        main,
        choose.bars,
        rivalled,
        finish,
        self_training,
    )
