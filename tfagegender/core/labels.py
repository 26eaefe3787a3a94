"""Parsing of age labels, age groups and subject ids. An age label is an interval of years."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfagegender.core.errors import UserError

GENDERS = ("female", "male")
NINE_AGE_GROUPS = "0-2,3-9,10-19,20-29,30-39,40-49,50-59,60-69,70+"
MISSING = -1
"""The class index of an absent label."""
MAX_AGE = 130

MISSING_VALUES = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}
UNITS_PER_YEAR: dict[str, float] = {
    **dict.fromkeys(("years", "year", "yrs", "yr", "y", "yo", "y/o", "jahre", "años", "anos", "ans"), 1),
    **dict.fromkeys(("months", "month", "mths", "mth", "mos", "mo", "monate", "monaten", "meses", "mois", "mesi"), 12),
    **dict.fromkeys(("weeks", "week", "wks", "wk", "wochen", "semanas", "semaines"), 365.25 / 7),
    **dict.fromkeys(("days", "day", "tage", "tagen", "días", "dias", "jours"), 365.25),
}
"""The recognized age units, by name."""

_UNKNOWN_AGE = re.compile(r"-1([.,]0+)?")
_UNIT = re.compile(rf"(?<=[\d+]) ?({'|'.join(UNITS_PER_YEAR)})\b\.?(?: old)?(?!/)")
_NUMBER = r"(\d{1,9})(?:[.,]\d+)?"
_SCIENTIFIC_NOTATION = re.compile(r"-?\d([.,]\d+)?e[-+]?0?\d")
_SINGLE_AGE = re.compile(_NUMBER)
_CLOSED_RANGE = re.compile(rf"{_NUMBER} ?(?:[-\u2010-\u2015\u2212]|to) ?{_NUMBER}|\((\d+), ?(\d+)\)")
_LOWER_BOUND = re.compile(r"(\d+) ?(?:\+|(?:and|or) (?:over|older|above|more))|(?:more than|over|>=?|≥) ?(\d+)")
_UPPER_BOUND = re.compile(r"(?:under|less than|<) ?(\d+)")
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])\w*\.?"
_DATE = re.compile(rf"\d+[-./ ]+{_MONTH}.*|{_MONTH}[-./ ]+\d+.*|\d+[-./]\d+[-./]\d+.*")
# A spreadsheet stores a date from 1954 to 2064 as a serial number from 20000 to 59999.
_DATE_SERIAL = re.compile(r"[2-5]\d ?\d{3}([.,]0+)?")
_DATE_SERIAL_OR_DECIMAL = re.compile(r"[2-5]\d[.,]\d{3}")
_DATE_HINT = "use the original file, or format the column as text and retype it"


class AmbiguousLabelError(ValueError):
    """A value shows that its whole column may be misread, so reading must stop instead of skipping the row."""


class AgeRange(NamedTuple):
    """An interval of completed years, with both ends included."""

    low: int
    high: int

    def __str__(self) -> str:
        if self.high == MAX_AGE:
            return f"{self.low}+"
        return str(self.low) if self.low == self.high else f"{self.low}-{self.high}"


def normalize_text(text: str) -> str:
    """Applies NFKC normalization and case folding, and collapses whitespace."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@functools.lru_cache(maxsize=1024)
def parse_age(text: str, unit: str = "years") -> AgeRange | None:
    """Parses an age label, such as `34`, `34.125`, `20-29`, `(25, 32)`, `70+`, `under 18` or `18 months`.

    Args:
        text: The cell's text.
        unit: A key of `UNITS_PER_YEAR`. It applies if `text` names no unit.

    Returns:
        The age in completed years, from 0 to `MAX_AGE`, or None for a missing value such as a blank or -1.

    Raises:
        AmbiguousLabelError: `text` is a date.
        ValueError: `text` is not an age, or `unit` is unknown.
    """
    value = normalize_text(text)
    units = _UNIT.findall(value) or [unit]
    value = _UNIT.sub("", value)
    if _SCIENTIFIC_NOTATION.fullmatch(value):  # As numpy.savetxt writes numbers.
        value = f"{float(value.replace(',', '.')):f}"
    if value in MISSING_VALUES or _UNKNOWN_AGE.fullmatch(value):
        return None
    if units[0] not in UNITS_PER_YEAR or len(set(map(UNITS_PER_YEAR.get, units))) > 1:
        raise ValueError(f"the unit of the age '{text}' is {' and '.join(units)}, not years, months, weeks or days")
    units_per_year = UNITS_PER_YEAR[units[0]]
    if _DATE.fullmatch(value) or (units_per_year == 1 and _DATE_SERIAL.fullmatch(value)):
        raise AmbiguousLabelError(
            f"the age '{text}' is a date, which is how a spreadsheet converts 3-9 and 10-19: {_DATE_HINT}"
        )
    if units_per_year > 12 and re.fullmatch(r"[1-9]\d?[.,]\d{3}", value):
        raise AmbiguousLabelError(f"'{text}' {units[0]} may be thousands or a decimal: write a plain integer")

    if match := _SINGLE_AGE.fullmatch(value):
        low = high = int(match[1])
    elif match := _CLOSED_RANGE.fullmatch(value):
        low, high = (int(end) for end in match.groups() if end)
    elif match := _LOWER_BOUND.fullmatch(value):
        low, high = int(match[1] or match[2]), int((MAX_AGE + 0.5) * units_per_year)
    elif match := _UPPER_BOUND.fullmatch(value):
        low, high = 0, int(match[1]) - 1
    else:
        raise ValueError(f"the age '{text}' is not years or a range such as 34, 20-29 or 70+")
    if not low <= high < (MAX_AGE + 1) * units_per_year:
        raise ValueError(f"the age '{text}' is not an ascending range within 0 to {MAX_AGE} years")
    return AgeRange(int(low // units_per_year), int(high // units_per_year))


def check_age_column(source: object, values: Iterable[str]) -> None:
    """Raises UserError if a column of age ranges contains a date serial number with a thousands separator.

    `45.725` is a decimal age in a column of numbers. In a column of ranges it is a spreadsheet's conversion of `3-9`.

    Args:
        source: The table's path, for the error message.
        values: Every cell of the column.
    """
    distinct_values = {normalize_text(value) for value in values}
    serials = sorted(filter(_DATE_SERIAL_OR_DECIMAL.fullmatch, distinct_values))
    numbers = set(filter(_SINGLE_AGE.fullmatch, distinct_values))
    if serials and len(numbers) == len(serials) and any(map(_CLOSED_RANGE.match, distinct_values)):
        raise UserError(
            f"In {source}, the age '{serials[0]}' among ranges is a date, which is how a spreadsheet converts 3-9 and "
            f"10-19: {_DATE_HINT}."
        )


def parse_age_groups(text: str) -> tuple[AgeRange, ...]:
    """Parses two or more ascending, non-overlapping age groups, such as `0-19,20-29,30+`."""
    hint = "write them like 0-19,20-29,30+"
    try:
        groups = tuple(age for part in text.split(",") if (age := parse_age(part)))
    except ValueError as error:
        raise UserError(f"Invalid age groups, {error}: {hint}.") from None
    if len(groups) < 2:
        raise UserError(f"Age groups '{text}' contain fewer than two groups: {hint}.")
    for younger, older in itertools.pairwise(groups):
        if younger.high >= older.low:
            raise UserError(f"Age groups {younger} and {older} overlap or are out of order: {hint}.")
    return groups


def get_age_class(age: AgeRange | None, groups: Sequence[AgeRange]) -> int:
    """Returns the index of the group that contains all of `age`, or `MISSING` if there is none."""
    for index, group in enumerate(groups):
        if age and group.low <= age.low and age.high <= group.high:
            return index
    return MISSING


def normalize_subject_id(subject: str) -> str:
    """Returns a subject id's canonical form, in which `S01` equals `s01`, and `007` equals `7` and `7.0`."""
    key = normalize_text(subject)
    number = re.fullmatch(r"0*(\d+)(?:[.,]0+)?", key)
    return number[1] if number else key
