"""The loop over epochs: schedule, curves, early stopping and the watch for divergence."""

from typing import NamedTuple

import numpy as np

from .._backends.spec import Settings
from .._graph.graph import Network
from .._graph.ops import Noise
from .._types import Array
from .dataset import Rates, Session, Source
from .progress import Bars

_WARM_UP_SHARE = 0.05
_PROBE_ROWS = 32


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
    weights = (network.tensors[place] for place in network.graph.penalised)
    return float(np.max([np.abs(tensor).max() for tensor in weights]))


class DivergenceWatch:
    """Adam's steps are bounded, so a run can be ruined with every number still finite."""

    def __init__(self, data: Source, session: Session, rate: float) -> None:
        network, self._single, self._rate = session.start, session.settings.single, rate
        probe = data.sample(_PROBE_ROWS, session.settings.seed)
        self._outputs = (probe.examples.targets or probe.examples.inputs).cols
        self._probe = None if network.graph.frozen else probe
        self._first_probe = self._probe_loss(network)
        self._first_epoch: float | None = None
        self._largest_weight = 1e4 * max(1, _largest_weight(network))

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
        self._require(bool(np.isfinite(loss)) and loss <= limit, f"the loss reached {loss:.3g}")

    def check_network(self, network: Network) -> None:
        largest, graph = _largest_weight(network), network.graph
        others = (network.tensors[place] for place in graph.trained if place not in graph.penalised)
        finite = all(np.isfinite(tensor).all() for tensor in others)
        self._require(finite and largest < self._largest_weight, f"a weight reached {largest:.3g}")
        loss = self._probe_loss(network)
        limit = 1e3 * (self._first_probe + self._outputs)
        self._require(loss <= limit, f"the loss grew from {self._first_probe:.3g} to {loss:.3g}")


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
    best, best_epoch = None, 0
    with bars.show(label, schedule.epochs * session.rows) as advance:
        for epoch in range(schedule.epochs):
            loss = session.run_epoch(rates, advance)
            watch.check_epoch(loss)
            due = (schedule.epochs - 1 - epoch) % schedule.stride == 0
            if penalised or (validation and due):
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
        best = session.network()
        watch.check_network(best)
    return Outcome(best, losses, held_out)
