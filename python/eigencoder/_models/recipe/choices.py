"""What a recipe is, what it is made from, and the record of its choices."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..._data.fields import Field
from ..._data.scaling import Space
from ..._data.survey import Survey
from ..._parameters import CommonParameters
from ..._training.dataset import Dataset
from ..._training.progress import Bars, is_watched
from ..layout import Layout
from ..stack import Stack
from ..stages import Stage
from ..windows import Window

_SILENT_SECONDS = 2


class Facts(NamedTuple):
    """What the choices depend on, beside the parameters."""

    survey: Survey | None  # None if the scaling is inherited
    rows: int  # to train the whole network on
    seed: int
    on_device: bool
    gaps: bool  # are accepted
    fields: Sequence[Field] | None  # None if all columns are numbers
    sample: Callable[[], Dataset]  # of the rows, not scaled
    windows: Sequence[Window]  # of the convolutional layers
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
    windows: list[Window | None]  # of those hidden layers
    activations: list[str]  # of all layers
    space: Space
    layout: Layout | None
    from_pca: bool
    pretraining: list[Stage]  # one per hidden layer, or none
    main: Stage
    bars: Bars
    finish: Stage | None  # takes in the rows that were held out
    held_out: int  # rows that judge, unless the user gives some
    rivalled: bool  # a linear model takes part
    decays: tuple[float, ...]  # to try after the main run's, in turn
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

    def inherited_scale(self, space: Space) -> None:
        unscaled = space.scaling.shift is None
        self("scale", None if unscaled else "global" if space.pixels else "feature")
