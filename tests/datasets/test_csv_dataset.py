import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import write_csv
from tfagegender.core.errors import UserError
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets import csv_dataset
from tfagegender.datasets.sample import SkippedSample
from tfagegender.datasets.source import DatasetSource

CLEAN = "path,subject,age,gender,ear_x,ear_y,ear_w,ear_h\na/1.jpg,s1,34,female,1,2,30,40\na/2.jpg,s2,20-29,male,,,,\n"


def read_table(directory, text, **options):
    (directory / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    samples = csv_dataset.read_samples(directory / "labels.csv", PrepareConfig(**options))
    return [
        sample if isinstance(sample, SkippedSample) else dataclasses.replace(sample, origin="") for sample in samples
    ]


def test_reader_parses_a_clean_table(tmp_path):
    first, second = read_table(tmp_path, CLEAN)
    assert (first.path, first.subject, first.age, first.gender) == (tmp_path / "a/1.jpg", "s1", (34, 34), "female")
    assert (first.ear_box, second.ear_box, second.age) == ((1, 2, 30, 40), None, (20, 29))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("34", "34,0"),
        CLEAN.replace(",", "\t").replace("34", "34.0"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("path,subject,age,gender,ear_x", "Path,SUBJECT,Age,Gender,Ear X"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n,,,,,,,\n"),
        "Our study, 2024\n\n" + CLEAN,
        CLEAN.replace("/", "\\"),
        CLEAN.replace("female", "F").replace(",male", ",Man"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.removeprefix("path"),
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("path", "Unnamed: 0"),
        CLEAN.replace("age,gender", "RealAge,TrueSex"),
        CLEAN.replace("path,subject,age,gender", "filename,Subject ID,Age (years),Sex"),
        CLEAN.replace("path,subject,age,gender", "File,person_id,age_group,Gender (M/F)"),
        CLEAN.replace("ear_x,ear_y,ear_w,ear_h", "ear_x1,ear_y1,ear_x2,ear_y2").replace("30,40", "31,42"),
        CLEAN.replace("20-29", "20-29 years").replace("female", "mujer").replace(",male", ",hombre"),
    ],
)
def test_reader_gives_the_same_samples_for_resaved_tables(tmp_path, text):
    assert read_table(tmp_path, text) == read_table(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",male", ",1"), r"'female' \(1\), '1' \(1\).*--genders"),
        *((CLEAN.replace("female", other).replace("male", "M"), f"'{other}'.*'M'.*--genders") for other in "HNKV"),
        (CLEAN.replace("female", "F").replace("male", "H"), "'F'.*'H'.*--genders"),
        (CLEAN.replace("female", "M").replace("male", "hombre"), "--genders"),
        (CLEAN.replace("20-29", "45725"), "row 3, the age '45725' is a date"),
        (CLEAN.replace("subject", "split").replace("s1", "train").replace("s2", "test"), "no subject column"),
        (CLEAN.replace("path,subject", "file,image"), "'file', 'image' may hold the path"),
        (CLEAN.replace("20-29", "Oct-19"), "row 3, the age 'Oct-19' is a date"),
        (CLEAN.replace(",1,2,", ",1.200,2,"), "'1.200' may be thousands or a decimal"),
        (CLEAN.replace(",1,2,", ',"12,000",2,'), "'12,000' may be thousands or a decimal"),
        (CLEAN.replace("subject", "who"), "no subject column"),
        (CLEAN.replace("path", "Bild"), "names path.*found 'bild', 'subject'.*--columns"),
        (CLEAN.replace("gender", "age"), "two columns named 'age'"),
        (CLEAN.replace("s1", '"s1'), "check its quotes"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("34", "45.725"), "'45.725' among ranges is a date"),
        ("2\nMale Young\n0.jpg -1  1\n1.jpg  1 -1\n", "expected format.*header row.*commas.*not by spaces"),
        ("", "expected format"),
        (",subject,age\n0,s1,34\n", "no header row that names path"),
        ("path,subject\na.jpg,s1\n", "no age or gender column.*--task=subject"),
        ("path,subject,age_class\na.jpg,s1,0\nb.jpg,s2,3\n", "0, 3, which may be class indices"),
        ("path,subject,age_days\na.jpg,s1,1.200\n", "may be thousands or a decimal"),
    ],
)
def test_reader_refuses_ambiguous_tables_and_names_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_table(tmp_path, text)


def test_reader_applies_column_and_gender_mappings(tmp_path):
    spanish = CLEAN.replace("path,subject,age,gender", "Foto,Quién,Años,S").replace("female", "M").replace("male", "H")
    columns = "path=Foto,subject=Quién,age=Años,gender=S"
    assert read_table(tmp_path, spanish, columns=columns, genders="H=male,M=female") == read_table(tmp_path, CLEAN)
    with pytest.raises(UserError, match="ambiguous"):
        read_table(tmp_path, spanish, columns=columns, genders="H=male")


def test_reader_keeps_rows_with_one_unknown_label(tmp_path):
    first, second = read_table(tmp_path, CLEAN.replace("34", "-1").replace(",male", ",other"))
    assert (first.age, first.gender, second.age, second.gender) == (None, "female", (20, 29), None)


def test_reader_skips_only_the_invalid_rows(tmp_path):
    invalid_rows = (
        "b.jpg,s3,old,male,,,,\nc.jpg,,3,male,,,,\nd.jpg,s4,3,male,1,2,,\ne.jpg,s5,34,0,male,,,,9\nTotal,,74\n"
    )
    reasons = [getattr(sample, "reason", None) for sample in read_table(tmp_path, CLEAN + invalid_rows)]
    assert reasons == [None, None, "bad_value", "no_subject", "bad_value", "too_many_cells", "total_row"]


@given(st.lists(st.text('ab ,;"\t\né=', max_size=8).map(str.strip), min_size=1, max_size=4))
def test_reader_preserves_the_text_of_extra_columns(tmp_path_factory, notes):
    rows = [["path", "subject", "age", "note"], *(["a.jpg", "s", 30, note] for note in notes)]
    table = write_csv(tmp_path_factory.mktemp("table") / "labels.csv", rows)
    assert [sample.groups["note"] for sample in csv_dataset.read_samples(table, PrepareConfig())] == notes


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("Age (std),Subject age", "4,31", "31"),
        ("Age (months)", "18", "1"),
        ("Age (months)", "24", "2"),
        ("ageInMonths", "30", "2"),
        ("Alter [Monate]", "12-35", "1-2"),
        ("age_days", "23000", "62"),
        ("age_on_test_day", "30", "30"),
        ("age,age_unit", "18,Months", "1"),
        ("age_months,age_in_years", "4,3", "3"),
        ("age", "34.125", "34"),
        ("age,apparent_age,age_group", "34,40,30-39", "34"),
        ("real_age,age_std,worker_age", "34,4.5,50", "34"),
    ],
)
def test_reader_chooses_the_age_column_and_converts_it_to_years(tmp_path, header, cells, expected):
    (sample,) = read_table(tmp_path, f"path,subject,{header}\na.jpg,s1,{cells}\n")
    assert str(sample.age) == expected


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("gender,age_std\nf,4", "age"),
        ("gender,age_min,age_max\nf,20,29", "age"),
        ("gender,real_age,apparent_age\nf,20,29", "age"),
        ("age,gender_confidence\n30,0.9", "gender"),
        ("age,worker_gender\n30,male", "gender"),
        ("age,is_male\n30,1", "gender"),
    ],
)
def test_reader_refuses_unclear_label_columns_with_a_hint_that_works(tmp_path, text, field):
    text = "path,subject," + text.replace("\n", "\na.jpg,s1,")
    with pytest.raises(UserError, match=f"may hold the {field}.*--columns={field}= if none does"):
        read_table(tmp_path, text)
    (sample,) = read_table(tmp_path, text, columns=f"{field}=")
    assert getattr(sample, field) is None
    assert list(sample.groups) == text.partition("\n")[0].split(",")[3:]


def test_reader_logs_the_mapping_in_one_line(tmp_path, capsys):
    read_table(tmp_path, "File,Person,Age (months),Sex,gender_confidence,x,y,w,h\na.jpg,s1,18,f,0.9,50,60,30,40\n")
    assert capsys.readouterr().err == (
        "Columns of labels.csv: path=file, subject=person, age=age_(months) (converted from months to years), "
        "gender=sex, face box=x,y,w,h (corner and size); other columns: 'gender_confidence'.\n"
    )


def test_reader_resolves_paths_in_the_image_directory(tmp_path):
    appa_real = "file_name,num_ratings,apparent_age_avg,apparent_age_std,real_age\n000000.jpg,36,34.125,1.1,31\n"
    options = {"columns": "age=apparent_age_avg", "distinct_people": True, "image_directory": str(tmp_path / "train")}
    with pytest.raises(UserError, match="is not a directory"):
        read_table(tmp_path, appa_real, **options)
    (tmp_path / "train").mkdir()
    (sample,) = read_table(tmp_path, appa_real, **options)
    assert (sample.path, sample.age) == (tmp_path / "train/000000.jpg", (34, 34))


def test_source_with_only_blank_labels_is_refused_except_for_the_subject_task(tmp_path):
    table = write_csv(tmp_path / "labels.csv", [["path", "subject", "age"], ["a.jpg", "s1", ""]])
    with pytest.raises(UserError, match=r"No row .* has an age or a gender"):
        DatasetSource.read(table, PrepareConfig())
    assert len(DatasetSource.read(table, PrepareConfig(task="subject")).samples) == 1
