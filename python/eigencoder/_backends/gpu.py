"""The seam on CuPy, where it differs from the array backend."""

from .._graph.graph import Network
from .array import ArrayBackend
from .device import Gpu
from .recorded_trainer import RecordedTrainer
from .spec import Examples, OptimizerState, Settings


class GpuBackend(ArrayBackend):
    device: Gpu

    def trainer(
        self, network: Network, examples: Examples, settings: Settings, state: OptimizerState | None
    ) -> RecordedTrainer:
        return RecordedTrainer(self.device, network, examples, settings, state)
