"""Ages in years and in groups, computed from a model's age probabilities."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfagegender.core.labels import MAX_AGE, AgeRange, parse_age_groups

YEAR_COUNT = 101
"""A model with `age_head="years"` predicts the completed years 0 to 100."""
YEAR_BINS = tuple(AgeRange(year, year) for year in range(YEAR_COUNT))
AGE_DISTRIBUTION = "age_distribution"
"""The name of the output that holds those probabilities."""
_OPEN_GROUP_END = 90
"""The exclusive upper bound of an open-ended group, such as 70+."""
_QUANTILES = np.array([0.1, 0.5, 0.9])


class AgeEstimate(NamedTuple):
    """The median and the central 80% interval, in completed years."""

    median: float
    low: int
    high: int


class AgeDecoder:
    """Converts a model's age output to years and groups.

    Args:
        model_groups: The model's own age groups, such as `["0-19", "20+"]`.
        age_head: `"years"` or `"groups"`, as in `ModelMetadata.age_head`.
        groups: The groups to report. Defaults to `model_groups`.

    Attributes:
        output_name: The model output that the methods take as `probabilities`.
        group_names: The groups that are reported.
    """

    def __init__(self, model_groups: Sequence[str], age_head: str, groups: Sequence[str] | None = None) -> None:
        self._predicts_years = age_head == "years"
        self.output_name = AGE_DISTRIBUTION if self._predicts_years else "age"
        bins = YEAR_BINS if self._predicts_years else parse_age_ranges(model_groups)
        output_groups = parse_age_ranges(groups or model_groups)
        self.group_names = [str(group) for group in output_groups]
        self._regrouping_matrix = compute_regrouping_matrix(bins, output_groups)
        self._bin_starts = np.array([age_bin.low for age_bin in bins])
        self._bin_widths = np.array([len(get_years(age_bin)) for age_bin in bins])

    def estimate_age(self, probabilities: NDArray[Any]) -> AgeEstimate:
        """Returns the quantiles of one row of `probabilities`, which is uniform within each group."""
        cumulative = np.cumsum(probabilities, dtype=np.float64)
        masses = _QUANTILES * cumulative[-1]
        bins = cumulative.searchsorted(masses, side="right")
        fractions = 1 - (cumulative[bins] - masses) / probabilities[bins]
        low, median, high = (self._bin_starts[bins] + self._bin_widths[bins] * fractions.clip(0, 1 - 1e-9)).tolist()
        if self._predicts_years:
            return AgeEstimate(float(int(median)), int(low), int(high))
        # A person whose label is 34 has lived 34.5 years on average.
        return AgeEstimate(round(float(min(max(median - 0.5, int(low)), int(high))), 1), int(low), int(high))

    def regroup(self, probabilities: NDArray[Any]) -> NDArray[Any]:
        """Returns the probabilities of `group_names`, for one row or a batch."""
        return np.asarray(probabilities @ self._regrouping_matrix)

    def select_group(self, probabilities: NDArray[Any]) -> int:
        """Returns an index into `group_names`: the median's group, or a group classifier's most probable one."""
        if self._predicts_years:
            return int(self._regrouping_matrix[int(self.estimate_age(probabilities).median)].argmax())
        return int(self.regroup(probabilities).argmax())


def parse_age_ranges(names: Sequence[str]) -> tuple[AgeRange, ...]:
    return parse_age_groups(",".join(names))


def get_years(group: AgeRange) -> range:
    """Returns the years over which the probability of `group` is spread uniformly."""
    return range(group.low, max(_OPEN_GROUP_END, group.low + 10) if group.high == MAX_AGE else group.high + 1)


def compute_regrouping_matrix(source: Sequence[AgeRange], target: Sequence[AgeRange]) -> NDArray[Any]:
    """Returns the fraction of each `source` group that lies in each `target` group, with shape (source, target).

    A year that lies in no `target` group is assigned to the nearest one.
    """
    matrix = np.zeros((len(source), len(target)))
    for row, group in enumerate(source):
        years = get_years(group)
        for year in years:
            distances = [max(other.low - year, year - other.high, 0) for other in target]
            matrix[row, distances.index(min(distances))] += 1 / len(years)
    return matrix


def compute_common_bins(first: Sequence[AgeRange], second: Sequence[AgeRange]) -> list[AgeRange]:
    """Returns the coarsest bins that refine both groupings, over the years that either one covers."""
    groups = [*first, *second]
    edges = sorted({edge for group in groups for edge in (group.low, group.high + 1)})
    bins = [AgeRange(low, end - 1) for low, end in itertools.pairwise(edges)]
    return [age_bin for age_bin in bins if any(group.low <= age_bin.low <= group.high for group in groups)]
