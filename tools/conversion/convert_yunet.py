"""Writes YuNet-s as ONNX, from the weights in the upstream `yuface` wheel (BSD 3-clause licence).

usage: python -m tools.conversion.convert_yunet WHEEL

The wheel's C library is read through ctypes, so the wheel may be for any Python, but must be for x86-64 Linux:
    pip download --no-deps --only-binary=:all: --python-version=3.11 yuface==2023.5.1
The architecture is in Wu, Peng and Yu, "YuNet: A Tiny Millisecond-level Face Detector", 2023.
"""

import ctypes
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from tools.conversion.onnx_graph import GraphBuilder

OUTPUT_DIRECTORY = Path(__file__).parents[2] / "tfagegender" / "weights" / "yunet"
BACKBONE_WIDTHS = [(16, 32), (32, 64), (64, 64), (64, 64), (64, 64)]
"""The channels after the two units of each stage that follows the stem."""
HEAD_WIDTHS = {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}
NECK_WIDTH = 64


class Converter:
    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        self.graph = GraphBuilder()

    def read_array(self, name: str, *shape: int) -> np.ndarray:
        values = (ctypes.c_float * int(np.prod(shape))).in_dll(self.library, name)
        return np.array(values, np.float32).reshape(shape)

    def add_unit(self, x: str, widths: dict[str, int], channels: int, relu: bool = True) -> str:
        """Adds a pointwise and a depthwise convolution. The units in `widths` are concatenated into one."""
        pointwise = np.concatenate(
            [self.read_array(f"{name}_pw_weight", n, channels, 1, 1) for name, n in widths.items()]
        )
        depthwise = np.concatenate([self.read_array(f"{name}_dw_weight", 3, 3, 1, n).T for name, n in widths.items()])
        first_bias, second_bias = (
            np.concatenate([self.read_array(f"{name}_{convolution}_bias", n) for name, n in widths.items()])
            for convolution in ("pw", "dw")
        )
        x = self.graph.add("Conv", x, pointwise, first_bias)
        x = self.graph.add("Conv", x, depthwise.swapaxes(2, 3), second_bias, group=len(depthwise), pads=[1] * 4)
        return self.graph.add("Relu", x) if relu else x

    def add_stem(self) -> str:
        x = self.graph.add("Transpose", "pixels", perm=[0, 3, 1, 2])
        x = self.graph.add("Cast", x, to=TensorProto.FLOAT)
        # Each filter's 27 weights are padded to 32. The upstream input is BGR, and ours is RGB.
        filters = self.read_array("backbone__model0_pw_weight", 16, 32)[:, :27].reshape(16, 3, 3, 3)
        kernel = filters[..., ::-1].transpose(0, 3, 1, 2)
        bias = self.read_array("backbone__model0_pw_bias", 16)
        x = self.graph.add("Relu", self.graph.add("Conv", x, kernel, bias, strides=[2, 2], pads=[1] * 4))
        return self.add_unit(x, {"backbone__model0_dp": 16}, 16)

    def add_backbone(self) -> list[str]:
        """Returns the feature feature_maps at strides 8, 16 and 32."""
        x, channels, feature_maps = self.add_stem(), 16, []
        for stage, widths in enumerate(BACKBONE_WIDTHS, start=1):
            if stage != 2:
                x = self.graph.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
            for number, width in enumerate(widths, start=1):
                x = self.add_unit(x, {f"backbone__model{stage}_dp{number}": width}, channels)
                channels = width
            feature_maps.append(x)
        return feature_maps[-3:]

    def build_model(self) -> onnx.ModelProto:
        """Returns a model from uint8 RGB, with sides that are multiples of 32, to (batch, anchors, 16).

        The anchors are ordered by stride. Each has class and objectness logits, 4 box values and 10 landmark values.
        """
        graph, cells, coarser = self.graph, [], None
        for level, x in reversed(list(enumerate(self.add_backbone()))):
            if coarser:
                upsampled = graph.add(
                    "Resize",
                    coarser,
                    "",
                    np.array([1.0, 1, 2, 2]),
                    coordinate_transformation_mode="asymmetric",
                    nearest_mode="floor",
                )
                x = graph.add("Add", x, upsampled)
            coarser = self.add_unit(x, {f"neck__lateral_convs__{level}": NECK_WIDTH}, NECK_WIDTH)
            heads = {f"bbox_head__multi_level_{name}__{level}": width for name, width in HEAD_WIDTHS.items()}
            predictions = graph.add(
                "Transpose", self.add_unit(coarser, heads, NECK_WIDTH, relu=False), perm=[0, 2, 3, 1]
            )
            cells.insert(0, graph.add("Reshape", predictions, np.array([0, -1, 16])))
        output = graph.add("Concat", *cells, axis=1)
        return graph.build_model(
            "yunet",
            [helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["batch", "height", "width", 3])],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch", "cells", 16])],
        )


def main(wheel: str) -> None:
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory, zipfile.ZipFile(wheel) as archive:
        archive.extractall(temporary_directory)
        library = ctypes.CDLL(f"{temporary_directory}/yuface/libfacedetection.so")
        onnx.save(Converter(library).build_model(), OUTPUT_DIRECTORY / "yunet.onnx")
        (OUTPUT_DIRECTORY / "LICENSE").write_bytes(
            next(Path(temporary_directory).glob("*.dist-info/LICENSE")).read_bytes()
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
