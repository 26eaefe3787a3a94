"""The benchmark's results as Markdown tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from tools.benchmarks.markdown import format_table

type JobResult = Mapping[str, Any]
"""A job's `name` and `workload`, with either its `error` or the medians of `Job.measure`."""

_COLUMNS = {
    "seconds": ("Seconds", ".2f"),
    "items_per_second": ("Items a second", ",.1f"),
    "milliseconds_per_item": ("Milliseconds an item", ",.1f"),
    "speed_ratio": ("Speed ratio", ".2f"),
    "time_growth": ("Time growth", ".1f"),
    "peak_megabytes": ("Peak MB", ",.0f"),
    "memory_growth": ("Memory growth", ".2f"),
    "detection_rate": ("Images with a face", ".1%"),
    "face_count": ("Faces", ",.0f"),
}


def format_speed_table(section: str, results: Sequence[JobResult]) -> str:
    """Formats one section. A speed ratio is relative to the first job that has the same workload."""
    rows = [result if "error" in result else _add_ratios(section, result, results) for result in results]
    keys = [key for key in _COLUMNS if any(key in row for row in rows)]
    lines = [
        [row["name"] + " (failed)" * ("error" in row), row["workload"]]
        + [format(row[key], _COLUMNS[key][1]) if key in row else "" for key in keys]
        for row in rows
    ]
    return format_table(section, ["Program", "Workload", *(_COLUMNS[key][0] for key in keys)], lines)


def _add_ratios(section: str, result: JobResult, results: Sequence[JobResult]) -> JobResult:
    group_key = "name" if section == "growth" else "workload"
    reference = next(other for other in results if other[group_key] == result[group_key])
    row = dict(result)
    if section == "latency":
        row["milliseconds_per_item"] = 1000 / result["items_per_second"]
    if reference is result or "error" in reference:
        return row
    if section == "growth":
        row["time_growth"] = result["seconds"] / reference["seconds"]
        row["memory_growth"] = result["peak_megabytes"] / reference["peak_megabytes"]
    else:
        row["speed_ratio"] = result["items_per_second"] / reference["items_per_second"]
    return row
