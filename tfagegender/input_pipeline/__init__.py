"""Prepared data: TFRecord shards, their index, and the tf.data pipeline."""
