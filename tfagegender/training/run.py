"""One run, from a prepared dataset to a finished directory."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfagegender.core.config import VIEWS, TrainConfig
from tfagegender.core.console import SYNTHETIC_WARNING, format_counts, log_info
from tfagegender.core.errors import UserError
from tfagegender.datasets.run_setup import read_inherited_provenance, select_unseen_splits
from tfagegender.datasets.split_selection import SplitIndices
from tfagegender.evaluation.batch_inference import BatchPredictor, OutputProvider
from tfagegender.input_pipeline.feature_loader import POOLED_SUFFIX, FeaturePipeline
from tfagegender.input_pipeline.labels import create_label_table
from tfagegender.input_pipeline.loader import InputPipeline
from tfagegender.models.classifier import AgeGenderClassifier
from tfagegender.models.factory import build_classifier, check_backbone_settings, create_metadata
from tfagegender.models.layer_factory import STAGE_COUNT
from tfagegender.models.weight_initialization import InitialWeights
from tfagegender.storage import filesystem, run_directory, staging
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.model_metadata import ModelMetadata, resolve_model_directory
from tfagegender.storage.provenance import ProvenanceIndex
from tfagegender.storage.run_directory import RunMetadata
from tfagegender.storage.weights import StoredModel
from tfagegender.training import cached_outputs
from tfagegender.training.checkpoints import CheckpointManager
from tfagegender.training.finalization import finalize_run, finalize_score_fusion
from tfagegender.training.loop import TrainingLoop
from tfagegender.training.strategy import broadcast_from_chief, is_chief, select_precision, translate_device_errors
from tfagegender.training.trainer import Trainer

# The status of the output directory, which the chief broadcasts to the other workers.
_IN_PLACE, _STAGED, _REFUSED = range(3)


def train_run(
    config: TrainConfig,
    dataset: PreparedDataset,
    run_path: str,
    strategy: Any,
    overwrite: bool = False,
    member_paths: Mapping[str, str] | None = None,
    custom_backbone: keras.Model | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> None:
    """Trains or resumes the run in `run_path`. Every worker calls this, and only the chief writes.

    Args:
        config: The settings.
        dataset: The prepared data.
        run_path: The output directory.
        strategy: The `tf.distribute` strategy.
        overwrite: Whether an earlier run in that directory is replaced.
        member_paths: For score fusion, the directory of each view's own run. By default they are inside `run_path`.
        custom_backbone: The Keras model that `backbone="custom"` stands for.
        callbacks: Keras callbacks.
    """
    # Unsuitable data and settings are rejected before anything is downloaded or written.
    splits = select_unseen_splits(dataset, config)
    check_backbone_settings(config)
    initial_weights = InitialWeights.load(config, custom_backbone)
    with contextlib.ExitStack() as stack:
        directory = _lock_output(stack, config, dataset, run_path, strategy, overwrite)
        if config.fusion != "score":
            with translate_device_errors():
                _train_model(config, dataset, directory, strategy, initial_weights, splits, callbacks)
            return
        member_paths = member_paths or {view: filesystem.join(directory, view) for view in VIEWS}
        for view, member_path in member_paths.items():
            if not broadcast_from_chief(strategy, int(run_directory.is_finished(member_path))):
                member_config = get_member_config(config, view)
                train_run(
                    member_config, dataset, member_path, strategy, custom_backbone=custom_backbone, callbacks=callbacks
                )
        if is_chief(strategy):
            finalize_score_fusion(config, dataset, directory, member_paths, splits)


def get_member_config(config: TrainConfig, view: str) -> TrainConfig:
    """Returns the settings of the single-view run that is one half of a score fusion."""
    return dataclasses.replace(
        config,
        fusion="none",
        view=view,
        require_ear="ear" in config.required_views or view == "ear",
        hide_ears=0.0,
        score_rule="basic",
        weights=config.get_tower_weights(view),
        face_weights=None,
        ear_weights=None,
    )


def _lock_output(
    stack: contextlib.ExitStack,
    config: TrainConfig,
    dataset: PreparedDataset,
    run_path: str,
    strategy: Any,
    overwrite: bool,
) -> str:
    """Returns the directory to train in, which the chief locks until `stack` closes."""
    directory = run_path
    if is_chief(strategy):
        input_models = [*config.get_parent_models().values(), *filter(None, [config.teacher])]
        inputs = [dataset.directory, *map(resolve_model_directory, input_models)]
        try:
            lock = run_directory.lock_run(run_path, RunMetadata.from_config(config, dataset), overwrite, inputs)
            directory = stack.enter_context(lock)
        except Exception:
            broadcast_from_chief(strategy, _REFUSED)
            raise
        if directory != run_path:
            log_info(f"Training in {directory}. The earlier run stays until this one is finished.")
    status = broadcast_from_chief(strategy, _IN_PLACE if directory == run_path else _STAGED)
    if status == _REFUSED:
        raise UserError(f"The chief cannot use {run_path}: see its error message.")
    return staging.get_staging_directory(run_path) if status == _STAGED else run_path


def _train_model(
    config: TrainConfig,
    dataset: PreparedDataset,
    run_path: str,
    strategy: Any,
    initial_weights: InitialWeights,
    splits: SplitIndices,
    callbacks: Sequence[keras.callbacks.Callback],
) -> None:
    metadata, precision = create_metadata(config, dataset, splits.labels, initial_weights), select_precision(config)
    if is_chief(strategy):
        _log_setup(metadata, initial_weights, splits, f"{precision}, replicas {strategy.num_replicas_in_sync}")
    label_table = create_label_table(dataset, splits.labels)
    if config.teacher:
        label_table |= cached_outputs.predict_teacher_labels(config.teacher, metadata, dataset, splits.rows["train"])
    keras.utils.set_random_seed(config.seed)
    with strategy.scope():
        model = build_classifier(metadata, config, initial_weights, precision)

    train_pipeline: InputPipeline | FeaturePipeline
    predictor: OutputProvider
    features = None
    if _can_cache_features(config, initial_weights):
        features = cached_outputs.extract_features(
            model, dataset, [row for rows in splits.rows.values() for row in rows]
        )
        train_pipeline = cached_outputs.select_feature_rows(features, splits.rows["train"])
        _freeze_feature_norm(model, train_pipeline, initial_weights)
        predictor = cached_outputs.CachedFeaturePredictor(model, features)
    else:
        train_pipeline = InputPipeline(dataset, splits.rows["train"], metadata.views, metadata.image_size)
        predictor = BatchPredictor(model, metadata.output_names, config.batch_size, strategy)
    validation_pipeline = InputPipeline(dataset, splits.rows["validation"], metadata.views, metadata.image_size)
    trainer = Trainer(model, config, label_table, strategy, head_only=features is not None)
    loop = TrainingLoop(trainer, config, train_pipeline, validation_pipeline, predictor, run_path, callbacks)
    state = loop.run(validate_initial_weights=initial_weights.initializes_all_heads(metadata))
    if not is_chief(strategy):
        return

    weights = model.get_named_weights() | CheckpointManager(run_path).load_epoch(state.best_epoch)
    provenance = [
        inherited | ProvenanceIndex.from_rows(dataset.rows[row] for row in splits.rows[split])
        for split, inherited in zip(("train", "validation"), read_inherited_provenance(config), strict=True)
    ]
    finalize_run(
        config, dataset, run_path, StoredModel(metadata, weights, provenance[0], provenance[1]), splits, state, features
    )
    run_directory.remove_checkpoints(run_path)


def _can_cache_features(config: TrainConfig, initial_weights: InitialWeights) -> bool:
    """Returns whether each view has its own frozen backbone, whose features are then the same in every epoch.

    Fusions that combine two images before the backbone never qualify, because ear dropout changes their input.
    """
    is_frozen = config.frozen_stages == STAGE_COUNT and initial_weights.weights_by_tower.keys() == set(config.views)
    return config.cache_features and is_frozen and not config.consistency


def _freeze_feature_norm(
    model: AgeGenderClassifier, pipeline: FeaturePipeline, initial_weights: InitialWeights
) -> None:
    """Gives each `feature_norm` layer the exact statistics of the training rows, unless a source model's apply."""
    for view in model.metadata.views:
        name = f"{view}.feature_norm"
        if f"{name}/mean" not in model.get_named_variables():
            continue
        model.get_layer(name).trainable = False
        if "feature_norm/mean" not in initial_weights.weights_by_tower[view]:
            features = pipeline.inputs[view + POOLED_SUFFIX]
            features = features[features.any(axis=1)]
            model.set_named_weights({f"{name}/mean": np.mean(features, 0), f"{name}/variance": np.var(features, 0)})


def _log_setup(
    metadata: ModelMetadata, initial_weights: InitialWeights, splits: SplitIndices, device_summary: str
) -> None:
    row_counts = {split: len(rows) for split, rows in splits.rows.items()}
    log_info(f"Rows: {format_counts(row_counts)}. Left out: {format_counts(splits.excluded)}.")
    sources = " and ".join(f"the {tower} tower from {source}" for tower, source in initial_weights.descriptions.items())
    log_info(f"Starting {sources}.")
    source_models = initial_weights.source_models.values()
    if not all(model.has_provenance for model in source_models):
        log_info("A .keras file has no record of its training rows, so they cannot be left out of the scores.")
    views_by_crop = [(model.metadata.crop, model.metadata.views) for model in source_models]
    if any(crop.get_view_settings(views) != metadata.crop.get_view_settings(views) for crop, views in views_by_crop):
        log_info("The data is cropped differently from the initial model's, which lowers the initial accuracy.")
    log_info(f"Backbone {metadata.backbone}, fusion {metadata.fusion}, {device_summary}.")
    if metadata.synthetic:
        log_info(SYNTHETIC_WARNING)
