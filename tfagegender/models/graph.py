"""The functional graph from uint8 views to probabilities, for each fusion of Yaman et al. (2019, section 3.3)."""

import functools
from collections.abc import Mapping

import keras

from tfagegender.core.age_distribution import AGE_DISTRIBUTION
from tfagegender.input_pipeline.feature_loader import EAR_PRESENCE, POOLED_SUFFIX
from tfagegender.layers import MaxConfidenceFusion, PixelNormalization, PresenceMask
from tfagegender.models.backbones.registry import get_backbone_spec
from tfagegender.models.heads import build_heads
from tfagegender.models.layer_factory import STAGE_COUNT, LayerFactory, Tensor
from tfagegender.storage.model_metadata import ModelMetadata


class Subnetwork(keras.layers.Layer):
    """The layers between intermediate tensors. `keras.Model` cannot slice a graph whose outputs share a tensor."""

    def __init__(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> None:
        super().__init__(autocast=False)
        self.input_names = tuple(inputs)
        self._function = keras.Function(inputs, outputs)
        self.layers = [layer for layer in self._function.operations if isinstance(layer, keras.layers.Layer)]
        self.built = True

    def call(self, inputs: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        # Keras passes `training` on to the layers through its call context.
        return dict(self._function(inputs))


class ClassifierGraph:
    """The symbolic tensors of a classifier.

    A view is an input image: `face` or `ear`. A tower is one copy of the backbone: `face`, `ear`, or `fused` where
    the views are merged into one image.

    Attributes:
        inputs: A uint8 input of shape (batch, image_size, image_size, 3) for each view.
        outputs: The outputs that `AgeGenderClassifier.network` lists.
        pooled_features: Each tower's pooled backbone output.
    """

    def __init__(self, metadata: ModelMetadata, dropout: float, frozen_stages: Mapping[str, int]) -> None:
        self._metadata = metadata
        self._backbone = get_backbone_spec(metadata)
        self._dropout = dropout
        self._frozen_stages = frozen_stages
        shape = (metadata.image_size, metadata.image_size, 3)
        self.inputs = {view: keras.Input(shape, dtype="uint8", name=view) for view in metadata.views}
        self.outputs: dict[str, Tensor] = {}
        self.pooled_features: dict[str, Tensor] = {}
        self._ear_presence = PresenceMask(dtype="float32")(self.inputs["ear"]) if metadata.ear_optional else None

        normalization = self._backbone.normalization
        images = {view: PixelNormalization(**normalization)(pixels) for view, pixels in self.inputs.items()}
        if metadata.fusion == "score":
            predictions = self._build_score_fusion(images)
        else:
            predictions = self._build_classifier(_fuse_images(images, metadata.fusion))
        self.outputs |= predictions

    @functools.cached_property
    def network(self) -> keras.Model:
        return keras.Model(self.inputs, self.outputs)

    @functools.cached_property
    def head_network(self) -> Subnetwork:
        """The layers after the backbone, which take the batches of a `FeaturePipeline`."""
        inputs = {tower + POOLED_SUFFIX: features for tower, features in self.pooled_features.items()}
        if self._ear_presence is not None:
            inputs[EAR_PRESENCE] = self._ear_presence
        return Subnetwork(inputs, {name: value for name, value in self.outputs.items() if not name.endswith("_maps")})

    def create_feature_extractor(self, view: str) -> keras.Model:
        """Returns a model from the images of `view` to its tower's pooled features."""
        return keras.Model(self.inputs[view], self.pooled_features[view])

    def _build_tower(self, tower: str, images: Tensor) -> Tensor:
        factory = LayerFactory(tower, self._frozen_stages.get(tower, 0), self._dropout)
        feature_maps, features = self._backbone.extract_features(factory, images)
        self.pooled_features[tower] = features
        if feature_maps is not None:
            self.outputs[f"{tower}_maps"] = feature_maps
        factory.stage = STAGE_COUNT
        if self._backbone.build_embedding and self._metadata.head == "auto":
            return self._backbone.build_embedding(factory, features)
        return features

    def _build_classifier(self, tower_images: Mapping[str, Tensor]) -> dict[str, Tensor]:
        embeddings = [self._build_tower(tower, images) for tower, images in tower_images.items()]
        if len(embeddings) == 1:
            # The head is named after its tower, so that score fusion can hold two whole classifiers.
            return build_heads(embeddings[0], next(iter(tower_images)), self._metadata, self._backbone, self._dropout)
        face_embedding, ear_embedding = embeddings
        if self._ear_presence is not None:
            # Zeroing a missing ear's embedding makes the prediction depend on the face alone.
            ear_embedding = keras.layers.Multiply()([ear_embedding, self._ear_presence])
        embedding = keras.layers.Concatenate()([face_embedding, ear_embedding])
        return build_heads(embedding, "joined", self._metadata, self._backbone, self._dropout, self._ear_presence)

    def _build_score_fusion(self, view_images: Mapping[str, Tensor]) -> dict[str, Tensor]:
        members = {view: self._build_classifier({view: images}) for view, images in view_images.items()}
        outputs = {f"{view}_{name}": value for view, member in members.items() for name, value in member.items()}
        for name in self._metadata.output_names:
            task = "age" if name == AGE_DISTRIBUTION else name
            fusion = MaxConfidenceFusion(self._metadata.score_rule, dtype="float32", name=f"score_fusion.{name}")
            probabilities = [member[task] for member in members.values()]
            outputs[name] = fusion(probabilities, [member[name] for member in members.values()], self._ear_presence)
        for name in (f"{task}_features" for task in self._metadata.labels):
            outputs[name] = keras.layers.Concatenate()([member[name] for member in members.values()])
        return outputs


def _fuse_images(view_images: dict[str, Tensor], fusion: str) -> dict[str, Tensor]:
    """Returns the input of each tower."""
    images = list(view_images.values())
    match fusion:
        case "spatial":
            half_width_images = [keras.layers.AveragePooling2D((1, 2))(image) for image in images]
            return {"fused": keras.layers.Concatenate(axis=2)(half_width_images)}
        case "intensity":
            return {"fused": keras.layers.Average()(images)}
        case "channel":
            return {"fused": keras.layers.Concatenate()(images)}
    return view_images
