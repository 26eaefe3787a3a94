"""Random occlusions and photometric corruptions of a window around a face, for the fallback detector."""

import cv2
import numpy as np

from tfagegender.core.geometry import Box
from tfagegender.core.resampling import Pixels, resize

LUMA = (0.3, 0.59, 0.11)
GRAY_AND_SEPIA = [(1, 1, 1), (1.35, 1.2, 0.94)]
MASK_COLORS = [(245, 245, 245), (25, 25, 28), (160, 200, 225), (90, 160, 160)]


def apply_corruptions(pixels: Pixels, face: Box, distractor: Pixels, rng: np.random.Generator) -> Pixels:
    """Returns a corrupted copy of a square window.

    Args:
        pixels: The window.
        face: The box, in window pixels, relative to which occlusions are placed. It need not contain a face.
        distractor: Another image, from which textures are sampled.
        rng: The source of randomness.
    """
    pixels = pixels.copy()

    def fill_polygon(outline: np.ndarray, texture: Pixels) -> None:
        points = np.int32(outline * face[2:] + face[:2])
        cv2.copyTo(texture, cv2.fillPoly(np.zeros(pixels.shape[:2], np.uint8), [points], 255), pixels)

    size, occlusion = len(pixels), rng.random()
    if occlusion < 0.45:
        fill_polygon(sample_mask_outline(rng), sample_fabric(size, distractor, rng))
    elif occlusion < 0.62:
        angle = rng.uniform(-0.3, np.pi + 0.3)
        center = 0.5 + rng.uniform(0.35, 0.7) * np.array([np.cos(angle), np.sin(angle)])
        fill_polygon(sample_blob(center, rng.uniform(0.15, 0.5, 2), rng), sample_patch(size, distractor, rng))
    if rng.random() < 0.15:  # A hat.
        outline = sample_blob(rng.normal((0.5, -0.02), 0.04), rng.uniform((0.55, 0.22), (0.8, 0.36)), rng)
        fill_polygon(outline, sample_fabric(size, distractor, rng))
    pixels = distort_colors(pixels, rng)
    if rng.random() < 0.25:
        reduced_size = int(rng.integers(size // 3, size * 3 // 4))
        pixels = resize(resize(pixels, reduced_size, reduced_size), size, size)
    return crop_tightly(pixels, face, rng) if rng.random() < 0.3 else pixels


def sample_blob(center: np.ndarray, radii: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns a polygon between an ellipse and a rectangle."""
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(10, 24)))
    outline = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.sign(outline) * np.abs(outline) ** rng.uniform(0.3, 1) * radii + center


def sample_mask_outline(rng: np.random.Generator) -> np.ndarray:
    """Returns a polygon over the nose and mouth, in fractions of the face box."""
    if rng.random() < 0.4:
        return sample_blob(rng.normal((0.5, 0.75), 0.04), rng.uniform((0.38, 0.22), (0.6, 0.33)), rng)
    top, bottom, nose_x = rng.uniform(0.41, 0.56), rng.uniform(0.97, 1.15), rng.normal(0.5, 0.12)
    cheek_y = top + rng.uniform(0.02, 0.12)
    x = np.array([-0.02, 0.2, nose_x, 0.8, 1.02, 0.96, 0.75, nose_x, 0.25, 0.04])
    y = np.array(
        [cheek_y - 0.03, cheek_y, top, cheek_y, cheek_y - 0.03, 0.8, bottom - 0.08, bottom, bottom - 0.08, 0.8]
    )
    return np.column_stack([0.5 + (x - 0.5) * rng.uniform(0.85, 1.1), y]) + rng.normal(0, 0.015, (len(x), 2))


def sample_patch(size: int, image: Pixels, rng: np.random.Generator) -> Pixels:
    """Returns a corner of `image`, where its face seldom is."""
    side = int(rng.integers(50, 110))
    return resize(np.ascontiguousarray(np.rot90(image, rng.integers(4))[:side, :side]), size, size)


def sample_fabric(size: int, distractor: Pixels, rng: np.random.Generator) -> Pixels:
    style = rng.random()
    if style < 0.1:
        return sample_patch(size, distractor, rng)
    if style < 0.22:
        palette = rng.integers(0, 256, (3, 1)) * rng.uniform(0.5, 1, (3, 3))
        pattern = palette[rng.integers(3, size=rng.integers(10, 48, 2))].astype(np.uint8)
        return cv2.resize(pattern, (size, size), interpolation=int(rng.choice([cv2.INTER_NEAREST, cv2.INTER_CUBIC])))
    color = rng.choice(MASK_COLORS) if style < 0.65 else 255 * rng.random() ** 0.6 * rng.uniform(0.6, 1.2, 3)
    folds = rng.normal(1, rng.choice([0.02, 0.06, 0.15]), (rng.integers(4, 30), 5))
    return np.clip(color * cv2.resize(folds, (size, size))[..., None], 0, 255).astype(np.uint8)


def distort_colors(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    distortion = rng.random()
    if distortion < 0.15:
        pixels = cv2.transform(pixels, np.outer(rng.choice(GRAY_AND_SEPIA), LUMA))
    elif distortion < 0.3:
        pixels = cv2.transform(pixels, np.diag(np.exp(rng.normal(0, 0.3, 3))))
    if rng.random() < 0.25:
        pixels = cv2.convertScaleAbs(pixels, alpha=np.exp(rng.normal(0, 0.35)), beta=rng.uniform(0, 45))
    return pixels


def crop_tightly(pixels: Pixels, face: Box, rng: np.random.Generator) -> Pixels:
    """Blacks out everything but the face, which is how a window looks in a pre-cropped image."""
    margins = rng.uniform(-0.1, 0.2, 4) * np.tile(face[2:], 2)
    corners = np.array([face.x, face.y, face.x + face.width, face.y + face.height]) + margins * (-1, -1, 1, 1)
    left, top, right, bottom = np.maximum(corners, 0).astype(int)
    cropped = np.zeros_like(pixels)
    cropped[top:bottom, left:right] = pixels[top:bottom, left:right]
    return cropped
