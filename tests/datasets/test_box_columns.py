"""Box headers, as `prepare`, `evaluate --source` and `predict --boxes` read them."""

import contextlib
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from PIL import Image

import tfagegender
from tests.helpers import write_csv
from tfagegender.core.errors import UserError
from tfagegender.core.geometry import Box, CropPolicy
from tfagegender.core.images import LazyImage
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.box_table import read_boxes
from tfagegender.datasets.source import DatasetSource
from tfagegender.detection.cropper import Cropper
from tfagegender.input_pipeline.builder import DatasetBuilder

IMAGE_WIDTH, IMAGE_HEIGHT = 320, 240
# Each header, with the value under each heading. W and H are the image's size, and a number is a constant.
CONVENTIONS = {
    "face_x,face_y,face_w,face_h": "x y w h",
    "x,y,w,h": "x y w h",
    "x,y,width,height": "x y w h",
    "x_min,y_min,x_max,y_max": "x y x2 y2",  # IMDB-clean
    "width,height,class,xmin,ymin,xmax,ymax": "W H 1 x y x2 y2",  # Pascal VOC
    "face_x0,face_y0,face_x1,face_y1,person_x0,person_y0,person_x1,person_y1": "x y x2 y2 0 0 W H",  # Lagenda
    "x0,y0,x1,y1": "x y x2 y2",
    "x1,y1,x2,y2": "x y x2 y2",
    "x_1,y_1,width,height": "x y w h",  # CelebA
    "top,right,bottom,left": "y x2 y2 x",  # face_recognition
    "width,height,bbox_x,bbox_y,bbox_width,bbox_height": "W H x y w h",
    "BoundingBox.Left,BoundingBox.Top,BoundingBox.Width,BoundingBox.Height": "x y w h",
    "Face X (px),Face Y (px),Face Width (px),Face Height (px)": "x y w h",
    "minX,maxX,minY,maxY": "x x2 y y2",
    "top_left_x,top_left_y,bottom_right_x,bottom_right_y": "x y x2 y2",
    "x_center,y_center,width,height": "cx cy w h",
    "face_x,face_y,width,height": "x y w h",
    "x,y,width,height,x1,y1,x2,y2,x3,y3": "x y w h 1 2 3 4 5 6",  # With landmarks
}
box_lists = st.lists(
    st.builds(Box, st.integers(0, 200), st.integers(0, 120), st.integers(20, 120), st.integers(20, 120)),
    min_size=3,
    max_size=3,
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Three images of smooth noise, in which any two regions differ."""
    directory, rng = tmp_path_factory.mktemp("boxes"), np.random.default_rng(0)
    for index in range(3):
        noise = Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8))
        noise.resize((IMAGE_WIDTH, IMAGE_HEIGHT)).save(directory / f"{index}.jpg")
    return directory


def write_table(directory, header, layout, boxes):
    rows = [["filename", "subject", "age", "gender", *header.split(",")]]
    for index, (x, y, w, h) in enumerate(boxes):
        values = {"x": x, "y": y, "w": w, "h": h, "x2": x + w, "y2": y + h, "cx": x + w / 2, "cy": y + h / 2}
        values |= {"W": IMAGE_WIDTH, "H": IMAGE_HEIGHT}
        rows.append([f"{index % 3}.jpg", index, 30, "f", *(values.get(name, name) for name in layout.split())])
    return write_csv(directory / "table.csv", rows)


def read_label_boxes(table, columns=None):
    return [sample.face_box for sample in DatasetSource.read(table, PrepareConfig(columns=columns)).samples]


def read_prediction_boxes(table, columns=None):
    return [box for boxes in read_boxes(table, columns).values() for box in boxes]


both_readers = pytest.mark.parametrize("read", [read_label_boxes, read_prediction_boxes])


class RecordsWritten(Exception):
    """Stops a command once it has cropped, to save the time of scoring."""


@settings(max_examples=1, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck))
@example([Box(150, 20, 40, 50), Box(7, 101, 90, 110), Box(199, 60, 61, 33)])
@given(box_lists)
def test_all_commands_give_the_same_crops_under_every_convention(directory, monkeypatch, boxes):
    crop_views, build, crops = Cropper.crop_views, DatasetBuilder.build, []

    def record_crop(self, image, head, size, *args, **options):
        crops.append(crop_views(self, image, head, 32, ["face"])["face"].tobytes())
        return crop_views(self, image, head, size, *args, **options)

    def build_and_stop(*args, **options):
        build(*args, **options)
        raise RecordsWritten

    commands = [
        lambda table: tfagegender.prepare(table, directory / "data", detector="none", locate_ears=False, crop_size=32),
        lambda table: tfagegender.evaluate("face", source=table, output=directory / "scores", detector="none"),
        lambda table: list(tfagegender.predict(boxes=table, detector="none", ears=False)),
    ]
    regions = [CropPolicy().get_face_region(box) for box in boxes]
    expected = [LazyImage(directory / f"{index}.jpg").crop(box, 32).tobytes() for index, box in enumerate(regions)]
    with monkeypatch.context() as patch:
        patch.setattr(Cropper, "crop_views", record_crop)
        patch.setattr(DatasetBuilder, "build", build_and_stop)
        for header, layout in CONVENTIONS.items():
            for index, command in enumerate(commands):
                crops.clear()
                with contextlib.suppress(RecordsWritten):
                    command(write_table(directory, header, layout, boxes))
                assert sorted(crops) == sorted(expected), (header, index)


@settings(max_examples=10)
@given(box_lists)
def test_readers_return_the_same_boxes_under_every_convention(directory, boxes):
    for header, layout in CONVENTIONS.items():
        table = write_table(directory, header, layout, boxes)
        assert read_label_boxes(table) == read_prediction_boxes(table) == boxes, header


@both_readers
@pytest.mark.parametrize(
    "header",
    ["x,y,dx,dy", "head_x,head_y,head_w,head_h", "a,bbox,b,c", "bbox_0,bbox_1,bbox_2,bbox_3", "face_x,face_y,face_w,a"],
)
def test_readers_refuse_unclear_boxes_with_a_hint_that_works(directory, read, header):
    boxes = [Box(50, 60, 30, 40)]
    table = write_table(directory, header, "x y w h", boxes)
    with pytest.raises(UserError, match="--columns=face_x=HEADING,face_y=HEADING,face_w=HEADING,face_h=HEADING"):
        read(table)
    columns = ",".join(f"face_{part}={name}" for part, name in zip("xywh", header.split(","), strict=True))
    assert read(table, columns) == boxes
    assert read_label_boxes(table, "face_box=") == [None]


@both_readers
@pytest.mark.parametrize(
    "header", ["width,height,face_x,face_y", "x0,y0,x1,y1,x2,y2", "x1,y1,x2,y2,x3,y3", "ear_side,x,y,w,h"]
)
def test_readers_refuse_columns_that_only_resemble_a_face_box(directory, read, header):
    with pytest.raises(UserError, match="--columns=face_box="):
        read(write_table(directory, header, "x " * len(header.split(",")), [Box(50, 60, 30, 40)]))


@pytest.mark.parametrize(
    "header",
    ["width,height", "X,height", "face_width,ear_height", "nose_x,nose_y", "left_ear,right_ear", "face_area,region"],
)
def test_label_reader_keeps_measurements_and_landmarks_as_extra_columns(directory, header):
    (sample,) = DatasetSource.read(write_table(directory, header, "7 8", [Box(1, 2, 3, 4)]), PrepareConfig()).samples
    assert (sample.face_box, sample.ear_box) == (None, None)
    assert sample.groups == dict(zip(header.lower().split(","), "78", strict=True))


@both_readers
@pytest.mark.parametrize(
    "boxes",
    [[Box(150, 100, 80, 90)] * 3, [Box(10 * index, 90 - 8 * index, 20, 25) for index in range(1, 11)]],
    ids=["overflowing", "inside"],
)
def test_readers_refuse_corners_under_size_headings_with_hints_that_work(directory, read, boxes):
    table = write_table(directory, "x,y,w,h", "x y x2 y2", boxes)
    with pytest.raises(UserError, match="appear to hold the far corner") as error:
        read(table)
    as_corners, as_sizes = re.findall(r"--columns=([\w=,]+)", str(error.value))
    assert sorted(read(table, as_corners)) == sorted(boxes)
    assert sorted(read(table, as_sizes)) == sorted(Box(x, y, x + w, y + h) for x, y, w, h in boxes)


def test_read_boxes_reads_the_output_of_predict(directory, monkeypatch, tmp_path):
    header = (
        "path,status,face,x,y,width,height,score,ear_x,ear_y,ear_width,ear_height,age_group,age_probability,gender,"
        "gender_probability,error,age,age_low,age_high,ear_used,face_crop,ear_crop,p_age_0-2,p_gender_female"
    )
    (tmp_path / "results").mkdir()
    (tmp_path / "-a.jpg").touch()
    table = tmp_path / "results" / "ages.csv"
    table.write_text(f"{header}\n'-a.jpg,ok,1,10,20,30,40,0.9,1,2,3,4\n{directory}/0.jpg,no_face\n")
    monkeypatch.chdir(tmp_path)
    assert read_boxes(table) == {"-a.jpg": [Box(10, 20, 30, 40)], f"{directory}/0.jpg": []}


def test_read_boxes_takes_minus_one_for_no_box_and_logs_the_mapping(tmp_path, capsys):
    table = tmp_path / "a.csv"
    table.write_text("img_name,face_x0,face_y0,face_x1,face_y1,age_min,age_max\na.jpg,-1,-1,-1,-1\na.jpg,5,6,15,26\n")
    assert read_boxes(table) == {str(tmp_path / "a.jpg"): [Box(5, 6, 10, 20)]}
    assert capsys.readouterr().err == (
        "Columns of a.csv: path=img_name, face box=face_x0,face_y0,face_x1,face_y1 (corners); "
        "other columns: 'age_min', 'age_max'.\n"
    )


def test_read_boxes_ignores_a_total_row_and_refuses_an_empty_table(tmp_path):
    header = ["", "x", "y", "w", "h"]
    table = write_csv(tmp_path / "a.csv", [header, ["a.jpg", 50, 60, 30, 40], ["Total", 50, 60, 30, 40]])
    assert read_boxes(table) == {str(tmp_path / "a.jpg"): [Box(50, 60, 30, 40)]}
    with pytest.raises(UserError, match="no rows"):
        read_boxes(write_csv(table, [["path", *header[1:]]]))


def test_read_boxes_hint_for_an_unknown_path_heading_works(tmp_path):
    table = write_csv(tmp_path / "a.csv", [["Bild", "links", "oben", "w", "h"], ["a.jpg", 50, 60, 30, 40]])
    with pytest.raises(UserError, match="--columns=path=HEADING"):
        read_boxes(table)
    with pytest.raises(UserError, match="has no face box"):
        read_boxes(table, "path=Bild")
    assert read_prediction_boxes(table, "path=Bild,x=links,y=oben") == [Box(50, 60, 30, 40)]
