"""The data set layouts that `--dataset` names."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tfagegender.core.geometry import CropPolicy
from tfagegender.core.labels import NINE_AGE_GROUPS
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets import adience, csv_dataset, fairface, feret, london, multipie, und, utkface
from tfagegender.datasets.sample import Sample, SkippedSample


@dataclass(frozen=True)
class DatasetSpec:
    """How to read one layout.

    Attributes:
        read: Yields the samples of the source at a path.
        age_groups: The default of `--age_groups`.
        is_precropped: Whether the images are face crops, which need no detection.
        crop_policy: How the precropped images were framed, so that `predict` frames new images in the same way.
        has_uncropped_edition: Whether the data set is also published with padded or uncropped images.
    """

    read: Callable[[Path, PrepareConfig], Iterator[Sample | SkippedSample]]
    age_groups: str = NINE_AGE_GROUPS
    is_precropped: bool = False
    crop_policy: CropPolicy = field(default_factory=CropPolicy)
    has_uncropped_edition: bool = False


DATASETS = {
    "csv": DatasetSpec(csv_dataset.read_samples),
    "fairface": DatasetSpec(fairface.read_samples, is_precropped=True, has_uncropped_edition=True),
    "london": DatasetSpec(london.read_samples),
    "feret": DatasetSpec(feret.read_samples, feret.AGE_GROUPS),
    "und": DatasetSpec(und.read_samples),
    "multipie": DatasetSpec(multipie.read_samples, feret.AGE_GROUPS),
    # These two crop policies are estimates, not measurements.
    "utkface": DatasetSpec(utkface.read_samples, is_precropped=True, has_uncropped_edition=True),
    "adience": DatasetSpec(
        adience.read_samples, adience.AGE_GROUPS, is_precropped=True, crop_policy=CropPolicy(0.5, 0)
    ),
}
