"""timm's ImageNet weights, converted from PyTorch's layout to Keras's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from tfagegender.core.errors import UserError
from tfagegender.layers.normalization import EPSILON
from tfagegender.models.backbones.download import download_weights
from tfagegender.storage.weights import Weights

_BATCH_NORM_NAMES = {"weight": "gamma", "bias": "beta", "running_mean": "mean", "running_var": "variance"}
_DENSE_LAYERS = ("conv_head", "pre_logits.fc1", "pre_logits.fc2")
"""timm stores these dense layers as convolutions."""


def load_timm_weights(repository: str) -> Weights:
    """Returns one tower's weights, named without the tower's prefix."""
    path = download_weights(repository, "use --weights=shipped or --weights=none")
    return _convert_state_dict(safetensors.numpy.load_file(path))


def load_torchvision_weights(backbone: str) -> Weights:
    """Returns the weights that Liu, Zhou and Zhu (2020) used. timm's newer ResNets barely learn with their settings."""
    if not backbone.startswith(("resnet", "vgg")):
        raise UserError(f"--weights=torchvision is for the ResNets and VGGs, not {backbone}: use other --weights.")
    return load_timm_weights(f"timm/{backbone}.tv_in1k")


def load_resnet_weights(repository: str) -> Weights:
    """Returns weights whose kernels are rescaled to a standard deviation of `1 / sqrt(fan_in)`.

    The kernels of timm's `a1` ResNets are up to twelve times as large as torchvision's, so they learn that much more
    slowly at common learning rates. The batch normalization after each kernel is adjusted to keep the outputs equal.
    """
    weights = load_timm_weights(repository)
    for name in [name for name in weights if name.endswith("/kernel")]:
        batch_norm = name.removesuffix("/kernel").replace("conv", "bn").replace("downsample.0", "downsample.1")
        kernel, variance = weights[name], weights[f"{batch_norm}/variance"] + EPSILON
        target_scale = 1 / (kernel.std() * np.prod(kernel.shape[:3]) ** 0.5)
        scale = np.maximum(np.float32(target_scale), np.sqrt(EPSILON / variance))  # No variance may become negative.
        weights[name] = kernel * scale
        weights[f"{batch_norm}/mean"] = weights[f"{batch_norm}/mean"] * scale
        weights[f"{batch_norm}/variance"] = np.maximum(variance * scale**2 - EPSILON, 0)
    return weights


def _convert_state_dict(state_dict: Mapping[str, Any]) -> Weights:
    """Converts every tensor except the ImageNet classifier's kernel."""
    weights = {}
    for key, value in state_dict.items():
        layer, _, parameter = key.rpartition(".")
        if f"{layer}.running_mean" in state_dict:
            if parameter in _BATCH_NORM_NAMES:
                weights[f"{layer}/{_BATCH_NORM_NAMES[parameter]}"] = value
        elif parameter == "bias":
            weights[f"{layer}/bias"] = value
        elif value.ndim == 4:
            kernel = value.transpose((2, 3, 0, 1) if layer.endswith("conv_dw") else (2, 3, 1, 0))
            # Flattening in this order also converts VGG's first dense layer from channels-first inputs.
            weights[f"{layer}/kernel"] = kernel.reshape(-1, kernel.shape[-1]) if layer in _DENSE_LAYERS else kernel
    return weights
