"""A denoiser in ONNX, for pictures of any size. It follows _models/denoiser/units.py."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from .._graph.graph import Network
from .._models.denoiser.fitted import FittedDenoiser
from .._models.denoiser.unet import PICTURES, output_graph
from .._models.denoiser.units import Units, blur_size
from .onnx_writer import GraphWriter, element_type


def _network(writer: GraphWriter, network: Network, features: str) -> str:
    values = {PICTURES: features}
    for name, op, inputs in network.graph.nodes[2:-1]:
        values[name] = op.onnx(writer, [values[source] for source in inputs])
    return values[name]


def write_denoiser(fitted: FittedDenoiser, name: str, dtype: Any) -> onnx.ModelProto:
    design, axis = fitted.design, fitted.channel_axis
    network = Network(output_graph(design, (1, 1)), fitted.tensors)
    writer = GraphWriter(network.named())
    op, writer.dtype = writer.op, np.dtype(dtype)
    shape: list[Any] = ["N", "height", "width"] if design.ndim == 2 else ["N", "length"]
    missing, order = [1] * (axis is None) + [2] * (design.ndim == 1), list(range(len(shape)))
    if axis is not None:
        shape.insert(len(shape) + 1 + axis, design.channels)
        order = [place for place in range(len(shape)) if place != len(shape) + axis]
        order.insert(1, len(shape) + axis)
    x = op("Transpose", "X", perm=order)
    x = op("Unsqueeze", x, missing) if missing else x
    units = Units(*(own.astype(dtype)[:, None, None] for own in fitted.units))

    centred, (tall, wide) = op("Sub", x, units.centre), blur_size(design.ndim)
    tame = op("Min", op("Max", x, units.lowest), units.highest)
    single = writer.cast(op("Sub", tame, units.centre), np.float32)
    padded = op("Pad", single, [0, 0, tall // 2, wide // 2] * 2, mode="edge")
    level = op(
        "AveragePool", op("AveragePool", padded, kernel_shape=[tall, 1]), kernel_shape=[1, wide]
    )
    detail = op("Div", op("Sub", single, level), units.detail.astype(np.float32))
    features = op("Concat", detail, op("Div", level, units.spread.astype(np.float32)), axis=1)
    writer.dtype = np.dtype(np.float32)
    outputs = _network(writer, network, features)

    ranges = op("Sub", *(op(f"Reduce{side}", x, [2, 3]) for side in ("Max", "Min")))
    most = op("Mul", ranges, np.abs(units.gain))
    correction = op("Mul", writer.cast(outputs, dtype), units.correction)
    correction = op("Min", op("Max", correction, op("Neg", most)), most)
    y = op("Add", op("Add", op("Mul", centred, units.gain), units.offset), correction)
    y = op(
        "Transpose", op("Squeeze", y, missing) if missing else y, perm=np.argsort(order).tolist()
    )
    writer.nodes.append(helper.make_node("Identity", [y], ["denoise"]))
    ends = (
        helper.make_tensor_value_info(end, element_type(dtype), shape) for end in ("X", "denoise")
    )
    return writer.model(name, [next(ends)], [next(ends)])
