import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import PORTRAIT
from tfagegender.core.age_distribution import AgeDecoder
from tfagegender.core.resampling import resize
from tfagegender.exporters.serving import decode_outputs, decode_views
from tfagegender.storage.model_metadata import ModelMetadata

GROUPS = ["0-2", "4-6", "8-13", "15-20", "25-32", "60+"]


def make_metadata(**fields):
    return ModelMetadata({"age": GROUPS}, ("face",), 64, "none", "small_cnn", **fields)


def encode(image, format="PNG"):
    buffer = io.BytesIO()
    image.save(buffer, format)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def signatures(trained_run):
    model = tf.saved_model.load(trained_run / "saved_model")
    yield model.signatures  # A generator keeps `model`, which owns the variables, alive.


@pytest.mark.parametrize("age_head", ["years", "groups"])
@given(seed=st.integers(0, 2**32 - 1), concentration=st.sampled_from([0.01, 0.3, 10]))
def test_decode_outputs_matches_age_decoder(age_head, seed, concentration):
    decoder, bin_count = AgeDecoder(GROUPS, age_head), 101 if age_head == "years" else len(GROUPS)
    rows = np.random.default_rng(seed).dirichlet([concentration] * bin_count, 8).astype(np.float32)
    probabilities = {"age": tf.constant(decoder.regroup(rows)), decoder.output_name: tf.constant(rows)}
    outputs = decode_outputs(probabilities, make_metadata(age_head=age_head))
    estimates = np.array([decoder.estimate_age(row) for row in rows])
    assert outputs["age_years"].numpy() == pytest.approx(estimates[:, 0], abs=1e-4)
    assert outputs["age_range"].numpy().tolist() == estimates[:, 1:].tolist()
    assert outputs["age_label"].numpy().tolist() == [GROUPS[decoder.select_group(row)].encode() for row in rows]


def test_decode_views_matches_pillow_and_opencv_for_any_size_and_mode():
    portrait = Image.open(PORTRAIT)
    images = [
        portrait,
        portrait.resize((64, 64)),
        portrait.resize((30, 41)),
        *map(portrait.convert, ["L", "RGBA", "P"]),
    ]
    encoded_images = [PORTRAIT.read_bytes(), *map(encode, images[1:])]
    actual = decode_views({"face": tf.constant(encoded_images)}, make_metadata())["face"].numpy()
    expected = np.stack([resize(np.asarray(image.convert("RGB")), 64, 64) for image in images])
    assert np.abs(actual.astype(int) - expected).max() <= 2
    assert (actual[1] == expected[1]).all()


def test_serving_encoded_matches_serving_default_with_and_without_ear(signatures):
    crop = Image.open(PORTRAIT).resize((32, 32))
    pixels = np.asarray(crop)
    expected = signatures["serving_default"](face=np.stack([pixels, pixels]), ear=np.stack([pixels, 0 * pixels]))
    actual = signatures["serving_encoded"](face=tf.constant([encode(crop)] * 2), ear=tf.constant([encode(crop), b""]))
    for name, probabilities in expected.items():
        np.testing.assert_allclose(actual[name], probabilities, atol=1e-6)
    assert actual["gender_classes"].numpy().tolist() == [[b"female", b"male"]] * 2
    assert actual["gender_label"][0] == ["female", "male"][np.argmax(expected["gender"][0])]


@pytest.mark.parametrize(("face", "message"), [(b"", "face input is required"), (b"text", "Unknown image file format")])
def test_serving_encoded_rejects_missing_or_undecodable_face(signatures, face, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        signatures["serving_encoded"](face=tf.constant([face]), ear=tf.constant([b""]))


def test_serving_default_rejects_wrong_image_size(signatures):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"not compatible with expected shape \[\?,32,32,3\]"):
        signatures["serving_default"](face=tf.ones([1, 90, 70, 3], tf.uint8), ear=tf.ones([1, 32, 32, 3], tf.uint8))
