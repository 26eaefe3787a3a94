"""Resolves the settings and the rows that depend on a run's initial models."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfagegender.core.config import BACKBONES, TrainConfig, build_train_config
from tfagegender.core.console import log_info
from tfagegender.core.errors import DataLeakageError
from tfagegender.datasets.split_selection import SplitIndices, select_splits
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.export_metadata import find_source_run
from tfagegender.storage.model_metadata import ModelMetadata, resolve_model_directory
from tfagegender.storage.provenance import ProvenanceIndex
from tfagegender.storage.weights import read_provenance


def resolve_train_config(dataset: PreparedDataset, overrides: Sequence[Mapping[str, Any]]) -> TrainConfig:
    """Like `build_train_config`, with two more defaults.

    The backbone defaults to that of the model in `weights`. The initial weights default to ImageNet if the shipped
    models have seen every validation or test row of `dataset`.
    """
    config = build_train_config(*overrides)
    if parents := config.get_parent_models():
        parent = ModelMetadata.read(resolve_model_directory(next(iter(parents.values()))))
        defaults: dict[str, Any] = {"backbone": parent.backbone}
        if parent.backbone not in BACKBONES:  # Its stored config fixes the input size.
            defaults["image_size"] = parent.image_size
        overrides = [defaults, *overrides]
        config = build_train_config(*overrides)
    if config.weights == "shipped" and not any(settings.get("weights") for settings in overrides):
        try:
            select_unseen_splits(dataset, config)
        except DataLeakageError:
            log_info("The shipped models have seen these validation or test rows, so training starts from ImageNet.")
            return build_train_config({"weights": "imagenet"}, *overrides)
    return config


def read_inherited_provenance(config: TrainConfig) -> tuple[ProvenanceIndex, ProvenanceIndex]:
    """Returns the training rows and the validation rows of the initial models and of the teacher."""
    sources = {*config.get_parent_models().values(), *filter(None, [config.teacher])}
    records = [read_provenance(find_source_run(resolve_model_directory(source)) or source) for source in sources]
    return ProvenanceIndex.union(record[0] for record in records), ProvenanceIndex.union(
        record[1] for record in records
    )


def select_unseen_splits(dataset: PreparedDataset, config: TrainConfig) -> SplitIndices:
    """Returns the rows of a run, without the validation and test rows that its initial models have seen."""
    return select_splits(dataset, config, *read_inherited_provenance(config))
