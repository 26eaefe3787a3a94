"""Selects the rows that a run trains, validates and tests on."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfagegender.core.config import TrainConfig
from tfagegender.core.console import format_counts
from tfagegender.core.errors import DataLeakageError, UserError
from tfagegender.core.labels import MISSING, AgeRange, parse_age
from tfagegender.datasets.deduplication import group_duplicate_images
from tfagegender.datasets.sample import SPLITS
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.example_metadata import ExampleMetadata
from tfagegender.storage.provenance import ProvenanceIndex

# The reasons that metrics.json gives for excluding a row which a model has already seen.
IN_TRAINING_DATA = "trained_on_before"
IN_VALIDATION_DATA = "chose_the_epoch"


@dataclass(frozen=True)
class SplitIndices:
    """The rows of a run.

    Attributes:
        labels: The class names of each task.
        rows: Indices into `PreparedDataset.rows`, by split.
        excluded: The number of excluded rows, by reason.
    """

    labels: dict[str, list[str]]
    rows: dict[str, list[int]]
    excluded: dict[str, int]


def get_class_indices(rows: Sequence[ExampleMetadata], labels: Mapping[str, Sequence[str]]) -> dict[str, NDArray[Any]]:
    """Returns each row's class index for each task, or -1 where the label is missing."""
    if "subject" in labels:
        indices = {subject_id: index for index, subject_id in enumerate(labels["subject"])}
        return {"subject": np.array([indices.get(row.subject_id, MISSING) for row in rows], np.int32)}
    return {task: np.array([getattr(row, task) for row in rows], np.int32) for task in labels}


def get_age_range(row: ExampleMetadata, dataset: PreparedDataset) -> AgeRange | None:
    """Returns the row's age label, or its age group in a dataset of format version 1."""
    if row.years:
        return AgeRange(*row.years)
    return parse_age(dataset.labels["age"][row.age]) if row.age != MISSING else None


def get_exclusion_reason(
    row: ExampleMetadata, views: Sequence[str], tasks: Sequence[str], age_head: str = "groups"
) -> str | None:
    """Returns why a model with these `views` and `tasks` cannot use `row`, or None if it can."""
    for view in views:
        if view not in row.views:
            return f"no_{view}"
    if "subject" in tasks or (age_head == "years" and "age" in tasks and row.years):
        return None
    return "no_label" if all(getattr(row, task) == MISSING for task in tasks) else None


def filter_rows(dataset: PreparedDataset, where: str | None) -> list[int]:
    """Returns the indices of the rows that match `where`, which is `COLUMN=VALUE`."""
    if not where:
        return list(range(len(dataset.rows)))
    column, _, value = (text.strip().casefold() for text in where.partition("="))
    matches = [
        index
        for index, row in enumerate(dataset.rows)
        if column in row.groups and row.groups[column].casefold() == value
    ]
    if not matches:
        columns = ", ".join(sorted({name for row in dataset.rows for name in row.groups})) or "none"
        raise UserError(f"No row has {where}: write --where=COLUMN=VALUE (the data's extra columns: {columns}).")
    return matches


def select_splits(
    dataset: PreparedDataset,
    config: TrainConfig,
    training_provenance: ProvenanceIndex | None = None,
    validation_provenance: ProvenanceIndex | None = None,
) -> SplitIndices:
    """Assigns the usable rows of `dataset` to the train, validation and test splits.

    Args:
        dataset: The prepared data.
        config: The settings that select rows, such as `fold`, `where` and `fusion`.
        training_provenance: The rows that trained the initial weights. They leave the validation and test splits.
        validation_provenance: The rows that validated the initial weights. They leave the test split.
    """
    _check_views_and_labels(dataset, config)
    tasks = ["subject"] if config.task == "subject" else list(dataset.labels)
    excluded: Counter[str] = Counter()
    usable_rows = []
    for index in filter_rows(dataset, config.where):
        if reason := get_exclusion_reason(dataset.rows[index], config.required_views, tasks, config.age_head):
            excluded[reason] += 1
        else:
            usable_rows.append(index)

    if config.task == "subject":
        row_splits = _split_by_image([dataset.rows[index] for index in usable_rows], config.seed)
    else:
        split_names = _map_stored_splits(dataset, config.fold)
        row_splits = [split_names.get(dataset.rows[index].split, "train") for index in usable_rows]
    rows: dict[str, list[int]] = {split: [] for split in SPLITS}
    for index, split in zip(usable_rows, row_splits, strict=True):
        rows[split].append(index)

    by_subject = (
        config.task != "subject" and dataset.metadata["split_by"] == "subject" and not config.unrelated_subjects
    )
    for split, provenance, reason in (
        ("validation", training_provenance, IN_TRAINING_DATA),
        ("test", training_provenance, IN_TRAINING_DATA),
        ("test", validation_provenance, IN_VALIDATION_DATA),
    ):
        if provenance and any(leaked := provenance.contains([dataset.rows[i] for i in rows[split]], by_subject)):
            excluded[reason] += sum(leaked)
            rows[split] = list(itertools.compress(rows[split], np.logical_not(leaked)))
    _check_no_split_is_empty(rows, excluded)

    if config.max_train_rows:
        shuffled_rows = np.random.default_rng(config.seed).permutation(rows["train"])
        rows["train"] = sorted(shuffled_rows[: config.max_train_rows].tolist())
    if config.task == "subject":
        return SplitIndices(
            {"subject": sorted({dataset.rows[i].subject_id for i in usable_rows})}, rows, dict(excluded)
        )
    return SplitIndices(dataset.labels, rows, dict(excluded))


def _check_views_and_labels(dataset: PreparedDataset, config: TrainConfig) -> None:
    for view in dict.fromkeys((*config.views, *config.required_views)):
        if not any(view in row.views for row in dataset.rows):
            other_view = "face" if view == "ear" else "ear"
            raise UserError(
                f"{dataset.directory} holds no {view}s, which this model needs: "
                f"prepare images that show them, or use --fusion=none --view={other_view}."
            )
    if config.task != "subject" and not dataset.labels:
        raise UserError(f"{dataset.directory} has no age or gender labels: add them, or use --task=subject.")


def _map_stored_splits(dataset: PreparedDataset, fold: int | None) -> dict[str, str]:
    """Maps the stored split or fold names to the run's splits. Folds that are absent from the result train."""
    folds = dataset.folds
    if not folds:
        if fold is not None:
            raise UserError(f"{dataset.directory} has no folds: drop --fold, or prepare with --folds=5.")
        return {split: split for split in SPLITS}
    if fold is not None and fold not in folds:
        raise UserError(f"There is no fold {fold}: use one of {', '.join(map(str, folds))}.")
    index = 0 if fold is None else folds.index(fold)
    return {f"fold{folds[index]}": "test", f"fold{folds[index - 1]}": "validation"}


def _split_by_image(rows: Sequence[ExampleMetadata], seed: int) -> list[str]:
    """Splits the distinct images 80/10/10, since identification can only be tested on known subjects."""
    if not rows:
        return []
    # Each group of duplicates is keyed by its smallest digest, so that the order of the rows does not matter.
    groups, group_keys = group_duplicate_images(rows).tolist(), dict[int, str]()
    for group, row in zip(groups, rows, strict=True):
        group_keys[group] = min(group_keys.get(group, row.digests[0]), row.digests[0])
    shuffled_keys = np.random.default_rng(seed).permutation(sorted(group_keys.values()))
    splits = {key: {0: "test", 1: "validation"}.get(index % 10, "train") for index, key in enumerate(shuffled_keys)}
    return [splits[group_keys[group]] for group in groups]


def _check_no_split_is_empty(rows: Mapping[str, list[int]], excluded: Counter[str]) -> None:
    for split in (split for split, indices in rows.items() if not indices):
        if split != "train" and (excluded[IN_TRAINING_DATA] or excluded[IN_VALIDATION_DATA]):
            raise DataLeakageError(
                f"The initial weights or the teacher have seen every {split} row's file or subject: use other weights, "
                "or add --unrelated_subjects if equal ids denote different people in the two datasets."
            )
        raise UserError(f"No usable {split} rows are left (excluded: {format_counts(excluded)}): add more images.")
