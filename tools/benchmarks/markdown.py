"""Markdown formatting that the benchmark tools share."""

from collections.abc import Iterable, Sequence

import numpy as np

from tfagegender.metrics.confidence_intervals import compute_proportion_interval


def format_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns a heading and a table, followed by a blank line."""
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)


def format_proportion(outcomes: Iterable[object], subjects: Sequence[str] | None = None) -> str:
    """Formats the fraction of true `outcomes` with its 95% confidence interval, or a dash if there are none.

    Args:
        outcomes: One value for each image, interpreted as a boolean.
        subjects: The subject id of each image. By default, the images are independent.
    """
    values = np.array([bool(outcome) for outcome in outcomes])
    if not values.size:
        return "-"
    low, high = compute_proportion_interval(values, subjects or np.arange(len(values)))
    return f"{values.mean():.1%} ({100 * low:.1f} to {100 * high:.1f})"


def format_mean(values: Sequence[float], spec: str = ".2f") -> str:
    """Formats the mean of `values` with the format `spec`, or a dash if there are none."""
    return format(np.mean(values), spec) if values else "-"
