"""Runs a model on each row of an input pipeline exactly once, on any number of replicas."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfagegender.inference.backends import load_backend
from tfagegender.input_pipeline.loader import PADDING, Batch, InputPipeline
from tfagegender.models.classifier import AgeGenderClassifier
from tfagegender.models.precision import disable_tf32
from tfagegender.storage.model_metadata import ModelMetadata

type Outputs = dict[str, NDArray[Any]]
"""Float32 arrays by output name. The first axis follows `InputPipeline.rows`."""

_DEFAULT_BATCH_SIZE = 32


class OutputProvider(Protocol):
    """Anything that returns a model's outputs for an input pipeline, whether it computes them or has them cached."""

    @property
    def metadata(self) -> ModelMetadata: ...

    def __call__(self, pipeline: InputPipeline, /) -> Outputs:
        """Returns at least the outputs in `metadata.output_names`."""
        ...


class BatchPredictor:
    """An `OutputProvider` that runs a Keras model.

    Args:
        model: The model.
        output_names: The outputs of `model.network` to return.
        batch_size: The global batch size, over all replicas.
        strategy: The strategy that `model` was built under. Defaults to the current one.
    """

    def __init__(
        self,
        model: AgeGenderClassifier,
        output_names: Sequence[str],
        batch_size: int,
        strategy: tf.distribute.Strategy = None,
    ) -> None:
        self.model = model
        self.metadata = model.metadata
        self._output_names = output_names
        self._batch_size = batch_size
        self._strategy = strategy or tf.distribute.get_strategy()
        self._step = tf.function(self._run_distributed_step, autograph=False)
        self._cached_dataset: tuple[InputPipeline, Any] | None = None

    @classmethod
    def for_all_outputs(cls, model: AgeGenderClassifier) -> BatchPredictor:
        """Creates a predictor of every output except the feature maps, which are large."""
        return cls(model, [name for name in model.network.output if not name.endswith("_maps")], _DEFAULT_BATCH_SIZE)

    def __call__(self, pipeline: InputPipeline) -> Outputs:
        # Building a dataset takes as long as predicting 300 rows, and validation repeats every epoch.
        if not self._cached_dataset or self._cached_dataset[0] is not pipeline:
            build_dataset = functools.partial(pipeline.build_evaluation_dataset, self._batch_size)
            self._cached_dataset = pipeline, self._strategy.distribute_datasets_from_function(build_dataset)
        batches = iter(self._cached_dataset[1])
        output_batches = (self._step(next(batches)) for _ in range(pipeline.count_steps(self._batch_size)))
        with disable_tf32():
            return _collect_in_row_order(pipeline, output_batches)

    def replica_step(self, batch: Batch) -> Batch:
        """Returns `row` and the requested outputs for one replica's batch."""
        outputs = self.model.network({view: batch[view] for view in self.metadata.views}, training=False)
        return {"row": batch["row"], **{name: tf.cast(outputs[name], tf.float32) for name in self._output_names}}

    def _run_distributed_step(self, batch: Batch) -> Batch:
        outputs = self._strategy.run(self.replica_step, (batch,))
        return {name: self._strategy.gather(values, axis=0) for name, values in outputs.items()}


class ExportedBatchPredictor:
    """An `OutputProvider` that runs a SavedModel, ONNX or LiteRT export, which outputs only probabilities."""

    def __init__(self, model_directory: str) -> None:
        self.metadata, self._backend = load_backend(model_directory)

    def __call__(self, pipeline: InputPipeline) -> Outputs:
        batches = pipeline.build_evaluation_dataset(_DEFAULT_BATCH_SIZE).as_numpy_iterator()
        output_batches = (
            {"row": batch["row"], **self._backend({view: batch[view] for view in self.metadata.views})}
            for batch in batches
        )
        return _collect_in_row_order(pipeline, output_batches)


def _collect_in_row_order(pipeline: InputPipeline, output_batches: Iterator[Mapping[str, Any]]) -> Outputs:
    pending_positions = {row: position for position, row in enumerate(pipeline.rows)}
    outputs: Outputs = {}
    with pipeline.report_corrupt_shards():
        for batch in output_batches:
            arrays = {name: np.asarray(values) for name, values in batch.items()}
            rows = arrays.pop("row")
            is_valid = rows != PADDING
            positions = [pending_positions.pop(row) for row in rows[is_valid].tolist()]
            # Preallocated, because the features of a large data set take hundreds of megabytes.
            outputs = outputs or {
                name: np.empty((len(pipeline.rows), *values.shape[1:]), np.float32) for name, values in arrays.items()
            }
            for name, values in arrays.items():
                outputs[name][positions] = values[is_valid]
    if pending_positions:
        raise RuntimeError(f"The input pipeline omitted {len(pending_positions)} of {len(pipeline.rows)} rows.")
    return outputs
