import csv
import dataclasses
import io
import json

import numpy as np
import pytest

from tfagegender.core.age_distribution import AgeEstimate
from tfagegender.metrics.age_error import compute_age_error_metrics
from tfagegender.metrics.csv_tables import format_label_issues_csv
from tfagegender.metrics.evaluation_results import EvaluationResults
from tfagegender.metrics.label_issues import select_worst_errors
from tfagegender.metrics.report import ReportExample, render_report
from tfagegender.storage.example_metadata import ExampleMetadata


def make_row(index, **fields):
    row = ExampleMetadata(f"{index}.jpg", str(index), ["00"], "test", 0, 0, ["face"], {})
    return dataclasses.replace(row, **fields)


def make_results(task, targets, probabilities, rows=None, **fields):
    probabilities = np.array(probabilities, float)
    return EvaluationResults(
        rows or [make_row(index) for index in range(len(targets))],
        {task: list("abcd"[: probabilities.shape[1]])},
        {task: np.array(targets)},
        {task: probabilities},
        {task: probabilities.argmax(1)},
        **fields,
    )


@pytest.fixture
def year_results():
    """Labels of 30, 50, 20-29 and none, each predicted as 34."""
    labels = [([30, 30], "north"), ([50, 50], "south"), ([20, 29], "south"), (None, "west")]
    rows = [make_row(index, years=years, groups={"site": site}) for index, (years, site) in enumerate(labels)]
    return make_results("age", [0, 1, 0, -1], [[0.6, 0.4]] * 4, rows, age_estimates=[AgeEstimate(34, 25, 45)] * 4)


def test_metrics_match_worked_values_and_skip_missing_labels():
    probabilities = 0.1 + 0.6 * np.eye(4)[[0, 0, 2, 0, 1, 3]]
    metrics = make_results("age", [0, 0, 0, 1, 1, -1], probabilities).compute_metrics()
    assert (metrics["age_count"], metrics["age_accuracy"], metrics["age_one_off"]) == (5, 0.6, 0.8)
    assert metrics["age_baseline"] == 0.6
    assert metrics["age_balanced_accuracy"] == pytest.approx((2 / 3 + 1 / 2) / 2)
    assert metrics["age_log_loss"] == pytest.approx(-(3 * np.log(0.7) + 2 * np.log(0.1)) / 5)
    assert metrics["age_confusion"] == [[2, 0, 1, 0], [1, 1, 0, 0], [0] * 4, [0] * 4]
    assert [entry["precision"] for entry in metrics["age_classes"].values()] == [2 / 3, 1, 0, None]
    assert [entry["recall"] for entry in metrics["age_classes"].values()] == [2 / 3, 1 / 2, None, None]
    json.dumps(metrics, allow_nan=False)


def test_age_error_metrics_ignore_rows_without_true_years():
    metrics = compute_age_error_metrics([30, 45, 16, 99], [32, 40, 24, None], list("abcd"))
    assert (metrics["age_mean_error"], metrics["age_within_5_years"]) == (5, 2 / 3)
    assert metrics["age_mean_error_interval"] == pytest.approx([0, 5 + 4.303 * 3 / 3**0.5], abs=0.01)
    assert compute_age_error_metrics([30], [np.nan], ["a"]) == {}


def test_year_metrics_count_only_exact_labels(year_results):
    metrics = year_results.compute_metrics()
    assert (metrics["age_years_count"], metrics["age_mean_error"]) == (2, 10)
    assert (metrics["age_within_5_years"], metrics["age_range_coverage"]) == (0.5, 0.5)
    assert {name: band["bias"] for name, band in metrics["age_bands"].items()} == {"30-39": 4, "50-59": -16}
    errors_by_site = {site: subset.get("age_mean_error") for site, subset in metrics["breakdown"]["site"].items()}
    assert errors_by_site == {"north": 4, "south": 16, "west": None}


def test_label_issues_rank_every_row_by_implausibility():
    results = make_results("gender", [0, 0, 0, -1], [[0.9, 0.1], [0.01, 0.99], [0.4, 0.6], [0.5, 0.5]])
    issues = list(csv.DictReader(io.StringIO(format_label_issues_csv(results))))
    assert [issue["path"] for issue in issues] == ["1.jpg", "2.jpg", "0.jpg", "3.jpg"]
    assert float(issues[0]["issue_score"]) == pytest.approx(0.025 / (0.025 + 0.95 * 0.01), abs=1e-5)
    assert select_worst_errors(results, 12) == [1, 2]


def test_label_issues_use_years_within_one_group():
    distribution = np.exp(-np.abs(np.arange(101) - 55) / 4)
    rows = [make_row(index, years=years) for index, years in enumerate([[56, 56], [50, 130], [115, 115], [85, 85]])]
    results = make_results(
        "age", [1] * 4, [[0.1, 0.9]] * 4, rows, age_distribution=np.tile(distribution / distribution.sum(), (4, 1))
    )
    issues = csv.DictReader(io.StringIO(format_label_issues_csv(results)))
    assert [issue["path"] for issue in issues] == ["2.jpg", "3.jpg", "1.jpg", "0.jpg"]


def test_report_shows_year_charts_and_whole_relative_paths(year_results):
    paths = [f"/data/{site}/{'long_name_' * 8}.jpg" for site in ("north", "south", "south", "west")]
    rows = [dataclasses.replace(row, path=path) for row, path in zip(year_results.rows, paths, strict=True)]
    results = dataclasses.replace(year_results, rows=rows)
    metrics = results.compute_metrics() | {"left_out": {}, "synthetic": False}
    history = [{"validation/accuracy/age": 0.5}, {"validation/accuracy/age": 0.6, "validation/age_mean_error": 6.0}]
    example = ReportExample(1, {"face": np.zeros((8, 8, 3), np.uint8)}, {})
    page = render_report("title", results, metrics, history, [example], [])
    assert f"<figcaption>south/{'long_name_' * 8}.jpg<br>" in page
    assert "<td>50-59</td><td>1</td><td>-16.0</td>" in page
    assert "predicted age</text>" in page
    assert "<figcaption>Mean error in years" in page
    assert "Grad-CAM" not in page
