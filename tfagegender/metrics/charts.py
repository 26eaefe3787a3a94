"""HTML and SVG fragments for reports. Every function escapes the text that it is given."""

import base64
import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape

import numpy as np

from tfagegender.core.images import encode_image
from tfagegender.core.resampling import Pixels
from tfagegender.metrics.classification import Array

_COLORS = ("#1e5aaa", "#d9730d", "#2f8f5b", "#a23b72", "#666666", "#00929f")


def render_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    def render_row(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return f"<table>{render_row('th', header)}{''.join(render_row('td', row) for row in rows)}</table>"


def render_figure(content: str, *caption_lines: str) -> str:
    """Wraps `content`, which is HTML and is not escaped, in a figure with a caption."""
    return f"<figure>{content}<figcaption>{'<br>'.join(map(escape, caption_lines))}</figcaption></figure>"


def render_image(pixels: Pixels, description: str) -> str:
    encoded = base64.b64encode(encode_image(pixels)).decode()
    return f'<img alt="{escape(description)}" src="data:image/jpeg;base64,{encoded}">'


def render_matrix(fractions: Array, class_names: Sequence[str]) -> str:
    """Renders a confusion matrix whose rows sum to 1 as a shaded table."""
    header = "".join(f"<th>{escape(name)}</th>" for name in ["true", *class_names])
    rows = ""
    for name, row in zip(class_names, fractions, strict=True):
        cells = "".join(
            f'<td style="background:rgba(30,90,170,{fraction:.2f});color:{"#fff" if fraction > 0.55 else "#111"}">'
            f"{fraction:.0%}</td>"
            for fraction in row
        )
        rows += f"<tr><th>{escape(name)}</th>{cells}</tr>"
    return f"<table><tr>{header}</tr>{rows}</table>"


def render_line_chart(series: Mapping[str, Sequence[tuple[float, float]]], x_label: str) -> str:
    """Renders one line for each named list of (x, y) points, on axes that span all the points."""
    points = np.array([point for line in series.values() for point in line], float)
    minimum, span = points.min(0), np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1)
    elements = [f'<text x="190" y="228" text-anchor="middle">{escape(x_label)}</text>']
    for fraction in (0, 0.5, 1):
        x, y = minimum + fraction * span
        elements.append(f'<path d="M45 {195 - 180 * fraction}H335" stroke="#ddd"/>')
        elements.append(f'<text x="40" y="{199 - 180 * fraction}" text-anchor="end">{y:.2f}</text>')
        elements.append(f'<text x="{45 + 290 * fraction}" y="212" text-anchor="middle">{x:.3g}</text>')
    for index, (name, line) in enumerate(series.items()):
        color = _COLORS[index % len(_COLORS)]
        coordinates = (np.array(line, float) - minimum) / span * (290, -180) + (45, 195)
        vertices = " ".join(f"{x:.1f},{y:.1f}" for x, y in coordinates)
        elements.append(f'<polyline fill="none" stroke="{color}" points="{vertices}"/>')
        elements += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="{color}"/>' for x, y in coordinates]
        elements.append(f'<text x="345" y="{20 + 16 * index}" fill="{color}">{escape(name)}</text>')
    return _render_svg(elements, width=500, height=235)


def render_age_scatter_plot(true_years: Array, predicted_years: Array) -> str:
    """Plots predicted against true ages. Equal whole-year points are merged, which bounds the size of the SVG."""
    points, counts = np.unique(np.rint([true_years, predicted_years]).T, axis=0, return_counts=True)
    max_years = 20 * max(math.ceil(points.max() / 20), 1)
    left, bottom, side = 45, 310, 300
    scale = side / max_years
    elements = [
        f'<text x="{left + side / 2}" y="{bottom + 33}" text-anchor="middle">true age</text>',
        f'<text transform="translate(12 {bottom - side / 2}) rotate(-90)" text-anchor="middle">predicted age</text>',
    ]
    for years in range(0, max_years + 1, 10):
        x, y = left + scale * years, bottom - scale * years
        elements.append(f'<path d="M{left} {y:.1f}h{side}M{x:.1f} {bottom}v-{side}" stroke="#eee"/>')
        elements.append(f'<text x="{left - 5}" y="{y + 4:.1f}" text-anchor="end">{years}</text>')
        elements.append(f'<text x="{x:.1f}" y="{bottom + 17}" text-anchor="middle">{years}</text>')
    elements.append(f'<path d="M{left} {bottom}l{side} -{side}" stroke="{_COLORS[1]}"/>')
    opacities = 0.2 + 0.7 * np.sqrt(counts / counts.max())
    elements += [
        f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2" fill="{_COLORS[0]}" opacity="{opacity:.2f}"/>'
        for (x, y), opacity in zip(points * (scale, -scale) + (left, bottom), opacities, strict=True)
    ]
    return _render_svg(elements, width=360, height=350)


def _render_svg(elements: Iterable[str], width: int, height: int) -> str:
    return f'<svg width="{width}" height="{height}" font-size="11" role="img">{"".join(elements)}</svg>'
