"""The settings of `prepare`. Each field is also a flag and a YAML key."""

from dataclasses import dataclass

from tfagegender.core.config import DETECTORS
from tfagegender.core.config_validation import define_setting


@dataclass(frozen=True)
class PrepareConfig:
    """How to read, crop and split a data set. Each field's help text documents it."""

    # Reading
    dataset: str = define_setting(
        "csv", "Layout of the source: csv, fairface, london, utkface, adience, feret, und, multipie."
    )
    task: str = define_setting(
        "age_gender", "subject allows a source without ages and genders.", choices=("age_gender", "subject")
    )
    age_groups: str | None = define_setting(None, "Age classes, such as 0-19,20-29,30+. Default: set by --dataset.")
    columns: str | None = define_setting(
        None, "Column mapping, such as path=Datei,gender=Sexo. age= or face_box= declares that there is no such column."
    )
    genders: str | None = define_setting(None, "Mapping of ambiguous gender values, such as H=male,M=female.")
    image_directory: str | None = define_setting(
        None, "Directory that the table's image paths are relative to. Default: the table's directory."
    )
    filename_pattern: str | None = define_setting(
        None, "Regular expression that reads the named groups subject, age and gender from each file name."
    )
    labels: str | None = define_setting(None, "The label file that und (subject,gender) and multipie (ear list) need.")
    poses: str = define_setting("pl,pr,hl,hr", "FERET poses to read.")

    # Cropping
    detector: str | None = define_setting(
        None,
        "none means that each image is a face crop. Default: yunet, or none for a precropped data set.",
        choices=DETECTORS,
    )
    face_margin: float | None = define_setting(
        None, "Margin on each side of the face box, as a fraction of its size. Default: -0.01.", low=-0.4, high=2
    )
    face_lift: float | None = define_setting(
        None, "Upward offset of the face crop, as a fraction of the box size. Default: -0.07.", low=-1, high=1
    )
    square_face: bool = define_setting(True, "Expand the face box to a square. If false, the box is stretched instead.")
    ear_margin: float = define_setting(
        0.4, "Margin on each side of the ear box, as a fraction of its size.", low=0, high=2
    )
    locate_ears: bool = define_setting(True, "Run the ear detector on rows that have no ear box.")
    keep_faceless: bool = define_setting(False, "If no face is detected, use the whole image as the face crop.")
    crop_size: int = define_setting(224, "Width and height of the stored crops, in pixels.", low=32, high=1024)

    # Splitting
    folds: int | None = define_setting(None, "Create this many folds instead of one 80/10/10 split.", low=3, high=100)
    holdout: float = define_setting(0.1, "Fraction of the rows in each of validation and test.", low=0.01, high=0.34)
    split_by: str = define_setting(
        "subject", "image allows one subject in several splits.", choices=("subject", "image")
    )
    distinct_people: bool = define_setting(
        False, "Every image shows a different subject, so no subject column is needed."
    )
    seed: int = define_setting(0, "Random seed for the split and the record order.", low=0, high=2**31 - 1)
