"""Formats results as a table, JSON Lines, CSV or flat dictionaries."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfagegender.core.console import escape_control_characters
from tfagegender.core.csv_export import format_csv
from tfagegender.inference.results import AttributePrediction, Result

type Labels = Mapping[str, Sequence[str]]
"""The class names of each task, as in `Predictor.decoder.labels`."""

FORMATS = ("table", "jsonl", "csv")
_BOX_COLUMNS = ("x", "y", "width", "height")
_EAR_BOX_COLUMNS = tuple(f"ear_{column}" for column in _BOX_COLUMNS)
_COLUMNS = (
    "path", "status", "face", *_BOX_COLUMNS, "score",
    "age", "age_low", "age_high", "age_group", "age_probability", "gender", "gender_probability",
    *_EAR_BOX_COLUMNS, "ear_used", "face_crop", "ear_crop", "error",
)  # fmt: skip
_TABLE_LINE = "{:<13}{:<13}{:<13}{:<22}{:<6}{}\n"


@dataclass(frozen=True)
class OutputFormat:
    """The text that starts an output, and the function that formats each image's result."""

    header: str
    render: Callable[[Result], str]


def create_output_format(name: str, labels: Labels) -> OutputFormat:
    """Returns the format `name`, one of `FORMATS`. A CSV has a probability column for each class in `labels`."""
    if name == "table":
        return OutputFormat(_TABLE_LINE.format("age", "group", "gender", "box", "ear", "path"), _format_table_lines)
    if name == "jsonl":
        return OutputFormat("", lambda result: json.dumps(result) + "\n")
    columns = _get_columns(labels)
    return OutputFormat(format_csv([columns]), lambda result: _format_csv_rows(result, columns))


def flatten_results(results: Result | Iterable[Result]) -> list[dict[str, Any]]:
    """Converts results to the rows of `predict`'s CSV, which `pandas.DataFrame` accepts.

    Args:
        results: One result, or the results of `predict` or `Predictor.predict_many`.

    Returns:
        One flat dictionary for each face, and one for each image without a face. All have the same keys, with None
        for a missing value. Each class has a key, such as `age_probability_20-29` or `gender_probability_female`.
    """
    result_list: Iterable[Any] = [results] if isinstance(results, Mapping) else results
    rows = [row for result in result_list for row in _flatten_result(result)]
    columns = dict.fromkeys(_COLUMNS) | dict.fromkeys(column for row in rows for column in row)
    return [columns | row for row in rows]


def get_probability_column(task: str, label: str) -> str:
    """Returns the name of the CSV column that holds the probability of the class `label`."""
    return f"{task}_probability_{label}"


def get_probability_cells(prediction: AttributePrediction) -> dict[str, float]:
    """Returns every class's probability by column name. A task without a prediction adds no column."""
    tasks = {"age": prediction["age_probabilities"], "gender": prediction["gender_probabilities"]}
    return {
        get_probability_column(task, label): probability
        for task, probabilities in tasks.items()
        for label, probability in (probabilities or {}).items()
    }


def get_prediction_cells(prediction: AttributePrediction) -> dict[str, object]:
    """Returns the predicted age and gender, with the predicted classes' probabilities, by column name."""
    low, high = prediction["age_range"] or (None, None)
    return {
        "age": prediction["age"],
        "age_low": low,
        "age_high": high,
        "age_group": prediction["age_group"],
        "age_probability": (prediction["age_probabilities"] or {}).get(prediction["age_group"] or ""),
        "gender": prediction["gender"],
        "gender_probability": (prediction["gender_probabilities"] or {}).get(prediction["gender"] or ""),
    }


def format_prediction(prediction: AttributePrediction) -> tuple[str, str, str]:
    """Returns display text for the age, age group and gender, such as `("27 (21-35)", "20-29 61%", "male 97%")`."""
    cells = get_prediction_cells(prediction)
    return (
        f"{cells['age']:.0f} ({cells['age_low']}-{cells['age_high']})" if cells["age_group"] else "-",
        f"{cells['age_group']} {cells['age_probability']:.0%}" if cells["age_group"] else "-",
        f"{cells['gender']} {cells['gender_probability']:.0%}" if cells["gender"] else "-",
    )


def _get_columns(labels: Labels) -> list[str]:
    return [
        *_COLUMNS,
        *(get_probability_column(task, label) for task in ("age", "gender") for label in labels.get(task, ())),
    ]


def _flatten_result(result: Result) -> list[dict[str, object]]:
    image_cells: dict[str, object] = {"path": result["path"], "status": result["status"], "error": result.get("error")}
    rows = [
        {
            **image_cells,
            **dict(zip(_BOX_COLUMNS, face["box"], strict=True)),
            **dict(zip(_EAR_BOX_COLUMNS, face["ear_box"] or (), strict=False)),
            **{key: face.get(key) for key in ("score", "ear_used", "face_crop", "ear_crop", "error")},
            **get_prediction_cells(face),
            **get_probability_cells(face),
            "face": face_number,
        }
        for face_number, face in enumerate(result["faces"], start=1)
    ]
    return rows or [image_cells]


def _format_csv_rows(result: Result, columns: Sequence[str]) -> str:
    rows = _flatten_result(result)
    for row in rows:
        if "ear_used" in row:
            row["ear_used"] = str(row["ear_used"]).lower()
    return format_csv(map(row.get, columns) for row in rows)


def _format_table_lines(result: Result) -> str:
    path = escape_control_characters(result["path"] or "").replace("\n", "\\n")
    lines = [
        (
            *format_prediction(face),
            ",".join(map(str, face["box"])),
            "used" if face["ear_used"] else "yes" if face["ear_box"] else "no",
            path + (f" ({face['error'].replace('_', ' ')})" if "error" in face else ""),
        )
        for face in result["faces"]
    ]
    cause = f" ({escape_control_characters(result['error'])})" if "error" in result else ""
    return "".join(
        _TABLE_LINE.format(*line) for line in lines or [("-", "-", "-", result["status"], "-", path + cause)]
    )
