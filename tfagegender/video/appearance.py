"""Appearance embeddings, with which the tracker distinguishes people."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.core.onnx_session import open_session
from tfagegender.core.resampling import Pixels, correct_exposure
from tfagegender.detection.face import FaceDetection
from tfagegender.storage.model_metadata import PRETRAINED_DIRECTORY
from tfagegender.video.blending import Patch, extract_patch

type Embeddings = NDArray[np.float32]
"""Unit vectors along the last axis. One minus their dot product is the appearance distance."""

APPEARANCE_MODEL_PATH = PRETRAINED_DIRECTORY / "appearance" / "appearance.onnx"
CROP_SIZE = 64
CROP_SCALE = 1.3
"""The side of the crop divided by the side of the face box. The crop includes the hairline."""


class Observation(NamedTuple):
    """One face in one frame."""

    face: FaceDetection
    time: float
    embedding: Embeddings
    patch: Patch

    def compute_distance(self, other: Observation) -> float:
        """Returns the appearance distance, which is 0 for identical crops and about 0.7 between two people."""
        return 1 - float(self.embedding @ other.embedding)


def crop_head(image: LazyImage, crop_box: Box, roll: float = 0) -> Pixels:
    """Returns the model's input for the face in `crop_box`, with shape (CROP_SIZE, CROP_SIZE, 3)."""
    side = CROP_SCALE * crop_box.longer_side
    region = Box.from_center(crop_box.center, side, side)
    return correct_exposure(image.crop(region, CROP_SIZE, roll=roll, antialias=False))


class AppearanceEncoder:
    """A small network that is separate from the classifier, so that the tracks do not depend on `--model`.

    It separates the few people in one scene over a few seconds. It is too weak for face recognition.
    """

    def __init__(self, model_path: Path = APPEARANCE_MODEL_PATH) -> None:
        self._session = open_session(model_path)

    def observe_faces(self, image: LazyImage, faces: Sequence[FaceDetection], time: float) -> list[Observation]:
        """Returns an observation of each of `faces` in the frame `image`, at `time` seconds. Thread-safe."""
        if not faces:
            return []
        # The detector's estimate of a small roll jumps between frames, which would change the embedding.
        crops = np.stack([crop_head(image, face.crop_box, 90 * round(face.roll / 90)) for face in faces])
        embeddings = self._session.run(None, {"face": crops})[0]
        return [
            Observation(face, time, embedding, extract_patch(image, face.crop_box))
            for face, embedding in zip(faces, embeddings, strict=True)
        ]
