"""Synthetic profile images for a demo that needs no download. Accuracy on them says nothing about real images."""

from pathlib import Path

import cv2
import numpy as np

from tfagegender.core.geometry import Box
from tfagegender.core.images import encode_image
from tfagegender.core.labels import GENDERS, AgeRange
from tfagegender.core.resampling import Pixels
from tfagegender.datasets.sample import Sample

AGE_GROUPS = (AgeRange(0, 19), AgeRange(20, 49), AgeRange(50, 130))
_FACE_BOX = Box(20, 20, 56, 60)


def generate_samples(directory: Path, subject_count: int, images_per_subject: int = 2) -> list[Sample]:
    """Writes 96 x 96 PNG files to `directory`, deterministically, and returns their samples.

    Hair brightness and ear size encode the age group, and long hair encodes the label "female".
    """
    rng = np.random.default_rng(0)
    samples = []
    for subject_index in range(subject_count):
        age_class, gender = subject_index % len(AGE_GROUPS), GENDERS[subject_index % 2]
        skin_color = (rng.uniform(0.45, 1) * np.array([250, 200, 170])).tolist()
        for image_index in range(images_per_subject):
            pixels, ear_box = _draw_head(age_class, gender == "female", skin_color, rng)
            path = directory / f"head-{subject_index}-{image_index}.png"
            path.write_bytes(encode_image(pixels, ".png"))
            subject = f"drawn-{subject_index}"
            samples.append(Sample(path.name, path, subject, AGE_GROUPS[age_class], gender, _FACE_BOX, ear_box))
    return samples


def _draw_head(
    age_class: int, long_hair: bool, skin_color: list[float], rng: np.random.Generator
) -> tuple[Pixels, Box]:
    """Returns the image and its ear box."""
    pixels = np.full((96, 96, 3), rng.integers(60, 200, 3), np.uint8)
    x, y = (48 + rng.integers(-4, 5, 2)).tolist()
    hair_color = [int(20 + 100 * age_class + rng.integers(30))] * 3
    shadow_color = [value / 2 for value in skin_color]

    def draw_ellipse(
        dx: int, dy: int, axes: tuple[int, int], color: list[float] | list[int], thickness: int = -1
    ) -> None:
        cv2.ellipse(pixels, (x + dx, y + dy), axes, 0, 0, 360, color, thickness, cv2.LINE_AA)

    draw_ellipse(-7, 4 if long_hair else -10, (27, 38 if long_hair else 20), hair_color)
    draw_ellipse(3, 3, (21, 25), skin_color)  # Face
    draw_ellipse(24, 5, (5, 4), skin_color)  # Nose
    draw_ellipse(15, -3, (2, 2), [20, 20, 20])  # Eye
    draw_ellipse(16, 17, (5, 1), shadow_color)  # Mouth
    ear_axes = 4 + age_class, 6 + 2 * age_class
    draw_ellipse(-8, 4, ear_axes, shadow_color, 1 + age_class)
    return pixels, Box.from_center((x - 8, y + 4), 2 * ear_axes[0], 2 * ear_axes[1])
