"""Tables of accuracy and of age error, with one line for each model and subset of images."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from tools.benchmarks.central_face import Faces
from tools.benchmarks.labelled_images import Row, is_age_correct, is_gender_correct
from tools.benchmarks.markdown import format_mean, format_proportion, format_table

type Subset = tuple[Sequence[Row], Mapping[str, Faces]]
"""Labelled rows, and each model's results for them."""


def select_rows(rows: Sequence[Row], faces: Mapping[str, Faces], predicate: Callable[[Row], object]) -> Subset:
    """Returns the rows that satisfy `predicate`, with their results."""
    mask = [predicate(row) for row in rows]
    selected_faces = {model: list(itertools.compress(results, mask)) for model, results in faces.items()}
    return list(itertools.compress(rows, mask)), selected_faces


def format_accuracy_table(title: str, subsets: Mapping[str, Subset]) -> str:
    """Formats age group and gender accuracy. An image without a prediction counts as incorrect."""
    lines = []
    for model, name, rows, faces in _iterate_by_model(subsets):
        with_age = [(row, face) for row, face in zip(rows, faces, strict=True) if row["age"]]
        age = format_proportion(itertools.starmap(is_age_correct, with_age), [row["subject"] for row, _ in with_age])
        subjects = [row["subject"] for row in rows]
        gender = format_proportion(map(is_gender_correct, rows, faces, strict=True), subjects)
        coverage = format_mean([bool(face and face["gender"]) for face in faces], ".1%")
        lines.append([model, name, len(rows), coverage, age, gender])
    return format_table(title, ["Model", "Subset", "Images", "Predicted", "Age group", "Gender"], lines)


def format_age_error_table(title: str, subsets: Mapping[str, Subset]) -> str:
    """Formats errors in years over the images that have a prediction. A negative bias means too young."""
    header = ["Model", "Subset", "Images", "Predicted", "Mean error", "Bias", "Within `age_range`"]
    has_apparent_age = any("apparent_age" in row for rows, _ in subsets.values() for row in rows)
    lines = []
    for model, name, rows, faces in _iterate_by_model(subsets):
        pairs = [(row, face) for row, face in zip(rows, faces, strict=True) if face and face["age"] is not None]
        errors = [face["age"] - int(row["age"]) for row, face in pairs]
        is_in_range = [face["age_range"][0] <= int(row["age"]) <= face["age_range"][1] for row, face in pairs]
        cells = [format_mean(list(map(abs, errors))), format_mean(errors, "+.2f"), format_proportion(is_in_range)]
        if has_apparent_age:
            cells.append(format_mean([abs(face["age"] - float(row["apparent_age"])) for row, face in pairs]))
        lines.append([model, name, len(rows), len(pairs), *cells])
    return format_table(title, header + ["Mean error from the apparent age"] * has_apparent_age, lines)


def _iterate_by_model(subsets: Mapping[str, Subset]) -> Iterator[tuple[str, str, Sequence[Row], Faces]]:
    _, models = next(iter(subsets.values()))
    for model, (name, (rows, faces)) in itertools.product(models, subsets.items()):
        yield model, name, rows, faces[model]
