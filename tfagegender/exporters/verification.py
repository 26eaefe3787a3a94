"""Exports a model in any format, and verifies the export against the trained model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfagegender.core.age_distribution import AgeDecoder
from tfagegender.core.console import log_info
from tfagegender.core.errors import UserError
from tfagegender.core.resampling import Pixels, resize
from tfagegender.exporters.litert_format import convert_to_litert
from tfagegender.exporters.onnx_format import Batches, convert_to_onnx, quantize_static, quantize_weights
from tfagegender.exporters.saved_model import get_input_signature, write_saved_model
from tfagegender.inference.backends import LITERT_FILE, ONNX_FILE, load_backend
from tfagegender.models.classifier import AgeGenderClassifier
from tfagegender.models.precision import disable_tf32
from tfagegender.storage.export_metadata import ExportReport
from tfagegender.storage.model_metadata import KERAS_FILE, ModelMetadata

# Limits on the mean total variation distance between the two models' probabilities, in the worst output.
_FLOAT_TOLERANCE = 0.001
_INT8_TOLERANCE = 0.03
_GENERATED_IMAGE_COUNT = 16


@disable_tf32()
def export_and_verify(
    model: AgeGenderClassifier,
    format: str,
    directory: Path,
    verification_batches: Batches,
    calibration_batches: Batches,
) -> ExportReport:
    """Writes `model` to `directory`, loads it back, and compares the outputs.

    Args:
        model: The trained model.
        format: One of `EXPORT_FORMATS`.
        directory: An empty local directory.
        verification_batches: The inputs on which the outputs are compared.
        calibration_batches: The inputs on which int8 activations are calibrated. If empty, the export is float32.

    Returns:
        The precision that was written, and the agreement with `model`.

    Raises:
        UserError: If no precision is within the tolerance.
    """
    metadata = model.metadata
    metadata.write(str(directory))
    tolerance = _INT8_TOLERANCE if calibration_batches else _FLOAT_TOLERANCE
    predict = tf.function(model.predict_probabilities, input_signature=[get_input_signature(metadata)], autograph=False)
    expected = _concatenate_outputs([predict(batch) for batch in verification_batches])
    for precision in _write_each_precision(model, format, directory, calibration_batches):
        backend = load_backend(str(directory))[1]
        actual = _concatenate_outputs([backend(batch) for batch in verification_batches])
        distance = float(np.max([np.abs(actual[name] - expected[name]).sum(1).mean() / 2 for name in expected]))
        if distance <= tolerance:
            return {
                "format": format,
                "precision": precision,
                "rows_compared": len(next(iter(expected.values()))),
                "probability_moved": distance,
                "same_answers": {
                    task: _compute_agreement(actual, expected, task, metadata) for task in metadata.labels
                },
            }
        if precision == "int8":
            log_info(f"With int8 activations {distance:.1%} of the probability moves, so only weights are quantized.")
    hint = "use another --format or omit --int8" if calibration_batches else "use another --format"
    raise UserError(
        f"The {format} export disagrees with the trained model (mean total variation {distance:.4f}, "
        f"tolerance {tolerance}), so it was discarded: {hint}."
    )


def generate_views(metadata: ModelMetadata) -> dict[str, Pixels]:
    """Returns seeded random images with shape (16, size, size, 3) by view, to verify a float32 export without data."""
    rng, size = np.random.default_rng(0), metadata.image_size
    # Noise is upscaled from several resolutions, because full-resolution noise always gives the same prediction.
    resolutions = np.geomspace(2, 32, _GENERATED_IMAGE_COUNT).astype(int)
    views = {}
    for view in metadata.views:
        noise_images = [rng.integers(0, 256, (side, side, 3), np.uint8) for side in resolutions]
        views[view] = np.stack([resize(image, size, size) for image in noise_images])
        if view not in metadata.required_views:
            views[view][::4] = 0
    return views


def _write_each_precision(
    model: AgeGenderClassifier, format: str, directory: Path, calibration_batches: Batches
) -> Iterator[str]:
    """Writes each candidate precision in turn and yields its name. Some networks tolerate int8 only in the weights."""
    if format in ("savedmodel", "keras"):
        if format == "keras":
            model.save(directory / KERAS_FILE)
        else:
            write_saved_model(model, str(directory))
        yield "float32"
        return
    if format == "onnx":
        path, onnx_model = directory / ONNX_FILE, convert_to_onnx(model)
        serializers = {
            "float32": lambda: onnx_model.SerializeToString(),
            "int8": lambda: quantize_static(onnx_model, calibration_batches).SerializeToString(),
            "int8 weights": lambda: quantize_weights(onnx_model).SerializeToString(),
        }
    else:
        path = directory / LITERT_FILE
        serializers = {
            "float32": lambda: convert_to_litert(model),
            "int8": lambda: convert_to_litert(model, True, calibration_batches),
            "int8 weights": lambda: convert_to_litert(model, True),
        }
    for precision in ("int8", "int8 weights") if calibration_batches else ("float32",):
        path.write_bytes(serializers[precision]())
        yield precision


def _concatenate_outputs(batches: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _compute_agreement(
    actual: dict[str, np.ndarray], expected: dict[str, np.ndarray], task: str, metadata: ModelMetadata
) -> float:
    """Returns the fraction of rows for which both sets of outputs predict the same class of `task`."""
    if task != "age":
        return float(np.mean(actual[task].argmax(1) == expected[task].argmax(1)))
    decoder = AgeDecoder(metadata.labels["age"], metadata.age_head)
    pairs = zip(actual[decoder.output_name], expected[decoder.output_name], strict=True)
    return float(np.mean([decoder.select_group(first) == decoder.select_group(second) for first, second in pairs]))
