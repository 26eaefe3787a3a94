import dataclasses
import shutil

import numpy as np
import pytest
import tensorflow as tf

from tfagegender.core.config import VIEWS, TrainConfig
from tfagegender.core.errors import UserError
from tfagegender.input_pipeline.augmentation import augment_views
from tfagegender.input_pipeline.corruptions import apply_corruptions
from tfagegender.input_pipeline.loader import PADDING, SECOND_AUGMENTATION_SUFFIX, InputPipeline
from tfagegender.storage.dataset_directory import PreparedDataset

CONFIG = TrainConfig(image_size=32, batch_size=8, epochs=2)
FLIP_ONLY = dataclasses.replace(CONFIG, zoom=0, shift=0, tilt=0, color_jitter=0, saturation=0, grey=0, blur=0)


@pytest.fixture(scope="module")
def pipeline(prepared_data):
    dataset = PreparedDataset.open(prepared_data)
    return InputPipeline(dataset, [i for i, row in enumerate(dataset.rows) if "ear" in row.views][::2], VIEWS, 32)


def concatenate_batches(dataset, key):
    return np.concatenate([batch[key] for batch in dataset.as_numpy_iterator()])


def test_views_flip_together():
    views = dict(zip(VIEWS, np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8), strict=True))
    directions = set()
    for seed in range(10):
        result = augment_views({view: tf.constant(image) for view, image in views.items()}, [0, seed], FLIP_ONLY)
        step = 1 if (result["face"].numpy() == views["face"]).all() else -1
        assert all((result[view].numpy() == views[view][:, ::step]).all() for view in VIEWS)
        directions.add(step)
    assert directions == {1, -1}


def test_noise_applies_with_its_probability_and_keeps_brightness():
    config, uniform_image = dataclasses.replace(FLIP_ONLY, grain=0.5), {"face": tf.fill([32, 32, 3], np.uint8(100))}
    results = np.array([augment_views(uniform_image, tf.constant([0, seed]), config)["face"] for seed in range(40)])
    assert 10 < (results.std(axis=(1, 2, 3)) > 0).sum() < 30
    np.testing.assert_allclose(results.mean(axis=(1, 2, 3)), 100, atol=1)


def test_erasing_fills_one_rectangle_with_its_probability():
    config, uniform_image = dataclasses.replace(FLIP_ONLY, erase=0.5), {"face": tf.zeros([32, 32, 3], np.uint8)}
    masks = [
        augment_views(uniform_image, tf.constant([0, seed]), config)["face"].numpy().any(axis=2) for seed in range(40)
    ]
    assert 10 < sum(mask.any() for mask in masks) < 30
    for mask in masks:
        assert (mask == np.outer(mask.any(axis=1), mask.any(axis=0))).all()
        assert mask.mean() < 0.4


def test_second_augmentation_is_of_same_row(pipeline):
    batch = next(
        pipeline.build_training_dataset(
            dataclasses.replace(FLIP_ONLY, consistency=1, batch_size=24)
        ).as_numpy_iterator()
    )
    same, mirrored = (
        (batch["ear"] == batch["ear" + SECOND_AUGMENTATION_SUFFIX][:, :, ::step]).all(axis=(1, 2, 3))
        for step in (1, -1)
    )
    assert (same | mirrored).all()
    assert 0 < same.sum() < 24


def test_each_epoch_has_every_row_in_new_order(pipeline):
    first, second = np.split(concatenate_batches(pipeline.build_training_dataset(CONFIG), "row"), 2)
    assert set(first) == set(second) == set(pipeline.rows)
    assert first.tolist() != second.tolist()


def test_seed_and_step_determine_pixels(pipeline):
    all_faces = concatenate_batches(pipeline.build_training_dataset(CONFIG), "face")
    assert (
        concatenate_batches(pipeline.build_training_dataset(CONFIG, first_step=7), "face") == all_faces[7 * 8 :]
    ).all()
    assert (
        concatenate_batches(pipeline.build_training_dataset(dataclasses.replace(CONFIG, seed=1)), "face") != all_faces
    ).any()


def test_workers_split_each_global_batch_with_more_workers_than_shards(pipeline):
    worker_rows = [
        concatenate_batches(pipeline.build_training_dataset(CONFIG, 0, tf.distribute.InputContext(4, worker, 4)), "row")
        for worker in range(4)
    ]
    assert (
        np.stack(worker_rows, axis=1).ravel().tolist()
        == concatenate_batches(pipeline.build_training_dataset(CONFIG), "row").tolist()
    )


def test_evaluation_yields_each_row_once_in_full_batches(pipeline):
    rows = concatenate_batches(pipeline.build_evaluation_dataset(8), "row")
    assert (len(pipeline.rows), len(rows)) == (45, 48)
    assert sorted(rows[rows != PADDING]) == pipeline.rows


def test_truncated_shard_is_named(prepared_data, tmp_path):
    copy = shutil.copytree(prepared_data, tmp_path / "data")
    (copy / "test-00000.tfrecord").write_bytes(b"")
    with pytest.raises(UserError, match=r"test-00000\.tfrecord is corrupt"):
        PreparedDataset.open(copy).get_shard_paths({"test"})


def test_corruptions_apply_with_their_probabilities():
    gray_image = tf.fill([32, 32, 3], 128.0)
    results = np.array([apply_corruptions(gray_image, tf.constant([0, seed]), 1.0) for seed in range(150)])
    dark = results.max(axis=(1, 2, 3)) < 70
    occluded = np.ptp(results[..., 1], axis=(1, 2)) > 1
    assert (dark.mean(), occluded.mean()) == pytest.approx((0.06, 0.2), abs=0.06)
    assert (results == 128).all(axis=(1, 2, 3)).mean() > 0.35


def test_ear_dropout_applies_with_its_probability_and_missing_ears_stay_zero(prepared_data):
    dataset = PreparedDataset.open(prepared_data)
    config = dataclasses.replace(CONFIG, fusion="feature", hide_ears=0.3, epochs=3, grain=1)
    batches = InputPipeline(dataset, range(100), VIEWS, 32).build_training_dataset(config).cache()
    is_present = concatenate_batches(batches, "ear").any(axis=(1, 2, 3))
    has_ear = np.array(["ear" in dataset.rows[row].views for row in concatenate_batches(batches, "row")])
    assert not is_present[~has_ear].any()
    assert is_present[has_ear].mean() == pytest.approx(0.7, abs=0.08)
