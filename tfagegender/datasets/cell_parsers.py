"""Parsers for the table cells that hold paths, numbers, boxes and splits."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from tfagegender.core.geometry import Box
from tfagegender.core.labels import MISSING_VALUES, AmbiguousLabelError, normalize_text

_SPLIT_BY_NAME = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def parse_path(directory: Path, text: str) -> Path | None:
    """Returns the path `text`, with either kind of separator, relative to `directory`. A blank gives None."""
    return directory / os.path.expanduser(text.replace("\\", "/")) if text else None


def parse_number(text: str) -> float:
    """Parses a number with a decimal point or a decimal comma, and an optional `px`. Raises ValueError otherwise."""
    text = re.sub(r"(?<=\d) (?=\d{3}\b)", "", normalize_text(text).removesuffix("px").strip()).replace("\u2212", "-")
    if not re.fullmatch(r"[-+]?(\d{1,9}([.,]\d*)?|[.,]\d+)([eE][-+]?0?\d)?", text):
        raise ValueError(f"'{text}' is not a number")
    return float(text.replace(",", "."))


def parse_box(cells: Mapping[str, str], columns: Mapping[str, str] | None) -> Box | None:
    """Parses a box in pixels.

    Args:
        cells: One row's text by column name.
        columns: The result of `resolve_box_columns`.

    Returns:
        The box, or None if `columns` is None or all four cells are missing values.

    Raises:
        AmbiguousLabelError: A separator may mark thousands or decimals.
        ValueError: The box is incomplete or under 2 pixels.
    """
    texts = [cells[name] for name in columns.values()] if columns else []
    if not columns or all(normalize_text(text) in MISSING_VALUES for text in texts):
        return None
    if not all(texts):
        raise ValueError(f"the box needs all of {', '.join(columns.values())}")
    for separator in ".,":
        # 1.200 is a decimal beside 30.5, but may mean 1200 beside integers.
        separated = [text for text in texts if separator in text]
        if separated and all(re.fullmatch(r"([1-9]\.|[1-9]\d{0,2},)\d{3}", text) for text in separated):
            raise AmbiguousLabelError(f"'{separated[0]}' may be thousands or a decimal: write pixels as plain integers")
    values = dict(zip(columns, map(parse_number, texts), strict=True))
    if "x2" in values:
        box = Box(values["x"], values["y"], values["x2"] - values["x"], values["y2"] - values["y"])
    elif "cx" in values:
        box = Box.from_center((values["cx"], values["cy"]), values["w"], values["h"])
    else:
        box = Box(values["x"], values["y"], values["w"], values["h"])
    if min(box.width, box.height) < 2:
        raise ValueError(f"the box {', '.join(texts)} is under 2 pixels wide or high (give pixels, not fractions)")
    return box


def parse_split(split: str, fold: str) -> str | None:
    """Returns "train", "validation", "test" or "foldK" from a row's split and fold cells, or None if both are blank."""
    if split and fold:
        raise AmbiguousLabelError("both split and fold are filled: ignore one with --columns=split= or --columns=fold=")
    if split:
        if split.casefold() not in _SPLIT_BY_NAME:
            raise ValueError(f"the split '{split}' is not train, validation or test")
        return _SPLIT_BY_NAME[split.casefold()]
    if fold:
        number = parse_number(fold)
        if number < 0 or not number.is_integer():
            raise ValueError(f"the fold '{fold}' is not a non-negative integer")
        return f"fold{int(number)}"
    return None
