import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.interpolate import BSpline

from tfagegender import layers
from tfagegender.layers.age import get_spline_basis

LAYERS_AND_INPUT_SHAPES = [
    (layers.AgeSpline(), (18,)),
    (layers.AreaResizing(4), (7, 7, 3)),
    (layers.CenterTokenPooling(16, border=1), (16, 5)),
    (layers.ClassAggregation(["0-9", "10-19", "20+"], ["0-19", "20+"], logits=True), (3,)),
    (layers.CpuConv2D(2, 3, activation="relu"), (5, 5, 3)),
    (layers.CpuDepthwiseConv2D(5), (5, 5, 3)),
    (layers.FusedBatchNormalization(), (5,)),
    (layers.PerReplicaDropout(0.5), (5,)),
    (layers.PixelNormalization((1, 2, 3), (4, 5, 6), bgr=True), (2, 2, 3)),
    (layers.PresenceMask(), (2, 2, 3)),
    (layers.TemperatureScaling(), (5,)),
]


@pytest.mark.parametrize(("layer", "shape"), LAYERS_AND_INPUT_SHAPES, ids=lambda value: type(value).__name__)
def test_layer_reloads_in_another_model(layer, shape, tmp_path):
    model, inputs = keras.Sequential([keras.Input(shape), layer]), tf.random.stateless_normal([2, *shape], [0, 0])
    model.save(tmp_path / "model.keras")
    np.testing.assert_equal(keras.saving.load_model(tmp_path / "model.keras")(inputs).numpy(), model(inputs).numpy())


@pytest.mark.parametrize(
    ("layer", "size"),
    [
        (layers.CpuDepthwiseConv2D(5, 1, "same", use_bias=False), 12),
        (layers.CpuDepthwiseConv2D(5, 2, "valid", bias_initializer="ones", activation="relu"), 12),
        (layers.CpuDepthwiseConv2D(5, 2, "same"), 12),
        (layers.CpuConv2D(6, 1, padding="same", bias_initializer="ones", activation="relu"), 5),
        (layers.CpuConv2D(6, 3, padding="same", use_bias=False), 2),
        (layers.CpuConv2D(6, 3, padding="same"), 7),
        (layers.CpuConv2D(6, 3, 2, padding="valid"), 10),
        (layers.CpuConv2D(6, 3, 2, padding="same"), 10),
        (layers.CpuConv2D(6, 1, 2, padding="valid"), 7),
    ],
)
def test_training_convolution_has_the_gradients_of_the_stock_one(layer, size):
    images = tf.random.stateless_normal([2, size, size + 1, 8], [0, 0])
    gradients = []
    for training in (True, False):
        with tf.GradientTape() as tape:
            tape.watch(images)
            loss = tf.reduce_sum(layer(images, training=training) ** 2)
        gradients.append(tape.gradient(loss, [images, layer.kernel]))
    for actual, expected in zip(*gradients, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_batch_normalization_follows_pytorch():
    layer, values = layers.FusedBatchNormalization(), tf.constant([[1.0], [3.0]])
    assert layer(values, training=True).numpy().ravel() == pytest.approx([-1, 1], abs=1e-4)
    assert (layer.mean.numpy()[0], layer.variance.numpy()[0]) == pytest.approx((0.2, 1.1))


def test_area_resizing_matches_tensorflow():
    images = tf.random.stateless_uniform([2, 14, 14, 3], [0, 0])
    np.testing.assert_allclose(layers.AreaResizing(8)(images), tf.image.resize(images, [8, 8], "area"), atol=1e-5)


def test_spline_basis_matches_scipy():
    warped_ages = np.sqrt(np.arange(101) + 1)
    knots = 1 + (warped_ages[-1] - 1) / 15 * np.arange(-3, 19)
    expected = BSpline.design_matrix(warped_ages, knots, 3, extrapolate=True).toarray().T
    np.testing.assert_allclose(get_spline_basis(), expected, atol=1e-6)
