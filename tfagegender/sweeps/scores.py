"""Per-row scores of a sweep's variants, read from the predictions of their runs."""

import csv
import io
import statistics
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tfagegender.metrics.age_error import TOLERANCE_YEARS, get_true_years
from tfagegender.metrics.classification import Array
from tfagegender.storage.example_metadata import ExampleMetadata

TASKS = ("age", "gender", "subject")


@dataclass
class SplitScores:
    """The scores of one variant on one split, pooled over its folds and seeds.

    Attributes:
        rows: The evaluated rows, by a key that identifies the source image in any data set.
        values: One value for each run that evaluated the row, by metric name and row key. The metric of a task is
            named after the task, and is 1 for a correct prediction and 0 otherwise.
    """

    rows: dict[Hashable, ExampleMetadata] = field(default_factory=dict)
    values: dict[str, dict[Hashable, list[float]]] = field(default_factory=dict)

    def add_run(self, rows: Sequence[ExampleMetadata], predictions_csv: str) -> None:
        """Adds the contents of a predictions.csv, whose lines correspond to `rows`."""
        occurrence_counts: Counter[Hashable] = Counter()
        predictions = csv.DictReader(io.StringIO(predictions_csv))
        for row, true_years, prediction in zip(rows, get_true_years(rows), predictions, strict=True):
            # The key is not the row index, so that two data sets that crop the same images differently are paired.
            image = row.digests[0], row.subject
            occurrence_counts[image] += 1
            key = image, occurrence_counts[image]
            self.rows[key] = row
            scores = {
                task: float(prediction[f"{task}_true"] == prediction[f"{task}_predicted"])
                for task in TASKS
                if prediction.get(f"{task}_true")
            }
            if prediction.get("years_predicted") and not np.isnan(true_years):
                error = abs(float(prediction["years_predicted"]) - true_years)
                scores |= {"age_mean_error": error, "age_within_5_years": float(error <= TOLERANCE_YEARS)}
            for metric, value in scores.items():
                self.values.setdefault(metric, {}).setdefault(key, []).append(value)

    def get_row_means(self, metric: str, keys: Sequence[Hashable]) -> Array:
        """Returns the mean of `metric` over runs for each of `keys`."""
        return np.array([statistics.fmean(self.values[metric][key]) for key in keys])


@dataclass
class VariantResult:
    """The scores of one variant, or in `failure` the error message of a run that failed."""

    name: str
    validation: SplitScores = field(default_factory=SplitScores)
    test: SplitScores = field(default_factory=SplitScores)
    failure: str | None = None
    pools_folds: bool = False
