"""The standard column names, their aliases, and the `--columns` flag."""

import re
from collections.abc import Iterable

from tfagegender.core.errors import UserError, make_unknown_name_error
from tfagegender.core.labels import normalize_text

_PATH_NAMES = "file filename file_name filepath file_path image images img photo picture"
# `id` and `name` are excluded: they often identify the image, and then one subject could leak across splits.
_SUBJECT_NAMES = "subject person participant patient identity individual"
COLUMN_ALIASES = {
    "path": [
        *_PATH_NAMES.split(),
        *(f"{noun}_{suffix}" for noun in ("image", "img", "photo") for suffix in ("path", "file", "name", "filename")),
        "face_path", "full_path", "imagepath", "datei", "archivo", "fichier",
    ],
    "ear_path": ["ear_file", "ear_image", "ear_filename"],
    "subject": [
        noun + suffix for noun in _SUBJECT_NAMES.split() for suffix in ("", "_id", "id", "_no", "_number", "_name")
    ],
    "age": ["ages", "age_group", "agegroup", "age_range", "age_years", "years", "alter", "edad", "âge", "idade"],
    "age_unit": ["age_units"],
    "gender": ["sex", "sexo", "sexe", "sesso", "geschlecht", "género", "genero"],
    "split": ["partition", "subset"],
    "fold": [],
}  # fmt: skip
"""The other names of each field that has one column."""

BOX_FIELDS = [f"{view}_{part}" for view in ("face", "ear") for part in ("x", "y", "w", "h", "x2", "y2", "cx", "cy")]
"""x and y are the top left corner, x2 and y2 the bottom right corner, and cx and cy the center."""
_MAPPING_KEYS = [*COLUMN_ALIASES, *BOX_FIELDS, "face_box", "ear_box"]


def normalize_column_name(heading: str) -> str:
    """Returns `heading` in lower case, with underscores for spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", normalize_text(heading))


def split_words(heading: str) -> list[str]:
    """Splits a heading at punctuation, digits and camel case: `faceBox.x1` gives face, box, x and 1."""
    return re.findall(r"\d+|[^\W\d_]+", normalize_text(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)))


def format_columns(columns: Iterable[str], max_count: int = 30) -> str:
    """Returns a quoted list of at most `max_count` column names, for a message."""
    names = [f"'{column[:40]}'" for column in columns]
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count} more" if len(names) > max_count else "")


def parse_column_mapping(text: str | None) -> dict[str, str]:
    """Parses the value of `--columns`, such as `path=Datei,gender=Sexo,age=`.

    Returns:
        The normalized column name by field. An empty name declares that the table has no such column.
    """
    mapping = {}
    for pair in text.split(",") if text else ():
        field, separator, column = (normalize_column_name(part) for part in pair.partition("="))
        if not separator:
            raise UserError(f"Invalid entry '{pair}' in --columns: write FIELD=HEADING, as in gender=Sexo.")
        if field not in _MAPPING_KEYS and column in _MAPPING_KEYS:
            field, column = column, field
        if f"face_{field}" in _MAPPING_KEYS:
            field = f"face_{field}"
        if field not in _MAPPING_KEYS:
            raise make_unknown_name_error("field in --columns", field, _MAPPING_KEYS)
        if field.endswith("_box") and column:
            view = field.removesuffix("_box")
            raise UserError(
                f"--columns={pair} cannot name a column, because a box needs four: write "
                f"{view}_x=HEADING,{view}_y=HEADING,{view}_w=HEADING,{view}_h=HEADING, or {field}= for no box."
            )
        mapping[field] = column
    return mapping
