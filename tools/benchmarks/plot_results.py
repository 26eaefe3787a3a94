"""Plots each variant of a sweep as its difference in accuracy from the first, with 95% confidence intervals.

usage: python -m tools.benchmarks.plot_results SWEEP/results.csv docs/fusion.png
"""

import argparse
import csv
from pathlib import Path

from matplotlib.figure import Figure


def plot_differences(results_path: Path) -> Figure:
    reference, *variants = (
        row for row in csv.DictReader(results_path.read_text().splitlines()) if row["rows"] == "all"
    )
    figure = Figure((8, 2.8), layout="constrained")
    for axes, task in zip(figure.subplots(1, 2, sharey=True), ("age", "gender"), strict=True):
        for row in reversed(variants):
            mean, low, high = (
                100 * float(row[f"{task}_difference{suffix}"]) for suffix in ("", "_interval_low", "_interval_high")
            )
            axes.errorbar(mean, row["variant"], xerr=[[mean - low], [high - mean]], fmt="o", color="#1e5aaa")
        axes.axvline(0, color="grey", linewidth=1)
        axes.set_xlabel(f"Points of {task} accuracy, against the {reference['variant']} alone")
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results_path", type=Path)
    parser.add_argument("image_path", type=Path)
    options = parser.parse_args()
    plot_differences(options.results_path).savefig(options.image_path, dpi=110)


if __name__ == "__main__":
    main()
