"""Trains the pretrained ear detector on heads.csv, side_views.csv and no_ear.csv. It resumes from WORK_DIRECTORY.

usage: python -m tools.pretraining.train_ear_detector IMAGE_ROOT WORK_DIRECTORY [STEPS]
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfagegender.core.console import create_progress_bar
from tfagegender.core.parallel import map_in_chunks
from tfagegender.core.runtime_setup import import_tensorflow
from tfagegender.detection.ear_detector import CELL, EAR_DETECTORS, INPUT_SIZE
from tfagegender.detection.yunet import YuNet
from tools.pretraining.ear_data import BAND_HEIGHT, EarRow, Example, augment_example, read_rows

import_tensorflow()

import keras
import tensorflow as tf

from tfagegender.exporters.onnx_format import convert_function_to_onnx, quantize_weights
from tfagegender.layers import PixelNormalization
from tfagegender.models.backbones.imagenet import load_timm_weights
from tfagegender.models.backbones.mobilenet import build_mobilenet_blocks
from tfagegender.models.layer_factory import LayerFactory, relu

BATCH_SIZE, STEPS, PEAK_LEARNING_RATE = 32, 14_000, 3e-3
SHAPE = BAND_HEIGHT, INPUT_SIZE, 3
GRID = BAND_HEIGHT // CELL, INPUT_SIZE // CELL
CELL_COUNT = GRID[0] * GRID[1]
EAR_WEIGHTS = (0.8, 0.2)


def build_model() -> keras.Model:
    """Returns MobileNetV3 up to stride 16, with a head that predicts a logit and a box for each cell."""
    window = keras.Input(SHAPE, dtype="uint8")
    factory = LayerFactory("ear", frozen_stages=2)
    x = build_mobilenet_blocks(factory, PixelNormalization()(window), 3)
    x = relu(factory.apply_batch_norm(factory.apply_conv(x, "context", 64, 3), "context_norm"))
    model = keras.Model(window, keras.layers.Conv2D(5, 1, kernel_initializer="zeros")(x))
    model.layers[-1].bias.assign([-np.log(CELL_COUNT), 0, 0, 0, 0.5])  # Even odds of an ear, of typical size.
    pretrained = load_timm_weights("timm/mobilenetv3_large_100.ra_in1k")
    for layer in model.layers:
        for weight in layer.weights:
            if (key := f"{layer.name.removeprefix('ear.')}/{weight.name}") in pretrained:
                weight.assign(pretrained[key])
    return model


def encode_target(example: Example) -> np.ndarray:
    """Returns the layout that `decode_ear_box` reads, with each cell's target probability in place of its logit.

    A sixth channel masks the cells on ambiguous ears out of the loss.
    """
    cells = np.zeros((*GRID, 6), np.float32)
    rows, columns = np.indices(GRID) + 0.5
    for box in example.ambiguous_ears:
        x, y = box.scale(1 / CELL).center
        cells[np.hypot(x - columns, y - rows) < 1.2, 5] = 1
    for ear, ear_weight in zip(example.ears, EAR_WEIGHTS, strict=False):
        box = ear.scale(1 / CELL)
        offset_x, offset_y = box.center[0] - columns, box.center[1] - rows
        kernel = np.exp(-2.5 * (offset_x**2 + offset_y**2))
        probabilities = ear_weight * kernel / kernel.sum()
        sides = np.broadcast_to(np.log([box.width, box.height]), (*GRID, 2))
        is_assigned = probabilities > cells[..., 0]
        cells[is_assigned, :5] = np.dstack([probabilities, offset_x, offset_y, sides])[is_assigned]
    if example.ears:
        cells[..., 5] *= cells[..., 0] < 1e-3
        cells[..., 0] *= 1 - cells[..., 5]
        cells[..., 0] /= cells[..., 0].sum()
    return cells


def compute_loss(targets: tf.Tensor, cells: tf.Tensor) -> tf.Tensor:
    probabilities = tf.reshape(targets[..., 0], [-1, CELL_COUNT])
    logits = tf.reshape(cells[..., 0] - 30 * targets[..., 5], [-1, CELL_COUNT])
    no_ear = 1 - tf.reduce_sum(probabilities, 1, keepdims=True)
    location_loss = tf.nn.softmax_cross_entropy_with_logits(
        tf.concat([probabilities, no_ear], 1), tf.pad(logits, [[0, 0], [0, 1]])
    )
    return location_loss + 3 * tf.reduce_sum(targets[..., :1] * tf.abs(cells[..., 1:] - targets[..., 1:5]), [1, 2, 3])


def generate_batches(rows: list[EarRow], seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    detector, rng = YuNet(), np.random.default_rng(seed)
    examples = [example for example in map_in_chunks(lambda row: Example.from_row(row, detector), rows) if example]
    negatives = [example for example in examples if not example.ears]
    # London repeats each person eight times and is easy, and FairFace's tight crops truncate most ears.
    sampling_weights = np.array([1.0 if example.source == "heads" else 0.5 for example in examples])
    sampling_weights *= [1.0 if example.ears else 0.6 for example in examples]
    while True:
        indices = rng.choice(len(examples), BATCH_SIZE, p=sampling_weights / sampling_weights.sum())
        batch = [augment_example(examples[index], negatives, rng) for index in indices]
        yield np.stack([example.pixels for example in batch]), np.stack([encode_target(example) for example in batch])


def main(image_root: Path, work_directory: Path, steps: int) -> None:
    rows = read_rows(image_root)
    model = build_model()
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - 50, warmup_target=PEAK_LEARNING_RATE, warmup_steps=50
    )
    model.compile(keras.optimizers.AdamW(schedule, weight_decay=0.02), compute_loss, jit_compile=False)
    model.optimizer.build(model.trainable_variables)
    work_directory.mkdir(parents=True, exist_ok=True)
    checkpoint, partial = work_directory / "last.weights.h5", work_directory / "partial.weights.h5"
    if checkpoint.exists():
        model.load_weights(checkpoint)
    completed_steps = int(model.optimizer.iterations)
    batches = generate_batches([row for row in rows if row.split == "train"], seed=completed_steps)
    for step in (progress_bar := create_progress_bar(range(completed_steps + 1, steps + 1))):
        model.reset_metrics()
        progress_bar.set_postfix(loss=float(model.train_on_batch(*next(batches))), refresh=False)
        if step % 100 == 0 or step == steps:
            model.save_weights(partial)
            partial.replace(checkpoint)
    signature = {"window": tf.TensorSpec([None, *SHAPE], tf.uint8, "window")}
    exported = convert_function_to_onnx(lambda inputs: {"cells": model(inputs["window"])}, signature)
    EAR_DETECTORS["snapshots"].path.write_bytes(quantize_weights(exported).SerializeToString())


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if len(sys.argv) == 4 else STEPS)
