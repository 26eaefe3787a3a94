"""Backbones from keras-hub, from `keras.applications`, or given as a Keras model.

Such a backbone is stored as its Keras config, so reloading it needs no download and runs none of the user's code.
"""

import contextlib
import functools
import importlib
import io
import json
import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import keras
import numpy as np

from tfagegender.core.config import BACKBONES
from tfagegender.core.errors import UserError, make_unknown_name_error
from tfagegender.models.backbones import dinov2
from tfagegender.models.backbones.download import import_huggingface_hub
from tfagegender.models.backbones.spec import NO_NORMALIZATION, BackboneSpec
from tfagegender.models.layer_factory import STAGE_COUNT, LayerFactory, Tensor
from tfagegender.storage.weights import Weights


class LibraryBackbone(NamedTuple):
    config: dict[str, Any]
    """The value of `ModelMetadata.backbone_config`: the serialized `model` and its input `normalization`."""
    weights: Weights
    """One tower's weights, named without the tower's prefix."""


def import_keras_hub() -> ModuleType:
    """Imports keras-hub, which takes half a second and which most models do not need."""
    import_huggingface_hub()
    return importlib.import_module("keras_hub")


def load_library_backbone(backbone: str | keras.Model, image_size: int, pretrained: bool) -> LibraryBackbone:
    """Loads a keras-hub preset or a `keras.applications` model by name, or serializes a Keras model.

    A Keras model receives float RGB images in [0, 255], so it must include its own normalization.
    """
    image_shape = (image_size, image_size, 3)
    if isinstance(backbone, str):
        load = _select_loader(backbone)
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # Some converters print a line for each layer.
                model, normalization = load(backbone, image_shape, pretrained)
        except Exception as error:  # Each library raises its own errors for downloads and for unsupported shapes.
            raise _make_backbone_error(backbone, image_size, error) from None
    else:
        model, normalization = backbone, NO_NORMALIZATION
    try:
        _pool_features(_call_backbone(model, keras.Input(image_shape)))
        config = {"model": keras.saving.serialize_keras_object(model), "normalization": normalization}
    except (ValueError, TypeError, NotImplementedError) as error:
        raise _make_backbone_error(backbone if isinstance(backbone, str) else model.name, image_size, error) from None
    config["model"].pop("compile_config", None)
    weights = {f"backbone/{index}": value for index, value in enumerate(model.get_weights())}
    return LibraryBackbone(json.loads(json.dumps(config)), weights)


def create_library_spec(backbone_config: Mapping[str, Any]) -> BackboneSpec:
    return BackboneSpec(
        functools.partial(_extract_features, backbone_config["model"]),
        build_embedding=standardize_features,
        normalization=backbone_config["normalization"],
        supports_channel_fusion=False,
    )


def standardize_features(factory: LayerFactory, pooled_features: Tensor) -> Tensor:
    """Lets the same learning rates suit backbones whose features differ in scale."""
    return factory.apply_batch_norm(pooled_features, "feature_norm")


def freeze_leading_layers(model: keras.Model, frozen_stages: int) -> None:
    """Treats each fifth of the layers with weights as one stage, since a transformer has no resolution stages."""
    if frozen_stages >= STAGE_COUNT:
        model.trainable = False
    layers = [layer for layer in model.layers if layer.weights]
    for layer in layers[: len(layers) * frozen_stages // STAGE_COUNT]:
        layer.trainable = False


def _select_loader(name: str) -> Any:
    applications = [entry for entry in dir(keras.applications) if entry[0].isupper()]
    if name in applications:
        return _load_keras_application
    if "://" in name or os.path.isdir(name) or name in import_keras_hub().models.Backbone.presets:
        return _load_keras_hub_preset
    raise make_unknown_name_error("backbone", name, [*BACKBONES, *applications])


def _load_keras_application(name: str, image_shape: tuple[int, ...], pretrained: bool) -> tuple[Any, dict[str, Any]]:
    constructor = getattr(keras.applications, name)
    model = constructor(include_top=False, weights="imagenet" if pretrained else None, input_shape=image_shape)
    # Each family's preprocess_input is affine, so black and the three primary colors determine it.
    preprocess = importlib.import_module(constructor.__module__).preprocess_input
    colors = np.vstack([np.zeros(3), 255 * np.eye(3)]).astype(np.float32)
    offset, *primaries = np.asarray(preprocess(colors[None, None]))[0, 0].astype(float)
    matrix = (primaries - offset) / 255
    return model, {"scale": matrix.sum(axis=0).tolist(), "offset": offset.tolist(), "bgr": bool(matrix[0, 2])}


def _load_keras_hub_preset(name: str, image_shape: tuple[int, ...], pretrained: bool) -> tuple[Any, dict[str, Any]]:
    keras_hub = import_keras_hub()
    model = keras_hub.models.Backbone.from_preset(name, load_weights=pretrained, image_shape=image_shape)
    if isinstance(model, keras_hub.models.DINOV2Backbone) and not model.antialias_in_interpolation:
        model = dinov2.resize_position_embeddings(model)
    converter = keras_hub.layers.ImageConverter.from_preset(name)
    if converter is None:
        return model, _read_transformers_normalization(name)
    scale = 1.0 if converter.scale is None else converter.scale
    offset = 0.0 if converter.offset is None else converter.offset
    return model, {"scale": np.broadcast_to(scale, 3).tolist(), "offset": np.broadcast_to(offset, 3).tolist()}


def _read_transformers_normalization(preset: str) -> dict[str, Any]:
    """keras-hub converts the weights of most `transformers` models, but not their image processor."""
    filename = "preprocessor_config.json"
    if os.path.isdir(preset):
        path = os.path.join(preset, filename)
    else:
        path = import_huggingface_hub().hf_hub_download(preset.removeprefix("hf://"), filename)
    with open(path, "rb") as file:
        processor = json.load(file)
    mean, std = np.array(processor["image_mean"]), np.array(processor["image_std"])
    return {"scale": (1 / (255 * std)).tolist(), "offset": (-mean / std).tolist()}


def _extract_features(
    model_config: Mapping[str, Any], factory: LayerFactory, images: Tensor
) -> tuple[Tensor | None, Tensor]:
    try:
        model = keras.saving.deserialize_keras_object(json.loads(json.dumps(model_config)), safe_mode=True)
    except (ValueError, TypeError) as error:
        raise UserError(
            f"Cannot rebuild the backbone from its config in safe mode ({_get_first_line(error)}): replace Lambda "
            "layers, and register and import custom layers with keras.saving.register_keras_serializable."
        ) from None
    model.name = f"{factory.prefix}.backbone"
    outputs = _call_backbone(model, images)
    freeze_leading_layers(model, factory.frozen_stages)
    dinov2.freeze_position_embeddings(model)
    return (outputs if len(outputs.shape) == 4 else None), _pool_features(outputs)


def _call_backbone(model: keras.Model, images: Tensor) -> Tensor:
    inputs = getattr(model, "input", None)
    outputs = keras.tree.flatten(model(dict.fromkeys(inputs, images) if isinstance(inputs, dict) else images))
    if len(outputs) != 1 or len(outputs[0].shape) not in (2, 3, 4):
        shapes = [output.shape for output in outputs]
        raise ValueError(f"it must return one tensor of feature maps, tokens or features, and it returns {shapes}")
    return outputs[0]


def _pool_features(outputs: Tensor) -> Tensor:
    match len(outputs.shape):
        case 4:
            return keras.layers.GlobalAveragePooling2D()(outputs)
        case 3:
            return keras.layers.GlobalAveragePooling1D()(outputs)
    return outputs


def _make_backbone_error(name: str, image_size: int, error: Exception) -> UserError:
    return UserError(
        f"Cannot use the backbone {name} at image_size={image_size} ({_get_first_line(error)}): "
        "check its name, the image size and the network connection."
    )


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
