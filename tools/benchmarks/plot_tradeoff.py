"""Plots accuracy against speed, from the results of benchmark.py and compare_accuracy.py.

usage: python -m tools.benchmarks.plot_tradeoff DIRECTORY docs/accuracy-speed.png

Speeds come from the benchmark's sections `snapshots` and `models`.
"""

import argparse
import json
import sys
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from tools.benchmarks.programs import BASELINE, PEERS
from tools.benchmarks.results_file import ACCURACY_FILE, SPEED_FILE

_EXCLUDED = (BASELINE, "ear")
"""The ear model has no prediction for the heads whose ears are hidden, so its accuracy is not comparable."""
_MODEL_COLOR, _PEER_COLOR = "#1e5aaa", "#d9730d"
_MARKERS = "osD^v"


def load_points(directory: Path) -> dict[str, dict[str, float]]:
    """Returns the speed and accuracies of each program, and reports those that lack one of them."""
    sections = json.loads((directory / SPEED_FILE).read_text())
    accuracies = json.loads((directory / ACCURACY_FILE).read_text())
    # A program that is in both sections keeps its speed from `snapshots`, where it ran beside InsightFace.
    results = {result["name"]: result for section in ("models", "snapshots") for result in sections.get(section, [])}
    points = {}
    for name in sorted(results.keys() - _EXCLUDED):
        model = name.removesuffix(" --noears")  # A model that reads only the face predicts the same without ears.
        if "error" in results[name] or model not in accuracies:
            print(f"{name} is not plotted, because it has no speed or no accuracy.", file=sys.stderr)
        else:
            points[name] = {**accuracies[model], "speed": results[name]["items_per_second"]}
    return points


def plot_points(points: Mapping[str, Mapping[str, float]]) -> Figure:
    figure = Figure((9, 3.6), layout="constrained")
    models, peers = [name for name in points if name not in PEERS], [name for name in points if name in PEERS]
    for axes, (task, label) in zip(figure.subplots(1, 2), [("age", "Age group"), ("gender", "Gender")], strict=True):
        for names, color in ((models, _MODEL_COLOR), (peers, _PEER_COLOR)):
            for name, marker in zip(names, _MARKERS, strict=False):
                point = points[name]["speed"], points[name][f"{task}_accuracy"]
                axes.scatter(*point, 45, color, marker=marker, label=name, edgecolors="white", linewidths=0.5, zorder=2)
        axes.set(xscale="log", xlabel="Snapshots a second", ylabel=f"{label} accuracy on the test heads")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.grid(color="0.9")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("image_path", type=Path)
    options = parser.parse_args()
    plot_points(load_points(options.directory)).savefig(options.image_path, dpi=110)


if __name__ == "__main__":
    main()
