"""Lists the images of a prediction job, and matches them to a table of boxes."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tfagegender.core.config_validation import StrPath
from tfagegender.core.console import log_info
from tfagegender.core.errors import UserError
from tfagegender.core.geometry import Box
from tfagegender.core.images import IMAGE_EXTENSIONS, is_image_file
from tfagegender.inference.boxes import parse_boxes
from tfagegender.storage import output_files
from tfagegender.storage.filesystem import expand_wildcards, is_within, require_local_path
from tfagegender.storage.prediction_journal import get_canonical_path


def list_input_paths(paths: Iterable[StrPath], list_file: StrPath | None) -> list[str]:
    """Returns `paths` with wildcards expanded, and then the lines of `list_file` (`-` for standard input).

    Raises:
        UserError: One of `paths` does not exist. A missing line of `list_file` becomes an `unreadable` result instead.
    """
    input_paths = [match for path in paths for match in expand_wildcards(require_local_path(path))]
    for path in input_paths:
        if not os.path.lexists(path):
            raise UserError(f"{path} does not exist: check the path.")
    return input_paths if list_file is None else [*input_paths, *_read_list_file(list_file)]


def find_images(input_paths: Iterable[str], output_directories: Sequence[str]) -> list[str]:
    """Replaces each directory in `input_paths` with its images, recursively and in name order.

    Omits the images that tfagegender wrote into one of the canonical `output_directories`.
    """
    image_paths, skipped_counts = [], Counter[str]()
    for input_path in input_paths:
        if not os.path.isdir(input_path):
            image_paths.append(input_path)
            continue
        for path in _walk_files(input_path, ()):
            extension = os.path.splitext(path)[1].lower()
            # Camera RAW files have a TIFF header, so the content is checked only if there is no extension.
            if extension not in IMAGE_EXTENSIONS and not (_lacks_file_extension(extension) and is_image_file(path)):
                skipped_counts[extension or "no extension"] += 1
            elif not _is_generated_image(path, output_directories):
                image_paths.append(path)
    if skipped_counts:
        counts = ", ".join(f"{extension} {count}" for extension, count in skipped_counts.most_common(8))
        log_info(f"Skipped {skipped_counts.total()} files that are not images in a supported format: {counts}.")
    if not image_paths:
        raise UserError("No images found: give image files, directories that contain some, or --list_file=FILE.")
    return image_paths


def find_input_root(input_paths: Iterable[str]) -> str | None:
    """Returns the deepest directory that contains all `input_paths`, or None if they are on several drives."""
    paths = map(os.path.abspath, input_paths)
    try:
        return os.path.commonpath({path if os.path.isdir(path) else os.path.dirname(path) for path in paths})
    except ValueError:
        return None


def read_box_table(boxes: StrPath | None, columns: str | None) -> dict[str, list[Box]] | None:
    """Returns the boxes by image path for `--boxes` and `--columns`, or None without `--boxes`."""
    if boxes is None:
        if columns is not None:
            raise UserError("--columns maps the columns of --boxes: add --boxes, or omit --columns.")
        return None
    from tfagegender.datasets.box_table import read_boxes  # Imported lazily, for a quicker start without it.

    box_table = read_boxes(Path(require_local_path(boxes)), columns)
    parse_boxes(box for image_boxes in box_table.values() for box in image_boxes)  # Rejects normalized coordinates.
    return box_table


def match_boxes(box_table: Mapping[str, list[Box]], image_paths: Sequence[str]) -> Callable[[str], list[Box] | None]:
    """Returns a function from an image's path to its boxes in `box_table`, or to None if it has no row."""
    boxes_by_path: dict[str, list[Box]] = {}
    for path, boxes in box_table.items():
        boxes_by_path.setdefault(get_canonical_path(path), []).extend(boxes)
    requested_paths = set(map(get_canonical_path, image_paths))
    if requested_paths.isdisjoint(boxes_by_path):
        raise UserError("--boxes names none of the input images: make its paths relative to the CSV file.")
    if unlisted_count := len(requested_paths - boxes_by_path.keys()):
        log_info(f"--boxes has no row for {unlisted_count} of the images, so their faces are detected.")
    if unused_count := len(boxes_by_path.keys() - requested_paths):
        log_info(f"--boxes also names {unused_count} images that are not among the inputs.")
    return lambda image_path: boxes_by_path.get(get_canonical_path(image_path))


def _is_generated_image(path: str, output_directories: Sequence[str]) -> bool:
    is_in_output = any(is_within(os.path.realpath(path), directory) for directory in output_directories)
    return is_in_output and output_files.is_annotated_image(path)


def _lacks_file_extension(suffix: str) -> bool:
    return not (2 < len(suffix) <= 5 and suffix[1:].isalnum() and not suffix[1:].isdigit())


def _read_list_file(list_file: StrPath) -> Iterator[str]:
    from tfagegender.datasets.csv_reader import decode_text, read_text  # Imported lazily, as above.

    text = (
        decode_text(sys.stdin.buffer.read(), "Standard input")
        if list_file == "-"
        else read_text(Path(require_local_path(list_file)))
    )
    for line in filter(None, map(str.strip, text.split("\n"))):
        # Windows quotes a copied path, and separates its components with backslashes.
        normalized_line = line.strip("\"'“”‘’").strip().replace("\\", "/")  # noqa: RUF001
        yield line if os.path.lexists(line) else require_local_path(normalized_line)


def _walk_files(directory: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    """Skips hidden names. Follows symbolic links, except those that lead to one of `ancestors`."""
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        return
    try:
        paths = sorted(entry.path for entry in os.scandir(directory) if not entry.name.startswith("."))
    except OSError as error:
        raise UserError(f"Cannot list {directory} ({error.strerror}): check its permissions.") from None
    subdirectories = set(filter(os.path.isdir, paths))
    yield from (path for path in paths if path not in subdirectories)
    for subdirectory in sorted(subdirectories):
        yield from _walk_files(subdirectory, (*ancestors, real_path))
