"""Renders a summary as one HTML page, without scripts or external resources."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

PAGE_PREFIX = "<!doctype html>\n<!-- tfagegender summary -->"
"""Identifies a page that `--overwrite` may replace."""

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 760px; margin: 0 auto;
  padding: 20px 16px; overflow-wrap: anywhere }
h1 { font-size: 1.6em; margin: 0 }
h2 { font-size: 1.1em; margin: 24px 0 8px }
p, ul { margin: 8px 0 }
ul { padding-left: 20px }
.note { color: #566070; font-size: .9em }
dl { display: grid; grid-template-columns: repeat(auto-fit, minmax(130px, 1fr)); gap: 8px; margin: 16px 0 }
dl div { background: #f2f4f7; border-radius: 8px; padding: 8px 14px }
dt { color: #566070; font-size: .9em }
dd { margin: 0; font-size: 1.5em; font-weight: 600 }
table { width: 100%; border-collapse: collapse; table-layout: fixed; font-variant-numeric: tabular-nums }
th, td { padding: 2px 0; text-align: left }
thead th { color: #566070; font-size: .9em }
.group { width: 64px; text-align: center; font-weight: 400 }
.total { width: 64px; text-align: right }
.left { text-align: right }
.row { display: flex; align-items: center; gap: 6px; white-space: nowrap; font-size: .9em }
.left .row { flex-direction: row-reverse }
.bar { flex: none; height: 22px; width: calc((100% - 60px) * var(--fraction)); background: #2a7f9e;
  print-color-adjust: exact }
.left .bar { background: #d9822b }
"""


def render_summary_page(summary: Mapping[str, Any], units: tuple[str, str], is_pretrained: bool) -> str:
    """Returns the page.

    Args:
        summary: The result of `PredictionSummary.to_dict`.
        units: The singular nouns for an input and a prediction.
        is_pretrained: Whether the model is a bundled one, whose training data and limits are known.
    """
    input_unit, prediction_unit = units
    totals = {f"{unit.capitalize()}s": f"{summary[f'{unit}_count']:,}" for unit in units}
    totals |= {f"{name.capitalize()}, expected": f"{n:,.1f}" for name, n in (summary["gender_counts"] or {}).items()}
    cards = "".join(f"<div><dt>{escape(name)}</dt><dd>{value}</dd></div>" for name, value in totals.items())
    omissions = {
        f"{input_unit.capitalize()}s without a face": summary["status_counts"].get("no_face"),
        f"Unreadable {input_unit}s": summary["status_counts"].get("unreadable"),
        f"{prediction_unit.capitalize()}s without a prediction": summary["unclassified_count"],
    }
    notes = "".join(f" {name}: {count:,}." for name, count in omissions.items() if count)
    limits = "".join(f"<li>{limit}</li>" for limit in _list_limits(summary, prediction_unit, is_pretrained))
    return f"""{PAGE_PREFIX}
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Age and gender summary</title>
<style>{_STYLE}</style>
<h1>Age and gender summary</h1>
<p class="note">Estimated by tfagegender with the model <b>{escape(summary["model"])}</b>.{notes}</p>
<dl>{cards}</dl>
{_render_pyramid(summary, prediction_unit) if summary["age_counts"] else ""}
<p class="note">Each count is a sum of probabilities: a {prediction_unit} with a probability of 60% for a class adds 0.6
to it. A count by both age group and gender uses the product of the two probabilities.</p>
<h2>Limits</h2>
<ul>{limits}</ul>
</html>
"""


def _render_pyramid(summary: Mapping[str, Any], prediction_unit: str) -> str:
    """Returns a table of bars with the oldest group first. With several genders, the first extends to the left."""
    rows = summary["age_gender_counts"] or {age: {"all": count} for age, count in summary["age_counts"].items()}
    max_count = max(count for counts in rows.values() for count in counts.values()) or 1
    genders = list(next(iter(rows.values())))
    sides = ["left" if index == 0 and len(genders) > 1 else "right" for index in range(len(genders))]
    group_index = sides.count("left")

    header = [f'<th class="{s}">{escape(name.capitalize())}</th>' for s, name in zip(sides, genders, strict=True)]
    header.insert(group_index, '<th class="group">Age</th>')
    lines = []
    for age, counts in reversed(rows.items()):
        cells = [
            f'<td class="{side}"><div class="row"><span class="bar" style="--fraction: {count / max_count:.4f}"></span>'
            f"{count:,.1f}</div></td>"
            for side, count in zip(sides, counts.values(), strict=True)
        ]
        cells.insert(group_index, f'<th class="group" scope="row">{escape(age)}</th>')
        lines.append(f'<tr>{"".join(cells)}<td class="total">{summary["age_counts"][age]:,.1f}</td></tr>\n')
    return (
        f"<h2>Expected {prediction_unit}s by age group</h2>\n"
        f'<table>\n<thead><tr>{"".join(header)}<th class="total">Total</th></tr></thead>\n'
        f"<tbody>\n{''.join(lines)}</tbody>\n</table>"
    )


def _list_limits(summary: Mapping[str, Any], prediction_unit: str, is_pretrained: bool) -> Iterator[str]:
    if summary["synthetic"]:
        yield "<b>This model was trained on synthetic drawings. Its counts say nothing about real people.</b>"
    yield "<b>These estimates are not fit for age checks, or for any decision about a person.</b>"
    yield "Gender is the training data's label of appearance, not anyone's identity."
    if is_pretrained:
        yield (
            "The model was trained on FairFace, whose ages are estimates. It is least reliable for the age of "
            "teenagers and old people, and for the gender of children. Its accuracy differs between ethnic groups."
        )
    else:
        yield "This is a custom model. Measure its accuracy on similar images with <code>tfagegender evaluate</code>."
    yield "Small, blurred or covered faces may be missed. Uncertain predictions resemble the training data's ages."
    yield f"The counts are of {prediction_unit}s, not of people: a person who appears again may be counted again."
