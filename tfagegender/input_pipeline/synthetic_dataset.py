"""The synthetic dataset that training uses when `--data` is omitted."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfagegender.core.config_validation import StrPath
from tfagegender.core.geometry import CropPolicy
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.synthetic import AGE_GROUPS, generate_samples
from tfagegender.detection.cropper import Cropper
from tfagegender.input_pipeline.builder import DatasetBuilder
from tfagegender.storage.dataset_directory import PreparedDataset


@contextlib.contextmanager
def open_dataset_or_synthetic(data: StrPath | None) -> Iterator[PreparedDataset]:
    """Yields the dataset in the directory `data`, or a temporary synthetic dataset if `data` is None.

    The synthetic dataset is deterministic, so that a demo run can be resumed and evaluated.
    """
    if data is not None:
        yield PreparedDataset.open(data)
        return
    with tempfile.TemporaryDirectory() as directory:
        builder = DatasetBuilder(
            PrepareConfig("drawn", crop_size=64),
            AGE_GROUPS,
            Cropper(CropPolicy(face_margin=0.15, face_lift=0.0, ear_margin=0.15), None, None),
        )
        builder.build(generate_samples(Path(directory), subject_count=240), directory, synthetic=True)
        yield PreparedDataset.open(directory)
