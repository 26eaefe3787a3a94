"""The LiteRT (formerly TensorFlow Lite) format, in float32 or int8."""

import contextlib
import io
import tempfile
from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfagegender.core.resampling import Pixels
from tfagegender.core.runtime_setup import suppress_native_logs
from tfagegender.exporters.saved_model import create_module, get_input_signature, save_module
from tfagegender.models.classifier import AgeGenderClassifier


def convert_to_litert(
    model: AgeGenderClassifier, int8_weights: bool = False, calibration_batches: Sequence[Mapping[str, Pixels]] = ()
) -> bytes:
    """Converts `model` to a flatbuffer whose inputs are uint8 views and whose outputs are float32 probabilities.

    Args:
        model: The model.
        int8_weights: Whether to quantize the weights.
        calibration_batches: With `int8_weights`, the batches on which to calibrate int8 activations too.
    """

    @tf.function(input_signature=[get_input_signature(model.metadata)], autograph=False)
    def serve(views: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return model.predict_probabilities({view: _enforce_image_shape(images) for view, images in views.items()})

    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()), suppress_native_logs():
        save_module(create_module(model), directory, {"serving_default": serve})
        converter = tf.lite.TFLiteConverter.from_saved_model(directory)
        if int8_weights:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if not calibration_batches:
            return bytes(converter.convert())
        converter.representative_dataset = lambda: (dict(batch) for batch in calibration_batches)
        # An int8 softmax has a resolution of 1/256, which is too coarse for a distribution over 101 years.
        # The debugger is the only public interface that can keep an op in float32.
        options = tf.lite.experimental.QuantizationDebugOptions(denylisted_ops=["SOFTMAX"])
        debugger = tf.lite.experimental.QuantizationDebugger(converter=converter, debug_options=options)
        return bytes(debugger.get_nondebug_quantized_model())


def _enforce_image_shape(images: tf.Tensor) -> tf.Tensor:
    """Returns `images` unchanged, through a concatenation that fails at run time for any other image shape.

    LiteRT's signature runner resizes its inputs to any shape, and the converter removes `tf.ensure_shape`.
    """
    return tf.concat([tf.zeros([1, *images.shape[1:]], images.dtype), images], axis=0)[1:]
