import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfagegender.core.config import LossConfig
from tfagegender.losses import AgeIntervalLoss, CenterLoss, ConsistencyLoss, DistillationLoss, OrderLoss
from tfagegender.losses.multitask import MultiTaskLoss
from tfagegender.storage.model_metadata import ModelMetadata

LABELS = {"age": ["0-19", "20-49", "50+"], "gender": ["female", "male"]}


def compute_terms(labels, config, outputs, targets, variables=()):
    metadata = ModelMetadata(labels, ("face",), 32, "none", "small_cnn")
    loss = MultiTaskLoss(metadata, config, {name: output.shape for name, output in outputs.items()})
    batch_size = len(targets["gender"])
    weights = dict.fromkeys(labels, tf.fill([batch_size], 1 / batch_size))
    return loss.compute_terms(outputs, targets, weights, None, variables, training=True)


def test_center_loss_and_update_match_worked_values():
    layer = CenterLoss(num_classes=3, loss_weight=0.1, update_rate=0.5, normalize=False)
    layer.build((None, 2))
    layer.centers.assign([[1, 1], [0, 2], [9, 9]])
    features, labels = tf.constant([[2.0, 3], [4, 1], [0, 0], [7, 7]]), tf.constant([0, 0, 1, -1])
    assert layer(features, labels, training=True).numpy().tolist() == [2.5, 4.5, 2, 0]
    assert float(layer.losses[0]) == pytest.approx(0.1 * 9 / 4)
    # Class 0 moves by 0.5 * (4, 2) / (1 + 2), class 1 by 0.5 * (0, -2) / (1 + 1), and class 2 stays.
    np.testing.assert_allclose(layer.centers.numpy(), [[5 / 3, 4 / 3], [0, 1.5], [9, 9]], rtol=1e-6)
    assert not layer.trainable_variables


def test_center_loss_trains_and_reloads_in_unrelated_model(tmp_path):
    inputs, labels = keras.Input((4,)), keras.Input((), dtype="int32")
    model = keras.Model([inputs, labels], CenterLoss(2, name="center_loss")(keras.layers.Dense(3)(inputs), labels))
    model.compile(keras.optimizers.Adam(0.05))
    rng = np.random.default_rng(0)
    losses = model.fit([rng.random((64, 4)), rng.integers(0, 2, 64)], epochs=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    model.save(tmp_path / "model.keras")
    centers = keras.saving.load_model(tmp_path / "model.keras").get_layer("center_loss").centers.numpy()
    assert centers.any()
    np.testing.assert_equal(centers, model.get_layer("center_loss").centers.numpy())


def test_order_loss_is_expected_distance():
    probabilities = tf.constant([[0.1, 0.2, 0.3, 0.4]] * 3)
    assert OrderLoss(reduction=None)(tf.constant([0, 2, -1]), probabilities).numpy() == pytest.approx([2.0, 0.8, 0])


def test_age_interval_loss_is_negative_log_of_interval_probability():
    uniform = tf.fill([4, 101], 1 / 101)
    losses = AgeIntervalLoss(reduction=None)(np.array([[20, 29], [70, 130], [34, 34], [-1, -1]]), uniform)
    assert losses.numpy() == pytest.approx([math.log(101 / 10), math.log(101 / 31), math.log(101), 0], rel=1e-5)


def test_age_interval_loss_prefers_distribution_centered_on_exact_age():
    logits = -0.5 * np.square((np.arange(101) - np.array([[30], [34], [38]])) / 3)
    losses = AgeIntervalLoss(from_logits=True, reduction=None)(np.full((3, 2), 34), logits).numpy()
    assert losses[0] == pytest.approx(losses[2], rel=1e-4)
    assert losses[0] - losses[1] == pytest.approx(0.5 * (4 / 3) ** 2, rel=1e-3)


def test_distillation_loss_is_kl_divergence_and_ignores_zero_rows():
    losses = DistillationLoss(reduction=None)(np.array([[0.8, 0.2], [0, 0]]), np.full((2, 2), 0.5))
    assert losses.numpy() == pytest.approx([0.8 * math.log(1.6) + 0.2 * math.log(0.4), 0], abs=1e-6)


@pytest.mark.parametrize("loss_class", [AgeIntervalLoss, ConsistencyLoss, DistillationLoss, OrderLoss])
def test_loss_is_serializable(loss_class):
    restored = keras.losses.deserialize(keras.losses.serialize(loss_class(from_logits=True)))
    assert (type(restored), restored.from_logits) == (loss_class, True)


def test_total_weights_its_terms_and_missing_label_masks_one_task():
    config = LossConfig(beta=0.75, center_loss=0.1, order_loss=0.32, label_smoothing=0.3, l2=0.001)
    outputs = {
        "age_logits": tf.math.log([[0.5, 0.25, 0.25], [0.9, 0.05, 0.05]]),
        "gender_logits": tf.math.log([[0.8, 0.2], [0.5, 0.5]]),
        "age_features": tf.ones([2, 64]),
        "gender_features": tf.ones([2, 64]) / 2,
    }
    variables = [keras.Variable([3.0, 4.0], name="kernel"), keras.Variable([9.0], name="bias")]
    targets = {"age": tf.constant([0, -1]), "gender": tf.constant([1, 0])}
    terms = compute_terms(LABELS, config, outputs, targets, variables)
    age = (0.8 * math.log(2) + 0.2 * math.log(4) + 0.32 * 0.75 + 0.1 * 0.5) / 2
    gender = (-0.15 * math.log(0.8) - 0.85 * math.log(0.2) + math.log(2) + 0.1 * 1) / 2
    assert float(terms["total"]) == pytest.approx(0.75 * age + 0.25 * gender + 0.001 * 12.5, rel=1e-5)


def test_consistency_compares_the_two_halves_of_the_batch():
    outputs = {"gender_logits": tf.math.log([[0.8, 0.2], [0.5, 0.5], [0.5, 0.5], [0.5, 0.5]])}
    targets = {"gender": tf.constant([0, 1, 0, 1])}
    terms = compute_terms({"gender": LABELS["gender"]}, LossConfig(consistency=3), outputs, targets)
    forward, reverse = 0.8 * math.log(1.6) + 0.2 * math.log(0.4), 0.5 * math.log(0.625) + 0.5 * math.log(2.5)
    assert float(terms["total"]) == pytest.approx((3 * math.log(2) - math.log(0.8)) / 4 + 3 * (forward + reverse) / 4)
