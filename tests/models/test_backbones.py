import os
from pathlib import Path

import keras
import numpy as np
import pytest

from tfagegender.core import config
from tfagegender.core.config import FUSIONS, TrainConfig
from tfagegender.core.errors import UserError
from tfagegender.models import AgeGenderClassifier
from tfagegender.models.backbones.registry import BACKBONES
from tfagegender.models.weight_initialization import InitialWeights
from tfagegender.storage.model_metadata import ModelMetadata

GOLDEN_FEATURES = np.load(Path(__file__).with_name("golden_features.npz"))
LABELS = {"age": ["0-19", "20-49", "50+"], "gender": ["female", "male"]}
CONVOLUTIONAL_BACKBONES = [name for name in BACKBONES if not name.startswith("siglip2")]


def create_classifier(backbone, fusion="none", image_size=96, head="auto"):
    return AgeGenderClassifier(
        ModelMetadata(LABELS, TrainConfig(fusion=fusion).views, image_size, fusion, backbone, head)
    )


def compute_pretrained_features(backbone, weights="imagenet", fusion="none"):
    model = create_classifier(backbone, fusion)
    InitialWeights.load(TrainConfig(backbone=backbone, weights=weights, fusion=fusion)).assign_weights(model)
    return model.network(dict.fromkeys(model.metadata.views, GOLDEN_FEATURES["pixels"]))["age_features"].numpy()


@pytest.mark.parametrize("name", [name for name in GOLDEN_FEATURES.files if name != "pixels"])
def test_imagenet_features_match_pytorch(name):
    np.testing.assert_allclose(compute_pretrained_features(*name.split()), GOLDEN_FEATURES[name], atol=1e-3)


def test_torchvision_weights_are_rejected_for_backbone_without_them():
    with pytest.raises(UserError, match="not mobilenet_v3"):
        InitialWeights.load(TrainConfig(weights="torchvision"))


def test_resnet_kernels_are_rescaled_to_unit_gain():
    weights = BACKBONES["resnet18"].load_pretrained_weights()
    assert weights["layer4.1.conv1/kernel"].std() == pytest.approx((9 * 512) ** -0.5, rel=0.1)
    assert all(value.min() >= 0 for name, value in weights.items() if name.endswith("/variance"))


@pytest.mark.parametrize(("fusion", "tower_count"), [("channel", 1), ("intensity", 1), ("feature", 2)])
def test_fusion_of_equal_views_gives_single_view_features(fusion, tower_count):
    features = compute_pretrained_features("resnet18", fusion=fusion)
    np.testing.assert_allclose(features, np.tile(GOLDEN_FEATURES["resnet18"], tower_count), atol=1e-3)


def test_spatial_fusion_puts_face_left_of_ear():
    model = create_classifier("small_cnn", "spatial", 32)
    fuse_views = keras.Model(model.input, model.get_layer("fused.conv1").input)
    image = fuse_views({"face": np.full((1, 32, 32, 3), 255, np.uint8), "ear": np.zeros((1, 32, 32, 3), np.uint8)})
    assert np.sign(image[0, 9, 1:-1, 0]).tolist() == [1] * 16 + [-1] * 16


@pytest.mark.parametrize("fusion", FUSIONS)
@pytest.mark.parametrize("backbone", CONVOLUTIONAL_BACKBONES)
def test_every_backbone_builds_with_every_fusion(backbone, fusion):
    with keras.StatelessScope(initialize_variables=False):  # Initializing VGG's weights takes seconds.
        outputs = create_classifier(backbone, fusion, 64).output
    assert (outputs["age"].shape, outputs["gender"].shape) == ((None, 3), (None, 2))


@pytest.mark.parametrize("backbone", CONVOLUTIONAL_BACKBONES)
def test_saved_model_reloads_with_same_outputs(backbone, tmp_path):
    # The Adience head replaces VGG's dense layers, which would take 500 MB.
    model = create_classifier(backbone, image_size=32, head="adience" if backbone.startswith("vgg") else "auto")
    model.save(tmp_path / "model.keras")
    views = {"face": GOLDEN_FEATURES["pixels"][:, :32, :32]}
    reloaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_equal(reloaded.network(views)["age_logits"].numpy(), model.network(views)["age_logits"].numpy())


def test_flag_lists_every_registered_backbone():
    assert set(config.BACKBONES) == set(BACKBONES)


def test_vgg_feature_fusion_shares_its_second_dense_layer():
    with keras.StatelessScope(initialize_variables=False):
        variables = create_classifier("vgg19", "feature").get_named_variables()
    assert tuple(variables["joined.pre_logits.fc2/kernel"].shape) == (8192, 4096)
    assert sum(name.startswith("ear.features") and name.endswith("kernel") for name in variables) == 16


def test_download_is_pinned_and_sends_no_telemetry(monkeypatch):
    request = {}

    def fail_download(repository, filename, revision):
        request.update(revision=revision, telemetry_disabled=os.environ["HF_HUB_DISABLE_TELEMETRY"])
        raise OSError

    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    with pytest.raises(UserError, match="check the connection"):
        BACKBONES["resnet18"].load_pretrained_weights()
    assert (len(request["revision"]), request["telemetry_disabled"]) == (40, "1")
