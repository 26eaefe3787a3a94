"""Reads predict's CSV and JSON Lines files in constant memory."""

import contextlib
import csv
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tfagegender.core.csv_export import unescape_formula
from tfagegender.core.errors import UserError
from tfagegender.inference.formatters import Labels, get_probability_column
from tfagegender.inference.summary import PredictionSummary
from tfagegender.storage.prediction_journal import get_canonical_path


def check_replacement(output_path: str, unreadable_paths: Sequence[str], has_results: bool) -> None:
    """Raises UserError if replacing `output_path` would turn one of its results into a failure.

    `has_results` says whether the new output has any result other than those for `unreadable_paths`.
    """
    earlier_paths = set(map(get_canonical_path, _list_readable_images(output_path)))
    lost_paths = [path for path in unreadable_paths if not has_results or get_canonical_path(path) in earlier_paths]
    if earlier_paths and lost_paths:
        raise UserError(
            f"{output_path} was not replaced, because {len(lost_paths)} images cannot be read now, such as "
            f"{lost_paths[0]}. Restore them and repeat the command, or choose another --output."
        )


def _list_readable_images(path: str) -> Iterator[str]:
    """Yields the path of each image whose status in the output file `path` is `ok` or `no_face`."""
    for record in _read_records(path):
        if record.get("status") in ("ok", "no_face") and record.get("path"):
            yield unescape_formula(record["path"]) if _is_csv(path) else record["path"]


def add_results_from_file(summary: PredictionSummary, path: str, labels: Labels) -> None:
    """Adds every result in the output file `path`, whose classes are `labels`, to `summary`."""
    for record in _read_records(path):
        if not _is_csv(path):
            summary.add_result(record)
            continue
        if record["face"] in ("", "1"):
            summary.add_input(record["status"])
        if record["face"]:
            summary.add_prediction(
                {f"{task}_probabilities": _parse_probabilities(record, task, labels) for task in ("age", "gender")}
            )


def _is_csv(path: str) -> bool:
    return path.lower().endswith(".csv")


def _read_records(path: str) -> Iterator[dict[str, Any]]:
    with open(path, newline="", encoding="utf-8", errors=sys.getfilesystemencodeerrors()) as file:
        if _is_csv(path):
            yield from csv.DictReader(file)
            return
        for line in file:
            with contextlib.suppress(json.JSONDecodeError):  # An interrupted job leaves a truncated last line.
                yield json.loads(line)


def _parse_probabilities(row: dict[str, str], task: str, labels: Labels) -> dict[str, float]:
    return {label: float(cell) for label in labels.get(task, ()) if (cell := row[get_probability_column(task, label)])}
