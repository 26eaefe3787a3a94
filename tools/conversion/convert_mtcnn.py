"""Writes MTCNN's three networks as ONNX, from the weights in the `mtcnn` package (MIT licence).

usage: python -m tools.conversion.convert_mtcnn
"""

import importlib.metadata

import joblib
import numpy as np
import onnx
from onnx import TensorProto, helper

from tfagegender.storage.model_metadata import PRETRAINED_DIRECTORY
from tools.conversion.onnx_graph import GraphBuilder

# After each convolution: the max-pool's size and whether it pads, or None.
POOLS = {
    "pnet": [(2, True), None, None],
    "rnet": [(3, True), (3, False), None],
    "onet": [(3, True), (3, False), (2, True), None],
}
INPUT_SHAPES = {"pnet": ["height", "width"], "rnet": [24, 24], "onet": [48, 48]}


class MtcnnGraphBuilder(GraphBuilder):
    def add_prelu(self, x: str, slopes: np.ndarray) -> str:
        """Adds PReLU as slope * x + (1 - slope) * relu(x), in ops that stay in ONNX Runtime's fast blocked layout."""
        slopes = slopes.reshape(-1)
        scaled = self.add("Conv", x, slopes.reshape(-1, 1, 1, 1), group=len(slopes))
        rectified = self.add("Conv", self.add("Relu", x), (1 - slopes).reshape(-1, 1, 1, 1), group=len(slopes))
        return self.add("Add", scaled, rectified)


def convert_network(name: str, arrays: list[np.ndarray]) -> onnx.ModelProto:
    """Maps uint8 RGB to each window's face logit, 4 box offsets and, for O-Net, 10 landmark coordinates."""
    graph, weights = MtcnnGraphBuilder(), iter(arrays)
    x = graph.add("Cast", graph.add("Transpose", "pixels", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    for index, pool in enumerate(POOLS[name]):
        kernel, bias, slopes = next(weights).transpose(3, 2, 0, 1), next(weights), next(weights).reshape(-1)
        if index == 0:  # Folds in the scaling of pixels, (x - 127.5) / 128.
            kernel, bias = kernel / 128, bias - kernel.sum((1, 2, 3)) * 127.5 / 128
        else:
            kernel = np.pad(kernel, [(0, 0), (0, -kernel.shape[1] % 8), (0, 0), (0, 0)])
        channel_padding = (0, -len(bias) % 8)  # The blocked layout needs a multiple of 8 channels.
        kernel, bias, slopes = (
            np.pad(kernel, [channel_padding, (0, 0), (0, 0), (0, 0)]),
            np.pad(bias, channel_padding),
            np.pad(slopes, channel_padding),
        )
        x = graph.add_prelu(graph.add("Conv", x, kernel, bias), slopes)
        if pool:
            padding = "SAME_UPPER" if pool[1] else "VALID"
            x = graph.add("MaxPool", x, kernel_shape=[pool[0]] * 2, strides=[2, 2], auto_pad=padding)
    if name != "pnet":  # The dense layer reads a 3x3 map that was flattened as width, height, channels.
        dense, bias, slopes = next(weights), next(weights), next(weights)
        x = graph.add_prelu(
            graph.add("Conv", x, dense.reshape(3, 3, -1, len(bias)).transpose(3, 2, 1, 0), bias), slopes
        )
    heads = list(weights)
    kernels, biases = [kernel.reshape(-1, kernel.shape[-1]) for kernel in heads[::2]], heads[1::2]
    kernel = np.hstack([np.diff(kernels[-1]), *kernels[:-1]]).T[:, :, None, None]
    x = graph.add("Conv", x, kernel, np.concatenate([np.diff(biases[-1]), *biases[:-1]]))
    inputs = [helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["batch", *INPUT_SHAPES[name], 3])]
    outputs = [helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", len(kernel), "rows", "columns"])]
    return graph.build_model(name, inputs, outputs)


def main() -> None:
    package, output_directory = importlib.metadata.distribution("mtcnn"), PRETRAINED_DIRECTORY / "mtcnn"
    output_directory.mkdir(exist_ok=True)
    for name in POOLS:
        onnx.save(
            convert_network(name, joblib.load(package.locate_file(f"mtcnn/assets/weights/{name}.lz4"))),
            output_directory / f"{name}.onnx",
        )
    (output_directory / "LICENSE").write_text(
        package.read_text("LICENSE") or package.read_text("licenses/LICENSE") or ""
    )


if __name__ == "__main__":
    main()
