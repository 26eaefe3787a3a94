from pathlib import Path

import keras
import numpy as np
import pytest

import tfagegender
from tests.helpers import read_json
from tfagegender import Predictor, UserError
from tfagegender.models.backbones.library import load_library_backbone
from tfagegender.storage.weights import StoredModel

GOLDEN_FEATURES = np.load(Path(__file__).with_name("golden_transformer_features.npz"))
DINOV2 = "hf://facebook/dinov2-small"
QUICK_TRAINING = {"epochs": 1, "batch_size": 16, "report": False}


def extract_features(model, pixels):
    return model.graph.create_feature_extractor("face")(pixels).numpy()


def create_custom_backbone(*extra_layers):
    return keras.Sequential(
        [keras.Input((40, 40, 3)), keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(8, 3, 2), *extra_layers]
    )


def test_dinov2_features_match_pytorch_after_saving_and_loading(prepared_data, tmp_path):
    tfagegender.create_model(prepared_data, backbone=DINOV2).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(extract_features(model, GOLDEN_FEATURES["pixels"]), GOLDEN_FEATURES["dinov2"], atol=1e-3)


def test_siglip2_features_match_pytorch_after_saving_and_loading(prepared_data, tmp_path):
    tfagegender.create_model(prepared_data, backbone="siglip2").save(tmp_path / "model.keras")
    pixels = GOLDEN_FEATURES["pixels"].repeat(2, axis=1).repeat(2, axis=2)
    features = extract_features(keras.saving.load_model(tmp_path / "model.keras"), pixels)
    np.testing.assert_allclose(features[:, :768], GOLDEN_FEATURES["siglip2"], atol=1e-3)


def test_fine_tuning_face_large_starts_from_its_whole_head(prepared_data, tmp_path):
    tfagegender.create_model(prepared_data, weights="face_large").save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    trainable_layers = {layer.name for layer in model.layers if layer.trainable_weights}
    assert trainable_layers == {"face.hidden", "face_head.age.classifier", "face_head.gender.classifier"}

    weights = StoredModel.open("face_large").weights
    features = np.random.default_rng(0).normal(size=(2, 3072 + 1280)).astype(np.float32)
    gamma, beta, mean, variance = (weights[f"face.feature_norm/{key}"] for key in ("gamma", "beta", "mean", "variance"))
    standardized = (features[:, :3072] - mean) / np.sqrt(variance + 1e-5) * gamma + beta
    hidden = np.maximum(standardized @ weights["face.hidden/kernel"] + weights["face.hidden/bias"], 0)
    kernel, bias = (weights[f"face_head.gender.classifier/{key}"] for key in ("kernel", "bias"))
    expected = np.hstack([hidden, features[:, 3072:]]) @ kernel + bias
    actual = model.graph.head_network({"face_pooled": features})["gender_logits"]
    np.testing.assert_allclose(actual, expected, atol=1e-2)


def test_dinov2_trains_with_feature_fusion_and_exports(prepared_data, tmp_path):
    settings = QUICK_TRAINING | {"backbone": DINOV2, "fusion": "feature", "image_size": 42, "max_train_rows": 16}
    tfagegender.train(prepared_data, tmp_path / "run", **settings)
    assert tfagegender.export(tmp_path / "run", tmp_path / "onnx", format="onnx")["probability_moved"] < 1e-4
    saved_model, onnx = (Predictor(tmp_path / name, detector="none") for name in ("run", "onnx"))
    (expected,), (actual,) = (predictor(GOLDEN_FEATURES["pixels"][0])["faces"] for predictor in (saved_model, onnx))
    assert actual["age_probabilities"] == pytest.approx(expected["age_probabilities"], abs=1e-3)


@pytest.mark.parametrize(("name", "module"), [("VGG16", "vgg16"), ("MobileNet", "mobilenet")])
def test_keras_application_gets_its_own_normalization(name, module):
    normalization = load_library_backbone(name, 32, pretrained=False).config["normalization"]
    pixels = GOLDEN_FEATURES["pixels"]
    expected = getattr(keras.applications, module).preprocess_input(pixels.astype(np.float32))
    np.testing.assert_allclose(tfagegender.layers.PixelNormalization(**normalization)(pixels), expected, atol=1e-4)


def test_keras_model_is_stored_as_config_and_reused_by_child_run(prepared_data, tmp_path):
    backbone = create_custom_backbone(keras.layers.ReLU())
    initial_kernel = backbone.get_weights()[0]
    tfagegender.train(prepared_data, tmp_path / "run", backbone=backbone, **QUICK_TRAINING | {"report": True})
    trained_kernel = tfagegender.load_model(tmp_path / "run").get_layer("face.backbone").get_weights()[0]
    assert 0 < np.abs(trained_kernel - initial_kernel).max() < 0.01
    tfagegender.train(prepared_data, tmp_path / "child", weights=tmp_path / "run", fusion="spatial", **QUICK_TRAINING)
    assert read_json(tmp_path / "child" / "model.json")["image_size"] == 40


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": DINOV2, "fusion": "channel"}, "needs six input channels"),
        ({"backbone": "siglip2", "image_size": 112}, "needs --image_size=224"),
        ({"backbone": "resnet19"}, "Unknown backbone 'resnet19'"),
        ({"backbone": create_custom_backbone(), "image_size": 64}, "at image_size=64"),
        ({"backbone": create_custom_backbone(keras.layers.Lambda(lambda x: x))}, "in safe mode"),
    ],
)
def test_unsupported_backbone_settings_are_rejected(prepared_data, settings, message):
    with pytest.raises(UserError, match=message):
        tfagegender.create_model(prepared_data, **settings)
