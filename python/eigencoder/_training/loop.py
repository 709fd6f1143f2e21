"""The loop over epochs: schedule, curves, early stopping and the watch for divergence."""

import math
from typing import NamedTuple

import numpy as np

from .._backends.spec import Settings
from .._data.inputs import all_finite
from .._graph.graph import Network
from .._graph.ops import Noise
from .._types import Array
from .dataset import Rates, Session, Source
from .progress import Bars

_WARM_UP_SHARE = 0.05
_PROBE_ROWS, _PROBE_WORK = 32, 2**23


class Schedule(NamedTuple):
    epochs: int
    rate: float
    cosine: bool
    patience: int | None = None  # None: no early stopping
    stride: int = 1  # epochs from one validation to the next

    def rates(self, steps_per_epoch: int) -> Rates:
        total = self.epochs * steps_per_epoch
        warm_up = max(1, round(_WARM_UP_SHARE * total))

        def rates(first: int, count: int) -> Array:
            if not self.cosine:
                return np.full(count, float(self.rate))
            steps = np.arange(first, first + count)
            ramp = np.minimum((steps + 1) / warm_up, 1)
            return ramp * (np.cos(steps * (np.pi / total)) + 1) * (self.rate / 2)

        return rates


class Outcome(NamedTuple):
    network: Network
    losses: list[float]
    validation_losses: list[float]


def penalty(network: Network, settings: Settings) -> float:
    if not (settings.weight_decay or settings.weight_elimination):
        return 0.0
    total = 0.0
    with np.errstate(all="ignore"):
        for place in network.graph.penalised:
            squares = np.square(network.tensors[place])
            total += settings.weight_decay * float(squares.sum(dtype=np.float64))
            if settings.weight_elimination:
                total += settings.weight_elimination * float((squares / (1 + squares)).sum())
    return total


def _largest_weight(network: Network) -> float:
    weights = [network.tensors[place] for place in network.graph.penalised]
    return float(np.abs([(tensor.min(), tensor.max()) for tensor in weights]).max())


class DivergenceWatch:
    """Adam's steps are bounded, so a run can be ruined with every number still finite.

    The start can only raise a limit, so it is measured only once the lowest limit is passed.
    """

    def __init__(self, data: Source, session: Session, rate: float) -> None:
        self._start, self._single, self._rate = session.start, session.settings.single, rate
        probe = data.sample(min(_PROBE_ROWS, 1 + _PROBE_WORK // self._start.work()), None)
        self._outputs = (probe.examples.targets or probe.examples.inputs).cols
        self._probe = None if self._start.graph.frozen else probe
        self._first_epoch: float | None = None

    def _probe_loss(self, network: Network) -> float:
        return self._probe.mean_loss(network.without(Noise), self._single) if self._probe else 0.0

    def _require(self, healthy: bool, symptom: str) -> None:
        if not healthy:
            raise ValueError(
                f"Training diverged: {symptom}. Lower learning_rate (now {self._rate:g}), or let "
                "the data be scaled."
            )

    def check_epoch(self, loss: float) -> None:
        self._first_epoch = loss if self._first_epoch is None else self._first_epoch
        limit = 1e4 * (self._first_epoch + self._outputs)
        self._require(math.isfinite(loss) and loss <= limit, f"the loss reached {loss:.3g}")

    def check_network(self, network: Network) -> None:
        largest, graph = _largest_weight(network), network.graph
        others = (network.tensors[place] for place in graph.trained if place not in graph.penalised)
        bounded = largest < 1e4 or largest < 1e4 * _largest_weight(self._start)
        self._require(bounded and all(map(all_finite, others)), f"a weight reached {largest:.3g}")
        loss = self._probe_loss(network)
        if not loss <= 1e3 * self._outputs:
            first = self._probe_loss(self._start)
            limit = 1e3 * (first + self._outputs)
            self._require(loss <= limit, f"the loss grew from {first:.3g} to {loss:.3g}")


def train(
    data: Source,
    session: Session,
    schedule: Schedule,
    validation: Source | None,
    label: str,
    bars: Bars,
) -> Outcome:
    network, settings = session.start, session.settings
    watch = DivergenceWatch(data, session, schedule.rate)
    rates = schedule.rates(session.steps_per_epoch)
    penalised = settings.weight_decay or settings.weight_elimination
    losses: list[float] = []
    held_out: list[float] = []
    best, best_epoch, current = None, 0, False
    with bars.show(label, schedule.epochs * session.rows) as advance:
        for epoch in range(schedule.epochs):
            loss = session.run_epoch(rates, advance)
            watch.check_epoch(loss)
            due = (schedule.epochs - 1 - epoch) % schedule.stride == 0
            if current := bool(penalised or (validation and due)):
                network = session.network()
            losses.append(loss + penalty(network, settings))
            if validation is None or not due:
                continue
            watch.check_network(network)
            held_out.append(validation.mean_loss(network, settings.single))
            if best is None or held_out[-1] < min(held_out[:-1]):
                best, best_epoch = network, epoch
            if schedule.patience is not None and epoch - best_epoch >= schedule.patience:
                break
    if best is None or schedule.patience is None:
        best = network if current else session.network()
        watch.check_network(best)
    return Outcome(best, losses, held_out)
