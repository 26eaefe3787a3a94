"""The column resolver that `prepare`, `evaluate --source` and `predict --boxes` share.

A field's column is the first of these that exists: the column that `--columns` names, the column with the field's own
name, a column with one of its aliases, and a column whose heading contains the word age or gender. If the choice is
ambiguous, the resolver raises an error instead of guessing.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tfagegender.core.errors import UserError
from tfagegender.core.labels import UNITS_PER_YEAR
from tfagegender.datasets.box_columns import BoxColumns, resolve_box_columns
from tfagegender.datasets.column_names import BOX_FIELDS, COLUMN_ALIASES, format_columns, split_words

_KEYWORDS = {"age": {"age", "ages", "alter", "edad", "âge", "idade"}, "gender": {"gender", *COLUMN_ALIASES["gender"]}}
_CLASS_WORDS = {"male", "female", "man", "woman", "ismale", "isfemale"}
"""A column such as `is_male` holds the gender, but only `--genders` can say how it is encoded."""
_NON_LABEL_WORDS = {
    "std", "sd", "stdev", "stddev", "deviation", "var", "variance", "sigma", "error", "err", "uncertainty",
    "confidence", "conf", "probability", "prob", "score", "votes", "count", "verified", "known", "source", "method",
    "low", "high", "min", "max", "lower", "upper", "from", "to", "gap", "diff", "difference", "unit", "units",
    "annotator", "rater", "worker", "observer", "mother", "father", "parent", "maternal", "paternal", "gestational",
}  # fmt: skip
"""A heading with one of these words holds a statistic of the label, or the label of another person."""


@dataclass(frozen=True)
class ColumnMapping:
    """The meaning of a table's columns. All column names are normalized.

    Attributes:
        fields: The column of each field that the table has, such as {"path": "filename"}.
        boxes: The columns of each view's box.
        age_unit: The unit that the age column's heading names, as a key of `UNITS_PER_YEAR`.
        extra_columns: All other columns.
    """

    fields: dict[str, str]
    boxes: dict[str, BoxColumns]
    age_unit: str
    extra_columns: list[str]

    def __str__(self) -> str:
        parts = []
        for field, column in self.fields.items():
            parts.append(f"{field}={column}")
            if field == "age" and UNITS_PER_YEAR[self.age_unit] != 1:
                parts[-1] += f" (converted from {self.age_unit} to years)"
        for view, columns in self.boxes.items():
            convention = "corners" if "x2" in columns else "center and size" if "cx" in columns else "corner and size"
            parts.append(f"{view} box={','.join(columns.values())} ({convention})")
        extra_columns = format_columns(self.extra_columns, max_count=10)
        return ", ".join(parts) + (f"; other columns: {extra_columns}" if extra_columns else "")


def resolve_columns(
    table_path: object,
    headings: Mapping[str, str],
    user_mapping: Mapping[str, str],
    fields: Iterable[str] = tuple(COLUMN_ALIASES),
    views: Sequence[str] = ("face", "ear"),
) -> ColumnMapping:
    """Decides which column holds each field and each box.

    Args:
        table_path: The table's path, for error messages.
        headings: The original heading by normalized column name, in the table's order.
        user_mapping: The result of `parse_column_mapping`.
        fields: The keys of `COLUMN_ALIASES` to resolve.
        views: The views whose boxes to resolve.

    Raises:
        UserError: `user_mapping` names an absent column, or a field or a box is ambiguous.
    """
    for field, column in user_mapping.items():
        if column and column not in headings:
            raise UserError(
                f"{table_path} has no column '{column}' (it has {format_columns(headings)}): "
                f"correct --columns={field}=."
            )
    column_by_field = {}
    for field in fields:
        if name := _choose_column(table_path, headings, field, user_mapping):
            column_by_field[field] = name
    used = {*user_mapping.values(), *column_by_field.values()}
    unused_headings = {name: heading for name, heading in headings.items() if name not in used}
    boxes = {
        view: box for view in views if (box := resolve_box_columns(table_path, unused_headings, view, user_mapping))
    }
    used = {*column_by_field.values(), *(name for box in boxes.values() for name in box.values())}
    age_unit = _find_age_unit(headings[column_by_field["age"]]) if "age" in column_by_field else "years"
    return ColumnMapping(column_by_field, boxes, age_unit, [name for name in headings if name not in used])


def find_candidate_columns(headings: Mapping[str, str], field: str, user_mapping: Mapping[str, str]) -> list[str]:
    """Returns the columns that match `field` by the first rule in the module docstring that matches any."""
    if field in user_mapping:
        return [user_mapping[field]] if user_mapping[field] in headings else []
    names = [name for name in headings if name not in user_mapping.values()]
    if field in names:
        return [field]
    aliases = [name for name in names if _strip_annotation(name) in (field, *COLUMN_ALIASES[field])]
    keywords = _KEYWORDS.get(field, set())
    if keywords:
        aliases = [name for name in aliases if _NON_LABEL_WORDS.isdisjoint(split_words(headings[name]))]
    return aliases or [name for name in names if not keywords.isdisjoint(split_words(headings[name]))]


def get_group_name(column: str) -> str:
    """Returns an extra column's key in `Sample.groups`, which must differ from every field name."""
    return f"{column}_column" if column in COLUMN_ALIASES or column in BOX_FIELDS else column


def _choose_column(
    table_path: object, headings: Mapping[str, str], field: str, user_mapping: Mapping[str, str]
) -> str | None:
    candidates = find_candidate_columns(headings, field, user_mapping)
    if field in user_mapping:
        return user_mapping[field] or None
    usable = candidates
    if field in _KEYWORDS:
        usable = [name for name in candidates if _NON_LABEL_WORDS.isdisjoint(split_words(headings[name]))]
    if field == "age":
        usable = [name for name in usable if UNITS_PER_YEAR[_find_age_unit(headings[name])] == 1] or usable
    if field == "gender" and not candidates:
        candidates = [name for name in headings if not _CLASS_WORDS.isdisjoint(split_words(headings[name]))]
    if len(usable) == 1:
        return usable[0]
    if candidates := usable or candidates:
        raise UserError(
            f"In {table_path}, {format_columns(candidates)} may hold the {field}: name the column, as in "
            f"--columns={field}={candidates[0]}"
            + (f", or pass --columns={field}= if none does." if field in _KEYWORDS else ".")
        )
    return None


def _strip_annotation(name: str) -> str:
    """Removes a unit or a hint in brackets, as in `age_(years)`, and surrounding punctuation."""
    return re.sub(r"[(\[].*", "", name).strip("_:*#.").replace(".", "_")


def _find_age_unit(heading: str) -> str:
    """Returns the first unit in a heading such as `Age (months)`. In `age_on_test_day`, `day` is not a unit."""
    words = split_words(heading)
    for previous, word in zip(["", *words], words, strict=False):
        is_singular = f"{word}s" in UNITS_PER_YEAR
        if word in UNITS_PER_YEAR and (not is_singular or previous in {*_KEYWORDS["age"], "in", ""}):
            return word
    return "years"
