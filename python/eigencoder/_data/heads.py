"""How a supervised network ends, for each kind of target."""

from typing import NamedTuple


class Head(NamedTuple):
    activation: str  # of the last layer
    loss: str
    classifies: bool

    @property
    def exclusive(self) -> bool:
        """Whether the outputs are the shares of one whole."""
        return self.activation == "softmax"


CLASSES = Head("softmax", "class_entropy", True)
INDICATORS = Head("sigmoid", "cross_entropy", True)
NUMBERS = Head("identity", "squared_error", False)
COUNTS = Head("rate", "poisson_deviance", False)
