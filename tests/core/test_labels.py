import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfagegender.core.errors import UserError
from tfagegender.core.gender_labels import parse_gender
from tfagegender.core.labels import (
    MAX_AGE,
    MISSING,
    AgeRange,
    AmbiguousLabelError,
    get_age_class,
    normalize_subject_id,
    parse_age,
    parse_age_groups,
)


@pytest.mark.parametrize(
    ("text", "age"),
    [("34", (34, 34)), (" 34.0", (34, 34)), ("34,9", (34, 34)), ("20 \u2013 29", (20, 29)), ("(25, 32)", (25, 32)),
     ("70+", (70, MAX_AGE)), ("More than 70", (70, MAX_AGE)), ("0-2", (0, 2)), ("", None), ("None", None), ("-1", None),
     ("20-29 years", (20, 29)), ("34 yrs", (34, 34)), ("under 18", (0, 17)), ("65 and over", (65, MAX_AGE)),
     ("34.125", (34, 34)), ("34 y/o", (34, 34)), ("34 yrs.", (34, 34)), ("18 months old", (1, 1)),
     ("under 24 months", (0, 1)), ("24+ months", (2, MAX_AGE)), ("3.40000e+01", (34, 34))],
)  # fmt: skip
def test_parse_age_reads_common_notations(text, age):
    assert parse_age(text) == age


@pytest.mark.parametrize("text", ["03-Sep", "Oct-19", "2019-10-01", "9/3/2024", "45725"])
def test_parse_age_refuses_spreadsheet_dates(text):
    with pytest.raises(AmbiguousLabelError, match="date"):
        parse_age(text)


@pytest.mark.parametrize("text", ["-3", "(25, 23)", "1984", "old", "6 months - 2 years"])
def test_parse_age_refuses_invalid_ages(text):
    with pytest.raises(ValueError, match="the age"):
        parse_age(text)


@given(st.integers(0, MAX_AGE), st.integers(0, MAX_AGE))
def test_parse_age_inverts_str(a, b):
    age = AgeRange(min(a, b), max(a, b))
    assert parse_age(str(age)) == age


@given(st.text("0123456789-+,.() toe", max_size=9))
def test_parse_age_returns_a_valid_range_or_raises_value_error(text):
    with contextlib.suppress(ValueError):
        age = parse_age(text)
        assert age is None or 0 <= age.low <= age.high <= MAX_AGE


def test_get_age_class_requires_a_group_that_contains_the_whole_range():
    groups = parse_age_groups("0-19,20-29,50+")
    ages = ["19", "20-29", "70+", "10-25", "35", ""]
    assert [get_age_class(parse_age(age), groups) for age in ages] == [0, 1, 2, MISSING, MISSING, MISSING]


@pytest.mark.parametrize("text", ["0-20,20-29", "30-39,0-9", "0-19", "a,b"])
def test_parse_age_groups_refuses_invalid_groups(text):
    with pytest.raises(UserError, match="write them like"):
        parse_age_groups(text)


def test_parse_gender_reads_words_and_refuses_codes():
    texts = ("F", " Woman", "MALE", "Hombre", "u", "", "other")
    assert [parse_gender(text) for text in texts] == ["female", "female", "male", "male", None, None, None]
    with pytest.raises(AmbiguousLabelError):
        parse_gender("1")


def test_normalize_subject_id_merges_equivalent_spellings():
    assert normalize_subject_id("007") == normalize_subject_id("7.00") != normalize_subject_id("70")
    assert normalize_subject_id(" S01") == normalize_subject_id("s01")
