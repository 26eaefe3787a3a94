"""The ONNX format, in float32 or int8."""

import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from onnx import helper, numpy_helper
from tf2onnx.handler import tf_op

from tfagegender.core.errors import UserError
from tfagegender.core.onnx_session import load_onnxruntime
from tfagegender.core.resampling import Pixels
from tfagegender.exporters.onnx_optimization import optimize_graph
from tfagegender.exporters.saved_model import get_input_signature
from tfagegender.models.classifier import AgeGenderClassifier

type Batches = Sequence[Mapping[str, Pixels]]

_OPS_WITH_KERNELS = ("Conv", "MatMul", "Gemm")
_LARGE_KERNEL_SIZE = 100_000
"""In parameters. This covers VGG's dense layers, and a transformer's dense layers and attention projections."""
_MIN_QUANTIZED_KERNEL_SIZE = 10_000
_FLOAT_NODE_PATTERN = re.compile(r"_head\.|score_fusion|ensemble")
"""Matches the heads and the layers after them, which cost little in float32 and are sensitive to quantization."""


@tf_op("Erfc")
class _ErfcHandler:
    """Converts `erfc(x)` to `1 - erf(x)`. TensorFlow's exact GELU uses this op, which tf2onnx does not support."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **kwargs: Any) -> None:
        one = graph.make_const(f"{node.name}/one", np.array(1, np.float32))
        erf = graph.make_node("Erf", list(node.input))
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def convert_function_to_onnx(function: Callable[[Any], Any], signature: Mapping[str, tf.TensorSpec]) -> onnx.ModelProto:
    """Converts `function`, which maps a dict of tensors to another. Their keys name the inputs and outputs."""
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    # By default tf2onnx copies the graph before each optimization pass, which costs time and memory.
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "FALSE")
    traced = tf.function(lambda *inputs: function(dict(zip(signature, inputs, strict=True))), autograph=False)
    model = tf2onnx.convert.from_function(traced, list(signature.values()), opset=17)[0]
    # tf2onnx copies an op that it cannot convert into the graph, and reports no error.
    if unsupported_ops := {node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type, node.domain)}:
        raise UserError(
            f"The model uses ops that have no ONNX equivalent ({', '.join(sorted(unsupported_ops))}): "
            "use --format=savedmodel or --format=keras."
        )
    return optimize_graph(model)


def convert_to_onnx(model: AgeGenderClassifier) -> onnx.ModelProto:
    """Converts `model` to a float32 graph from uint8 views to the outputs in `model.metadata.output_names`."""
    # tf2onnx copies constants many times, so large kernels are converted as inputs and made initializers afterwards.
    large_kernels = {
        f"large_kernel_{index}": weight
        for index, weight in enumerate(model.network.weights)
        if weight.name == "kernel" and weight.ndim in (2, 3) and np.prod(weight.shape) > _LARGE_KERNEL_SIZE
    }

    def predict_probabilities(inputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        with keras.StatelessScope([(kernel, inputs[name]) for name, kernel in large_kernels.items()]):
            return model.predict_probabilities({view: inputs[view] for view in model.metadata.views})

    kernel_specs = {name: tf.TensorSpec(kernel.shape, name=name) for name, kernel in large_kernels.items()}
    onnx_model = convert_function_to_onnx(predict_probabilities, get_input_signature(model.metadata) | kernel_specs)
    for name, kernel in large_kernels.items():
        _replace_input_with_initializer(onnx_model.graph, name, kernel.numpy())
    return onnx_model


def _replace_input_with_initializer(graph: onnx.GraphProto, name: str, value: np.ndarray) -> None:
    graph.input.remove(next(graph_input for graph_input in graph.input if graph_input.name == name))
    # An attention kernel is reshaped to a matrix. That is folded here, so that the quantizers recognize the kernel.
    consumers = [node for node in graph.node if name in node.input]
    if [node.op_type for node in consumers] == ["Reshape"]:
        (reshape,) = consumers
        if shape := next((tensor for tensor in graph.initializer if tensor.name == reshape.input[1]), None):
            name, value = reshape.output[0], value.reshape(numpy_helper.to_array(shape))
            graph.node.remove(reshape)
    graph.initializer.add().CopyFrom(numpy_helper.from_array(value, name))


class _CalibrationDataReader:
    def __init__(self, batches: Batches) -> None:
        self._batches: Iterator[Mapping[str, Pixels]] = iter(batches)

    def get_next(self) -> Mapping[str, Pixels] | None:
        return next(self._batches, None)


def quantize_static(model: onnx.ModelProto, calibration_batches: Batches) -> onnx.ModelProto:
    """Returns a copy of `model` with int8 weights and activations, whose ranges come from `calibration_batches`."""
    load_onnxruntime()
    from onnxruntime import quantization

    logging.disable(logging.WARNING)  # The quantizer recommends a preprocessing step that tf2onnx has already done.
    try:
        with tempfile.TemporaryDirectory() as directory:
            path = os.path.join(directory, "int8.onnx")
            onnx.save(model, path)
            quantization.quantize_static(
                path,
                path,
                _CalibrationDataReader(calibration_batches),
                op_types_to_quantize=[*_OPS_WITH_KERNELS, "Add", "Relu", "MaxPool", "Pad"],
                nodes_to_exclude=[node.name for node in model.graph.node if _FLOAT_NODE_PATTERN.search(node.name)],
                per_channel=True,
                reduce_range=True,  # Full-range weights overflow on x86 processors without VNNI.
                activation_type=quantization.QuantType.QUInt8,
            )
            return onnx.load(path)
    finally:
        logging.disable(logging.NOTSET)


def quantize_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """Stores the large kernels of `model` as int8 with per-channel scales, in place. Computation stays float32."""
    initializers = {initializer.name: initializer for initializer in model.graph.initializer}
    dequantization_nodes = []
    for node in model.graph.node:
        initializer = initializers.pop(node.input[1], None) if node.op_type in _OPS_WITH_KERNELS else None
        if initializer is None or np.prod(initializer.dims) < _MIN_QUANTIZED_KERNEL_SIZE:
            continue
        name, kernel = initializer.name, numpy_helper.to_array(initializer)
        max_magnitudes = np.abs(kernel).max(axis=(1, 2, 3) if node.op_type == "Conv" else 0, keepdims=True)
        scale = np.maximum(max_magnitudes, 1e-12) / np.float32(127)
        initializer.CopyFrom(numpy_helper.from_array(np.rint(kernel / scale).astype(np.int8), f"{name}/int8"))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}/scale"))
        # ONNX Runtime constant-folds Cast and Mul when it loads the model, but not DequantizeLinear.
        dequantization_nodes += [
            helper.make_node("Cast", [f"{name}/int8"], [f"{name}/float"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}/float", f"{name}/scale"], [name]),
        ]
    for index, node in enumerate(dequantization_nodes):
        model.graph.node.insert(index, node)
    return model
