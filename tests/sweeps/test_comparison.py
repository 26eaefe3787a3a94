import pytest

from tfagegender.storage.example_metadata import ExampleMetadata
from tfagegender.sweeps.comparison import compare_variants
from tfagegender.sweeps.scores import VariantResult
from tfagegender.sweeps.tables import format_results_csv, format_results_markdown

TRUE_YEARS = 30


def add_run(scores, predicted_years_by_row):
    """Every row is labelled 30 years, in the group 20-39."""
    rows = [
        ExampleMetadata("a.jpg", str(index), [str(index)], "test", 0, 0, ["face"], {}, [TRUE_YEARS] * 2)
        for index in predicted_years_by_row
    ]
    lines = [f"20-39,{'20-39' if years < 40 else '40+'},{years}" for years in predicted_years_by_row.values()]
    scores.add_run(rows, "\n".join(["age_true,age_predicted,years_predicted", *lines]))


def make_result(name, validation, test):
    result = VariantResult(name)
    add_run(result.validation, validation)
    add_run(result.test, test)
    return result


def test_compare_variants_uses_only_shared_test_rows():
    results = [make_result("a", {0: 30}, {1: 50, 2: 44, 3: 30}), make_result("b", {0: 30}, {1: 32, 2: 22})]
    first, second = entries = compare_variants("data", results, None, {})
    assert (first["count"], first["age"], first["age_mean_error"]) == (2, 0, 17)
    assert (second["age_difference"], second["age_mean_error_difference"], second["age_within_5_years"]) == (
        1,
        -12,
        0.5,
    )
    assert second["age_difference_interval"][0] < 0.1
    assert "| 5.00 (0.00 to 43.12) | 50.0% | -12.00 (-88.24 to +64.24) |" in format_results_markdown("title", entries)
    assert "age_mean_error_interval_low" in format_results_csv(entries)


def test_compare_variants_selects_winner_on_shared_validation_rows():
    # On all of its own rows, "a" would win with 75% against 50%.
    results = [
        make_result("a", {1: 50, 2: 30, 3: 30, 4: 30}, {0: 30}),
        make_result("b", {1: 30, 5: 50}, {0: 50}),
    ]
    entries = compare_variants("data", results, None, {})
    assert [(entry["validation"], entry["chosen"]) for entry in entries] == [(0, False), (1, True)]


def test_compare_variants_selects_no_winner_without_shared_validation_rows():
    results = [make_result("a", {1: 30}, {0: 30}), make_result("b", {2: 50}, {0: 30})]
    markdown = format_results_markdown("title", compare_variants("data", results, None, {}))
    assert "**" not in markdown
    assert "share no validation row" in markdown


def test_compare_variants_averages_errors_over_seeds():
    result = make_result("a", {0: 30}, {1: 20})
    add_run(result.test, {1: 34})
    (entry,) = compare_variants("data", [result], None, {})
    assert (entry["age_mean_error"], entry["age_within_5_years"]) == pytest.approx((7, 0.5))
