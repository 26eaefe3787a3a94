"""Fine-tunes a copy of YuNet to predict, for a corrupted window, what the upstream weights predict for the clean one.

usage: python -m tools.pretraining.train_fallback_detector IMAGE_ROOT [STEPS]

No labels are needed. Windows without a face get the same corruptions, so that a mask alone is not taken for a face.
"""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnx
from onnx import numpy_helper

from tfagegender.core.console import create_progress_bar
from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.core.resampling import Pixels, correct_exposure, crop_and_resize, downsample_by_two
from tfagegender.core.runtime_setup import import_tensorflow
from tfagegender.detection.yunet_network import FALLBACK_WEIGHTS, UPSTREAM_WEIGHTS, YuNetNetwork
from tfagegender.detection.yunet_refinement import WINDOW
from tools.pretraining.face_corruptions import apply_corruptions

tf = import_tensorflow()

import keras

BATCH_SIZE, STEPS, PEAK_LEARNING_RATE = 48, 5000, 2e-3
VALIDATION_ROW_COUNT = 700
"""The first training rows of heads.csv are reserved for choosing the detector's settings."""


class DetectorExample(NamedTuple):
    pixels: Pixels
    faces: list[Box]
    hard_negatives: list[Box]


class TrainableOnnxModel:
    """YuNet's ONNX graph, executed in TensorFlow with channels last."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._initial_weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        names = [name for node in model.graph.node if node.op_type == "Conv" for name in node.input[1:]]
        self.deltas = {name: tf.Variable(np.zeros_like(self._initial_weights[name])) for name in names}

    def get_weight(self, name: str) -> tf.Tensor:
        """Batch norm is folded in, so filters differ widely in scale. Each delta is relative to its filter's RMS."""
        initial = self._initial_weights[name]
        axes = (1, 2, 3) if initial.ndim == 4 else None
        return initial + self.deltas[name] * np.sqrt(np.mean(initial**2, axes, keepdims=True))

    def __call__(self, pixels: tf.Tensor) -> tf.Tensor:
        values = {"pixels": tf.cast(pixels, tf.float32)}
        for node in self._model.graph.node:
            values[node.output[0]] = self._run_node(node, [values[name] for name in node.input if name in values])
        return values[self._model.graph.output[0].name]

    def _run_node(self, node: onnx.NodeProto, inputs: list[tf.Tensor]) -> tf.Tensor:
        x, attributes = inputs[0], {attribute.name for attribute in node.attribute}
        match node.op_type:
            case "Conv":
                kernel, bias = map(self.get_weight, node.input[1:])
                if "group" in attributes:
                    return tf.nn.depthwise_conv2d(x, tf.transpose(kernel, [2, 3, 0, 1]), [1] * 4, "SAME") + bias
                x, stride = (tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 2) if "strides" in attributes else (x, 1)
                return tf.nn.conv2d(x, tf.transpose(kernel, [2, 3, 1, 0]), stride, "VALID") + bias
            case "Relu":
                return tf.nn.relu(x)
            case "MaxPool":
                return tf.nn.max_pool2d(x, 2, 2, "VALID")
            case "Resize":
                return tf.image.resize(x, [2 * side for side in x.shape[1:3]], "nearest")
            case "Add":
                return x + inputs[1]
            case "Reshape":
                return tf.reshape(x, [BATCH_SIZE, -1, x.shape[-1]])
            case "Concat":
                return tf.concat(inputs, 1)
        return x  # Transpose and Cast.

    def save(self, path: Path) -> None:
        for tensor in self._model.graph.initializer:
            if tensor.name in self.deltas:
                tensor.CopyFrom(numpy_helper.from_array(self.get_weight(tensor.name).numpy(), tensor.name))
        onnx.save(self._model, path)


def load_examples(image_root: Path, upstream: YuNetNetwork) -> Iterator[DetectorExample]:
    rows = csv.DictReader((image_root / "heads.csv").read_text().splitlines())
    for path in [row["path"] for row in rows if row["split"] == "train"][VALIDATION_ROW_COUNT:]:
        pixels = LazyImage(image_root / path).get_pixels()
        candidates = upstream.detect_candidates(correct_exposure(downsample_by_two(pixels)), 0.1)
        faces = [candidate.box.scale(2) for candidate in candidates if candidate.score > 0.75]
        hard_negatives = [candidate.box.scale(2) for candidate in candidates if candidate.score < 0.5]
        if faces:
            yield DetectorExample(pixels, faces, hard_negatives)


def sample_window_pair(examples: list[DetectorExample], rng: np.random.Generator) -> tuple[Pixels, Pixels]:
    """Returns a window such as the detector crops, and a corrupted copy of it."""
    example, distractor = (examples[index] for index in rng.integers(len(examples), size=2))
    size, context = WINDOW
    choice, roll = rng.random(), rng.normal(0, 11)
    if choice < 0.65:
        box = example.faces[0]
        roll += rng.choice([90, 180, 270, 40, -40]) if choice < 0.1 else 0
    elif choice < 0.8 and example.hard_negatives:
        box = example.hard_negatives[rng.integers(len(example.hard_negatives))]
    else:
        height = rng.uniform(30, 150)
        box = Box.from_center(tuple(rng.uniform(30, 338, 2)), height * rng.uniform(0.7, 1), height)
    side = context * box.longer_side * np.exp(rng.normal(0, 0.16))
    shift = rng.normal(0, 0.05, 2)
    region = Box.from_center(box.center, side, side).translate(*shift * side, roll)
    clean = crop_and_resize(example.pixels, region, size, cv2.BORDER_CONSTANT, roll, antialias=False)
    window_box = Box.from_center(tuple((0.5 - shift) * size), box.width * size / side, box.height * size / side)
    if rng.random() < 0.5:
        clean, window_box = clean[:, ::-1].copy(), window_box._replace(x=size - window_box.x - window_box.width)
    return correct_exposure(clean), correct_exposure(apply_corruptions(clean, window_box, distractor.pixels, rng))


def compute_distillation_loss(predictions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """The class, box and landmark terms are weighted by the target's objectness."""
    probabilities = tf.sigmoid(targets[..., :2])
    cross_entropy = tf.nn.sigmoid_cross_entropy_with_logits(probabilities, predictions[..., :2])
    class_loss, object_loss = tf.unstack(cross_entropy, axis=-1)
    errors = tf.abs(predictions - targets)
    regression_loss = tf.reduce_mean(errors[..., 2:6], -1) + 0.3 * tf.reduce_mean(errors[..., 6:], -1)
    return tf.reduce_sum(object_loss + probabilities[..., 1] * (class_loss + regression_loss)) / BATCH_SIZE


def main(image_root: Path, step_count: int) -> None:
    rng, examples = np.random.default_rng(0), list(load_examples(image_root, YuNetNetwork(UPSTREAM_WEIGHTS)))
    teacher, student = (TrainableOnnxModel(onnx.load(UPSTREAM_WEIGHTS)) for _ in range(2))
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, step_count, warmup_target=PEAK_LEARNING_RATE, warmup_steps=100
    )
    optimizer, variables = keras.optimizers.Adam(schedule), list(student.deltas.values())

    @tf.function(autograph=False)
    def train_step(clean: tf.Tensor, corrupted: tf.Tensor) -> tf.Tensor:
        targets = teacher(clean)
        with tf.GradientTape() as tape:
            loss = compute_distillation_loss(student(corrupted), targets)
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    for _ in (progress_bar := create_progress_bar(range(step_count))):
        pairs = np.stack([sample_window_pair(examples, rng) for _ in range(BATCH_SIZE)])
        progress_bar.set_postfix(loss=float(train_step(pairs[:, 0], pairs[:, 1])), refresh=False)
    student.save(FALLBACK_WEIGHTS)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) == 3 else STEPS)
