"""Opens each sample's images to hash them, and to find the errors that the label file alone does not show."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tfagegender.core.console import create_progress_bar
from tfagegender.core.errors import UnreadableImageError
from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage, read_file
from tfagegender.core.parallel import map_in_chunks
from tfagegender.core.perceptual_hash import compute_perceptual_hash
from tfagegender.datasets.sample import Sample, SkippedSample
from tfagegender.storage.example_metadata import compute_digest


@dataclass(frozen=True, slots=True)
class ValidatedSample:
    """A sample whose images are readable, with one digest and one perceptual hash for each of `sample.files`."""

    sample: Sample
    digests: list[str]
    perceptual_hashes: list[str]
    image_bounds: Box
    """The bounds of the first file."""


def validate_samples(samples: Sequence[Sample]) -> list[ValidatedSample | SkippedSample]:
    """Returns one entry for each sample, in order.

    A sample is skipped if an image is missing, unreadable or blank, if a box is mostly outside the image, or if
    another sample gives the same face different labels.
    """
    results = map_in_chunks(_hash_images, samples)
    entries = list(create_progress_bar(results, total=len(samples), desc="Reading", unit="image", delay=1))
    samples_by_face = defaultdict(list)
    for entry in entries:
        if isinstance(entry, ValidatedSample):
            samples_by_face[_get_face_key(entry)].append(entry.sample)
    conflicts = {key: _describe_conflict(group) for key, group in samples_by_face.items() if len(group) > 1}
    return [
        _check_labels(entry, conflicts.get(_get_face_key(entry))) if isinstance(entry, ValidatedSample) else entry
        for entry in entries
    ]


def _hash_images(sample: Sample) -> ValidatedSample | SkippedSample:
    digests, perceptual_hashes, bounds = [], [], []
    for path in sample.files:
        try:
            content = read_file(path)
            image = LazyImage(content)
            perceptual_hash = compute_perceptual_hash(image)
        except UnreadableImageError as error:
            reason = "unreadable" if os.path.exists(path) else "missing_file"
            return SkippedSample(sample.origin, reason, f"{path}: {error}")
        if perceptual_hash is None:
            return SkippedSample(sample.origin, "blank_photo", f"{path} has one uniform color")
        digests.append(compute_digest(content))
        perceptual_hashes.append(perceptual_hash)
        bounds.append(image.bounds)
    return ValidatedSample(sample, digests, perceptual_hashes, bounds[0])


def _get_face_key(entry: ValidatedSample) -> tuple[object, ...]:
    """The key includes the boxes, because one image can show several subjects."""
    return *entry.digests, entry.sample.face_box, entry.sample.ear_box


def _describe_conflict(samples: Sequence[Sample]) -> str | None:
    ages = [sample.age for sample in samples if sample.age]
    ages_differ = ages and max(age.low for age in ages) > min(age.high for age in ages)
    if ages_differ or len({sample.gender for sample in samples if sample.gender}) > 1:
        return f"{', '.join(sample.origin for sample in samples[:4])} give one image different labels"
    return None


def _check_labels(entry: ValidatedSample, conflict: str | None) -> ValidatedSample | SkippedSample:
    sample = entry.sample
    if conflict:
        return SkippedSample(sample.origin, "conflicting_labels", conflict)
    for box in (sample.face_box, sample.ear_box) if sample.path else ():
        if box and box.intersection(entry.image_bounds).area < box.area / 4:
            detail = f"the box {[round(value) for value in box]} lies mostly outside {sample.path}"
            return SkippedSample(sample.origin, "box_outside_photo", detail)
    return entry
