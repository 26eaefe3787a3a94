"""The shipped models, on real photos and against their Keras graphs."""

import numpy as np
import pytest

import tfagegender
from tests.helpers import read_csv
from tfagegender import Predictor
from tfagegender.core.config import build_train_config
from tfagegender.core.images import LazyImage
from tfagegender.inference.backends import load_backend
from tfagegender.storage.model_metadata import PRETRAINED_DIRECTORY, ModelMetadata
from tfagegender.storage.weights import read_provenance


@pytest.fixture(scope="module")
def fairface_rows(image_root):
    rows = read_csv(image_root / "fairface" / "fairface_label_val.csv")
    return [row | {"path": image_root / "fairface" / row["file"]} for row in rows]


def test_pretrained_weights_fit_size_limit():
    assert sum(path.stat().st_size for path in PRETRAINED_DIRECTORY.rglob("*")) < 50e6


@pytest.mark.parametrize(
    ("model", "row_count", "min_age_accuracy", "min_gender_accuracy"),
    [("face", 300, 0.48, 0.86), ("face_small", 300, 0.46, 0.85), ("face_large", 24, 0.35, 0.85)],
)
def test_face_model_accuracy_on_fairface(fairface_rows, model, row_count, min_age_accuracy, min_gender_accuracy):
    rows = fairface_rows[:row_count]
    results = Predictor(model, detector="none", ears=False).predict_many(row["path"] for row in rows)
    pairs = [(result["faces"][0], row) for result, row in zip(results, rows, strict=True)]
    assert np.mean([face["age_group"] == row["age"] for face, row in pairs]) > min_age_accuracy
    assert np.mean([face["gender"] == row["gender"].lower() for face, row in pairs]) > min_gender_accuracy


def test_fused_onnx_ensemble_matches_keras_graph(image_root):
    predictor = Predictor("fused")
    paths = [image_root / row["path"] for row in read_csv(image_root / "side_views.csv") if row["source"] == "london"]
    images = map(LazyImage, paths[:60:10])
    crops = [predictor.crop_head(image, predictor.cropper.detect_faces(image)[0], []) for image in images]
    views = {view: np.stack([crop.views[view] for crop in crops]) for view in ("face", "ear")}
    views["ear"][:2] = 0
    actual, expected = load_backend("fused")[1](views), tfagegender.load_model("fused").predict(views, verbose=0)
    for name, probabilities in expected.items():
        # The ONNX files hold int8 weights, and the Keras graph float16 weights.
        np.testing.assert_allclose(actual[name], probabilities, atol=0.06)
    face_only = load_backend("face")[1]({"face": views["face"]})["age"]
    np.testing.assert_allclose(actual["age"][:2], face_only[:2], atol=1e-5)
    assert np.abs(actual["age"][2:] - face_only[2:]).max() > 0.01


@pytest.mark.parametrize("model", ["face_small", "face_large", "fused"])
def test_derived_model_inherits_training_provenance_of_face(model):
    assert read_provenance(model)[0].digests >= read_provenance("face")[0].digests


@pytest.mark.parametrize("model", ["face_small", "face_large"])
def test_training_from_model_defaults_to_its_image_size(model):
    metadata = ModelMetadata.read(str(PRETRAINED_DIRECTORY / model))
    assert build_train_config({"weights": model}).image_size == metadata.image_size
