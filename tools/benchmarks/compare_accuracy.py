"""Scores the peers and this project's models on the test heads, and writes accuracy.json.

usage: python -m tools.benchmarks.compare_accuracy PHOTOS --output=DIRECTORY [--model=face,fused] [--peers=PYTHON]

The most central face is scored, and an image without one counts as incorrect. A peer's age in years is correct if it
lies in the labelled age group. A later run with the same directory replaces only the results of its own programs.
"""

import argparse
import contextlib
import json
import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tools.benchmarks.central_face import CentralFacePredictor
from tools.benchmarks.job import run_command
from tools.benchmarks.labelled_images import (
    LabelledImages,
    Row,
    find_central_head,
    get_age_group,
    is_age_correct,
    is_gender_correct,
)
from tools.benchmarks.markdown import format_table
from tools.benchmarks.programs import Program, add_peer_flags, find_peers, parse_path
from tools.benchmarks.results_file import ACCURACY_FILE, update_results

type Faces = Sequence[Mapping[str, Any] | None]


def predict_with_peer(peer: Program, rows: Sequence[Row]) -> Faces:
    """Returns the most central face of each row, with its `age_group`."""
    with tempfile.TemporaryDirectory() as directory:
        links = [Path(directory, f"{index}.jpg") for index in range(len(rows))]
        for link, row in zip(links, rows, strict=True):
            link.symlink_to(row["path"])
        _, lines = run_command(peer.build_command(Path(directory)))
    faces_by_path = {Path(result["path"]): result["faces"] for result in map(json.loads, lines)}
    faces = [find_central_head(faces_by_path[link]) for link in links]
    return [face and {**face, "age_group": get_age_group(str(max(round(face["age"]), 0)))} for face in faces]


def compute_accuracy(rows: Sequence[Row], faces: Faces) -> dict[str, float]:
    return {
        "image_count": len(rows),
        "detection_rate": statistics.mean(float(bool(face and face["gender"])) for face in faces),
        "age_accuracy": statistics.fmean(map(is_age_correct, rows, faces, strict=True)),
        "gender_accuracy": statistics.fmean(map(is_gender_correct, rows, faces, strict=True)),
    }


def predict_all(options: argparse.Namespace, rows: Sequence[Row]) -> Iterator[tuple[str, Faces]]:
    if options.model:
        with contextlib.closing(CentralFacePredictor(options.model.split(","), options.cache)) as predictor:
            yield from predictor.predict(rows).items()
    for name, peer in find_peers(options).items():
        yield name, predict_with_peer(peer, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image_root", type=parse_path, metavar="PHOTOS")
    parser.add_argument("--output", type=Path, required=True, help="The benchmark's output directory.")
    parser.add_argument("--model", help="Comma-separated models of this project.")
    parser.add_argument("--limit", type=int, help="The maximum number of heads, in a seeded sample.")
    parser.add_argument("--cache", type=Path, help="The cache directory of evaluate_pretrained.")
    add_peer_flags(parser)
    options = parser.parse_args()
    rows = LabelledImages(options.image_root, limit=options.limit).load_heads()
    results = {}
    for name, faces in predict_all(options, rows):
        results = update_results(options.output / ACCURACY_FILE, {name: compute_accuracy(rows, faces)})
    if not results:
        parser.error("there is nothing to score: give --model, --peers, --insightface or --face_api")
    keys = ("detection_rate", "age_accuracy", "gender_accuracy")
    lines = [[name, each["image_count"], *(f"{each[key]:.1%}" for key in keys)] for name, each in results.items()]
    print(format_table("Test heads", ["Program", "Images", "Predicted", "Age group", "Gender"], lines))


if __name__ == "__main__":
    main()
