"""Expected counts by age group and gender, accumulated in constant memory."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagegender.core.config import PRETRAINED_MODELS
from tfagegender.core.config_validation import StrPath
from tfagegender.core.errors import UserError
from tfagegender.inference.formatters import Labels
from tfagegender.inference.summary_page import PAGE_PREFIX, render_summary_page
from tfagegender.storage import filesystem, output_files

_GENERATOR = "tfagegender summary"
_is_summary_file = output_files.make_prefix_matcher(PAGE_PREFIX.encode(), f'{{\n  "generator": "{_GENERATOR}"'.encode())


class PredictionSummary:
    """Sums the class probabilities of a job's predictions.

    Example:
        path = resolve_summary_path("summary.html", overwrite=False)
        summary = PredictionSummary(predictor.decoder.labels, predictor.model, units=("video", "track"))
        summary.add_input("ok")
        summary.add_prediction(track)
        summary.write(path, overwrite=False)

    Args:
        labels: The class names of each task, as in `Predictor.decoder.labels`.
        model: The model's name or path. Only its last component is recorded.
        synthetic: Whether the model was trained on synthetic data.
        units: The singular nouns for an input and a prediction. They name the keys `image_count` and `face_count`.
    """

    def __init__(
        self, labels: Labels, model: StrPath, synthetic: bool = False, units: tuple[str, str] = ("image", "face")
    ) -> None:
        self._labels = {task: list(labels.get(task, ())) for task in ("age", "gender")}
        self._model = model
        self._synthetic = synthetic
        self._units = units
        self._status_counts: Counter[str] = Counter()
        self._prediction_count = self._unclassified_count = 0
        self._totals = {task: np.zeros(len(names)) for task, names in self._labels.items()}
        self._joint_totals = np.outer(self._totals["age"], self._totals["gender"])

    def add_input(self, status: str) -> None:
        """Counts one image or video, whose `status` is `ok`, `no_face` or `unreadable`."""
        self._status_counts[status] += 1

    def add_prediction(self, prediction: Mapping[str, Any]) -> None:
        """Adds the `age_probabilities` and `gender_probabilities` of one face or track. Either may be None."""
        self._prediction_count += 1
        vectors = {
            task: np.array([probabilities[name] for name in names])
            for task, names in self._labels.items()
            if (probabilities := prediction[f"{task}_probabilities"])
        }
        self._unclassified_count += not vectors
        for task, vector in vectors.items():
            self._totals[task] += vector
        if len(vectors) == 2:
            self._joint_totals += np.outer(vectors["age"], vectors["gender"])

    def add_result(self, result: Mapping[str, Any]) -> None:
        """Adds one image's `status` and `faces`."""
        self.add_input(result["status"])
        for face in result["faces"]:
            self.add_prediction(face)

    def to_dict(self) -> dict[str, Any]:
        """Returns the content of the JSON file. The counts of a task that the model lacks are None."""
        input_unit, prediction_unit = self._units
        ages, genders = self._labels.values()
        joint_counts = {age: _name_counts(genders, row) for age, row in zip(ages, self._joint_totals, strict=True)}
        return {
            "generator": _GENERATOR,
            "model": os.path.basename(os.path.abspath(self._model)),
            "synthetic": self._synthetic,
            f"{input_unit}_count": self._status_counts.total(),
            "status_counts": dict(self._status_counts),
            f"{prediction_unit}_count": self._prediction_count,
            "unclassified_count": self._unclassified_count,
            "age_counts": _name_counts(ages, self._totals["age"]) or None,
            "gender_counts": _name_counts(genders, self._totals["gender"]) or None,
            "age_gender_counts": joint_counts if ages and genders else None,
        }

    def write(self, path: str, overwrite: bool) -> None:
        """Writes JSON or HTML atomically to `path`, a value returned by `resolve_summary_path`."""
        if path.lower().endswith(".json"):
            text = json.dumps(self.to_dict(), indent=2) + "\n"
        else:
            text = render_summary_page(self.to_dict(), self._units, is_pretrained=self._model in PRETRAINED_MODELS)
        with (
            output_files.stage_file(path, overwrite, _is_summary_file) as staging_path,
            open(staging_path, "xb") as file,
        ):
            file.write(text.encode(errors="backslashreplace"))


def resolve_summary_path(path: StrPath, overwrite: bool, inputs: Sequence[str] = ()) -> str:
    """Returns the absolute path for `--summary`. Call it before the job, so that a wrong path fails early.

    Raises:
        UserError: `path` has another extension than .json or .html, is one of `inputs`, holds a file that is not a
            summary, or holds a summary while `overwrite` is false.
    """
    resolved_path = filesystem.resolve_local_path(path)
    if not resolved_path.lower().endswith((".json", ".html")):
        raise UserError(f"Cannot write a summary to {resolved_path}: end --summary in .json or .html.")
    output_files.check_output_file(resolved_path, overwrite, _is_summary_file, inputs)
    return resolved_path


def _name_counts(names: Sequence[str], counts: Any) -> dict[str, float]:
    return {name: round(count, 5) for name, count in zip(names, counts.tolist(), strict=True)}
