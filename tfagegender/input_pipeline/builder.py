"""Builds a dataset directory from samples: validates, splits, crops and writes them."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tfagegender.core.config import VIEWS
from tfagegender.core.console import create_progress_bar
from tfagegender.core.csv_export import format_csv
from tfagegender.core.errors import UnreadableImageError, UserError
from tfagegender.core.images import LazyImage, encode_image
from tfagegender.core.labels import GENDERS, MISSING, AgeRange, get_age_class
from tfagegender.core.parallel import map_in_chunks
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.deduplication import group_duplicate_images
from tfagegender.datasets.sample import Sample, SkippedSample
from tfagegender.datasets.sample_validation import ValidatedSample, validate_samples
from tfagegender.datasets.splits import assign_splits
from tfagegender.detection.cropper import Cropper
from tfagegender.input_pipeline.writer import Record, write_shards
from tfagegender.storage import filesystem
from tfagegender.storage.dataset_directory import SKIPPED_FILE, DatasetMetadata, count_classes, write_rows
from tfagegender.storage.example_metadata import ExampleMetadata
from tfagegender.storage.schema_versions import DATASET_FILE, write_metadata

_HINT_BY_SKIP_REASON = {
    "no_face_found": "if the images are already cropped, add --detector=none",
    "missing_file": "if the table's paths are relative to another directory, add --image_directory=DIRECTORY",
}


class DatasetBuilder:
    """Writes one dataset directory.

    Args:
        config: The settings. `config.detector` must be the name of the detector in `cropper`.
        age_groups: The age classes.
        cropper: Detects and crops the faces and ears.
        ear_locator: The name of the ear detector in `cropper`, which is stored in dataset.json.

    Attributes:
        skipped: The samples that `build` did not write.
    """

    def __init__(
        self, config: PrepareConfig, age_groups: Sequence[AgeRange], cropper: Cropper, ear_locator: str = "snapshots"
    ) -> None:
        self._config = config
        self._age_groups = age_groups
        self._cropper = cropper
        self._ear_locator = ear_locator
        self._event_counts: Counter[str] = Counter()
        self.skipped: list[SkippedSample] = []

    def build(
        self, entries: Sequence[Sample | SkippedSample], directory: str, synthetic: bool = False, split: bool = True
    ) -> DatasetMetadata:
        """Writes the shards, rows.jsonl, skipped.csv and dataset.json.

        Args:
            entries: The output of a data set reader.
            directory: An existing directory.
            synthetic: Whether to mark the data as synthetic.
            split: Whether to create splits. If False, samples keep their predefined split, or else go to test.

        Returns:
            The content of dataset.json.
        """
        config = self._config
        results = validate_samples([entry for entry in entries if isinstance(entry, Sample)])
        self.skipped += [entry for entry in (*entries, *results) if isinstance(entry, SkippedSample)]
        valid_entries = [entry for entry in results if isinstance(entry, ValidatedSample)]
        self._check_boxes_fit_images(len(results))
        self._require_rows(len(valid_entries))
        splits = self._assign_splits(valid_entries) if split else [e.sample.split or "test" for e in valid_entries]
        rows, shard_sizes = write_shards(directory, self._generate_records(valid_entries, splits))
        self._require_rows(len(rows))

        skipped_rows = itertools.chain([("row", "reason", "detail")], map(dataclasses.astuple, self.skipped))
        filesystem.write(filesystem.join(directory, SKIPPED_FILE), format_csv(skipped_rows))
        labels = {}
        if any(row.years for row in rows):
            labels["age"] = [str(group) for group in self._age_groups]
        if any(row.gender != MISSING for row in rows):
            labels["gender"] = list(GENDERS)
        metadata = DatasetMetadata(
            count=len(rows),
            skipped=dict(Counter(skipped.reason for skipped in self.skipped)),
            noted=dict(self._event_counts),
            parts=dict(Counter(row.split for row in rows)),
            views={view: sum(view in row.views for row in rows) for view in VIEWS},
            labels=labels,
            classes=count_classes(rows, labels),
            dataset=config.dataset,
            synthetic=synthetic,
            split_by=config.split_by,
            detector=config.detector or "none",
            ear_locator=self._ear_locator,
            ready_crops=not self._cropper.detector and not any(entry.sample.face_box for entry in valid_entries),
            crop=dataclasses.asdict(self._cropper.policy),
            crop_size=config.crop_size,
            shards=shard_sizes,
            rows_sha256=write_rows(directory, rows),
            # A synthetic age equals its group, so the class index already identifies it.
            fingerprint_includes_years=not synthetic,
        )
        write_metadata(directory, DATASET_FILE, metadata)
        return metadata

    def _assign_splits(self, entries: Sequence[ValidatedSample]) -> list[str | None]:
        samples, image_ids = [entry.sample for entry in entries], group_duplicate_images(entries)
        if duplicate_count := len(image_ids) - len(np.unique(image_ids)):
            self._event_counts["copy_of_another_row"] = duplicate_count
        # The gender class has three values, including MISSING.
        strata = np.array([3 * age + gender for age, gender in map(self._get_class_indices, samples)])
        return assign_splits(samples, image_ids, strata, self._config)

    def _generate_records(self, entries: Sequence[ValidatedSample], splits: Sequence[str | None]) -> Iterator[Record]:
        # Shuffled within each split, so that training needs only a small shuffle buffer.
        shuffled = np.random.default_rng(self._config.seed).permutation(len(entries))
        order = sorted(shuffled, key=lambda index: splits[index] or "")
        results = map_in_chunks(lambda index: self._create_record(entries[index], splits[index]), order)
        for result in create_progress_bar(results, total=len(order), desc="Cropping", unit="image", delay=1):
            if isinstance(result, SkippedSample):
                self.skipped.append(result)
            else:
                record, events = result
                self._event_counts.update(events)
                yield record

    def _get_class_indices(self, sample: Sample) -> tuple[int, int]:
        return get_age_class(sample.age, self._age_groups), GENDERS.index(sample.gender) if sample.gender else MISSING

    def _create_record(self, entry: ValidatedSample, split: str | None) -> tuple[Record, list[str]] | SkippedSample:
        """Returns the record and the events to count for it, such as "several_faces"."""
        sample, size = entry.sample, self._config.crop_size
        if split is None:
            detail = f"{sample.files[0]} has a duplicate in another split"
            return SkippedSample(sample.origin, "copy_in_another_split", detail)
        views, events = {}, list[str]()
        try:
            if sample.path:
                image = LazyImage(sample.path)
                head, events = self._cropper.detect_main_head(
                    image, sample.face_box, sample.ear_box, not sample.ear_path
                )
                if "no_face_found" not in events or self._config.keep_faceless:
                    views = self._cropper.crop_views(image, head, size)
                elif sample.ear_box:
                    views = self._cropper.crop_views(image, head, size, ["ear"])
            if sample.ear_path:
                views["ear"] = LazyImage(sample.ear_path).resize(size)
        except UnreadableImageError as error:
            return SkippedSample(sample.origin, "unreadable", f"{sample.files[0]}: {error}")
        if not views:
            return SkippedSample(sample.origin, "no_face_found", f"no face was found in {sample.path}")
        age_class, gender_class = self._get_class_indices(sample)
        if sample.age and age_class == MISSING:
            events.append("age_in_no_group")
        row = ExampleMetadata(
            path=str(sample.files[0]),
            subject=sample.subject,
            digests=entry.digests,
            split=split,
            age=age_class,
            gender=gender_class,
            views=list(views),
            groups=sample.groups,
            years=list(sample.age) if sample.age else None,
            perceptual_hashes=entry.perceptual_hashes,
        )
        return (row, {view: encode_image(pixels) for view, pixels in views.items()}), events

    def _check_boxes_fit_images(self, sample_count: int) -> None:
        outside = [skipped for skipped in self.skipped if skipped.reason == "box_outside_photo"]
        if len(outside) > sample_count / 2:
            raise UserError(
                f"{len(outside)} of {sample_count} boxes do not fit their images (in {outside[0].origin}, "
                f"{outside[0].detail}): if the images were cropped or resized after labelling, ignore the boxes with "
                "--columns=face_box=,ear_box=."
            )

    def _require_rows(self, row_count: int) -> None:
        if row_count:
            return
        if not self.skipped:
            raise UserError("The source has no usable row: check --source and --dataset.")
        reason = Counter(skipped.reason for skipped in self.skipped).most_common(1)[0][0]
        example = next(skipped for skipped in self.skipped if skipped.reason == reason)
        hint = _HINT_BY_SKIP_REASON.get(reason, "check --source, --dataset and the paths")
        raise UserError(f"The source has no usable row (in {example.origin}, {example.detail}): {hint}.")
