"""The ear detector's recall and precision, through `Predictor` with default settings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tfagegender import Predictor
from tfagegender.core.geometry import Box
from tools.benchmarks.labelled_images import HALVES, LabelledImages, find_central_head, parse_box
from tools.benchmarks.markdown import format_mean, format_proportion, format_table
from tools.pretraining.ear_data import read_rows

_MIN_IOU = 0.5


def format_ear_detector_tables(images: LabelledImages) -> Iterator[str]:
    """Yields tables for images on which the ear detector was not trained, whatever `images.split` is."""
    predictor = Predictor()
    snapshot_ears = defaultdict(list)
    for row in images.read_table("wild/ears.csv"):
        snapshot_ears[row["path"]].append(parse_box(row))
    lines = []
    for half in HALVES:
        paths = [row["path"] for row in images.load_snapshots() if row["half"] == half]
        lines.append([f"Snapshots, {half} half", *_score_ears(predictor, paths, map(snapshot_ears.get, paths))])
    test_rows = [row for row in read_rows(images.root) if row.split == "test"]
    london = images.sample([row for row in test_rows if row.source == "london" and row.ears])
    lines.append(["London", *_score_ears(predictor, [row.path for row in london], [row.ears for row in london])])
    header = ["Set", "Images", "A face is found", "The first face's ear matches", "Precision"]
    yield format_table("Ear detector", header, lines)

    earless = images.sample(
        [row.path for row in test_rows if row.source == "heads" and not (row.ears or row.ambiguous_ears)]
    )
    central_faces = (find_central_head(result["faces"]) for result in predictor.predict_many(earless))
    line = [len(earless), format_proportion(face and face["ear_box"] for face in central_faces)]
    yield format_table("Test heads without an ear box", ["Images", "An ear is reported"], [line])


def _score_ears(predictor: Predictor, paths: Sequence[object], true_ears: Iterable[list[Box] | None]) -> list[object]:
    first_faces = [next(iter(result["faces"]), None) for result in predictor.predict_many(paths)]
    boxes = [face and face["ear_box"] for face in first_faces]
    hits = [
        bool(box) and any(Box(*box).iou(ear) >= _MIN_IOU for ear in ears or ())
        for box, ears in zip(boxes, true_ears, strict=True)
    ]
    precision = format_mean([hit for hit, box in zip(hits, boxes, strict=True) if box], ".1%")
    return [len(paths), format_mean(list(map(bool, first_faces)), ".1%"), format_proportion(hits), precision]
