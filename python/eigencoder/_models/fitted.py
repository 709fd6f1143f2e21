"""All that the fit of a network or a detector leaves behind. Model files hold exactly this."""

from typing import Any, NamedTuple

from .._backends.spec import Affine
from .._data.classes import Classes
from .._data.possible import Possible
from .._data.scaling import Space
from .._data.schema import Schema
from .._data.survey import Survey
from .._data.targets import Numbers
from .._training.dataset import TrainingState
from .._types import Array
from .stack import Stack


class History(NamedTuple):
    """The losses of each epoch."""

    training: list[float]
    validation: list[float]
    pretraining: list[list[float]]  # per layer


class FittedNetwork(NamedTuple):
    stack: Stack
    depth: int  # of the encoder
    single: bool
    seed: int
    space: Space
    survey: Survey | None  # None: the scaling does not follow a stream
    targets: Classes | Numbers | None
    chosen: dict[str, Any]
    history: History
    progress: TrainingState  # of partial_fit
    schema: Schema | None = None  # None: all columns are numbers
    possible: Possible | None = None  # for an autoencoder's fills
    row_shape: tuple[int, ...] | None = None  # None: the rows were flat

    @property
    def met_gaps(self) -> bool:
        return self.chosen.get("missing") == "ignore"

    def extended(self, X: Any) -> FittedNetwork:
        """With the levels that are new in a stream's batch."""
        if self.schema is None or self.stack.layout is None:
            return self
        schema = self.schema.extended(X)
        stack = self.stack._replace(layout=self.stack.layout.with_levels_of(schema.fields))
        return self._replace(schema=schema, stack=stack)

    def scalings(self) -> tuple[Affine, Affine]:
        """Of the inputs and of the outputs."""
        return self.space.scaling, (self.targets or self.space).scaling


class Memory(NamedTuple):
    """For a detector whose centres are typical rows."""

    neighbours: int
    spread: Array  # of a row's difference from its neighbours' mean
    factor: Array  # F, where those differences over their spread have the precision I - F @ F.T
    distance_weights: Array
    discounts: Array  # of the errors near each centre: less than one where rows lie far apart


class Reference(NamedTuple):
    """What a detector compares a row with."""

    scaling: Affine
    centres: Array
    groups: Array  # of each centre: the estimator that corrects it, unless there is a memory
    weights: Array  # of the corrected errors
    memory: Memory | None = None
    slots: Array | None = None  # as Expand reads them; None: each column is one


class FittedDetector(NamedTuple):
    reference: Reference
    estimators: list[Any]  # one per group
    gap_costs: Array  # as ChargeGaps reads them
    calibration: Array  # ascending scores of normal rows
    offset: float
    chosen: dict[str, Any]
    schema: Schema | None = None
