"""The `predict` command: from files and directories to results, crops, annotated copies and a summary."""

import contextlib
import functools
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tfagegender.core.config_validation import StrPath
from tfagegender.core.console import create_progress_bar, format_counts, log_info
from tfagegender.core.errors import UserError, make_unknown_name_error
from tfagegender.inference.backends import compute_model_digest
from tfagegender.inference.formatters import FORMATS, create_output_format
from tfagegender.inference.image_writer import AnnotatedImageWriter, CropWriter, ImageWriter, write_images
from tfagegender.inference.inputs import find_images, find_input_root, list_input_paths, match_boxes, read_box_table
from tfagegender.inference.predictor import Predictor
from tfagegender.inference.result_reader import add_results_from_file, check_replacement
from tfagegender.inference.results import Result
from tfagegender.inference.summary import PredictionSummary, resolve_summary_path
from tfagegender.storage import filesystem, output_files
from tfagegender.storage.example_metadata import compute_digest
from tfagegender.storage.result_file import ResultFile, is_result_file, open_result_file

_MIN_PROGRESS_BAR_IMAGES = 5


def predict(paths: StrPath | Iterable[StrPath] = (), **options: Any) -> list[Result]:
    """Returns the results of `stream_predictions`, whose arguments it takes, as a list."""
    return list(stream_predictions(paths, **options))


def stream_predictions(
    paths: StrPath | Iterable[StrPath] = (),
    *,
    list_file: StrPath | None = None,
    boxes: StrPath | None = None,
    columns: str | None = None,
    output: StrPath | None = None,
    format: str | None = None,
    draw: StrPath | None = None,
    crops: StrPath | None = None,
    summary: StrPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **predictor_options: Any,
) -> Iterator[Result]:
    """Yields the result of each image that this call predicts, after writing it.

    Args:
        paths: Image files, directories or wildcard patterns.
        list_file: A file with one path on each line, or `-` for standard input.
        boxes: A CSV file of face boxes that replace detection. Without other inputs, its images are the inputs.
        columns: The mapping of that file's columns, such as `path=file,face_x=left`.
        output: A `.csv` or `.jsonl` file for the results.
        format: `table`, `jsonl` or `csv`. Without `output`, the results are printed in this format.
        draw: A directory for annotated copies.
        crops: A directory for the crop of each face and ear.
        summary: A `.json` or `.html` file for the expected counts of the whole job.
        resume: Whether to continue `output`.
        overwrite: Whether to replace earlier outputs.
        **predictor_options: The arguments of `Predictor`.
    """
    output_path = None if output is None else filesystem.resolve_local_path(output)
    format_name = _resolve_format(output_path, format, resume)
    box_table = read_box_table(boxes, columns)
    input_paths = list_input_paths([paths] if isinstance(paths, str | os.PathLike) else paths, list_file)
    if box_table and not input_paths and list_file is None:
        input_paths = list(box_table)
    image_paths = find_images(input_paths, [filesystem.resolve_local_path(path) for path in (draw, crops) if path])
    protected_paths = [*image_paths, *(filesystem.require_local_path(path) for path in (list_file, boxes) if path)]
    may_replace = resume or overwrite
    if output_path:
        _check_output(output_path, may_replace, protected_paths)
    summary_path = None if summary is None else resolve_summary_path(summary, may_replace, protected_paths)

    predictor = Predictor(**predictor_options)
    labels = predictor.decoder.labels
    output_format = create_output_format(format_name or "table", labels)
    get_boxes = (lambda _: None) if box_table is None else match_boxes(box_table, image_paths)
    writers: list[ImageWriter] = []
    if draw or crops:
        layout = find_input_root(input_paths), image_paths, may_replace
        writers += [CropWriter(os.fspath(crops), *layout, predictor.head_extractor)] if crops else []
        writers += [AnnotatedImageWriter(os.fspath(draw), *layout)] if draw else []
    totals = PredictionSummary(labels, predictor.model, predictor.metadata.synthetic)

    status_counts: Counter[str] = Counter()
    unreadable_paths: list[str] = []
    with contextlib.ExitStack() as stack:
        result_file = None
        if output_path:
            settings = _collect_settings(predictor, boxes, columns)
            result_file = stack.enter_context(
                open_result_file(output_path, output_format.header, settings, image_paths, resume, overwrite)
            )
            image_paths = _select_pending(result_file, image_paths, writers)
        for writer in writers:
            writer.assign_base_paths(image_paths, result_file.entries if result_file else [])
        is_printing = bool(format_name and not result_file)
        if is_printing:
            sys.stdout.write(output_format.header)

        tasks = ((path, get_boxes(path)) for path in image_paths)
        write_files = functools.partial(write_images, writers)
        outputs = predictor.map_predictions(write_files, tasks, len(image_paths), keep_images=bool(writers))
        stack.callback(outputs.close)  # Stops the worker threads before the output is unlocked.
        if len(image_paths) >= _MIN_PROGRESS_BAR_IMAGES and not (is_printing and sys.stdout.isatty()):
            outputs = create_progress_bar(outputs, total=len(image_paths), unit="image", delay=2)
        for image_path, (result, artifacts) in zip(image_paths, outputs, strict=True):
            is_readable = result["status"] != "unreadable"
            if result_file:
                result_file.append(image_path, output_format.render(result), is_readable, artifacts)
            elif is_printing:
                print(output_format.render(result), end="", flush=True)
            if summary_path and not resume:
                totals.add_result(result)
            status_counts[result["status"]] += 1
            unreadable_paths += [] if is_readable else [image_path]
            yield result
        has_results = result_file.has_readable_results if result_file else len(unreadable_paths) < len(image_paths)
        if output_path and result_file and result_file.is_replacement and unreadable_paths:
            check_replacement(output_path, unreadable_paths, has_results)

    if output_path and result_file:
        log_info(f"Wrote {output_path}: {format_counts(status_counts) if status_counts else 'no new results'}.")
        if result_file.preserved_count:
            log_info(f"Kept the earlier results of {result_file.preserved_count} images that cannot be read now.")
    if summary_path:
        if not has_results and os.path.exists(summary_path):
            raise UserError(f"No image could be read, so {summary_path} was not replaced: check the inputs.")
        if output_path and resume:
            add_results_from_file(totals, output_path, labels)
        totals.write(summary_path, may_replace)
        log_info(f"Wrote {summary_path}.")
    if status_counts["no_face"] and predictor.metadata.views == ("ear",):
        log_info("If these images are precropped ears, add --detector=none.")


def _resolve_format(output_path: str | None, format_name: str | None, resume: bool) -> str | None:
    if format_name is not None and format_name not in FORMATS:
        raise make_unknown_name_error("format", format_name, FORMATS)
    if output_path is None:
        if resume:
            raise UserError("--resume continues a file: add --output.")
        return format_name
    extension = Path(output_path).suffix.lower().removeprefix(".")
    if extension not in ("jsonl", "csv") or format_name not in (None, extension):
        raise UserError(f"Cannot write {format_name or 'results'} to {output_path}: end --output in .jsonl or .csv.")
    return extension


def _check_output(output_path: str, may_replace: bool, input_paths: Sequence[str]) -> None:
    output_files.check_output_file(output_path, True, is_result_file, input_paths)
    if os.path.exists(output_path) and not may_replace:
        raise UserError(f"{output_path} already exists: add --resume to continue it, or --overwrite to replace it.")


def _collect_settings(predictor: Predictor, boxes: StrPath | None, columns: str | None) -> dict[str, object]:
    """Returns every value that affects an image's result. The keys are stored in the journal."""
    return {
        "the model": compute_model_digest(predictor.model),
        **predictor.settings,
        "boxes": compute_digest(filesystem.read_bytes(filesystem.require_local_path(boxes))) if boxes else None,
        "columns": columns,
    }


def _select_pending(result_file: ResultFile, image_paths: list[str], writers: Sequence[ImageWriter]) -> list[str]:
    has_crop_writer = any(isinstance(writer, CropWriter) for writer in writers)
    if not has_crop_writer and any(CropWriter.flag in entry.artifacts for entry in result_file.entries):
        raise UserError("Cannot resume without --crops, because the finished results refer to crops: repeat --crops.")
    pending_paths = result_file.select_pending(
        image_paths, lambda artifacts: all(writer.is_complete(artifacts) for writer in writers)
    )
    if len(pending_paths) < len(image_paths):
        log_info(f"Resuming: {len(image_paths) - len(pending_paths)} of {len(image_paths)} images are finished.")
    return pending_paths
