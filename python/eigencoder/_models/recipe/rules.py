"""The rules that all networks share."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from ..._backends import has_bfloat16
from ..._backends.spec import Settings
from ..._data.scaling import Space, choose_space
from ..._data.survey import Survey
from ..._parameters import as_list, is_sequence, per_item
from ..._training.dataset import scaled_values
from ..._training.judging import can_spare_judges, held_out_rows
from ..._training.loop import Schedule
from ..._training.progress import Bars
from ..graphs import Objective
from ..layout import Layout, lay_out
from ..parameters import NetworkParameters
from ..stages import NoiseLevel, Stage
from .choices import Choices, Facts, Inherited, Recipe

_FINISH_RATE = 0.7  # beside that of the main run
# More ramps for a number gain nothing, and the sum bounds the first layer of a wide table.
_MOST_RAMPS, _RAMPS_IN_ALL = 32, 1024
_WIDTH_OF_PICTURES = 500  # a convolution takes the rate of a dense layer this wide
_EFFORT_ON_PICTURES = 0.28
_FEWEST_ROWS_FOR_PRIOR = 500  # a stronger penalty than theirs would switch a table's units off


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


def epochs_for(rows: int, effort: float, most: int) -> int:
    return int(min(max(effort / rows**0.5, 1), most))


class Rules:
    def __init__(self, given: NetworkParameters, facts: Facts, inherited: Inherited | None) -> None:
        self.given, self.facts, self._inherited = given, facts, inherited
        self.choose = Choices(given, facts.on_device)
        if inherited:
            self.widths, self.single = inherited.hidden.widths(), inherited.single
            self.activations = [layer.activation for layer in inherited.hidden.layers]
        else:
            assert facts.survey is not None
            dense = map(int, as_list(given.hidden_layer_sizes)[len(facts.windows) :])
            pictures = (math.prod(window.output) for window in facts.windows)
            self.widths = [len(facts.survey.stats.mean), *pictures, *dense]
            self.single = given.precision != "float64"
            depth = len(self.widths) - 1
            self.activations = per_item("activation", given.activation, depth, "hidden layers")
        self.widest = max(self.widths)  # which sets Adam's rate
        if facts.windows:
            self.widest = max([_WIDTH_OF_PICTURES, *self.widths[len(facts.windows) + 1 :]])
            if given.init == "pca":
                raise ValueError("init='pca' needs dense layers alone.")
        self.layout = inherited.hidden.layout if inherited else None
        self.choose("missing", "ignore" if facts.gaps else "error")

    def table_space(self, survey: Survey, histograms: bool = False) -> Space:
        """For a table with levels or dates, whose layout it also settles."""
        fields = self.facts.fields
        assert fields is not None
        space = choose_space(survey, self.choose("scale", "feature")).with_codes(fields)
        if self.layout is None:
            sample = scaled_values(self.facts.sample().scaled(space.scaling).examples.inputs)
            each = math.ceil(
                _RAMPS_IN_ALL / max(sum(field.kind != "levels" for field in fields), 1)
            )
            ramps = min(each, _MOST_RAMPS)
            self.use(lay_out(fields, space, sample, ramps, histograms, self.single))
        return space

    def use(self, layout: Layout) -> None:
        self.layout, self.widths[0] = layout, layout.inputs

    def table_decay(self, prior: float) -> float:
        """A fixed prior counts for less with each row."""
        return prior / max(self.facts.rows, _FEWEST_ROWS_FOR_PRIOR)

    def decays(self, priors: Sequence[float]) -> tuple[float, ...]:
        """None, unless held-out rows may choose a table's penalty."""
        free = all(map(self.choose.free, ("epochs", "weight_decay"))) and not self.facts.stream
        if not (self.facts.fields and free and can_spare_judges(self.facts.rows)):
            return ()
        return tuple(map(self.table_decay, priors))

    def epochs(self, name: str, automatic: int, in_stream: int) -> int:
        return int(self.choose(name, in_stream if self.facts.stream else automatic))

    def epochs_on(self, rows: int, effort: int, most: int) -> int:
        """A convolution learns from every pixel, and so needs fewer."""
        return epochs_for(
            rows, _EFFORT_ON_PICTURES * effort if self.facts.windows else effort, most
        )

    def pretraining_epochs(self, rows: int) -> int:
        return self.epochs("pretrain_epochs", self.epochs_on(rows, 2500, 60), 0)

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

    def _precision(self, batch: int, rows_in_all: int) -> str:
        """bfloat16 halves the products' time, and rounds the weights at the start and each step."""
        dense = self.widths[len(self.facts.windows) :]
        weights = sum(map(operator.mul, dense, dense[1:], strict=False))
        repays = batch >= 16 and rows_in_all >= 16 * batch and batch * weights >= 500_000
        repays = repays and has_bfloat16(self.given.backend, self.facts.on_device)
        narrow = "bfloat16" if repays else "float32"
        return str(self.choose("precision", narrow if self.single else "float64"))

    def stage(
        self,
        rows: int,
        epochs: int,
        outputs: int,
        objective: Objective,
        level: NoiseLevel,
        decay: float,
        trim_fraction: float = 0.0,
        batch_factor: int = 1,
    ) -> Stage:
        given, choose, stream = self.given, self.choose, self.facts.stream
        cosine = given.schedule == "cosine" and not stream
        optimizer = str(choose("optimizer", "muon" if self.facts.windows else "adam"))
        if optimizer == "sgd":
            # The loss sums over the outputs, so its curvature grows with them.
            rate = 0.3 * (1 - given.momentum) / max(10, outputs, max(self.widths) / 10)
        else:
            rate = min(3e-3, 1.0 / self.widest) * (1 if cosine else 0.5)
        usual = 32 if rows < 3000 else 64 if rows < 20000 else 128
        batch = choose("batch_size", min(rows, usual * batch_factor))
        settings = Settings(
            self.single,
            min(int(batch), rows),
            optimizer,
            float(given.momentum),
            float(choose("weight_decay", decay)),
            float(given.weight_elimination),
            trim_fraction,
            self.facts.seed,
            self._precision(min(int(batch), rows), rows * (1 if stream else epochs)) == "bfloat16",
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

    def held_out(self, judged: bool) -> int:
        wanted = judged and not self.facts.validated
        return held_out_rows(self.facts.rows, close_call=bool(self.facts.fields)) if wanted else 0

    def recipe(self, **decisions: Any) -> Recipe:
        made, earlier = self.choose.made, self._inherited.chosen if self._inherited else {}
        # A stream's later batch leaves standing what only its start had to choose.
        for name in (
            made.keys() & earlier.keys() & {"init", "pretrain_epochs", "hidden_noise_level"}
        ):
            made[name] = earlier[name]
        bars = Bars() if self.facts.stream else self.choose.bars
        windows = [*self.facts.windows, *[None] * len(self.widths)][: len(self.widths) - 1]
        return Recipe(made, self.widths, windows, layout=self.layout, bars=bars, **decisions)
