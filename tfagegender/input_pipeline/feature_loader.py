"""Training batches of a frozen backbone's cached features."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfagegender.core.config import TrainConfig
from tfagegender.input_pipeline.loader import Batch, disable_autograph, get_epoch_seed

POOLED_SUFFIX = "_pooled"
"""Appended to a view's name for its pooled backbone features, of shape (batch, feature_count)."""
EAR_PRESENCE = "ear_presence"
"""The name of the (batch, 1) mask that is 0 where the ear is missing or dropped."""


@dataclass(frozen=True)
class FeaturePipeline:
    """Takes the place of `InputPipeline` in the training loop.

    Attributes:
        rows: Indices into `PreparedDataset.rows`.
        inputs: The inputs of `ClassifierGraph.head_network`, with one entry for each of `rows`.
    """

    rows: Sequence[int]
    inputs: Mapping[str, NDArray[Any]]

    def count_steps(self, batch_size: int) -> int:
        return math.ceil(len(self.rows) / batch_size)

    def build_training_dataset(
        self, config: TrainConfig, first_step: int = 0, context: tf.distribute.InputContext = None
    ) -> tf.data.Dataset:
        """Returns the per-replica batches of all epochs from `first_step` on."""
        context = context or tf.distribute.InputContext()
        epoch_size = self.count_steps(config.batch_size) * config.batch_size
        generators = [np.random.default_rng(get_epoch_seed(config, epoch)) for epoch in range(config.epochs)]
        indices = np.concatenate([np.resize(rng.permutation(len(self.rows)), epoch_size) for rng in generators])
        keeps_ear = np.concatenate([rng.random(epoch_size) >= config.hide_ears for rng in generators])
        tensors = {name: tf.constant(values) for name, values in self.inputs.items()}
        tensors["row"] = tf.constant(self.rows, tf.int32)

        @disable_autograph
        def gather_batch(batch_indices: tf.Tensor, batch_keeps_ear: tf.Tensor) -> Batch:
            batch = {name: tf.gather(values, batch_indices) for name, values in tensors.items()}
            if EAR_PRESENCE in batch:
                batch[EAR_PRESENCE] *= tf.cast(batch_keeps_ear[:, None], tf.float32)
            return batch

        start = first_step * config.batch_size + context.input_pipeline_id
        batch_shape = -1, context.get_per_replica_batch_size(config.batch_size)
        slices = tuple(
            values[start :: context.num_input_pipelines].reshape(batch_shape) for values in (indices, keeps_ear)
        )
        return tf.data.Dataset.from_tensor_slices(slices).map(gather_batch)

    def report_corrupt_shards(self) -> contextlib.AbstractContextManager[None]:
        """No shard is read once the features are cached."""
        return contextlib.nullcontext()
