"""The contents of a sweep's results.csv and results.md."""

import re
from collections.abc import Sequence

from tfagegender.core.csv_export import format_csv
from tfagegender.metrics.results import format_age_error_columns, format_with_interval
from tfagegender.sweeps.comparison import ResultRow


def format_results_csv(entries: Sequence[ResultRow]) -> str:
    """Returns one line for each entry. An interval becomes the columns `NAME_low` and `NAME_high`."""
    rows = [_flatten_intervals(entry) for entry in entries]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return format_csv([columns, *([row.get(column) for column in columns] for row in rows)])


def format_results_markdown(title: str, entries: Sequence[ResultRow]) -> str:
    """Returns a document with one table for each data set and subset. Empty columns are omitted."""
    lines = [f"# {_escape_markdown(title)}", "", _describe_method(entries)]
    for data, subset in dict.fromkeys((entry["data"], entry["rows"]) for entry in entries):
        table_entries = [entry for entry in entries if (entry["data"], entry["rows"]) == (data, subset)]
        rows = [_format_cells(entry) for entry in table_entries]
        headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
        table = [headings, ["---"] * len(headings), *([row[heading] for heading in headings] for row in rows)]
        row_count = max(entry.get("count", 0) for entry in table_entries)
        lines += ["", f"## {_escape_markdown(data)}, {_escape_markdown(subset)} ({row_count} rows)", ""]
        lines += [f"| {' | '.join(cells)} |" for cells in table]
    return "\n".join(lines) + "\n"


def _flatten_intervals(entry: ResultRow) -> ResultRow:
    row: ResultRow = {}
    for name, value in entry.items():
        row |= {f"{name}_low": value[0], f"{name}_high": value[1]} if isinstance(value, list) else {name: value}
    return row


def _describe_method(entries: Sequence[ResultRow]) -> str:
    text = (
        "Brackets hold 95% intervals, with subjects as the independent units. Differences are in percentage points or "
        "years, paired with each table's first row. The variant in bold had the best accuracy on the validation rows "
        "that all variants share."
    )
    if any(entry.get("pools_folds") for entry in entries):
        text += " Each fold's validation rows are another fold's test rows, so its metrics are slightly optimistic."
    if any("failure" not in entry and entry["validation"] is None for entry in entries):
        text += " Where the variants share no validation row, none is in bold."
    return text


def _format_cells(entry: ResultRow) -> dict[str, str]:
    cells = {"Variant": _format_variant_name(entry)}
    for task in ("age", "gender"):
        cells[task.title()] = format_with_interval(entry, task)
        cells[f"{task.title()} difference"] = _format_difference(entry, task, scale=100, decimals=1)
        cells[f"Paper's {task}"] = f"{entry[f'paper_{task}']}%" if f"paper_{task}" in entry else ""
    cells |= format_age_error_columns(entry)
    cells["Mean error difference"] = _format_difference(entry, "age_mean_error", scale=1, decimals=2)
    cells["Validation"] = "" if entry.get("validation") is None else f"{entry['validation']:.1%}"
    return cells


def _format_variant_name(entry: ResultRow) -> str:
    name = _escape_markdown(entry["variant"])
    if "failure" in entry:
        return f"{name} (failed: {_escape_markdown(entry['failure'])})"
    return f"**{name}**" if entry["chosen"] else name


def _format_difference(entry: ResultRow, metric: str, scale: int, decimals: int) -> str:
    if f"{metric}_difference" not in entry:
        return ""
    values = [entry[f"{metric}_difference"], *entry[f"{metric}_difference_interval"]]
    mean, low, high = (f"{scale * value:+.{decimals}f}" for value in values)
    return f"{mean} ({low} to {high})"


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\|*`<>\[\]&])", r"\\\1", " ".join(text.split()))
