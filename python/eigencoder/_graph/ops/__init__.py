"""One file for each op. Importing it makes the op known by its name."""

from .cell_errors import CellErrors as CellErrors
from .charge_gaps import ChargeGaps as ChargeGaps
from .choose import Choose as Choose
from .class_entropy import ClassEntropy as ClassEntropy
from .combine import Combine as Combine
from .complete import Complete as Complete
from .cross_entropy import CrossEntropy as CrossEntropy
from .dense import Dense as Dense
from .dropout import Dropout as Dropout
from .embed import Embed as Embed
from .expand import Expand as Expand
from .field_loss import FieldLoss as FieldLoss
from .field_values import FieldValues as FieldValues
from .fill_gaps import FillGaps as FillGaps
from .input import Input as Input
from .nearest import Nearest as Nearest
from .noise import Noise as Noise
from .poisson_deviance import PoissonDeviance as PoissonDeviance
from .rate import Rate as Rate
from .recall import Recall as Recall
from .scale import Scale as Scale
from .softmax import Softmax as Softmax
from .squared_error import SquaredError as SquaredError
from .times import Times as Times
