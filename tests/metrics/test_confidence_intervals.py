import numpy as np
import pytest
from scipy import stats

from tfagegender.metrics.confidence_intervals import (
    compute_difference_interval,
    compute_mean_interval,
    compute_proportion_interval,
)

UNBOUNDED = (-np.inf, np.inf)


def test_proportion_interval_does_not_narrow_when_a_subject_is_repeated():
    is_correct, subject_ids = np.arange(400) % 2, np.arange(400)
    expected = pytest.approx([0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025], abs=0.007)
    assert compute_proportion_interval(is_correct, subject_ids) == expected
    assert compute_proportion_interval(np.repeat(is_correct, 8), np.repeat(subject_ids, 8)) == expected


@pytest.mark.parametrize(("correct_count", "row_count"), [(48, 48), (1, 3), (0, 5), (60, 100)])
def test_proportion_interval_matches_wilson_for_independent_rows(correct_count, row_count):
    expected = stats.binomtest(correct_count, row_count).proportion_ci(method="wilson")
    actual = compute_proportion_interval(np.arange(row_count) < correct_count, np.arange(row_count))
    assert actual == pytest.approx(expected, abs=1e-3)


def test_intervals_stay_wide_for_one_subject_or_no_disagreement():
    assert compute_proportion_interval(np.array([1, 0, 0]), ["a"] * 3) == pytest.approx([0.025, 0.91], abs=0.01)
    assert compute_difference_interval(np.zeros(20), np.arange(20)) == pytest.approx([-0.13, 0.13], abs=0.01)
    assert compute_mean_interval(np.array([3, 4]), ["a"] * 2, (0, 130)) == [0, 130]


@pytest.mark.parametrize("repeat_count", [1, 8])
def test_mean_interval_matches_t_test_over_subjects(repeat_count):
    values = np.random.default_rng(0).exponential(5, 25)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    actual = compute_mean_interval(np.repeat(values, repeat_count), np.repeat(range(25), repeat_count), UNBOUNDED)
    assert actual == pytest.approx(expected)
