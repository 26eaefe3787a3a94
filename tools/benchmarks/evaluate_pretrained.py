"""Scores models as `Predictor` runs them with default settings, and prints the model card's tables in Markdown.

usage: python -m tools.benchmarks.evaluate_pretrained PHOTOS [--model=face,fused] [--sections=heads,years] [--cache=DIR]

The most central face of each image is scored. An image without a prediction counts as incorrect in an accuracy, and is
excluded from an error in years. Brackets hold 95% confidence intervals.
"""

import argparse
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from tfagegender import Predictor
from tfagegender.core.images import ImageSource, LazyImage
from tfagegender.core.labels import NINE_AGE_GROUPS
from tfagegender.core.resampling import Pixels
from tfagegender.inference.results import FaceResult
from tools.benchmarks import image_transforms
from tools.benchmarks.accuracy_tables import format_accuracy_table, format_age_error_table, select_rows
from tools.benchmarks.central_face import CentralFacePredictor, Faces
from tools.benchmarks.ear_detector_tables import format_ear_detector_tables
from tools.benchmarks.labelled_images import HALVES, LabelledImages, Row, parse_box
from tools.benchmarks.markdown import format_proportion, format_table

STABILITY_IMAGE_COUNT = 500
"""The number of heads in the rotation and recompression sections."""


def read_pixels(row: Row) -> Pixels:
    return LazyImage(row["path"]).get_pixels()


class PretrainedEvaluator:
    """Each `evaluate_*` method yields the Markdown tables of one section."""

    def __init__(self, images: LabelledImages, predictor: CentralFacePredictor) -> None:
        self.images = images
        self.predictor = predictor
        self.heads = images.load_heads()
        self.heads_name = f"{images.split.capitalize()} heads"

    @functools.cached_property
    def head_faces(self) -> dict[str, Faces]:
        return self.predictor.predict(self.heads)

    def evaluate_heads(self) -> Iterator[str]:
        subsets = {
            "All": (self.heads, self.head_faces),
            "With an ear": select_rows(self.heads, self.head_faces, lambda row: row["ear_x"]),
            "Without an ear": select_rows(self.heads, self.head_faces, lambda row: not row["ear_x"]),
        }
        yield format_accuracy_table(self.heads_name, subsets)

    def evaluate_groups(self) -> Iterator[str]:
        groups = [("age", value) for value in NINE_AGE_GROUPS.split(",")]
        for column in ("gender", "race"):
            groups += sorted({(column, row[column]) for row in self.heads})
        subsets = {
            value: select_rows(self.heads, self.head_faces, lambda row, group=(column, value): group in row.items())
            for column, value in groups
        }
        yield format_accuracy_table(f"{self.heads_name} by age, gender and race", subsets)

    def evaluate_corruptions(self) -> Iterator[str]:
        first_model_faces = next(iter(self.head_faces.values()))
        boxes = {row["path"]: face["box"] for row, face in zip(self.heads, first_model_faces, strict=True) if face}
        loaders: dict[str, Callable[[Row], ImageSource]] = {
            "An eighth of the brightness": lambda row: image_transforms.darken(read_pixels(row)),
            "Sepia": lambda row: image_transforms.apply_sepia(read_pixels(row)),
            "Mouth and nose covered": lambda row: image_transforms.draw_mask(read_pixels(row), boxes.get(row["path"])),
        }
        subsets = {"Unchanged": (self.heads, self.head_faces)}
        subsets |= {name: (self.heads, self.predictor.predict(self.heads, load)) for name, load in loaders.items()}
        yield format_accuracy_table(f"{self.heads_name}, corrupted", subsets)

    def evaluate_london(self) -> Iterator[str]:
        rows = self.images.load_london()
        yield format_accuracy_table("London side views", {"All": (rows, self.predictor.predict(rows))})

    def evaluate_apparent(self) -> Iterator[str]:
        yield self._evaluate_age_errors("APPA-REAL", self.images.load_apparent_ages())

    def evaluate_years(self) -> Iterator[str]:
        yield self._evaluate_age_errors("UTKFace", self.images.load_exact_ages())

    def evaluate_rotation(self) -> Iterator[str]:
        """The first model selects the clear portraits: a detection score over 0.88 and a gender over 90%."""
        first_model_faces = next(iter(self.head_faces.values()))
        indices = [index for index, face in enumerate(first_model_faces) if _is_clear(face)][:STABILITY_IMAGE_COUNT]
        lines = []
        for degrees in (90, 180, 270, 40, -40):
            pairs = self._predict_pairs(indices, functools.partial(image_transforms.rotate, degrees=degrees))
            for model, faces in pairs.items():
                is_same = [after and after["gender"] == before["gender"] for before, after in faces]
                lines.append([model, degrees, len(faces), format_proportion(is_same)])
        yield format_table("Clear portraits, rotated", ["Model", "Degrees", "Images", "Same gender"], lines)

    def evaluate_recompression(self) -> Iterator[str]:
        indices = range(len(self.heads))[:STABILITY_IMAGE_COUNT]
        pairs = self._predict_pairs(indices, functools.partial(image_transforms.encode_jpeg, quality=75))
        lines = []
        for model, faces in pairs.items():
            has_moved = [_compute_probability_change(before, after) > 0.1 for before, after in faces]
            label_changes = [
                format_proportion(not after or after[key] != before[key] for before, after in faces)
                for key in ("age_group", "gender")
            ]
            lines.append([model, len(faces), format_proportion(has_moved), *label_changes])
        header = ["Model", "Images", "A probability moves by over 0.1", "Age group changes", "Gender changes"]
        yield format_table(f"{self.heads_name}, saved again at JPEG quality 75", header, lines)

    def evaluate_ear_margin(self) -> Iterator[str]:
        """Scores ear-only models on ears that are cropped in advance, as `--detector=none` takes them."""
        rows = self.images.load_london()
        models = [model for model, each in self.predictor.predictors.items() if each.metadata.views == ("ear",)]
        if models:
            subsets = {
                f"A margin of {margin:.0%}": (rows, {model: _predict_ears(model, rows, margin) for model in models})
                for margin in (0.4, 0.1)
            }
            yield format_accuracy_table("London's ears, cropped in advance", subsets)

    def evaluate_ear_detector(self) -> Iterator[str]:
        yield from format_ear_detector_tables(self.images)

    def _evaluate_age_errors(self, title: str, rows: Sequence[Row]) -> str:
        faces = self.predictor.predict(rows)
        subsets = {"All": (rows, faces)}
        for half in HALVES:
            subsets[f"{half.capitalize()} half"] = select_rows(rows, faces, lambda row, half=half: row["half"] == half)
        subsets["Under 6"] = select_rows(rows, faces, lambda row: int(row["age"]) < 6)
        subsets["70 or more"] = select_rows(rows, faces, lambda row: int(row["age"]) >= 70)
        subsets["70 or more, second half"] = select_rows(*subsets["70 or more"], lambda row: row["half"] == HALVES[1])
        return format_age_error_table(f"Ages in years on {title}", subsets)

    def _predict_pairs(
        self, indices: Sequence[int], transform: Callable[[Pixels], ImageSource]
    ) -> dict[str, list[tuple[FaceResult, FaceResult | None]]]:
        """Returns the results before and after `transform`, for the heads at `indices` that had a prediction."""
        rows = [self.heads[index] for index in indices]
        originals = self.predictor.predict(rows)
        transformed = self.predictor.predict(rows, lambda row: transform(read_pixels(row)))
        return {
            model: [pair for pair in zip(faces, transformed[model], strict=True) if pair[0] and pair[0]["gender"]]
            for model, faces in originals.items()
        }


SECTIONS: Mapping[str, Callable[[PretrainedEvaluator], Iterator[str]]] = {
    "heads": PretrainedEvaluator.evaluate_heads,
    "groups": PretrainedEvaluator.evaluate_groups,
    "apparent": PretrainedEvaluator.evaluate_apparent,
    "years": PretrainedEvaluator.evaluate_years,
    "london": PretrainedEvaluator.evaluate_london,
    "corruptions": PretrainedEvaluator.evaluate_corruptions,
    "recompression": PretrainedEvaluator.evaluate_recompression,
    "rotation": PretrainedEvaluator.evaluate_rotation,
    "ear_margin": PretrainedEvaluator.evaluate_ear_margin,
    "ear_detector": PretrainedEvaluator.evaluate_ear_detector,
}


def _is_clear(face: FaceResult | None) -> bool:
    return bool(face and face["gender"] and face["score"] > 0.88 and max(face["gender_probabilities"].values()) > 0.9)


def _compute_probability_change(before: FaceResult, after: FaceResult | None) -> float:
    """Returns the largest absolute change of any class's probability, or 1 if the prediction was lost."""
    if not (after and after["gender"]):
        return 1
    keys = ("age_probabilities", "gender_probabilities")
    return max(abs(value - after[key][name]) for key in keys for name, value in before[key].items())


def _predict_ears(model: str, rows: Sequence[Row], margin: float) -> Faces:
    crops = (image_transforms.crop_with_margin(read_pixels(row), parse_box(row, "ear_"), margin) for row in rows)
    return [result["faces"][0] for result in Predictor(model, detector="none").predict_many(crops)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image_root", type=Path, metavar="PHOTOS")
    parser.add_argument("--model", default="face", help="Comma-separated pretrained models, runs or exported models.")
    parser.add_argument("--sections", default=",".join(SECTIONS), help="Comma-separated. Default: %(default)s.")
    parser.add_argument("--split", choices=("test", "train"), default="test", help="Choose models on the train heads.")
    parser.add_argument("--limit", type=int, help="The maximum number of images from each set, in a seeded sample.")
    parser.add_argument("--cache", type=Path, help="A directory that keeps the models' outputs between runs.")
    options = parser.parse_args()
    sections = options.sections.split(",")
    if unknown := set(sections) - SECTIONS.keys():
        parser.error(f"unknown sections {sorted(unknown)}: choose from {', '.join(SECTIONS)}")
    with contextlib.closing(CentralFacePredictor(options.model.split(","), options.cache)) as predictor:
        evaluator = PretrainedEvaluator(LabelledImages(options.image_root, options.split, options.limit), predictor)
        for section in sections:
            for table in SECTIONS[section](evaluator):
                print(table, flush=True)


if __name__ == "__main__":
    main()
