"""Distinguishes a data set's precropped edition from its padded or uncropped editions."""

import contextlib
import statistics

from tfagegender.core.console import log_info
from tfagegender.core.errors import UnreadableImageError
from tfagegender.core.images import LazyImage
from tfagegender.datasets.source import DatasetSource
from tfagegender.detection.yunet import YuNet

_SAMPLE_COUNT = 24
_MIN_FACE_FRACTION = 0.7
"""A face spans nearly all of a precropped image, and under half of one from FairFace's edition with padding 1.25."""


def choose_detector(source: DatasetSource, default: str = "yunet") -> str:
    """Returns the detector name "none" if `source` holds precropped faces, and `default` otherwise."""
    if not source.spec.is_precropped:
        return default
    if source.spec.has_uncropped_edition and _measure_face_fraction(source) < _MIN_FACE_FRACTION:
        log_info("The images are not this data set's precropped edition, so each face will be detected and cropped.")
        return default
    return "none"


def _measure_face_fraction(source: DatasetSource) -> float:
    """Returns the median ratio of the largest face's size to the image's size, over a subset of the images."""
    detector, samples, fractions = YuNet(), source.samples, []
    for sample in samples[:: len(samples) // _SAMPLE_COUNT + 1]:
        with contextlib.suppress(UnreadableImageError):
            image = LazyImage(sample.files[0])
            if faces := detector.detect(image):
                fractions.append(max(face.box.longer_side for face in faces) / image.longer_side)
    return statistics.median(fractions or [1])
