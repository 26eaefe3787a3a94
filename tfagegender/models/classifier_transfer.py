"""Initializes a classifier from the classifiers of single-view parent models, whose age heads may differ from it.

A sum of probabilities is not linear in the logits. So a `groups` head classifies fine bins that refine both its own
groups and the parents', and sums their probabilities. It then starts with the parents' predictions.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfagegender.core.age_distribution import (
    YEAR_COUNT,
    compute_common_bins,
    compute_regrouping_matrix,
    get_years,
    parse_age_ranges,
)
from tfagegender.core.config import EAR_LOGIT_WEIGHTS
from tfagegender.layers.age import SPLINE_COEFFICIENT_COUNT, get_spline_basis
from tfagegender.models.backbones.registry import get_backbone_spec
from tfagegender.storage.model_metadata import ModelMetadata
from tfagegender.storage.weights import StoredModel, Weights

type Array = NDArray[Any]

_MIN_BIN_FRACTION = 1e-3
_SMOOTHNESS_WEIGHT = 3e-3
_OLD_AGE_START, _OLD_AGE_SCALE = 80, 9
"""A `groups` parent says nothing about ages within its last group, so a Gaussian tail limits the oldest ones."""


def can_transfer(metadata: ModelMetadata, tower: str, parent: ModelMetadata, task: str) -> bool:
    """Whether the classifier of `parent` for `task` takes the embedding that `tower` produces."""
    is_linear = metadata.head == parent.head == "auto" and get_backbone_spec(metadata).has_linear_head
    has_same_view = parent.views == ("face" if tower == "fused" else tower,)
    return is_linear and has_same_view and task in parent.labels and task != "subject"


def compute_fine_age_bins(parents: Iterable[StoredModel], groups: Sequence[str]) -> list[str] | None:
    """Returns the bins that refine `groups` and the parents' groups, or None if `groups` already do."""
    parent_bins = [age_bin for parent in parents for age_bin in parse_age_ranges(_get_age_bins(parent.metadata))]
    bins = [str(age_bin) for age_bin in compute_common_bins(parent_bins, parse_age_ranges(groups))]
    return None if bins == list(groups) else bins


def sum_classifiers(
    metadata: ModelMetadata, task: str, towers: Sequence[str], parents: Mapping[str, StoredModel]
) -> Weights:
    """Returns classifier weights whose logits are the weighted sum of the parents' calibrated logits.

    Args:
        metadata: The new model.
        task: `age` or `gender`.
        towers: The towers whose embeddings the classifier takes, in order.
        parents: The parent of each tower that has one. The other towers get zero weights.
    """
    head = f"{'joined' if len(towers) > 1 else towers[0]}_head.{task}"
    kernels, weights, bias = {}, {}, np.zeros(1)
    for index, (tower, parent) in enumerate(parents.items()):
        parent_head = f"{parent.metadata.views[0]}_head.{task}"
        temperature = float(parent.weights[f"{parent_head}.calibration/temperature"])
        matrix, offset = (
            _get_age_logit_mapping(parent.metadata, metadata) if task == "age" else (np.eye(2), np.zeros(2))
        )
        matrix = matrix * (EAR_LOGIT_WEIGHTS[task] if index else 1) / temperature
        kernels[tower] = parent.weights[f"{parent_head}.classifier/kernel"] @ matrix
        parent_bias = parent.weights[f"{parent_head}.classifier/bias"] @ matrix
        if tower == "ear" and metadata.ear_optional:
            weights[f"{head}.ear_bias/kernel"] = parent_bias[None]
        else:
            bias = bias + parent_bias
        if index == 0:
            bias = bias + offset
    zero_kernel = np.zeros_like(next(iter(kernels.values())))
    weights[f"{head}.classifier/kernel"] = np.vstack([kernels.get(tower, zero_kernel) for tower in towers])
    weights[f"{head}.classifier/bias"] = bias
    return weights


def _get_age_bins(metadata: ModelMetadata) -> list[str]:
    return metadata.fine_age_bins or metadata.labels["age"]


def _get_age_logit_mapping(parent: ModelMetadata, child: ModelMetadata) -> tuple[Array, Array]:
    """Returns the matrix and the offset that map the parent's age classifier outputs to the child's."""
    match parent.age_head, child.age_head:
        case "years", "years":
            return np.eye(SPLINE_COEFFICIENT_COUNT), np.zeros(SPLINE_COEFFICIENT_COUNT)
        case "years", "groups":
            averaging, log_widths = _get_bin_averaging(_get_age_bins(child))
            return get_spline_basis() @ averaging, log_widths
        case "groups", "years":
            return _fit_spline_to_bins(_get_age_bins(parent))
    parent_bins, child_bins = parse_age_ranges(_get_age_bins(parent)), parse_age_ranges(_get_age_bins(child))
    sources = compute_regrouping_matrix(child_bins, parent_bins).argmax(axis=1)
    fractions = compute_regrouping_matrix(parent_bins, child_bins)[sources, np.arange(len(child_bins))]
    return np.eye(len(parent_bins))[:, sources], np.log(np.maximum(fractions, _MIN_BIN_FRACTION))


def _get_bin_averaging(bins: Sequence[str]) -> tuple[Array, Array]:
    """Returns the (101, bin_count) matrix that averages year logits over each bin, and the log of each bin's width."""
    averaging = np.zeros((YEAR_COUNT, len(bins)))
    for index, age_bin in enumerate(parse_age_ranges(bins)):
        averaging[np.minimum(get_years(age_bin), YEAR_COUNT - 1), index] = 1
    widths = averaging.sum(axis=0)
    return averaging / widths, np.log(widths)


def _fit_spline_to_bins(bins: Sequence[str]) -> tuple[Array, Array]:
    """Maps bin logits to the smoothest spline whose mean over each bin is that bin's log density."""
    basis = get_spline_basis().astype(float)
    averaging, log_widths = _get_bin_averaging(bins)
    constraints = basis @ averaging
    identity = np.eye(SPLINE_COEFFICIENT_COUNT)
    # The small slope penalty keeps the spline from rising without bound beyond the last bin.
    penalty = sum(weight * np.diff(identity, n) @ np.diff(identity, n).T for n, weight in ((2, 1.0), (1, 0.05)))
    matrix = np.linalg.solve(constraints @ constraints.T + _SMOOTHNESS_WEIGHT * penalty, constraints).T
    tail_logits = -0.5 * np.square(np.maximum(np.arange(YEAR_COUNT) - _OLD_AGE_START, 0) / _OLD_AGE_SCALE)
    return matrix, np.linalg.lstsq(basis.T, tail_logits)[0] - log_widths @ matrix
