"""Writes TFRecord shards."""

import itertools
from collections.abc import Iterable, Mapping

import tensorflow as tf

from tfagegender.storage import filesystem
from tfagegender.storage.example_metadata import ExampleMetadata

ROWS_PER_SHARD = 1024

type Record = tuple[ExampleMetadata, Mapping[str, bytes]]
"""An example's metadata, and its JPEG-encoded crops by view."""


def write_shards(directory: str, records: Iterable[Record]) -> tuple[list[ExampleMetadata], dict[str, int]]:
    """Writes `records` to files named SPLIT-NNNNN.tfrecord.

    Args:
        directory: An existing directory.
        records: The examples. Those of one split must be consecutive.

    Returns:
        The examples' metadata in the order written, and each shard's size in bytes by file name.
    """
    rows: list[ExampleMetadata] = []
    shard_sizes = {}
    for split, split_records in itertools.groupby(records, key=lambda record: record[0].split):
        shards = itertools.groupby(enumerate(split_records), key=lambda item: item[0] // ROWS_PER_SHARD)
        for shard_index, shard in shards:
            name = f"{split}-{shard_index:05d}.tfrecord"
            path = filesystem.join(directory, name)
            with filesystem.translate_io_errors("write", path), tf.io.TFRecordWriter(path) as writer:
                for _, (row, views) in shard:
                    writer.write(_serialize_example(len(rows), row, views))
                    rows.append(row)
            shard_sizes[name] = filesystem.get_size(path)
    return rows, shard_sizes


def _serialize_example(row_index: int, row: ExampleMetadata, views: Mapping[str, bytes]) -> bytes:
    example = tf.train.Example()
    features = example.features.feature
    for name, number in (("row", row_index), ("age", row.age), ("gender", row.gender)):
        features[name].int64_list.value.append(number)
    for name, content in (("subject", row.subject_id.encode()), *views.items()):
        features[name].bytes_list.value.append(content)
    return bytes(example.SerializeToString(deterministic=True))
