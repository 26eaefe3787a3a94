import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfagegender.core.age_distribution import YEAR_COUNT, AgeDecoder, compute_common_bins, compute_regrouping_matrix
from tfagegender.core.labels import NINE_AGE_GROUPS, parse_age_groups

GROUP_NAMES = NINE_AGE_GROUPS.split(",")
NINE_GROUPS = parse_age_groups(NINE_AGE_GROUPS)
RANDOM_GROUPS = st.sets(st.integers(1, 100), min_size=2, max_size=8).map(
    lambda edges: parse_age_groups(",".join(map(str, sorted(edges))))
)


def test_estimate_age_from_groups_matches_worked_example():
    decoder = AgeDecoder(GROUP_NAMES, "groups")
    # A quarter lies in the twenties, so the median is a third of the way into the thirties.
    assert decoder.estimate_age(np.array([0, 0, 0, 0.25, 0.75, 0, 0, 0, 0])) == (32.8, 24, 38)
    assert decoder.estimate_age(np.eye(9)[8]).median == 79.5


def test_years_head_selects_group_of_median_and_not_most_probable_group():
    probabilities = np.zeros(YEAR_COUNT)
    probabilities[[5, 35, 45]] = 0.4, 0.3, 0.3
    decoder = AgeDecoder(GROUP_NAMES, "years")
    assert decoder.estimate_age(probabilities) == (35, 5, 45)
    assert decoder.group_names[decoder.select_group(probabilities)] == "30-39"
    assert decoder.regroup(probabilities) == pytest.approx([0, 0.4, 0, 0, 0.3, 0.3, 0, 0, 0])


@given(st.lists(st.floats(1e-6, 1), min_size=9, max_size=9))
def test_median_lies_in_range_for_groups_head(weights):
    median, low, high = AgeDecoder(GROUP_NAMES, "groups").estimate_age(np.array(weights))
    assert 0 <= low <= median <= high < 90


@given(st.integers(0, 2**32 - 1), st.sampled_from([None, ["0-17", "18-64", "65+"]]))
def test_median_lies_in_range_and_group_for_years_head(seed, groups):
    probabilities = np.random.default_rng(seed).dirichlet(np.full(YEAR_COUNT, 0.05)).astype(np.float32)
    decoder = AgeDecoder(GROUP_NAMES, "years", groups)
    median, low, high = decoder.estimate_age(probabilities)
    group = parse_age_groups(",".join(decoder.group_names))[decoder.select_group(probabilities)]
    assert max(low, group.low) <= median <= min(high, group.high)


def test_regrouping_splits_group_in_proportion_to_years():
    matrix = compute_regrouping_matrix(NINE_GROUPS, parse_age_groups("0-17,18-64,65+"))
    assert matrix[[2, 7, 8]] == pytest.approx(np.array([[0.8, 0.2, 0], [0, 0.5, 0.5], [0, 0, 1]]))


@given(RANDOM_GROUPS)
def test_regrouping_preserves_total_probability(groups):
    assert compute_regrouping_matrix(NINE_GROUPS, groups).sum(1) == pytest.approx(1)


@given(RANDOM_GROUPS)
def test_common_bins_cross_no_group_boundary(groups):
    for age_bin in compute_common_bins(NINE_GROUPS, groups):
        for group in (*NINE_GROUPS, *groups):
            is_disjoint = age_bin.high < group.low or group.high < age_bin.low
            assert is_disjoint or group.low <= age_bin.low <= age_bin.high <= group.high
