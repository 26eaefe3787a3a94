"""The evaluation report: one self-contained HTML page."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import PurePath
from typing import Any

import cv2
import numpy as np

from tfagegender.core.console import format_counts
from tfagegender.core.resampling import Pixels
from tfagegender.metrics import charts
from tfagegender.metrics.classification import Array, compute_reliability_bins, normalize_rows
from tfagegender.metrics.evaluation_results import EvaluationResults
from tfagegender.metrics.results import format_age_error, format_age_error_columns, format_with_interval, list_warnings

_STYLE = """
body{font:15px/1.45 system-ui,sans-serif;color:#111;background:#fff;max-width:1120px;margin:2em auto;padding:0 1em}
h1{overflow-wrap:anywhere}h2{margin-top:1.8em;border-bottom:1px solid #ddd}
table{border-collapse:collapse;font-variant-numeric:tabular-nums}
td,th{padding:.25em .7em;text-align:right;border-bottom:1px solid #eee}td:first-child,th:first-child{text-align:left}
figure{display:inline-block;vertical-align:top;min-width:13em;margin:0 1.5em 1.2em 0}
figcaption{font-size:13px;color:#444;margin-top:.3em;width:0;min-width:100%;overflow-wrap:anywhere}
img{width:112px;height:112px;margin-right:2px}.warning{background:#fff3cd;padding:.6em 1em}
"""
_CURVE_KEY_PATTERNS = {
    "Accuracy": "/accuracy/",
    "Cross-entropy": "_cross_entropy",
    "Mean error in years": "/age_mean_error",
}
"""The substring of the keys in history.json that each chart plots, by caption."""


@dataclass(frozen=True)
class ReportExample:
    """A row whose crops the report shows.

    Attributes:
        row_index: An index into `EvaluationResults.rows`.
        views: The crops, by view.
        heatmaps: Grad-CAM maps from 0 to 1, by view and task.
    """

    row_index: int
    views: Mapping[str, Pixels]
    heatmaps: Mapping[tuple[str, str], Array]


def render_report(
    title: str,
    results: EvaluationResults,
    metrics: Mapping[str, Any],
    history: Sequence[Mapping[str, float]],
    worst_errors: Sequence[ReportExample],
    grad_cam_examples: Sequence[ReportExample],
) -> str:
    """Returns the HTML page. Sections without content are omitted.

    Args:
        title: The page's heading.
        results: The predictions.
        metrics: The contents of metrics.json.
        history: The contents of history.json, with one entry for each epoch.
        worst_errors: Misclassified rows.
        grad_cam_examples: Rows with heatmaps.
    """
    sections = {
        "Metrics": _render_metrics(results, metrics),
        "Age in years": _render_age_error(results, metrics),
        "Training": _render_training_curves(history),
        "Confusion": _render_confusion_matrices(results, metrics),
        "Calibration": _render_calibration(results),
        "Breakdowns": _render_breakdowns(results, metrics),
        "Worst errors": _render_examples(results, worst_errors),
        "Grad-CAM": _render_examples(results, grad_cam_examples),
    }
    warnings = "".join(f'<p class="warning">{escape(text)}</p>' for text in list_warnings(metrics))
    body = "".join(f"<h2>{heading}</h2>{content}" for heading, content in sections.items() if content)
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>{warnings}{body}</html>"
    )


def _render_metrics(results: EvaluationResults, metrics: Mapping[str, Any]) -> str:
    rows = [
        [task, metrics[f"{task}_count"]]
        + [format_with_interval(metrics, f"{task}_{name}") for name in ("accuracy", "one_off")]
        + [f"{metrics[f'{task}_{name}']:.1%}" for name in ("balanced_accuracy", "baseline", "calibration_error")]
        for task in results.tasks
    ]
    header = ["Task", "Rows", "Accuracy", "One-off", "Balanced", "Always guessing", "Calibration error"]
    return charts.render_table(header, rows) + (
        f"<p>{metrics['count']} rows of {metrics['subjects']} subjects. Brackets hold 95% intervals. "
        f"Left out: {escape(format_counts(metrics['left_out']))}.</p>"
    )


def _render_age_error(results: EvaluationResults, metrics: Mapping[str, Any]) -> str:
    if "age_mean_error" not in metrics:
        return ""
    is_labelled = ~np.isnan(results.true_years)
    scatter_plot = charts.render_age_scatter_plot(results.true_years[is_labelled], results.predicted_years[is_labelled])
    rows = [
        [name, band["count"], f"{band['bias']:+.1f}", f"{band['mean_error']:.1f}"]
        for name, band in metrics["age_bands"].items()
    ]
    bias_table = charts.render_table(["True age", "Rows", "Bias", "Mean error"], rows)
    return (
        f"<p>{format_age_error(metrics)}</p>"
        + charts.render_figure(scatter_plot, "Predicted against true age. Darker points hold more rows.")
        + charts.render_figure(bias_table, "Bias by age band, in years. A negative bias means predicted too young.")
    )


def _render_training_curves(history: Sequence[Mapping[str, float]]) -> str:
    figures = []
    for caption, pattern in _CURVE_KEY_PATTERNS.items():
        series: dict[str, list[tuple[float, float]]] = {}
        for epoch, entry in enumerate(history, start=1):
            for key, value in entry.items():
                if pattern in key and not key.endswith("_interval"):
                    split, *_, name = key.split("/")
                    series.setdefault(f"{split} {name.partition('_')[0]}", []).append((epoch, value))
        if series:
            figures.append(charts.render_figure(charts.render_line_chart(series, "epoch"), caption))
    return "".join(figures)


def _render_confusion_matrices(results: EvaluationResults, metrics: Mapping[str, Any]) -> str:
    return "".join(
        charts.render_figure(
            charts.render_matrix(normalize_rows(np.array(metrics[f"{task}_confusion"])), results.labels[task]),
            f"{task}: the predictions, as fractions of each true class",
        )
        for task in results.tasks
        if f"{task}_confusion" in metrics
    )


def _render_calibration(results: EvaluationResults) -> str:
    series = {}
    for task in results.tasks:
        bins = compute_reliability_bins(results.targets[task], results.predictions[task], results.probabilities[task])
        series[task] = [(entry["confidence"], entry["accuracy"]) for entry in bins]
    chart = charts.render_line_chart({**series, "ideal": [(0, 0), (1, 1)]}, "confidence")
    return charts.render_figure(chart, "Accuracy against confidence")


def _render_breakdowns(results: EvaluationResults, metrics: Mapping[str, Any]) -> str:
    tables = []
    for column, subsets in metrics["breakdown"].items():
        rows = [
            {
                "Rows": subset["count"],
                **{f"Accuracy on {task}": format_with_interval(subset, f"{task}_accuracy") for task in results.tasks},
                **(format_age_error_columns(subset) if "age_mean_error" in metrics else {}),
            }
            for subset in subsets.values()
        ]
        if rows:
            cells = [[value, *row.values()] for value, row in zip(subsets, rows, strict=True)]
            tables.append(charts.render_figure(charts.render_table([column, *rows[0]], cells)))
    return "".join(tables)


def _render_examples(results: EvaluationResults, examples: Sequence[ReportExample]) -> str:
    # Base names can repeat between directories, so a caption omits only the directory that all rows have in common.
    directories = {PurePath(row.path).parent.parts for row in results.rows}
    levels = zip(*directories, strict=False)
    common_depth = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    figures = []
    for example in examples:
        images = {
            f"{view}: {task}": _overlay_heatmap(example.views[view], heatmap)
            for (view, task), heatmap in example.heatmaps.items()
        }
        caption_lines = [" | ".join(images)] if images else []
        caption_lines.append("/".join(PurePath(results.rows[example.row_index].path).parts[common_depth:]))
        caption_lines += _describe_predictions(results, example.row_index)
        content = "".join(charts.render_image(pixels, name) for name, pixels in (images or example.views).items())
        figures.append(charts.render_figure(content, *caption_lines))
    return "".join(figures)


def _describe_predictions(results: EvaluationResults, row_index: int) -> list[str]:
    lines = []
    for task, class_names in results.labels.items():
        target, prediction = results.targets[task][row_index], results.predictions[task][row_index]
        label = class_names[target] if target >= 0 else "unlabelled"
        probability = results.probabilities[task][row_index, prediction]
        lines.append(f"{label}: predicted {class_names[prediction]} ({probability:.0%})")
    if not np.isnan(true_years := results.true_years[row_index]):
        lines.append(f"{true_years:.0f} years: predicted {results.predicted_years[row_index]:.0f}")
    return lines


def _overlay_heatmap(pixels: Pixels, heatmap: Array) -> Pixels:
    intensities = cv2.resize(np.uint8(255 * heatmap), pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return cv2.addWeighted(pixels, 0.6, cv2.applyColorMap(intensities, cv2.COLORMAP_TURBO)[..., ::-1], 0.4, 0)
