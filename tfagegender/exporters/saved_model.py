"""The SavedModel format, which loads with TensorFlow alone."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfagegender.exporters.serving import decode_outputs, decode_views
from tfagegender.models.classifier import AgeGenderClassifier
from tfagegender.storage import filesystem
from tfagegender.storage.model_metadata import ModelMetadata


def get_input_signature(metadata: ModelMetadata) -> dict[str, tf.TensorSpec]:
    """Returns the spec of each view: uint8 RGB with shape (batch, size, size, 3)."""
    shape = [None, metadata.image_size, metadata.image_size, 3]
    return {view: tf.TensorSpec(shape, tf.uint8, view) for view in metadata.views}


def write_saved_model(model: AgeGenderClassifier, directory: str) -> None:
    """Writes model.json and a SavedModel with the signatures `serving_default`, `serving_encoded` and `labels`."""
    metadata = model.metadata
    input_signature = get_input_signature(metadata)

    @tf.function(input_signature=[input_signature], autograph=False)
    def serve(views: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        # A signature does not enforce its shapes, and global pooling would accept an image of any size.
        return model.predict_probabilities(
            {view: tf.ensure_shape(views[view], spec.shape) for view, spec in input_signature.items()}
        )

    @tf.function(
        input_signature=[{view: tf.TensorSpec([None], tf.string, view) for view in metadata.views}], autograph=False
    )
    def serve_encoded(encoded_views: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return decode_outputs(serve(decode_views(encoded_views, metadata)), metadata)

    @tf.function(input_signature=[], autograph=False)
    def get_labels() -> dict[str, tf.Tensor]:
        return {task: tf.constant(class_names) for task, class_names in metadata.labels.items()}

    module = create_module(model)
    module.serve, module.labels = serve, get_labels
    save_module(module, directory, {"serving_default": serve, "serving_encoded": serve_encoded, "labels": get_labels})
    metadata.write(directory)


def create_module(model: AgeGenderClassifier) -> tf.Module:
    """Returns a module that tracks only the variables of `model`. Saving its layers takes several times as long."""
    module = tf.Module()
    module.weights = [variable.value for variable in model.network.variables]
    return module


def save_module(module: tf.Module, directory: str, signatures: Mapping[str, Any]) -> None:
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with filesystem.translate_io_errors("write", directory):
        tf.saved_model.save(module, directory, dict(signatures), options)
