"""Corrections to the position embeddings of keras-hub's DINOv2."""

import math
from typing import Any

import cv2
import keras
import numpy as np


def resize_position_embeddings(model: Any) -> keras.Model:
    """Returns a copy of a `DINOV2Backbone` whose position embeddings are interpolated as in PyTorch.

    keras-hub uses TensorFlow's bicubic kernel (a = -0.5), which changes the features by several percent. OpenCV's
    kernel is PyTorch's (a = -0.75). The copy stores the result at the input size, so that loading does not resize it.
    """
    embeddings = model.embeddings
    class_embedding, patch_embeddings = np.split(embeddings.position_embeddings.numpy()[0], [1])
    source_side, target_side = math.isqrt(len(patch_embeddings)), math.isqrt(embeddings.interpolated_num_patches)
    planes = patch_embeddings.T.reshape(-1, source_side, source_side)
    resized = [cv2.resize(plane, (target_side, target_side), interpolation=cv2.INTER_CUBIC).ravel() for plane in planes]
    values = np.vstack([class_embedding, np.transpose(resized)])[None]

    copy = type(model).from_config(model.get_config() | {"position_embedding_shape": model.image_shape[:2]})
    copy.set_weights(
        [values if weight.name.endswith("position_embeddings") else weight.numpy() for weight in model.weights]
    )
    return copy


def freeze_position_embeddings(model: keras.Model) -> None:
    """keras-hub can drop updates to this weight when it saves a model, so it must not train."""
    for weight in model.weights:
        if weight.name == "interpolated_position_embeddings":
            weight.trainable = False
