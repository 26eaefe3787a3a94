"""The `sweep` command: trains a grid of settings, and writes a table that compares them."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypedDict

from tfagegender.core.config_validation import StrPath
from tfagegender.core.console import SYNTHETIC_WARNING, log_info
from tfagegender.core.errors import UserError
from tfagegender.core.runtime_setup import import_tensorflow_for_training
from tfagegender.storage import filesystem, sweep_directory
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.sweeps.comparison import ResultRow, compare_variants
from tfagegender.sweeps.sweep_config import SweepConfig, read_sweep_config
from tfagegender.sweeps.tables import format_results_csv, format_results_markdown


class SweepReport(TypedDict):
    markdown: str
    entries: list[ResultRow]
    failed: list[str]


def sweep(config: StrPath, data: StrPath | Mapping[str, StrPath], output: StrPath, **options: Any) -> SweepReport:
    """Trains the runs of a grid that `output` does not hold yet, and writes results.md and results.csv there.

    Args:
        config: A sweep's YAML file, or the name of a bundled sweep.
        data: A prepared data set, or several by name, as a mapping or as `NAME=DIRECTORY,NAME=DIRECTORY`.
        output: The directory of the runs and tables.
        **options: Training settings for every run.

    Returns:
        The text of results.md as `markdown`, its rows as `entries`, and the names of the variants that `failed`.
    """
    data_directories, output_directory = _parse_data_directories(data), filesystem.resolve_path(output)
    predates_years_head = sweep_directory.predates_years_head(output_directory)
    if predates_years_head:
        log_info(f"{output_directory} holds runs from before --age_head existed, so it defaults to groups here.")
    sweep_config = read_sweep_config(config, list(data_directories), options, predates_years_head)
    datasets = _open_datasets(sweep_config, data_directories)
    variants = sweep_config.variants
    if variants[0].config.strategy == "multi_worker":
        raise UserError("A sweep runs on one host: omit --strategy=multi_worker, and give each host its own --fold.")

    import_tensorflow_for_training()
    from tfagegender.sweeps.runner import SweepRunner
    from tfagegender.training.strategy import make_strategy

    strategy = make_strategy(variants[0].config)
    with sweep_directory.lock_sweep(output_directory):
        runner = SweepRunner(sweep_config, datasets, output_directory, strategy)
        entries = []
        for table in dict.fromkeys(variant.table for variant in variants):
            results = [runner.run_variant(variant) for variant in variants if variant.table == table]
            entries += compare_variants(table, results, sweep_config.by, sweep_config.paper)
        markdown = format_results_markdown(sweep_config.title, entries)
        if any(dataset.metadata["synthetic"] for dataset in datasets.values()):
            markdown += f"\n{SYNTHETIC_WARNING}\n"
        sweep_directory.write_index(output_directory, runner.runs)
        filesystem.write(filesystem.join(output_directory, "results.md"), markdown)
        filesystem.write(filesystem.join(output_directory, "results.csv"), format_results_csv(entries))
    failed = [entry["variant"] for entry in entries if "failure" in entry]
    return SweepReport(markdown=markdown, entries=entries, failed=failed)


def _parse_data_directories(data: StrPath | Mapping[str, StrPath]) -> Mapping[str, StrPath]:
    if isinstance(data, Mapping):
        return dict(data)
    text = os.fspath(data)
    if os.path.exists(text) or not re.match(r"\w+=", text):
        return {"data": text}
    return dict(pair.split("=", 1) for pair in re.split(r",(?=\w+=)", text))


def _open_datasets(sweep_config: SweepConfig, directories: Mapping[str, StrPath]) -> dict[str, PreparedDataset]:
    names = sweep_config.data_names
    if len(directories) == len(names) == 1:  # A single data set needs no name.
        directories = dict(zip(names, directories.values(), strict=True))
    if set(names) - set(directories):
        raise UserError(f"This sweep needs named data: give --data={','.join(f'{name}=DIRECTORY' for name in names)}.")
    return {name: PreparedDataset.open(directories[name]) for name in names}
