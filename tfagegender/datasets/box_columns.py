"""Finds the four columns that hold a face box or an ear box."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping

from tfagegender.core.errors import UserError
from tfagegender.datasets.column_names import format_columns, split_words

type BoxColumns = dict[str, str]
"""Column names by box part. The parts are (x, y, w, h), (x, y, x2, y2) or (cx, cy, w, h)."""
type _ColumnGroups = dict[frozenset[str], dict[str, str]]
"""Column names by prefix, and then by canonical coordinate name."""

_SYNONYMS = {
    "xmin": "minx left leftx xleft startx xstart topleftx tlx xtl",
    "ymin": "miny top topy ytop starty ystart toplefty tly ytl",
    "xmax": "maxx right rightx xright endx xend bottomrightx brx xbr",
    "ymax": "maxy bottom bottomy ybottom endy yend bottomrighty bry ybr",
    "cx": "xc xcenter xcentre centerx centrex",
    "cy": "yc ycenter ycentre centery centrey",
    "size": "side radius dx dy",  # Extents without one standard meaning.
    **dict.fromkeys(("x", "y", "x0", "y0", "x1", "y1", "x2", "y2", "x3", "y3", "w", "h", "width", "height"), ""),
}
_COORDINATE_BY_NAME = {name: key for key, names in _SYNONYMS.items() for name in (key, *names.split())}
_EXTENTS = {"w", "h", "width", "height", "size"}
_FAR_CORNERS = {"xmax", "ymax", "x2", "y2"}

_SIZES = list(itertools.product(("w", "width"), ("h", "height")))
_ORIGINS = [("x", "y"), ("xmin", "ymin"), ("x0", "y0"), ("x1", "y1")]
_CORNERS = ["xmin ymin xmax ymax", "x0 y0 x1 y1", "x1 y1 x2 y2", "x y x2 y2", "x y xmax ymax"]
# In order of precedence. Corners precede width and height, which Pascal VOC uses for the size of the image.
_CONVENTIONS = [
    {part: part for part in "xywh"},
    *(dict(zip(("x", "y", "x2", "y2"), names.split(), strict=True)) for names in _CORNERS),
    *(dict(zip("xywh", origin + size, strict=True)) for origin in _ORIGINS for size in _SIZES),
    *(dict(zip(("cx", "cy", "w", "h"), ("cx", "cy", *size), strict=True)) for size in _SIZES),
]

_BOX_WORDS = {"box", "boxes", "bbox", "bboxes", "bndbox", "boundingbox", "bb", "rect", "rectangle", "roi"}
_REGION_WORDS = {"region", "location", "area", "coords", "coordinates"}
_REPLACEMENTS = {"facial": "face", "faces": "face"} | dict.fromkeys(_BOX_WORDS | _REGION_WORDS, "box")
_IGNORED_WORDS = {"bounding", "px", "pixel", "pixels", "in"}
_PREFIXES = {
    "face": [frozenset(words) for words in (["face"], ["face", "box"], ["box"], [])],
    "ear": [frozenset(words) for words in (["ear"], ["ear", "box"])],
}
"""The prefixes of each view's box, in order of precedence."""


def resolve_box_columns(
    source: object, headings: Mapping[str, str], view: str, mapping: Mapping[str, str]
) -> BoxColumns | None:
    """Returns the columns of one view's box, or None if no column looks like a part of such a box.

    Args:
        source: The table's path, for error messages.
        headings: The original heading by normalized name, for the columns that `mapping` does not use.
        view: "face" or "ear".
        mapping: The result of `parse_column_mapping`.

    Raises:
        UserError: Some columns look like a box, but their meaning is incomplete or ambiguous.
    """
    if "" in (mapping.get(f"{view}_box"), mapping.get(f"{view}_x")):
        return None
    mapped = {key.partition("_")[2]: name for key, name in mapping.items() if re.fullmatch(f"{view}_..?", key) and name}
    groups = _group_by_prefix(headings)
    for prefix in _PREFIXES[view]:
        group = groups.get(prefix, {})
        if columns := _match_convention(_add_unprefixed_size(group, groups, list(headings)), mapped):
            if not (prefix or mapped) and _describes_only_ears(headings, groups, mapping):
                raise _make_box_error(source, list(columns.values()), view, "may be a face box or an ear box")
            return columns
        if not mapped and _is_partial_box(prefix, group):
            raise _make_box_error(source, list(group.values()), view, "cannot be read as a complete box")
    if mapped:
        raise _make_box_error(source, list(mapped.values()), view, "cannot be read as a complete box")

    for prefix, group in groups.items():
        if prefix not in _PREFIXES["ear"] and ("ear" in prefix) == (view == "ear") and _is_other_box(group):
            raise _make_box_error(source, list(group.values()), view, f"may or may not be the {view} box")
    if packed := [name for name, heading in headings.items() if _is_packed_box(heading, view)]:
        raise _make_box_error(source, packed, view, "may hold a box, which needs four named columns")
    return None


def _get_words(heading: str) -> list[str]:
    words = [word for word in split_words(heading) if word not in _IGNORED_WORDS]
    if words and (match := re.fullmatch(r"(face|ear|b?box|rect)(.+)", words[0])):
        is_joined = match[2] in _COORDINATE_BY_NAME or match[2] in _BOX_WORDS
        words[:1] = match.groups() if is_joined else words[:1]
    return words


def _group_by_prefix(headings: Mapping[str, str]) -> _ColumnGroups:
    """Splits each heading into a coordinate and a prefix: `face_x_min` and `xmin_face` both give xmin and {face}."""
    groups: _ColumnGroups = defaultdict(dict)
    for name, heading in headings.items():
        words = _get_words(heading)
        candidates = [(words[-count:], words[:-count]) for count in (3, 2, 1)]
        if words and words[0][0] in "xywh":
            candidates += [(words[:count], words[count:]) for count in (2, 1)]
        for coordinate_words, prefix in candidates:
            if coordinate := _COORDINATE_BY_NAME.get("".join(coordinate_words)):
                groups[frozenset(_REPLACEMENTS.get(word, word) for word in prefix)].setdefault(coordinate, name)
                break
    return dict(groups)


def _add_unprefixed_size(group: dict[str, str], groups: _ColumnGroups, names: list[str]) -> dict[str, str]:
    """Completes `face_x,face_y` with a `width,height` that follows it. An earlier one is the size of the image."""
    unprefixed = groups.get(frozenset(), {})
    if len(group) != 2 or not unprefixed.keys() <= _EXTENTS:
        return group
    last_index = max(map(names.index, group.values()))
    return {key: name for key, name in unprefixed.items() if names.index(name) > last_index} | group


def _match_convention(group: Mapping[str, str], mapped: BoxColumns) -> BoxColumns | None:
    if "x3" in group or {"x0", "x1", "x2"} <= group.keys():  # Three or more numbered points are landmarks.
        group = {key: name for key, name in group.items() if not key[-1].isdigit()}
    for convention in _CONVENTIONS:
        columns = {part: mapped.get(part) or group.get(key, "") for part, key in convention.items()}
        if all(columns.values()) and mapped.keys() <= columns.keys():
            return columns
    return None


def _has_both_axes(group: Mapping[str, str]) -> bool:
    return all(any(axis in key.removesuffix("max") for key in group) for axis in "xy")


def _is_partial_box(prefix: frozenset[str], group: Mapping[str, str]) -> bool:
    """A size alone is a measurement, and an unprefixed `X` alone is the row index that R writes."""
    has_position = bool(group.keys() - _EXTENTS)
    return _has_both_axes(group) or (has_position and (bool(prefix) or len(group) > 2))


def _is_other_box(group: Mapping[str, str]) -> bool:
    """True for `head_x,head_y,head_w,head_h`, and false for landmarks such as `nose_x,nose_y`."""
    has_extent = not group.keys().isdisjoint(_EXTENTS | _FAR_CORNERS) or {"x0", "x1"} <= group.keys()
    return _has_both_axes(group) and has_extent and "x3" not in group


def _is_packed_box(heading: str, view: str) -> bool:
    """True for a heading such as `bbox`, `bbox_0` or `face_location`."""
    words = [word for word in _get_words(heading) if not word.isdigit()]
    prefix = frozenset(_REPLACEMENTS.get(word, word) for word in words)
    if _BOX_WORDS.isdisjoint(words):
        return view == "face" and prefix == {"face", "box"} and words != ["face", "area"]
    return prefix in _PREFIXES[view]


def _describes_only_ears(headings: Mapping[str, str], groups: _ColumnGroups, mapping: Mapping[str, str]) -> bool:
    """True for a table such as `path,ear_side,x,y,w,h`, which says which ear but has no other box for it."""
    has_ear_box = "ear_x" in mapping or any(len(groups.get(prefix, ())) >= 4 for prefix in _PREFIXES["ear"])
    return not has_ear_box and any(_get_words(heading) in (["ear"], ["ear", "side"]) for heading in headings.values())


def _make_box_error(source: object, names: list[str], view: str, problem: str) -> UserError:
    other_view = ", or likewise with ear_x and so on" if view == "face" else ""
    return UserError(
        f"In {source}, {format_columns(names)} {problem}: name the columns with --columns={view}_x=HEADING,"
        f"{view}_y=HEADING,{view}_w=HEADING,{view}_h=HEADING ({view}_x2 and {view}_y2 for the far corner{other_view}), "
        f"or ignore them with --columns={view}_box=."
    )
