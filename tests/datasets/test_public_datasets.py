"""Each public data set's reader, on a mock directory with that layout's irregularities."""

import bz2

import numpy as np
import pytest

from tfagegender.core.errors import UserError
from tfagegender.core.images import LazyImage, encode_image
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.registry import DATASETS
from tfagegender.datasets.sample import Sample


def read_dataset(name, directory, files, **options):
    for path, content in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    entries = list(DATASETS[name].read(directory, PrepareConfig(**options)))
    return [e for e in entries if isinstance(e, Sample)], [e.reason for e in entries if not isinstance(e, Sample)]


def get_labels(samples):
    return [(sample.subject, sample.age and str(sample.age), sample.gender) for sample in samples]


def test_adience_reader_keeps_only_exact_ranges_and_known_genders(tmp_path):
    header = "user_id\toriginal_image\tface_id\tage\tgender\tx"
    rows = ["1\t(25, 32)\tf\t0", "2.0\t(60, 100)\tm\t9", "1\t(25, 32)\tf\t0", "3\t35\tm\t0", "3\t(38, 42)\tm\t0",
            "3\tNone\tm\t0", "3\t(25, 23)\tm\t0", "4\t(0, 2)\tu\t0", "4\t(0, 2)\t\t0"]  # fmt: skip
    files = {f"fold_{fold}_data.txt": header for fold in range(5)} | {"aligned/x": ""}
    files["fold_3_data.txt"] = "\n".join([header, *(f"9@N0\ta.jpg\t{row}" for row in rows)])
    samples, skipped = read_dataset("adience", tmp_path, files)
    assert get_labels(samples) == [("adience-1", "25-32", "female"), ("adience-2", "60-100", "male")]
    assert (samples[1].path, samples[1].split) == (tmp_path / "aligned/9@N0/landmark_aligned_face.2.a.jpg", "fold3")
    assert skipped == ["repeated_row", *["age_not_a_range"] * 3, "bad_value", "no_gender", "no_gender"]


def test_feret_reader_computes_ages_and_ignores_duplicate_images(tmp_path):
    compressed, data = bz2.compress(encode_image(np.full((6, 4, 3), 7, np.uint8), ".ppm")), "colorferet/dvd1/data"
    names = ["images/00001/00001_930831_pl_a.ppm.bz2", "images/00001/00001_960627_hr.ppm.bz2",
             "images/00001/00001_960627_hr.ppm", "images/00001/00001_930831_fa.ppm.bz2",
             "smaller/00001/00001_940101_pr.ppm.bz2"]  # fmt: skip
    files = {f"{data}/{name}": compressed for name in names}
    files["colorferet/dvd2/gray_feret_cd1/data/images/00002/00002_930831_pl.ppm"] = ""
    with pytest.raises(UserError, match=r"name_value/00001/00001\.txt"):
        read_dataset("feret", tmp_path, files)
    ground_truth = {
        f"{data}/ground_truths/name_value/00001/00001.txt": "id=cfrS00001\ngender=Male\nyob=1943\nrace=White\n"
    }
    samples, _ = read_dataset("feret", tmp_path, ground_truth)
    assert get_labels(samples) == [("feret-00001", "50", "male"), ("feret-00001", "53", "male")]
    assert (LazyImage(samples[0].path).get_pixels() == 7).all()


def test_und_reader_joins_images_with_the_gender_table(tmp_path):
    files = {
        "a/02463d677.ppm": "",
        "a/02463d677.abs.gz": "",
        "a/04201d1.JPG": "",
        "who.csv": "Subject;Gender\n2463;F\n",
    }
    samples, skipped = read_dataset("und", tmp_path, files, labels=str(tmp_path / "who.csv"))
    assert (get_labels(samples), skipped) == ([("und-02463", None, "female")], ["no_labels"])
    with pytest.raises(UserError, match="--labels"):
        read_dataset("und", tmp_path, {})


def test_multipie_reader_joins_the_ear_list_with_the_subject_list(tmp_path):
    ears = "Image Name,ID,Label,Ear Side,x,y,w,h\n001/01/01_0/001_01_01_010_00.png,1,0,left,5,6,30,50\n"
    files = {"multipie2_image_names_and_ear_coordinates.csv": ears, "session01/multiview/x": ""}
    (sample,), _ = read_dataset("multipie", tmp_path, files | {"meta/subject_list.txt": "001 1980 Male 1 1 0 1\n"})
    assert get_labels([sample]) == [("multipie-001", "24", "male")]
    assert sample.path == tmp_path / "session01/multiview/001/01/01_0/001_01_01_010_00.png"
    assert sample.ear_box == (5, 6, 30, 50)


def test_london_reader_joins_images_with_subject_labels(tmp_path):
    files = {"london_faces_info.csv": "face_id,face_age,face_gender,face_eth\n001,24,female,white\n2,,male,black\n"}
    files |= dict.fromkeys(
        ["neutral_front/001_03.jpg", "smiling_left_profile/002_06.jpg", "neutral_front/009_03.jpg"], ""
    )
    samples, skipped = read_dataset("london", tmp_path, files)
    assert (get_labels(samples), skipped) == (
        [("london-001", "24", "female"), ("london-002", None, "male")],
        ["no_labels"],
    )
    assert samples[1].groups == {"expression": "smiling", "pose": "left_profile", "ethnicity": "black"}


def test_utkface_reader_parses_irregular_file_names(tmp_path):
    names = ["1_0_2_20161219203650636.jpg.chip.jpg", "24_0_1_20170116220224657 .jpg.chip.jpg",
             "39_1_20170116174525125.jpg.chip.jpg", "55_0_0_20170116232725357jpg.chip.jpg", "cover.jpg"]  # fmt: skip
    samples, skipped = read_dataset("utkface", tmp_path, dict.fromkeys(names, ""))
    assert [label[1:] for label in get_labels(samples)] == [
        ("1", "male"),
        ("24", "male"),
        ("39", "female"),
        ("55", "male"),
    ]
    assert ([sample.groups["race"] for sample in samples], skipped) == (["Asian", "Black", "", "White"], ["bad_name"])


def test_fairface_reader_maps_splits_and_refuses_dates(tmp_path):
    header = "file,age,gender,race,service_test\n"
    files = {
        "fairface_label_train.csv": header + "train/1.jpg,more than 70,Male,Indian,True\n",
        "fairface_label_val.csv": header + "val/1.jpg,3-9,Female,White,False\n",
    }
    samples, _ = read_dataset("fairface", tmp_path, files)
    assert get_labels(samples) == [("fairface-train-1", "70+", "male"), ("fairface-val-1", "3-9", "female")]
    assert [sample.split for sample in samples] == ["train", "test"]
    with pytest.raises(UserError, match="'03-Sep' is a date"):
        read_dataset("fairface", tmp_path, {"fairface_label_val.csv": header + "val/1.jpg,03-Sep,Female,White,False\n"})
