"""Reads the table of face boxes that `predict --boxes` takes."""

import os
import re
from pathlib import Path

from tfagegender.core.console import log_info
from tfagegender.core.csv_export import escape_formula
from tfagegender.core.errors import UserError
from tfagegender.core.geometry import Box
from tfagegender.core.labels import AmbiguousLabelError
from tfagegender.datasets.box_validation import check_box_sizes
from tfagegender.datasets.cell_parsers import parse_box, parse_path
from tfagegender.datasets.column_names import format_columns, parse_column_mapping
from tfagegender.datasets.columns import resolve_columns
from tfagegender.datasets.csv_reader import TOTAL_ROW, CsvReader
from tfagegender.datasets.sample import SkippedSample


def read_boxes(path: Path, columns: str | None = None) -> dict[str, list[Box]]:
    """Reads face boxes, and logs the column mapping.

    Args:
        path: A table with a path column and four box columns. The CSV output of `predict` is such a table.
        columns: The value of `--columns`.

    Returns:
        The boxes in pixels, by image path. A row whose box is blank or all -1 lists its image without adding a box.
    """
    mapping = parse_column_mapping(columns)
    table = CsvReader(path, ["path"], mapping)
    resolved = resolve_columns(path, table.headings, mapping, fields=["path"], views=["face"])
    if not (box_columns := resolved.boxes.get("face")):
        raise UserError(
            f"{path} has no face box (it has {format_columns(table.headings)}): use the headings x, y, w and h, or "
            "name the columns with --columns=face_x=HEADING,face_y=HEADING,face_w=HEADING,face_h=HEADING."
        )
    log_info(f"Columns of {path.name}: {resolved}.")
    boxes_by_image: dict[str, list[Box]] = {}
    for origin, cells in table.read_rows():
        if isinstance(cells, SkippedSample) and cells.reason == TOTAL_ROW:
            log_info(f"Ignored {origin}: {cells.detail}.")
            continue
        try:
            if isinstance(cells, SkippedSample):
                raise ValueError(cells.detail)
            boxes = boxes_by_image.setdefault(_resolve_image_path(path.parent, cells[resolved.fields["path"]]), [])
            is_placeholder = all(re.fullmatch(r"-1([.,]0+)?", cells[name]) for name in box_columns.values())
            if not is_placeholder and (box := parse_box(cells, box_columns)):
                boxes.append(box)
        except AmbiguousLabelError as error:
            raise UserError(f"In {origin}, {error}.") from None
        except ValueError as error:
            raise UserError(f"In {origin}, {error}: correct it.") from None
    if not boxes_by_image:
        raise UserError(f"{path} has a header but no rows: add a row for each box.")
    all_boxes = [(Path(image), box) for image, boxes in boxes_by_image.items() for box in boxes]
    check_box_sizes(all_boxes, "face", box_columns, mapping)
    return boxes_by_image


def _resolve_image_path(directory: Path, text: str) -> str:
    """The CSV output of `predict` has paths relative to the working directory, with formula characters escaped."""
    if not text:
        raise ValueError("the path is blank")
    texts = [text, text[1:]] if escape_formula(text[1:]) == text else [text]
    candidates = [candidate for value in texts for candidate in (str(parse_path(directory, value)), value)]
    return next(filter(os.path.exists, candidates), candidates[0])
