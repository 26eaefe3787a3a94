import shutil
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import tfagegender
from tests.helpers import read_csv, read_json, write_csv
from tfagegender import UserError
from tfagegender.core.images import LazyImage, encode_image
from tfagegender.core.labels import MISSING
from tfagegender.input_pipeline import builder
from tfagegender.storage.dataset_directory import PreparedDataset


def read_records(directory):
    shards = tf.data.TFRecordDataset([str(path) for path in directory.glob("*.tfrecord")])
    return [tf.train.Example.FromString(record).features.feature for record in shards.as_numpy_iterator()]


def test_prepare_writes_standard_tfrecords_with_the_given_ear_box(prepared_data, labels_file):
    metadata, stored = read_json(prepared_data / "dataset.json"), read_records(prepared_data)
    assert (metadata["format_version"], metadata["count"], metadata["skipped"], len(stored)) == (3, 100, {}, 100)
    assert metadata["parts"] == pytest.approx({"train": 80, "validation": 10, "test": 10}, abs=2)
    record = next(record for record in stored if "ear" in record)
    path = PreparedDataset.open(prepared_data).rows[record["row"].int64_list.value[0]].path
    source = next(row for row in read_csv(labels_file) if path.endswith(row["path"]))
    x, y, width, height = (float(source[f"ear_{letter}"]) for letter in "xywh")
    corners = np.array([y - 0.4 * height, x - 0.4 * width, y + 1.4 * height - 1, x + 1.4 * width - 1]) / 95
    expected = tf.image.crop_and_resize(LazyImage(path).get_pixels()[None], [corners], [0], [32, 32])[0]
    assert np.abs(LazyImage(record["ear"].bytes_list.value[0]).get_pixels() - expected.numpy()).mean() < 10


def test_prepare_skips_and_lists_invalid_rows(prepare_synthetic, labels_file, tmp_path):
    directory = shutil.copytree(labels_file.parent, tmp_path / "heads")
    (directory / "head-0-0.png").unlink()
    (directory / "head-1-0.png").write_text("not a picture")
    with (directory / labels_file.name).open("a") as file:
        file.write("head-2-0.png,drawn-2,old,male\nhead-3-0.png,drawn-3,10-25,male,20,20,50,50,500,5,9,9\n")
        file.write("head-4-0.png,drawn-4,10-25,male,20,20,50,50\n")
    data = prepare_synthetic(directory / labels_file.name)
    metadata = read_json(data / "dataset.json")
    assert metadata["skipped"] == {"bad_value": 1, "missing_file": 1, "unreadable": 1, "box_outside_photo": 1}
    assert (metadata["count"], metadata["noted"]["age_in_no_group"]) == (99, 1)
    ungrouped = [row for row in PreparedDataset.open(data).rows if row.age == MISSING]
    assert [row.years for row in ungrouped] == [[10, 25]]
    assert {row["reason"]: row["row"] for row in read_csv(data / "skipped.csv")}["missing_file"] == "heads.csv row 2"


def test_prepare_refuses_groups_that_fit_few_ages(prepare_synthetic):
    with pytest.raises(UserError, match="lie within none of the groups"):
        prepare_synthetic(age_groups="0-9,10-29,30+")


def test_prepare_keeps_the_previous_output_when_interrupted(labels_file, prepared_data, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    previous_output = shutil.copytree(prepared_data, tmp_path / "data")
    with pytest.raises(UserError, match="already exists"):
        tfagegender.prepare(labels_file, previous_output)
    with pytest.raises(UserError, match="not written by this command"):
        tfagegender.prepare(labels_file, tmp_path, overwrite=True)
    monkeypatch.setattr(builder, "write_metadata", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tfagegender.prepare(labels_file, previous_output, overwrite=True, locate_ears=False)
    assert list(tmp_path.iterdir()) == [previous_output]
    assert PreparedDataset.open(previous_output).fingerprint == PreparedDataset.open(prepared_data).fingerprint


def test_prepare_detects_faces_and_ears_in_real_images(image_root, tmp_path):
    profiles = sorted((image_root / "london" / "neutral_left_profile").glob("*.jpg"))[:3]
    large, small = (
        LazyImage(profiles[0]).get_pixels(),
        np.pad(LazyImage(profiles[1]).resize(275), [(0, 400), (0, 0), (0, 0)]),
    )
    (tmp_path / "two.jpg").write_bytes(encode_image(np.hstack([small, large])))
    shutil.copy(next(image_root.glob("wild/no_faces/*")), tmp_path / "none.jpg")
    rows = [[path, path, 30] for path in (*profiles, "two.jpg", "none.jpg")]
    table = write_csv(tmp_path / "labels.csv", [["path", "subject", "age"], *rows])
    assert tfagegender.prepare(table, tmp_path / "strict", crop_size=32)["skipped"] == {"no_face_found": 1}
    metadata = tfagegender.prepare(table, tmp_path / "data", crop_size=32, config="adience_paper")
    assert (metadata["noted"]["several_faces"], metadata["noted"]["no_face_found"]) == (1, 1)
    assert metadata["views"] == {"face": 5, "ear": metadata["noted"]["ear_located"]}
    assert metadata["views"]["ear"] >= 3
    faces = {
        r["subject"].bytes_list.value[0]: LazyImage(r["face"].bytes_list.value[0]).get_pixels()
        for r in read_records(tmp_path / "data")
    }
    differences = [
        np.abs(faces[b"two.jpg"] - faces[str(path).lower().encode()].astype(int)).mean() for path in profiles
    ]
    assert np.argmin(differences) == 0


def test_prepare_logs_class_counts_and_skipped_rows(prepare_synthetic, labels_file, tmp_path, capsys):
    directory = shutil.copytree(labels_file.parent, tmp_path / "heads")
    for name in ("head-0-0.png", "head-1-0.png"):
        (directory / name).write_bytes(encode_image(np.full((96, 96, 3), len(name), np.uint8), ".png"))
    row = read_csv(labels_file)[20]
    with (directory / labels_file.name).open("a") as file:
        file.write(",".join((row | {"gender": "male" if row["gender"] == "female" else "female"}).values()))
    data = prepare_synthetic(directory / labels_file.name)
    assert read_json(data / "dataset.json")["skipped"] == {"blank_photo": 2, "conflicting_labels": 2}
    female_counts = Counter(row.split for row in PreparedDataset.open(data).rows if row.gender == 0)
    printed = " ".join(capsys.readouterr().err.split())
    assert f"gender female {female_counts['train']} {female_counts['validation']} {female_counts['test']}" in printed
    assert "2 blank photo, such as heads.csv row 2" in printed


def test_prepare_refuses_corners_under_size_headings_until_mapped(prepare_synthetic, labels_file, tmp_path):
    rows = [
        [labels_file.parent / row["path"], row["subject"], row["gender"], 30, 30, 80, 90]
        for row in read_csv(labels_file)
    ]
    source = write_csv(
        tmp_path / "a.csv", [["path", "subject", "gender", "face_x", "face_y", "face_w", "face_h"], *rows]
    )
    with pytest.raises(UserError, match="--columns=face_x2=face_w,face_y2=face_h"):
        prepare_synthetic(source)
    assert (
        read_json(prepare_synthetic(source, columns="face_x2=face_w,face_y2=face_h") / "dataset.json")["count"] == 100
    )


def test_prepare_keeps_resized_and_mirrored_copies_in_one_split(image_root, tmp_path):
    rows = [["path", "gender"]]
    for path in sorted(image_root.glob("fairface/val/*"))[:40]:
        image = Image.open(path)
        for variant, copy in (
            ("same", image),
            ("small", image.resize((120, 120))),
            ("mirrored", ImageOps.mirror(image)),
        ):
            copy.save(tmp_path / f"{path.stem}-{variant}.jpg")
            rows.append([f"{path.stem}-{variant}.jpg", "f"])
    source = write_csv(tmp_path / "a.csv", rows)
    tfagegender.prepare(source, tmp_path / "data", distinct_people=True, detector="none", locate_ears=False)
    assignments = {(row.path.rpartition("-")[0], row.split) for row in PreparedDataset.open(tmp_path / "data").rows}
    assert (len(assignments), len({split for _, split in assignments})) == (40, 3)


@pytest.mark.parametrize(("directory", "detector"), [("heads", "yunet"), ("fairface/val", "none")])
def test_prepare_detects_faces_only_in_the_uncropped_edition(image_root, tmp_path, directory, detector):
    (tmp_path / "utk").mkdir()
    for number, path in enumerate(sorted((image_root / directory).iterdir())[:12]):
        shutil.copy(path, tmp_path / "utk" / f"30_0_0_2017011{number}.jpg")
    metadata = tfagegender.prepare(tmp_path / "utk", tmp_path / "data", dataset="utkface", locate_ears=False)
    assert metadata["detector"] == detector


def write_table(path, labels_file, header, *cells):
    """Writes the first 12 images' paths and subjects, each followed by `cells`."""
    rows = [[row["path"], row["subject"], *cells] for row in read_csv(labels_file)[:12]]
    return write_csv(path, [["path", "subject", *header], *rows])


def test_prepare_requires_labels_except_for_the_subject_task(prepare_synthetic, labels_file, tmp_path):
    table = write_table(tmp_path / "a.csv", labels_file, [])
    options = {"image_directory": labels_file.parent, "detector": "none"}
    with pytest.raises(UserError, match="no age or gender column"):
        prepare_synthetic(table, **options)
    for task_option in ({"task": "subject"}, {"config": "ear_adaptation"}):
        dataset = PreparedDataset.open(prepare_synthetic(table, **options, **task_option))
        assert (dataset.labels, len({row.subject for row in dataset.rows})) == ({}, 6)


def test_prepare_suggests_image_directory_when_files_are_missing(prepare_synthetic, labels_file, tmp_path):
    with pytest.raises(UserError, match="--image_directory"):
        prepare_synthetic(write_table(tmp_path / "a.csv", labels_file, ["age"], 30))


def test_prepare_refuses_boxes_that_belong_to_other_images(prepare_synthetic, labels_file, tmp_path):
    table = write_table(tmp_path / "a.csv", labels_file, ["age", *"xywh"], 30, 400, 300, 90, 90)
    options = {"image_directory": labels_file.parent, "detector": "none"}
    with pytest.raises(UserError, match=r"12 of 12 boxes.*--columns=face_box=,ear_box="):
        prepare_synthetic(table, **options)
    assert len(PreparedDataset.open(prepare_synthetic(table, columns="face_box=,ear_box=", **options)).rows) == 12


def test_fingerprint_changes_with_an_age_inside_one_group(prepare_synthetic, labels_file, tmp_path):
    fingerprints = []
    for age in (30, 31, 30):
        table = write_table(tmp_path / "a.csv", labels_file, ["age"], age)
        data = prepare_synthetic(table, image_directory=labels_file.parent, detector="none")
        fingerprints.append(PreparedDataset.open(data).fingerprint)
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]
