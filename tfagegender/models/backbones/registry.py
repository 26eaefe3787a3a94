"""The backbones that have a short name."""

from collections.abc import Callable
from functools import partial

import keras

from tfagegender.models.backbones import imagenet, library, mobilenet, resnet, siglip, simple_cnn, vgg
from tfagegender.models.backbones.spec import NO_NORMALIZATION, BackboneSpec, FeatureExtractor, LayerBuilder
from tfagegender.models.layer_factory import LayerFactory, Tensor
from tfagegender.storage.model_metadata import ModelMetadata


def _pool_globally(feature_maps: Tensor) -> Tensor:
    return keras.layers.GlobalAveragePooling2D()(feature_maps)


def _add_pooling(build_maps: LayerBuilder, pool: Callable[[Tensor], Tensor] = _pool_globally) -> FeatureExtractor:
    def extract_features(factory: LayerFactory, images: Tensor) -> tuple[Tensor, Tensor]:
        feature_maps = build_maps(factory, images)
        return feature_maps, pool(feature_maps)

    return extract_features


def _create_resnet_spec(name: str, depths: tuple[int, ...], bottleneck: bool = False) -> BackboneSpec:
    return BackboneSpec(
        _add_pooling(partial(resnet.build_resnet, depths=depths, bottleneck=bottleneck)),
        load_pretrained_weights=partial(imagenet.load_resnet_weights, f"timm/{name}.a1_in1k"),
    )


def _create_vgg_spec(name: str, depths: tuple[int, ...]) -> BackboneSpec:
    return BackboneSpec(
        _add_pooling(partial(vgg.build_vgg, depths=depths), vgg.pool_and_flatten),
        build_embedding=vgg.build_embedding,
        build_shared_layers=vgg.build_shared_layers,
        load_pretrained_weights=partial(imagenet.load_timm_weights, f"timm/{name}.tv_in1k"),
    )


BACKBONES = {
    "mobilenet_v3": BackboneSpec(
        _add_pooling(mobilenet.build_mobilenet),
        build_embedding=mobilenet.build_embedding,
        load_pretrained_weights=partial(imagenet.load_timm_weights, "timm/mobilenetv3_large_100.ra_in1k"),
        benefits_from_cpu_bfloat16=False,
    ),
    "resnet18": _create_resnet_spec("resnet18", (2, 2, 2, 2)),
    "resnet34": _create_resnet_spec("resnet34", (3, 4, 6, 3)),
    "resnet50": _create_resnet_spec("resnet50", (3, 4, 6, 3), bottleneck=True),
    "vgg16": _create_vgg_spec("vgg16", (2, 2, 3, 3, 3)),
    "vgg19": _create_vgg_spec("vgg19", (2, 2, 4, 4, 4)),
    "base_cnn": BackboneSpec(
        _add_pooling(simple_cnn.build_base_cnn, vgg.pool_and_flatten), task_hidden_units=(512, 512)
    ),
    "small_cnn": BackboneSpec(_add_pooling(simple_cnn.build_small_cnn), benefits_from_cpu_bfloat16=False),
    "siglip2": BackboneSpec(
        siglip.extract_siglip_features,
        build_embedding=siglip.build_siglip_embedding,
        normalization=siglip.NORMALIZATION,
        load_pretrained_weights=siglip.load_siglip_weights,
        supports_channel_fusion=False,
        benefits_from_cpu_bfloat16=False,
    ),
    "siglip2_mobilenet_v3": BackboneSpec(
        siglip.extract_siglip_and_mobilenet_features,
        build_embedding=siglip.build_siglip_and_mobilenet_embedding,
        normalization=NO_NORMALIZATION,
        load_pretrained_weights=siglip.load_siglip_weights,
        supports_channel_fusion=False,
        benefits_from_cpu_bfloat16=False,
    ),
}


def get_backbone_spec(metadata: ModelMetadata) -> BackboneSpec:
    if metadata.backbone_config:
        return library.create_library_spec(metadata.backbone_config)
    return BACKBONES[metadata.backbone]
