"""Parsing of gender labels in common spellings and languages."""

from collections import Counter
from collections.abc import Iterable, Mapping

from tfagegender.core.errors import UserError
from tfagegender.core.labels import GENDERS, MISSING_VALUES, AmbiguousLabelError, normalize_text

_FEMALE = "f w fem female females woman women girl femme féminin feminin frau weiblich mujer femenino mulher feminino"
_MALE = "m masc male males man men boy homme masculin mann männlich hombre masculino homem"
_GENDER_BY_WORD = {
    **dict.fromkeys([*_FEMALE.split(), "donna", "femmina", "vrouw", "kobieta", "女"], "female"),
    **dict.fromkeys([*_MALE.split(), "uomo", "maschio", "mężczyzna", "男"], "male"),
}
_MASKED_VALUES = {
    *MISSING_VALUES, "u", "x", "-1", "nb", "other", "others", "non-binary", "nonbinary", "non binary", "diverse",
    "divers", "unspecified", "undisclosed", "not stated", "not specified", "prefer not to say", "unsure", "missing",
}  # fmt: skip
_SPANISH_AND_PORTUGUESE_WORDS = {"hombre", "homem", "mujer", "mulher"}
"""In these languages M abbreviates the word for woman."""
_MAX_UNRECOGNIZED_FRACTION = 0.1
_MAPPING_HINT = "map each value, as in --genders=H=male,M=female,X=unknown"


def _normalize_gender(text: str) -> str:
    return normalize_text(text).removesuffix(".0").removesuffix(",0").removesuffix(".")


def _is_code(value: str) -> bool:
    return len(value) <= 2 or value.isdigit() or value in ("true", "false", "yes")


def parse_gender_mapping(text: str | None) -> dict[str, str | None]:
    """Parses the value of `--genders`, such as `H=male,M=female,X=unknown`.

    Returns:
        "female", "male" or None (unknown) for each normalized value.
    """
    mapping: dict[str, str | None] = {}
    for pair in text.split(",") if text else ():
        value, _, gender = (_normalize_gender(part) for part in pair.rpartition("="))
        if not value or not gender or gender not in (*GENDERS, *_MASKED_VALUES):
            raise UserError(f"Invalid entry '{pair}' in --genders: write VALUE=female, VALUE=male or VALUE=unknown.")
        mapping[value] = gender if gender in GENDERS else None
    return mapping


def parse_gender(text: str, mapping: Mapping[str, str | None] | None = None) -> str | None:
    """Parses one gender label. For a user's table, call `check_gender_column` on the whole column first.

    Args:
        text: The cell's text.
        mapping: The result of `parse_gender_mapping`. It overrides the built-in words.

    Returns:
        "female", "male", or None for a value that masks the gender task, such as a blank or `other`.

    Raises:
        AmbiguousLabelError: `text` is a code, such as 0 or 1, that `mapping` does not define.
        ValueError: `text` is not recognized.
    """
    value = _normalize_gender(text)
    if mapping and value in mapping:
        return mapping[value]
    if value in _MASKED_VALUES:
        return None
    if value in _GENDER_BY_WORD:
        return _GENDER_BY_WORD[value]
    if _is_code(value):
        raise AmbiguousLabelError(f"the gender '{text}' is a code whose meaning varies by data set: {_MAPPING_HINT}")
    raise ValueError(f"the gender '{text}' is not female or male")


def check_gender_column(source: object, values: Iterable[str], mapping: Mapping[str, str | None]) -> None:
    """Raises UserError if a column is ambiguous as a whole. For example, M is male beside F, but female beside H.

    Args:
        source: The table's path, for the error message.
        values: Every cell of the column.
        mapping: The result of `parse_gender_mapping`.
    """
    value_counts = Counter(value.strip() for value in values if normalize_text(value) not in MISSING_VALUES)
    unmapped = Counter(value for value in map(_normalize_gender, value_counts.elements()) if value not in mapping)
    unrecognized = {
        value: count
        for value, count in unmapped.items()
        if value not in _GENDER_BY_WORD and value not in _MASKED_VALUES
    }
    recognized_genders = {*map(_GENDER_BY_WORD.get, unmapped), *mapping.values()} - {None}
    m_is_ambiguous = "m" in unmapped and (
        not _SPANISH_AND_PORTUGUESE_WORDS.isdisjoint(unmapped)
        or ("male" in mapping.values() and "female" not in recognized_genders)
    )
    too_many_unrecognized = sum(unrecognized.values()) > max(_MAX_UNRECOGNIZED_FRACTION * value_counts.total(), 1)
    one_gender_unrecognized = unrecognized and len(recognized_genders) < 2
    if m_is_ambiguous or too_many_unrecognized or one_gender_unrecognized or any(map(_is_code, unrecognized)):
        listing = ", ".join(f"'{value[:20]}' ({count})" for value, count in value_counts.most_common(12))
        raise UserError(f"The genders in {source} are {listing}, which are ambiguous: {_MAPPING_HINT}.")
