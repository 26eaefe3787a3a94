"""Computes a frozen backbone's features or a teacher's predictions once for each row, through the disk cache."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfagegender.core.age_distribution import YEAR_BINS, AgeDecoder
from tfagegender.core.console import create_progress_bar, log_info
from tfagegender.core.errors import UserError
from tfagegender.evaluation.batch_inference import Outputs
from tfagegender.inference.backends import Backend, compute_model_digest, load_backend
from tfagegender.input_pipeline.feature_loader import EAR_PRESENCE, POOLED_SUFFIX, FeaturePipeline
from tfagegender.input_pipeline.labels import TEACHER_PREFIX, LabelTable
from tfagegender.input_pipeline.loader import InputPipeline
from tfagegender.models.classifier import AgeGenderClassifier
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.feature_cache import FeatureCache
from tfagegender.storage.model_metadata import ModelMetadata, resolve_model_directory
from tfagegender.storage.weights import hash_arrays

_BATCH_SIZE = 8
_BATCHES_PER_CHUNK = 16
_HEAD_BATCH_SIZE = 1024


class CachedFeaturePredictor:
    """An `OutputProvider` that runs the head of `model` on its frozen backbone's features.

    Args:
        model: A model with one tower for each view.
        features: The result of `extract_features`.
    """

    def __init__(self, model: AgeGenderClassifier, features: Mapping[str, NDArray[Any]]) -> None:
        self.metadata = model.metadata
        self._head_network = model.graph.head_network
        self._features = features

    def __call__(self, pipeline: InputPipeline) -> Outputs:
        batches = [
            self._head_network(dict(select_feature_rows(self._features, rows).inputs), training=False)
            for rows in itertools.batched(pipeline.rows, _HEAD_BATCH_SIZE, strict=False)
        ]
        return {name: np.concatenate([batch[name] for batch in batches]).astype(np.float32) for name in batches[0]}


def select_feature_rows(features: Mapping[str, NDArray[Any]], rows: Sequence[int]) -> FeaturePipeline:
    return FeaturePipeline(rows, {name: values[list(rows)] for name, values in features.items()})


def extract_features(
    model: AgeGenderClassifier, dataset: PreparedDataset, rows: Sequence[int]
) -> dict[str, NDArray[Any]]:
    """Returns the inputs of the model's head network for every row of `dataset`. Only `rows` are nonzero."""
    metadata, features = model.metadata, {}
    for view in metadata.views:
        extractor = model.graph.create_feature_extractor(view)
        weights_digest = hash_arrays({f"{index:05d}": value for index, value in enumerate(extractor.get_weights())})
        architecture = metadata.backbone, [type(layer).__name__ for layer in extractor.layers], model.compute_dtype
        cache = FeatureCache(dataset.fingerprint, view, metadata.image_size, architecture, weights_digest)
        extract = tf.function(extractor, reduce_retracing=True, autograph=False)

        def compute_batch(views: Mapping[str, Any], view: str = view, extract: Any = extract) -> Outputs:
            return {"features": tf.cast(extract(views[view], training=False), tf.float32).numpy()}

        view_rows = [row for row in rows if view in dataset.rows[row].views]
        pipeline = InputPipeline(dataset, view_rows, [view], metadata.image_size)
        features[view + POOLED_SUFFIX] = _compute_outputs(pipeline, compute_batch, cache, f"{view} features")[
            "features"
        ]
    if metadata.ear_optional:
        features[EAR_PRESENCE] = np.array([["ear" in row.views] for row in dataset.rows], np.float32)
    return features


def predict_teacher_labels(
    teacher: str, student: ModelMetadata, dataset: PreparedDataset, rows: Sequence[int]
) -> LabelTable:
    """Returns the teacher's probabilities over the student's classes, for the unaugmented crops of `rows`."""
    metadata = ModelMetadata.read(resolve_model_directory(teacher))
    tasks = [task for task in student.labels if task in metadata.labels]
    usable_rows = [row for row in rows if set(metadata.required_views) <= set(dataset.rows[row].views)]
    if not tasks or not usable_rows:
        raise UserError(
            f"The teacher {teacher} predicts {' and '.join(metadata.labels)} from the "
            f"{' and '.join(metadata.required_views)}, which fits no training row: use another --teacher."
        )
    if len(usable_rows) < len(rows):
        log_info(f"{len(rows) - len(usable_rows)} rows lack a view that the teacher needs, and train on labels alone.")
    if metadata.crop.get_view_settings(metadata.views) != dataset.crop.get_view_settings(metadata.views):
        log_info("The data is cropped differently from the teacher's training data, which lowers its accuracy.")

    cache = FeatureCache(dataset.fingerprint, compute_model_digest(teacher))
    pipeline = InputPipeline(dataset, usable_rows, metadata.views, metadata.image_size)
    outputs = _compute_outputs(pipeline, load_backend(teacher, "auto")[1], cache, "teacher predictions")
    if "age" in tasks:
        classes = [str(year) for year in YEAR_BINS] if student.age_head == "years" else student.labels["age"]
        decoder = AgeDecoder(metadata.labels["age"], metadata.age_head, classes)
        outputs["age"] = decoder.regroup(outputs[decoder.output_name]).astype(np.float32)
    return {TEACHER_PREFIX + task: outputs[task] for task in tasks}


def _compute_outputs(pipeline: InputPipeline, compute_batch: Backend, cache: FeatureCache, description: str) -> Outputs:
    """Returns arrays with an entry for every row of the dataset, which is zero outside `pipeline.rows`."""
    cached_rows = cache.read(pipeline.rows)
    if missing_rows := [row for row in pipeline.rows if row not in cached_rows]:
        log_info(f"Computing the {description} of {len(missing_rows)} rows, cached in {cache.directory}.")
        pending = InputPipeline(pipeline.dataset, missing_rows, pipeline.views, pipeline.image_size)
        batches = pending.build_evaluation_dataset(_BATCH_SIZE, pad=False).as_numpy_iterator()
        with pending.report_corrupt_shards(), create_progress_bar(total=len(missing_rows), unit="row") as bar:
            for chunk in itertools.batched(batches, _BATCHES_PER_CHUNK, strict=False):
                rows = np.concatenate([batch.pop("row") for batch in chunk]).tolist()
                results = []
                for batch in chunk:
                    results.append(compute_batch(batch))
                    bar.update(len(batch[pipeline.views[0]]))
                cache.write(rows, {name: np.concatenate([result[name] for result in results]) for name in results[0]})
        cached_rows = cache.read(pipeline.rows)

    row_count, first_entry = len(pipeline.dataset.rows), next(iter(cached_rows.values()))
    outputs = {name: np.zeros((row_count, *value.shape), np.float32) for name, value in first_entry.items()}
    for row, entry in cached_rows.items():
        for name, value in entry.items():
            outputs[name][row] = value
    return outputs
