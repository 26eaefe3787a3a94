"""Value-preserving rewrites of tf2onnx's output that let ONNX Runtime keep MobileNet in its fast NCHWc layout."""

import math

import onnx
from onnx import helper, numpy_helper


def optimize_graph(model: onnx.ModelProto) -> onnx.ModelProto:
    """Applies every rewrite to `model` in place, and returns it."""
    _fuse_hard_sigmoids(model.graph)
    _transpose_before_normalization(model.graph)
    _bypass_identity_reshapes(onnx.shape_inference.infer_shapes(model).graph, model.graph)
    _remove_dead_nodes(model.graph)
    return model


def _fuse_hard_sigmoids(graph: onnx.GraphProto) -> None:
    """Replaces `clip(x + 3, 0, 6) * (1 / 6)` with one HardSigmoid node."""
    scalars = {
        tensor.name: numpy_helper.to_array(tensor).item() for tensor in graph.initializer if math.prod(tensor.dims) == 1
    }
    producers = {node.output[0]: node for node in graph.node}

    def match_operand(output_name: str, op_type: str, *expected_constants: float) -> str:
        """Returns `x` if `output_name` is `op_type(x, *expected_constants)`, and an empty string otherwise."""
        node = producers.get(output_name)
        if node is None or node.op_type != op_type:
            return ""
        constants = [round(scalars[name], 6) for name in node.input if name in scalars]
        operands = [name for name in node.input if name not in scalars]
        return operands[0] if constants == list(expected_constants) and len(operands) == 1 else ""

    for node in graph.node:
        clipped = match_operand(node.output[0], "Mul", 0.166667)
        if operand := match_operand(match_operand(clipped, "Clip", 0, 6), "Add", 3):
            node.CopyFrom(
                helper.make_node("HardSigmoid", [operand], list(node.output), node.name, alpha=1 / 6, beta=0.5)
            )


def _transpose_before_normalization(graph: onnx.GraphProto) -> None:
    """Moves the NHWC to NCHW transpose in front of the input's Cast, Mul and Add.

    Per-channel scaling takes ten times as long in NHWC as in NCHW, which is a sixth of MobileNet's time.
    """
    initializers = {initializer.name: initializer for initializer in graph.initializer}
    for graph_input in graph.input:
        chain: list[onnx.NodeProto] = []
        for op_type in ("Cast", "Mul", "Add", "Transpose"):
            tensor_name = chain[-1].output[0] if chain else graph_input.name
            consumers = [node for node in graph.node if tensor_name in node.input]
            consumers = consumers if chain else [node for node in consumers if node.op_type == op_type]
            if [node.op_type for node in consumers] != [op_type]:
                break
            chain += consumers
        else:
            cast, scale, offset, transpose = chain
            for node in (scale, offset):
                channels_first = numpy_helper.to_array(initializers[node.input[1]]).reshape(-1, 1, 1)
                node.input[1] = f"{node.name}/channels_first"  # A new name, because the views share initializers.
                graph.initializer.append(numpy_helper.from_array(channels_first, node.input[1]))
            offset.output[0], transposed = transpose.output[0], offset.output[0]
            cast.input[0], transpose.input[0], transpose.output[0] = transposed, graph_input.name, transposed
            graph.node.remove(transpose)
            graph.node.insert(0, transpose)


def _bypass_identity_reshapes(graph_with_shapes: onnx.GraphProto, graph: onnx.GraphProto) -> None:
    shapes = {
        value.name: [dimension.dim_value for dimension in value.type.tensor_type.shape.dim[1:]]
        for value in graph_with_shapes.value_info
    }
    replacements: dict[str, str] = {}
    for node in graph.node:
        node.input[:] = [replacements.get(name, name) for name in node.input]
        input_shape, output_shape = shapes.get(node.input[0] if node.input else ""), shapes.get(node.output[0])
        if node.op_type == "Reshape" and input_shape and all(input_shape) and input_shape == output_shape:
            replacements[node.output[0]] = node.input[0]


def _remove_dead_nodes(graph: onnx.GraphProto) -> None:
    live_tensors = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if live_tensors.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            live_tensors.update(graph.node[index].input)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in live_tensors:
            del graph.initializer[index]
