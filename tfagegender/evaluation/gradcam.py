"""Grad-CAM (Selvaraju et al., 2017) for each view and task."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfagegender.core.resampling import Pixels
from tfagegender.models.classifier import AgeGenderClassifier


def has_feature_maps(model: AgeGenderClassifier) -> bool:
    """Returns whether Grad-CAM applies to `model`. Transformers and ensembles may output no feature maps."""
    return any(name.endswith("_maps") for name in model.network.output)


def compute_grad_cam(model: AgeGenderClassifier, views: Mapping[str, Pixels]) -> dict[tuple[str, str], np.ndarray]:
    """Computes heatmaps of the evidence for the most probable class.

    Args:
        model: The model.
        views: uint8 images with shape (batch, size, size, 3), by view.

    Returns:
        Heatmaps from 0 to 1 with shape (batch, height, width), by view and task. A view without feature maps is absent.
    """
    metadata = model.metadata
    with tf.GradientTape(persistent=True) as tape:
        # The inputs are integers, so the tape would record nothing in a backbone whose weights are all frozen.
        tape.watch([weight.value for weight in model.network.weights if "float" in weight.dtype])
        outputs = model.network(dict(views), training=False)
        log_probabilities = {
            # Each member of a score fusion is explained by its own prediction.
            (view, task): tf.math.log(tf.reduce_max(outputs.get(f"{view}_{task}", outputs[task]), axis=1))
            for view in metadata.views
            for task in metadata.labels
        }
    heatmaps = {}
    for (view, task), log_probability in log_probabilities.items():
        feature_maps = outputs.get(f"{view}_maps", outputs.get("fused_maps"))
        if feature_maps is None or (gradients := tape.gradient(log_probability, feature_maps)) is None:
            continue
        channel_weights = tf.reduce_mean(gradients, axis=[1, 2], keepdims=True)
        heatmap = np.maximum(tf.reduce_sum(channel_weights * feature_maps, axis=3).numpy(), 0)
        heatmap /= np.maximum(heatmap.max(axis=(1, 2), keepdims=True), 1e-20)
        if metadata.fusion == "spatial":  # The views lie side by side, each at half width.
            heatmap = np.split(np.repeat(heatmap, 2, axis=2), 2, axis=2)[metadata.views.index(view)]
        heatmaps[view, task] = heatmap
    return heatmaps
