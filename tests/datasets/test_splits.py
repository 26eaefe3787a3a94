from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfagegender.core.errors import UserError
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.sample import Sample
from tfagegender.datasets.splits import assign_splits


def make_splits(subjects, files=None, strata=None, splits=None, **options):
    files, splits = files or range(len(subjects)), splits or [None] * len(subjects)
    samples = [Sample("row", None, str(subject), split=name) for subject, name in zip(subjects, splits, strict=True)]
    strata = np.zeros(len(subjects), int) if strata is None else np.array(strata)
    return assign_splits(samples, np.array(files), strata, PrepareConfig(**options))


@given(
    st.lists(st.tuples(st.integers(0, 25), st.integers(0, 60), st.integers(0, 4)), max_size=60),
    st.sampled_from([None, 3, 5]),
    st.integers(0, 99),
)
def test_splits_are_nonempty_and_share_no_subject_or_image(rows, folds, seed):
    subjects, files, strata = zip(*rows, *((100 + n, 100 + n, n) for n in range(5)), strict=True)
    splits = make_splits(subjects, files, strata, folds=folds, seed=seed)
    assert len(set(splits)) == (folds or 3)
    for keys in (subjects, files):
        assert len(set(zip(keys, splits, strict=True))) == len(set(keys))


@pytest.mark.parametrize("count", [400, 6000])
def test_splits_are_80_10_10_within_each_class(count):
    strata = np.arange(count) % 4 == 0
    splits = np.array(make_splits(range(count), strata=strata.astype(int)))
    for members in (splits[strata], splits[~strata]):
        fractions = {name: number / len(members) for name, number in Counter(members).items()}
        assert fractions == pytest.approx({"train": 0.8, "validation": 0.1, "test": 0.1}, abs=0.015)


def test_split_by_image_divides_a_subject():
    subjects = [n // 10 for n in range(100)]
    assert len(set(zip(subjects, make_splits(subjects, split_by="image"), strict=True))) > 10


def test_predefined_splits_are_kept_and_validation_is_taken_from_train():
    splits = make_splits(range(30), splits=["train"] * 20 + ["test"] * 10)
    assert Counter(splits[:20]) == {"train": 18, "validation": 2}
    assert splits[20:] == ["test"] * 10


def test_predefined_splits_that_share_a_subject_are_refused():
    with pytest.raises(UserError, match="Subject 'A' is in train"):
        make_splits(["a", "b", "A"], splits=["train", "validation", "test"])


def test_train_duplicate_of_a_test_image_is_dropped():
    splits = ["train", "train", "validation", "test"]
    assert make_splits("abcd", files=[1, 2, 3, 1], splits=splits) == [None, *splits[1:]]


def test_too_few_subjects_are_refused():
    with pytest.raises(UserError, match="needs 3 different subjects"):
        make_splits("aabb")


@settings(max_examples=4)
@given(st.sampled_from([0.01, 0.03, 0.1]), st.integers(0, 99))
def test_rare_classes_of_a_large_table_reach_every_split(holdout, seed):
    strata = np.repeat(np.arange(4), [4000, 3700, 200, 100])
    splits = np.array(make_splits(range(len(strata)), strata=strata, holdout=holdout, seed=seed))
    for stratum, size in enumerate(np.bincount(strata)):
        counts = Counter(splits[strata == stratum])
        assert [counts["validation"], counts["test"]] == pytest.approx([size / round(1 / holdout)] * 2, abs=1)


def test_large_table_with_several_ages_per_subject_is_stratified_without_leakage():
    rng = np.random.default_rng(0)
    subjects, strata = rng.integers(0, 3000, 10_000), rng.choice(3, 10_000, p=[0.7, 0.29, 0.01])
    splits = np.array(make_splits(subjects, strata=strata, folds=20))
    assert len(set(zip(subjects, splits, strict=True))) == len(set(subjects))
    for stratum, size in enumerate(np.bincount(strata)):
        counts = np.unique(splits[strata == stratum], return_counts=True)[1]
        assert counts.tolist() == pytest.approx([size / 20] * 20, rel=0.03, abs=2)
