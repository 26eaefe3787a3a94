import pytest

from tfagegender.core.errors import UserError
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.source import DatasetSource

FGNET_PATTERN = r"(?P<subject>\d+)A(?P<age>\d+)"
CACD_PATTERN = r"(?P<age>\d+)_(?P<subject>.+)_\d+\."


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def read_labels(source, **options):
    samples = DatasetSource.read(source, PrepareConfig(**options)).samples
    return [(sample.subject, sample.age and str(sample.age), sample.gender) for sample in samples]


def test_pattern_reads_a_directory_without_a_table(tmp_path, capsys):
    names = ["001A02.JPG", "001A43a.JPG", "more/002a05.jpg", "cover.jpg", "001A02.pts", "._001A02.JPG", ".a/9A9.jpg"]
    create_files(tmp_path, *names)
    (tmp_path / "more" / "cycle").symlink_to(tmp_path)
    source = DatasetSource.read(tmp_path, PrepareConfig(filename_pattern=FGNET_PATTERN))
    assert [(sample.path, sample.subject, sample.age.low) for sample in source.samples] == [
        (tmp_path / "001A02.JPG", "001", 2),
        (tmp_path / "001A43a.JPG", "001", 43),
        (tmp_path / "more/002a05.jpg", "002", 5),
    ]
    assert [(entry.origin, entry.reason) for entry in source.entries if entry not in source.samples] == [
        ("cover.jpg", "bad_name")
    ]
    assert "no image extension: .pts 1" in capsys.readouterr().err


def test_pattern_adds_fields_to_a_table_and_overrides_its_columns(tmp_path):
    table = tmp_path / "cacd.csv"
    table.write_text("file,sex,age\n2004_7_1.d\\14_Jane_Doe_0001.jpg,f,99\n")
    (sample,) = DatasetSource.read(table, PrepareConfig(filename_pattern=CACD_PATTERN)).samples
    assert (sample.subject, sample.age, sample.gender) == ("Jane_Doe", (14, 14), "female")
    assert sample.groups == {"age_column": "99"}
    with pytest.raises(UserError, match="both set the age"):
        read_labels(table, filename_pattern=CACD_PATTERN, columns="age=age")


def test_pattern_with_a_slash_reads_directory_names(tmp_path):
    create_files(tmp_path, "0/north/ann_18.png", "1/south/bob_30.png")
    pattern = r"(?P<sex>\d)/(?P<site>\w+)/(?P<subject>\w+)_(?P<age_months>\d+)"
    with pytest.raises(UserError, match="--genders"):
        read_labels(tmp_path, filename_pattern=pattern)
    options = {"filename_pattern": pattern, "genders": "0=female,1=male"}
    assert read_labels(tmp_path, **options) == [("ann", "1", "female"), ("bob", "2", "male")]
    assert DatasetSource.read(tmp_path, PrepareConfig(**options)).samples[0].groups == {"site": "north"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "is a directory.*--filename_pattern"),
        ({"filename_pattern": "*.jpg"}, "not a valid regular expression"),
        ({"filename_pattern": r"(\d+)A(\d+)"}, "no group named subject, age or gender"),
        ({"filename_pattern": CACD_PATTERN}, "1 of 1 rows.*'001A02.JPG' does not match"),
        ({"filename_pattern": r"A(?P<age>\d+)"}, "no subject column"),
        ({"filename_pattern": r"(?P<subject>\d+)"}, "no age or gender column"),
        ({"filename_pattern": FGNET_PATTERN, "image_directory": "."}, "--image_directory applies to a table"),
        ({"filename_pattern": FGNET_PATTERN, "dataset": "utkface"}, "does not apply to --dataset=utkface"),
    ],
)
def test_invalid_pattern_options_raise_an_error_that_names_the_cause(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        read_labels(create_files(tmp_path, "001A02.JPG"), **options)
