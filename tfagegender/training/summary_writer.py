"""TensorBoard summaries."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfagegender.core.resampling import Pixels
from tfagegender.metrics.classification import compute_confusion_matrix, normalize_rows
from tfagegender.metrics.evaluation_results import EvaluationResults
from tfagegender.storage import filesystem

_MAX_PLOTTED_CLASSES = 30
_MAX_EMBEDDINGS = 1000
_INPUT_EXAMPLE_COUNT = 8
_CELL_SIZE = 56


class SummaryWriter:
    """Writes under `run`/tensorboard. If `run` is None, as on workers other than the chief, it writes nothing."""

    def __init__(self, run: str | None) -> None:
        self._directory = filesystem.join(run, "tensorboard") if run else None
        self._writers: dict[str, tf.summary.SummaryWriter] = {}

    def write_scalars(self, split: str, values: Mapping[str, float], step: int) -> None:
        self._write(split, tf.summary.scalar, values, step)

    def write_inputs(self, views: Mapping[str, Pixels]) -> None:
        """Writes the first augmented images of a batch as a grid, with one row for each view."""
        grid = np.vstack([np.hstack(list(images[:_INPUT_EXAMPLE_COUNT])) for images in views.values()])
        self._write("train", tf.summary.image, {"inputs": grid[None]}, 0)

    def write_confusion_matrices(self, split: str, results: EvaluationResults, step: int) -> None:
        for task in results.tasks:
            class_names = results.labels[task]
            if len(class_names) <= _MAX_PLOTTED_CLASSES:
                counts = compute_confusion_matrix(results.targets[task], results.predictions[task], len(class_names))
                image = _plot_confusion_matrix(normalize_rows(counts), class_names)
                self._write(split, tf.summary.image, {f"confusion/{task}": image[None]}, step)

    def write_embeddings(self, embeddings: NDArray[Any], columns: Mapping[str, Sequence[str]]) -> None:
        """Writes the projector's files. It reads the names of `columns` as a header only if there are two or more."""
        if not self._directory:
            return
        table = io.StringIO()
        np.savetxt(table, embeddings[:_MAX_EMBEDDINGS], fmt="%.4g", delimiter="\t")
        lines = [list(columns), *zip(*columns.values(), strict=True)][: _MAX_EMBEDDINGS + 1]
        contents = {
            "embeddings.tsv": table.getvalue(),
            "metadata.tsv": "".join("\t".join(" ".join(cell.split()) for cell in line) + "\n" for line in lines),
            "projector_config.pbtxt": (
                'embeddings { tensor_name: "test" tensor_path: "embeddings.tsv" metadata_path: "metadata.tsv" }\n'
            ),
        }
        for filename, content in contents.items():
            filesystem.write(filesystem.join(self._directory, "test", filename), content)

    def close(self) -> None:
        for writer in self._writers.values():
            with filesystem.translate_io_errors("write", str(self._directory)):
                writer.close()

    def _write(self, split: str, write_summary: Any, values: Mapping[str, Any], step: int) -> None:
        if not self._directory:
            return
        with filesystem.translate_io_errors("write", self._directory), tf.device("CPU"):
            if split not in self._writers:
                directory = filesystem.join(self._directory, split)
                self._writers[split] = tf.summary.create_file_writer(directory, max_queue=500, flush_millis=10_000)
            with self._writers[split].as_default(step):
                for name, value in values.items():
                    write_summary(name, value)


def _plot_confusion_matrix(fractions: NDArray[Any], class_names: Sequence[str]) -> Pixels:
    """Rows are true classes, and columns are predicted classes."""
    side = _CELL_SIZE * (len(class_names) + 1)
    image = np.full((side, side, 3), 255, np.uint8)

    def draw_text(text: str, row: int, column: int, gray_level: int = 0) -> None:
        origin = column * _CELL_SIZE + 5, row * _CELL_SIZE + 33
        cv2.putText(image, text[:7], origin, cv2.FONT_HERSHEY_SIMPLEX, 0.42, (gray_level,) * 3, 1, cv2.LINE_AA)

    draw_text("true", 0, 0)
    for index, name in enumerate(class_names, start=1):
        draw_text(name, 0, index)
        draw_text(name, index, 0)
    for (row, column), fraction in np.ndenumerate(fractions):
        top, left = (row + 1) * _CELL_SIZE, (column + 1) * _CELL_SIZE
        image[top : top + _CELL_SIZE, left : left + _CELL_SIZE] = 255 - fraction * np.array([225, 165, 85])
        draw_text(f"{fraction:.0%}", row + 1, column + 1, 255 if fraction > 0.55 else 0)
    return image
