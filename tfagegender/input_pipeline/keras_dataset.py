"""Prepared data as a `tf.data.Dataset` for `fit`, `evaluate` and `predict`."""

from typing import Any

import tensorflow as tf

from tfagegender.core.config import CUSTOM_BACKBONE, VIEWS, read_config_file
from tfagegender.core.config_validation import StrPath
from tfagegender.core.console import format_counts, log_info
from tfagegender.core.errors import UserError, make_unknown_name_error
from tfagegender.datasets.run_setup import resolve_train_config, select_unseen_splits
from tfagegender.datasets.sample import SPLITS
from tfagegender.input_pipeline.labels import create_label_table, gather_labels, mask_missing_labels
from tfagegender.input_pipeline.loader import Batch, InputPipeline, disable_autograph
from tfagegender.storage.dataset_directory import PreparedDataset


def load_dataset(
    data: StrPath, split: str = "train", *, sample_weights: bool = False, config: StrPath | None = None, **settings: Any
) -> tf.data.Dataset:
    """Returns one split of a prepared dataset as batches of `(views, labels)`.

    The rows are those that `train` would use with the same settings, so the validation and test splits omit the rows
    that the initial weights have seen. The train split is shuffled and augmented anew in each epoch.

    `views` holds a uint8 tensor of shape (batch, image_size, image_size, 3) for `face`, and for `ear` if the data has
    ears. A missing ear is all zeros. `labels` holds the int32 class indices `age` and `gender`, of shape (batch,), and
    the first and last year of each age as `age_distribution`, of shape (batch, 2). A missing label is -1, which
    tfagegender's models and losses mask.

    Args:
        data: A directory that `prepare` wrote.
        split: `train`, `validation` or `test`.
        sample_weights: Yield `(views, labels, sample_weights)`, for other models. A missing label is then 0 and has
            a weight of 0.
        config: A YAML file of settings, or the name of a shipped recipe.
        **settings: Settings of `train`, such as `image_size`, `batch_size`, `fold`, `where`, `weights` and those of
            the augmentation. With `fusion` or `view`, only that model's views are loaded.
    """
    if split not in SPLITS:
        raise make_unknown_name_error("split", split, SPLITS)
    dataset = PreparedDataset.open(data)
    stored_views = [view for view in VIEWS if dataset.metadata["views"][view]]
    settings = read_config_file(config).train | settings
    if not isinstance(settings.get("backbone", ""), str):
        settings["backbone"] = CUSTOM_BACKBONE
    train_config = resolve_train_config(dataset, [{"view": stored_views[0]}, settings])
    if train_config.teacher:
        raise UserError("load_dataset does not run a teacher: pass teacher to tfagegender.train.")
    splits = select_unseen_splits(dataset, train_config)
    if splits.excluded:
        log_info(f"Left out of all splits: {format_counts(splits.excluded)}.")

    views = train_config.views if settings.keys() & {"fusion", "view"} else stored_views
    pipeline = InputPipeline(dataset, splits.rows[split], views, train_config.image_size)
    if split == "train":
        batches = pipeline.build_fit_dataset(train_config)
    else:
        batches = pipeline.build_evaluation_dataset(train_config.batch_size, pad=False)
    label_table = create_label_table(dataset, splits.labels)

    @disable_autograph
    def attach_labels(batch: Batch) -> tuple[Batch, ...]:
        labels = gather_labels(label_table, batch["row"])
        images = {name: values for name, values in batch.items() if name != "row"}
        return (images, *mask_missing_labels(labels)) if sample_weights else (images, labels)

    step_count = pipeline.count_steps(train_config.batch_size)
    return batches.map(attach_labels).apply(tf.data.experimental.assert_cardinality(step_count))
