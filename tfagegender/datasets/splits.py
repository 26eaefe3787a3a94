"""Stratified splits in which no subject and no duplicate image occurs in two splits."""

import warnings
from collections.abc import Sequence

import numpy as np

from tfagegender.core.errors import UserError
from tfagegender.core.labels import normalize_subject_id
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.deduplication import IntArray, group_by_shared_keys
from tfagegender.datasets.sample import SPLITS, Sample

# StratifiedGroupKFold takes about half a millisecond per group, which is a minute for the whole of FairFace.
_MAX_SKLEARN_GROUPS = 2000


def assign_splits(
    samples: Sequence[Sample], image_ids: IntArray, strata: IntArray, config: PrepareConfig
) -> list[str | None]:
    """Assigns each sample to a split or a fold. Splits that the samples already have are kept.

    Args:
        samples: The samples to split.
        image_ids: Shape (sample_count,). Duplicates of one image have the same id.
        strata: Shape (sample_count,). The class to stratify by.
        config: Supplies `folds`, `holdout`, `split_by` and `seed`.

    Returns:
        "train", "validation", "test" or "foldK" for each sample, or None for a sample that must be dropped because a
        duplicate of its image is in another predefined split.
    """
    by_subject = config.split_by == "subject"
    groups = group_by_shared_keys(
        [
            [image_id, normalize_subject_id(sample.subject)] if by_subject and sample.subject else [image_id]
            for sample, image_id in zip(samples, image_ids.tolist(), strict=True)
        ]
    )
    if not any(sample.split for sample in samples):
        if not config.folds:
            return list(_assign_holdout(strata, groups, SPLITS[1:], config))
        _require_groups(groups, config.folds)
        return [f"fold{fold}" for fold in _assign_folds(strata, groups, config.folds, config.seed)]

    splits = _drop_cross_split_duplicates(_get_predefined_splits(samples, config), image_ids)
    train_rows = [row for row, split in enumerate(splits) if split == "train"]
    missing_splits = [split for split in SPLITS[1:] if split not in splits]
    if train_rows and missing_splits:
        new_splits = _assign_holdout(strata[train_rows], groups[train_rows], missing_splits, config)
        for row, split in zip(train_rows, new_splits, strict=True):
            splits[row] = split
    return splits


def _assign_holdout(strata: IntArray, groups: IntArray, splits: Sequence[str], config: PrepareConfig) -> list[str]:
    """Assigns the fraction `config.holdout` of the rows to each of `splits`, and the rest to train."""
    _require_groups(groups, len(splits) + 1)
    fold_count = min(round(1 / config.holdout), len(np.unique(groups)))
    folds = _assign_folds(strata, groups, fold_count, config.seed)
    return [splits[fold] if fold < len(splits) else "train" for fold in folds]


def _assign_folds(strata: IntArray, groups: IntArray, fold_count: int, seed: int) -> IntArray:
    """Returns a fold index for each row. No fold is empty, and all rows of a group are in one fold."""
    group_ids, groups = np.unique(groups, return_inverse=True)
    if len(group_ids) > _MAX_SKLEARN_GROUPS:
        return _assign_folds_greedily(strata, groups, fold_count, seed)

    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold  # Slow to import.

    # Numbers the groups by stratum, and in random order within each.
    first_rows = np.unique(groups, return_index=True)[1]
    groups = np.argsort(np.lexsort((np.random.default_rng(seed).random(len(group_ids)), strata[first_rows])))[groups]
    folds = np.zeros(len(groups), int)
    splitters = [GroupKFold(fold_count, shuffle=True, random_state=seed)]
    if np.unique(strata, return_counts=True)[1].max() >= fold_count:
        splitters.insert(0, StratifiedGroupKFold(fold_count, shuffle=True, random_state=seed))
    for splitter in splitters:
        with warnings.catch_warnings(action="ignore"):  # scikit-learn warns about every rare class.
            for fold, (_, rows) in enumerate(splitter.split(folds, strata, groups)):
                folds[rows] = fold
        if len(np.unique(folds)) == fold_count:  # With few groups, stratification can leave a fold empty.
            break
    return folds


def _assign_folds_greedily(strata: IntArray, groups: IntArray, fold_count: int, seed: int) -> IntArray:
    """Adds each group, largest first, to the fold that has the smallest fraction of the group's strata so far."""
    strata = np.unique(strata, return_inverse=True)[1]
    group_counts = np.zeros((groups.max() + 1, strata.max() + 2), np.float32)
    np.add.at(group_counts, (groups, strata), 1)
    # The last column counts all rows, which balances the fold sizes.
    group_counts[:, -1] = group_sizes = np.bincount(groups)
    group_fractions = group_counts / group_counts.sum(axis=0)
    fold_fractions = np.zeros((fold_count, group_counts.shape[1]))
    fold_by_group = np.zeros(len(group_sizes), int)
    for group in np.lexsort((np.random.default_rng(seed).random(len(group_sizes)), -group_sizes)):
        # Ties go to the last fold, so that an oversized group or a unique class goes to train.
        fold = fold_count - 1 - (fold_fractions @ group_fractions[group])[::-1].argmin()
        fold_fractions[fold] += group_fractions[group]
        fold_by_group[group] = fold
    return np.asarray(fold_by_group[groups])


def _require_groups(groups: IntArray, required_count: int) -> None:
    if (group_count := len(np.unique(groups))) < required_count:
        raise UserError(
            f"The split needs {required_count} different subjects with different images, but the source has "
            f"{group_count}: add more."
        )


def _get_predefined_splits(samples: Sequence[Sample], config: PrepareConfig) -> list[str]:
    """Returns each sample's `split`, after checking that the splits are complete and share no subject."""
    first_sample_by_subject: dict[str, Sample] = {}
    splits = []
    for sample in samples:
        if not sample.split:
            raise UserError(f"{sample.origin} has no split or fold, but other rows do: fill in every row or none.")
        splits.append(sample.split)
        if sample.subject and config.split_by == "subject":
            first = first_sample_by_subject.setdefault(normalize_subject_id(sample.subject), sample)
            if first.split != sample.split:
                raise UserError(
                    f"Subject '{sample.subject}' is in {first.split} ({first.origin}) and in {sample.split} "
                    f"({sample.origin}): keep each subject in one split, or pass --split_by=image."
                )
    folds = set(splits) - set(SPLITS)
    if folds and (len(folds) < 3 or len(folds) < len(set(splits))):
        raise UserError(
            f"The source defines {', '.join(sorted(set(splits)))}: give three or more folds, or only named splits."
        )
    if config.folds and config.folds != len(folds):
        raise UserError(f"The source defines its own splits, which conflict with --folds={config.folds}: omit --folds.")
    return splits


def _drop_cross_split_duplicates(splits: Sequence[str], image_ids: IntArray) -> list[str | None]:
    """Keeps each image in only one of its splits: test before validation, and validation before train."""
    precedence = {"test": 0, "validation": 1, "train": 2}
    split_by_image: dict[int, str] = {}
    result: list[str | None] = list(splits)
    for row in sorted(range(len(splits)), key=lambda row: precedence.get(splits[row], 0)):
        if split_by_image.setdefault(image_ids[row], splits[row]) != splits[row]:
            result[row] = None
    return result
