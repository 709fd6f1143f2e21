"""The graphs that run and train a stack of layers."""

from typing import NamedTuple

from .._graph.graph import Builder, Graph, remembered
from .._graph.op import Op
from .._graph.ops import (
    ClassEntropy,
    Convolution,
    CrossEntropy,
    Dense,
    Dropout,
    Embed,
    Enlarge,
    Expand,
    FieldLoss,
    FieldValues,
    FillGaps,
    Flatten,
    Fold,
    Input,
    MaxPool,
    Noise,
    PoissonDeviance,
    Rate,
    Shift,
    Softmax,
    SquaredError,
)
from .layout import Form
from .windows import Window

FIELDS = "field_values"  # the activation of a layer that writes a table's fields
# The last layer's activations that are ops of their own, with the names of their nodes.
LINKS = {"softmax": "probabilities", "rate": "rates", FIELDS: "fields"}


class Layer(NamedTuple):
    weights: int  # a place in Stack.coefs
    bias: int  # a place in Stack.intercepts
    transposed: bool = False  # a tied layer reads another's weights transposed
    activation: str = "identity"  # or one of LINKS
    window: Window | None = None  # None: it is dense


class Objective(NamedTuple):
    """What a stack learns, and under which damage."""

    loss: str = "squared_error"
    has_targets: bool = False  # if not, the target is the clean input of the first trained layer
    gaps: bool = False  # NaN is zero as an input, and left out as a target
    noise: str | None = None
    dropout: tuple[float, float] = (0.0, 0.0)  # on the first trained layer's input, and the others'
    frozen_layers: int = 0
    shown: float = 1.0  # the weight in a table's loss of a cell that was not hidden
    shift: int = 0  # the most pixels by which a picture is moved


class Plan(NamedTuple):
    """A stack without its values. A call passes the coefs, the intercepts, then the layout's."""

    layers: tuple[Layer, ...]
    coefs: int
    intercepts: int
    form: Form | None = None

    def builder(self) -> Builder:
        if any(one.weights >= self.coefs or one.bias >= self.intercepts for one in self.layers):
            raise ValueError("coefs_ or intercepts_ has too few entries for the network.")
        names = [f"weights.{i}" for i in range(self.coefs)]
        names += [f"bias.{i}" for i in range(self.intercepts)]
        return Builder([*names, *(self.form.tensors if self.form else ())])


def layer_name(depth: int) -> str:
    """Of the node that holds the output of the first ``depth`` layers."""
    return f"layer.{depth}"


def _tensors(layer: Layer) -> tuple[str, str]:
    return f"weights.{layer.weights}", f"bias.{layer.bias}"


def _add_layer(build: Builder, x: str, layer: Layer, depth: int) -> str:
    name, window = layer_name(depth), layer.window
    activation = "identity" if layer.activation in LINKS else layer.activation
    if window is None:
        return build.add(name, Dense(*_tensors(layer), layer.transposed, activation), x)
    _, source, before = build.node(x)
    x = before[0] if source == Flatten() else build.add(f"{name}.in", Fold(*window.input), x)
    if window.pool > 1 and window.mirrored:
        x = build.add(f"{name}.enlarged", Enlarge(*window.unpooled, window.pool), x)
    kernel = window.kernel_height, window.kernel_length, window.stride
    op = Convolution(*window.fine[:2], *_tensors(layer), *kernel, window.mirrored, activation)
    x = build.add(f"{name}.convolved", op, x)
    if window.pool > 1 and not window.mirrored:
        x = build.add(f"{name}.pooled", MaxPool(*window.unpooled, window.pool), x)
    return build.add(name, Flatten(), x)


def _takes_dropout(earlier: Layer, layer: Layer) -> bool:
    """Not within a run of convolutions, whose neighbouring pixels stand in for each other."""
    first, second = earlier.window, layer.window
    return not (first and second and first.mirrored == second.mirrored)


def _add_entry(build: Builder, x: str, form: Form | None, gaps: bool) -> str:
    """What lies between the rows and the first layer."""
    if form is None:
        return build.add("filled", FillGaps(), x) if gaps else x
    slots = build.add("slots", Expand("slots"), x)
    return build.add("embedded", Embed("vectors", "lookups"), x, slots) if form.embeds else slots


def _add_layers(build: Builder, x: str, layers: tuple[Layer, ...]) -> str:
    for depth, layer in enumerate(layers, 1):
        x = _add_layer(build, x, layer, depth)
    return x


def _link(activation: str, form: Form | None) -> Op:
    if activation != FIELDS:
        return Softmax() if activation == "softmax" else Rate()
    assert form is not None
    return FieldValues("heads", form.outputs, form.longest, form.fields)


@remembered
def output_graph(plan: Plan, gaps: bool, from_codes: bool = False) -> Graph:
    build = plan.builder()
    x = _add_entry(build, build.add("x", Input()), None if from_codes else plan.form, gaps)
    y = _add_layers(build, x, plan.layers)
    if plan.layers and (last := plan.layers[-1].activation) in LINKS:
        build.add(LINKS[last], _link(last, plan.form), y)
    return build.graph()


class Graphs(NamedTuple):
    """For a fitted stack's methods. In a pair, the second fills gaps."""

    whole: tuple[Graph, ...]
    encoder: tuple[Graph, ...]
    decoder: Graph


@remembered
def method_graphs(plan: Plan, depth: int) -> Graphs:
    whole = tuple(output_graph(plan, gaps) for gaps in (False, True))
    encoder = tuple(graph.up_to(layer_name(depth)) for graph in whole)
    decoder = output_graph(plan._replace(layers=plan.layers[depth:]), False, from_codes=True)
    return Graphs(whole, encoder, decoder)


def _add_damage(build: Builder, x: str, task: Objective, of_fields: bool) -> str:
    """Its tables come last among the tensors, in this order."""
    if task.noise is not None and not (of_fields and task.noise == "masking"):
        x = build.add("noisy", Noise(task.noise, "noise", stream=0), x)
    if of_fields and (task.noise or task.dropout[0]):
        # Both its salt and its pepper are NaN.
        x = build.add("hidden", Noise("salt_and_pepper", "hiding", stream=1), x)
    return x


@remembered
def training_graph(plan: Plan, task: Objective) -> Graph:
    (layers, _, _, form), build, first = plan, plan.builder(), task.frozen_layers
    clean, of_fields = build.add("x", Input()), form is not None and not first
    if first:
        clean = _add_layers(build, _add_entry(build, clean, form, task.gaps), layers[:first])
    x = damaged = _add_damage(build, clean, task, of_fields)
    x = x if first else _add_entry(build, x, form, task.gaps)
    if task.shift and (window := layers[0].window):
        x = build.add("unmoved", Fold(*window.fine), x)
        x = build.add("moved", Shift(*window.fine[:2], task.shift, stream=len(layers) + 1), x)
        x = build.add("moved rows", Flatten(), x)
    for depth, layer in enumerate(layers[first:], first + 1):
        deeper = depth > first + 1
        thins = _takes_dropout(layers[depth - 2], layer) if deeper else not of_fields
        if thins and (rate := task.dropout[deeper]):
            x = build.add(f"thinned.{depth}", Dropout(rate, stream=depth), x)
        # A likelihood is computed from the logits, where nothing overflows.
        logits = depth == len(layers) and task.loss != "squared_error"
        own = layer._replace(activation="identity") if logits else layer
        x = _add_layer(build, x, own, depth)
    target = build.add("target", Input("targets")) if task.has_targets else clean
    if form and layers[-1].activation == FIELDS:
        loss = FieldLoss("heads", form.outputs, form.longest, task.shown)
        build.add("loss", loss, x, target, damaged)
    else:
        losses: dict[str, Op] = {
            "squared_error": SquaredError(gaps=task.gaps),
            "cross_entropy": CrossEntropy(task.gaps),
            "class_entropy": ClassEntropy(),
            "poisson_deviance": PoissonDeviance(),
        }
        build.add("loss", losses[task.loss], x, target)
    frozen = [name for layer in layers[:first] for name in _tensors(layer)]
    return build.graph([*frozen, "vectors"] if first else []).up_to("loss")
