"""Writes the features that PyTorch computes with each backbone's pretrained weights, for the tests to compare with.

usage: python tools/conversion/golden_features.py

It needs torch, timm and transformers, which the package does not.
"""

from pathlib import Path

import numpy as np
import timm
import torch
import transformers

TIMM_MODELS = {
    "mobilenet_v3": "mobilenetv3_large_100.ra_in1k",
    "resnet18": "resnet18.a1_in1k",
    "resnet18 torchvision": "resnet18.tv_in1k",
    "resnet34": "resnet34.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "vgg16": "vgg16.tv_in1k",
}
OUTPUT_DIRECTORY = Path(__file__).parents[2] / "tests" / "models"


def generate_pixels(block_count: int) -> np.ndarray:
    """Returns one image of noisy 16-pixel blocks."""
    rng = np.random.default_rng(0)
    blocks = np.kron(rng.integers(0, 200, (1, block_count, block_count, 3)), np.ones((1, 16, 16, 1)))
    return (blocks + rng.integers(0, 56, blocks.shape)).astype(np.uint8)


def normalize_pixels(pixels: np.ndarray, mean: tuple[float, ...], std: tuple[float, ...]) -> torch.Tensor:
    return torch.tensor((pixels / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)


def compute_timm_features() -> dict[str, np.ndarray]:
    arrays = {"pixels": generate_pixels(6)}
    for name, source in TIMM_MODELS.items():
        model = timm.create_model(source, pretrained=True, num_classes=0).eval()
        images = normalize_pixels(arrays["pixels"], model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        arrays[name] = model(images).numpy()
    return arrays


def compute_transformer_features() -> dict[str, np.ndarray]:
    """DINOv2 takes the 112-pixel image, and SigLIP 2 takes it with each pixel doubled."""
    pixels = generate_pixels(7)
    dinov2 = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    images = normalize_pixels(pixels, timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    arrays = {"pixels": pixels, "dinov2": dinov2(images).last_hidden_state.mean(1).numpy()}
    siglip = transformers.SiglipVisionModel.from_pretrained("google/siglip2-base-patch16-224").eval()
    images = normalize_pixels(pixels.repeat(2, axis=1).repeat(2, axis=2), (0.5,) * 3, (0.5,) * 3)
    return arrays | {"siglip2": siglip(images).pooler_output.numpy()}


@torch.no_grad()
def main() -> None:
    np.savez_compressed(OUTPUT_DIRECTORY / "golden_transformer_features.npz", **compute_transformer_features())
    np.savez_compressed(OUTPUT_DIRECTORY / "golden_features.npz", **compute_timm_features())


if __name__ == "__main__":
    main()
