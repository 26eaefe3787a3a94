"""The `train` command."""

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

from tfagegender.core.config import TrainConfig, build_train_config, read_config_file
from tfagegender.core.config_validation import StrPath
from tfagegender.core.console import log_info
from tfagegender.core.runtime_setup import import_tensorflow_for_training
from tfagegender.datasets.run_setup import resolve_train_config
from tfagegender.metrics.results import Metrics
from tfagegender.storage import filesystem, run_directory
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.run_directory import RunMetadata


def train(
    data: StrPath | None = None,
    output: StrPath | None = None,
    *,
    config: StrPath | None = None,
    overwrite: bool = False,
    callbacks: Sequence[Any] = (),
    **settings: Any,
) -> Metrics:
    """Trains a model, or resumes the unfinished run in `output` with its stored settings.

    Args:
        data: A directory that `prepare` wrote. Without it, a small model trains on synthetic images.
        output: The run's directory. Defaults to a new one under `runs/`.
        config: A YAML file of settings, or the name of a shipped recipe.
        overwrite: Whether an earlier run in `output` is replaced.
        callbacks: Keras callbacks, which receive the same model and logs as in `fit`.
        **settings: The fields of `TrainConfig`, which override `config`. `backbone` may be a Keras model.

    Returns:
        The contents of the run's metrics.json, and its directory under `run`. Workers other than the chief get only
        the directory.
    """
    config_file, custom_backbone = read_config_file(config), None
    if not isinstance(settings.get("backbone"), str | None):
        from tfagegender.models.factory import extract_custom_backbone

        settings, custom_backbone = extract_custom_backbone(settings)
    overrides: list[Mapping[str, Any]] = [read_config_file("demo").train if data is None else {}]
    if output is not None and not overwrite:
        overrides.append(run_directory.read_unfinished_settings(filesystem.resolve_path(output)))
    overrides += [config_file.train, settings]
    train_config = build_train_config(*overrides)

    import_tensorflow_for_training()
    from tfagegender.input_pipeline.synthetic_dataset import open_dataset_or_synthetic
    from tfagegender.training.run import train_run
    from tfagegender.training.strategy import is_chief, make_strategy

    strategy = make_strategy(train_config)  # A cluster must be joined before TensorFlow runs any op.
    with open_dataset_or_synthetic(data) as dataset:
        train_config = resolve_train_config(dataset, overrides)
        if is_chief(strategy):
            _log_inputs(strategy, dataset, config, config_file.prepare.get("detector"))
        run = filesystem.resolve_path(output) if output is not None else _select_run_directory(train_config, dataset)
        train_run(train_config, dataset, run, strategy, overwrite, custom_backbone=custom_backbone, callbacks=callbacks)
    metrics = filesystem.read_json(filesystem.join(run, run_directory.METRICS_FILE)) if is_chief(strategy) else {}
    return cast(Metrics, {**metrics, "run": run})


def _log_inputs(strategy: Any, dataset: PreparedDataset, config: StrPath | None, recipe_detector: str | None) -> None:
    from tfagegender.training.strategy import describe_devices

    log_info(describe_devices(strategy))
    if dataset.metadata["synthetic"]:
        log_info("No --data given: training on synthetic drawn heads.")
    if recipe_detector and dataset.metadata["detector"] not in (recipe_detector, "none"):
        log_info(f"'{config}' crops with {recipe_detector}: to follow it, prepare with --config={config}.")


def _select_run_directory(config: TrainConfig, dataset: PreparedDataset) -> str:
    """Returns a new directory under runs/, or the one there that the same command left unfinished."""
    base_name = config.view if config.fusion == "none" else config.fusion
    base_name = "demo" if dataset.metadata["synthetic"] else base_name
    names = (base_name if number == 1 else f"{base_name}-{number}" for number in itertools.count(1))
    directories = (filesystem.resolve_path(os.path.join("runs", name)) for name in names)
    metadata = RunMetadata.from_config(config, dataset)
    return next(directory for directory in directories if run_directory.can_start_or_resume(directory, metadata))
