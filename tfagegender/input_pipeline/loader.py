"""tf.data pipelines whose order depends only on the seed, for any number of workers."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfagegender.core.config import TrainConfig
from tfagegender.core.parallel import get_core_count
from tfagegender.core.resampling import Pixels
from tfagegender.input_pipeline.augmentation import augment_views
from tfagegender.storage.dataset_directory import PreparedDataset, make_corrupt_shard_error

PADDING = -1
"""The `row` of the examples that pad the last evaluation batch to a static shape."""
SECOND_AUGMENTATION_SUFFIX = "_second_augmentation"
"""Appended to a view's name for the second copy of its images that consistency loss needs."""
_SHUFFLE_BUFFER_SIZE = 4096  # This suffices because prepare writes each split in random order.
_INTERLEAVED_SHARDS = 8
_EPOCH_SEED_STRIDE = 100_003  # It exceeds any epoch count, so that two seeds share no epoch order.
_SECOND_SEED_OFFSET = 2**32, 0  # It exceeds any run's seed.

# AutoGraph would take seconds to convert these functions, which have no Python control flow on tensors.
disable_autograph = tf.autograph.experimental.do_not_convert

type Batch = dict[str, tf.Tensor]
"""`row`, which holds int32 indices into `PreparedDataset.rows`, and uint8 images for each view."""


@dataclass(frozen=True)
class InputPipeline:
    """Builds `tf.data` datasets of the `views` of some `rows`. A view that a row lacks is all zeros."""

    dataset: PreparedDataset
    rows: Sequence[int]
    views: Sequence[str]
    image_size: int

    def count_steps(self, batch_size: int) -> int:
        return math.ceil(len(self.rows) / batch_size)

    def build_training_dataset(
        self, config: TrainConfig, first_step: int = 0, context: tf.distribute.InputContext = None
    ) -> tf.data.Dataset:
        """Returns the augmented batches of all epochs from `first_step` on, for exact resuming."""
        context = context or tf.distribute.InputContext()
        shard_paths = self._get_shard_paths()
        steps_per_epoch = self.count_steps(config.batch_size)
        epoch_size = steps_per_epoch * config.batch_size

        def read_epoch(epoch: int) -> tf.data.Dataset:
            seed = get_epoch_seed(config, epoch)
            paths = tf.data.Dataset.from_tensor_slices(np.random.default_rng(seed).permutation(shard_paths))
            return self._shuffle_records(paths, config, seed, reshuffle=False).enumerate(epoch * epoch_size)

        first_epoch, completed_steps = divmod(first_step, steps_per_epoch)
        epochs = [read_epoch(epoch) for epoch in range(min(first_epoch, config.epochs - 1), config.epochs)]
        records = tf.data.Dataset.from_tensor_slices(epochs).flat_map(disable_autograph(lambda epoch: epoch))
        records = _shard_by_record(records.skip(completed_steps * config.batch_size), context)
        return batch_examples(self._preprocess_for_training(records, config), config.batch_size, context)

    def build_fit_dataset(self, config: TrainConfig) -> tf.data.Dataset:
        """Returns the augmented batches of one epoch. Each iteration has a new order and new augmentations."""
        shard_paths, seed = self._get_shard_paths(), get_epoch_seed(config, 0)
        paths = tf.data.Dataset.from_tensor_slices(shard_paths).shuffle(len(shard_paths), seed)
        example_seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True)
        records = tf.data.Dataset.zip(example_seeds, self._shuffle_records(paths, config, seed, reshuffle=True))
        return batch_examples(self._preprocess_for_training(records, config), config.batch_size)

    def build_evaluation_dataset(
        self, batch_size: int, context: tf.distribute.InputContext = None, pad: bool = True
    ) -> tf.data.Dataset:
        """Returns every row once. With `pad`, all batches have the same size and padding rows are `PADDING`."""
        context = context or tf.distribute.InputContext()
        crop_size, size = self.dataset.metadata["crop_size"], self.image_size
        method = "area" if crop_size > size else "bilinear"

        @disable_autograph
        def preprocess(record: Batch) -> Batch:
            example = {"row": record["row"]}
            for view in self.views:
                image = tf.image.resize(_decode_image(record[view], crop_size), [size, size], method)
                example[view] = tf.cast(image + 0.5, tf.uint8)
            return example

        records = self._parse_selected_rows(tf.data.TFRecordDataset(self._get_shard_paths()))
        if pad:
            padding = records.take(1).map(disable_autograph(lambda record: {**record, "row": tf.constant(PADDING)}))
            records = records.concatenate(padding.cache().repeat(-len(self.rows) % batch_size))
        examples = _shard_by_record(records, context).map(preprocess, get_core_count(), deterministic=True)
        return batch_examples(examples, batch_size, context, drop_remainder=pad)

    def load_images(self) -> dict[str, Pixels]:
        """Returns all images of each view as one array, in the order of `rows`."""
        with self.report_corrupt_shards():
            batch = next(self.build_evaluation_dataset(len(self.rows)).as_numpy_iterator())
        order = [list(batch["row"]).index(row) for row in self.rows]
        return {view: batch[view][order] for view in self.views}

    @contextlib.contextmanager
    def report_corrupt_shards(self) -> Iterator[None]:
        """Turns TensorFlow's checksum error, which names no file, into a `UserError` that names the shard."""
        try:
            yield
        except tf.errors.DataLossError, tf.errors.NotFoundError:
            for path in self._get_shard_paths():
                try:
                    tf.data.TFRecordDataset(path).reduce(0, lambda count, _: count + 1)
                except tf.errors.DataLossError, tf.errors.NotFoundError:
                    raise make_corrupt_shard_error(path) from None
            raise

    def _get_shard_paths(self) -> list[str]:
        return self.dataset.get_shard_paths({self.dataset.rows[row].split for row in self.rows})

    def _shuffle_records(
        self, paths: tf.data.Dataset, config: TrainConfig, seed: int, reshuffle: bool
    ) -> tf.data.Dataset:
        """Returns one epoch of records. Some rows repeat, so that the last batch is full."""
        read_shard = disable_autograph(lambda path: tf.data.TFRecordDataset(path))
        records = self._parse_selected_rows(paths.interleave(read_shard, cycle_length=_INTERLEAVED_SHARDS))
        epoch_size = self.count_steps(config.batch_size) * config.batch_size
        return records.shuffle(_SHUFFLE_BUFFER_SIZE, seed, reshuffle).repeat().take(epoch_size)

    def _parse_selected_rows(self, serialized: tf.data.Dataset) -> tf.data.Dataset:
        is_selected = np.zeros(len(self.dataset.rows), bool)
        is_selected[list(self.rows)] = True
        features = {view: tf.io.FixedLenFeature([], tf.string, "") for view in self.views}
        features["row"] = tf.io.FixedLenFeature([], tf.int64)

        @disable_autograph
        def parse(batch: tf.Tensor) -> Batch:
            records = tf.io.parse_example(batch, features)
            records["row"] = tf.cast(records["row"], tf.int32)
            selected_indices = tf.where(tf.gather(is_selected, records["row"]))[:, 0]
            return {name: tf.gather(values, selected_indices) for name, values in records.items()}

        return serialized.batch(64).map(parse).unbatch()

    def _preprocess_for_training(self, records: tf.data.Dataset, config: TrainConfig) -> tf.data.Dataset:
        """Decodes and augments pairs of an int64 seed and a record."""
        crop_size = self.dataset.metadata["crop_size"]
        # A JPEG decodes faster at a half, a quarter or an eighth of its size.
        downscale_factor = max(
            n for n in (1, 2, 4, 8) if n == 1 or (crop_size % n == 0 and crop_size >= n * self.image_size)
        )

        @disable_autograph
        def preprocess(example_seed: tf.Tensor, record: Batch) -> Batch:
            images = {view: _decode_image(record[view], crop_size, downscale_factor) for view in self.views}
            seed = tf.stack([tf.constant(config.seed, tf.int64), example_seed])
            example = augment_views(images, seed, config)
            if config.consistency:
                second_views = augment_views(images, seed + tf.constant(_SECOND_SEED_OFFSET, tf.int64), config)
                example |= {view + SECOND_AUGMENTATION_SUFFIX: image for view, image in second_views.items()}
            if "ear" in self.views:
                keeps_ear = record["ear"] != ""
                if config.ear_optional:
                    ear_dropout_seed = -seed - 2  # It is negative, so that it differs from the augmentation's seeds.
                    keeps_ear &= tf.random.stateless_uniform([], ear_dropout_seed) >= config.hide_ears
                for name in example.keys() & {"ear", "ear" + SECOND_AUGMENTATION_SUFFIX}:
                    example[name] *= tf.cast(keeps_ear, tf.uint8)
            return {"row": record["row"], **example}

        return records.map(preprocess, get_core_count(), deterministic=True)


def get_epoch_seed(config: TrainConfig, epoch: int) -> int:
    return config.seed * _EPOCH_SEED_STRIDE + epoch + 1


def batch_examples(
    examples: tf.data.Dataset, batch_size: int, context: tf.distribute.InputContext = None, drop_remainder: bool = True
) -> tf.data.Dataset:
    """Returns prefetched per-replica batches for a global `batch_size`."""
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread sleeps for up to a minute, and closing the iterator waits for it.
    replica_batch_size = context.get_per_replica_batch_size(batch_size) if context else batch_size
    return examples.batch(replica_batch_size, drop_remainder).prefetch(2).with_options(options)


def _decode_image(jpeg: tf.Tensor, crop_size: int, downscale_factor: int = 1) -> tf.Tensor:
    shape = [crop_size // downscale_factor, crop_size // downscale_factor, 3]
    image = tf.cond(
        jpeg == "",
        lambda: tf.zeros(shape, tf.uint8),
        lambda: tf.io.decode_jpeg(jpeg, channels=3, ratio=downscale_factor, dct_method="INTEGER_ACCURATE"),
    )
    return tf.ensure_shape(image, shape)


def _shard_by_record(records: tf.data.Dataset, context: tf.distribute.InputContext) -> tf.data.Dataset:
    """Sharding by record allows more workers than files. Each worker decodes only its own records."""
    return records.shard(context.num_input_pipelines, context.input_pipeline_id)
