"""The initial weights of each tower and head."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from tfagegender.core.config import BACKBONES, CUSTOM_BACKBONE, PRETRAINED_MODELS, TrainConfig
from tfagegender.core.errors import UserError
from tfagegender.models.backbones import registry
from tfagegender.models.backbones.imagenet import load_torchvision_weights
from tfagegender.models.backbones.library import load_library_backbone
from tfagegender.models.classifier import AgeGenderClassifier
from tfagegender.models.classifier_transfer import can_transfer, compute_fine_age_bins, sum_classifiers
from tfagegender.storage.model_metadata import ModelMetadata
from tfagegender.storage.weights import StoredModel, Weights


@dataclass
class InitialWeights:
    """The weights that a new model starts from.

    Attributes:
        weights_by_tower: The weights of each pretrained tower, named without the tower's prefix. A tower is the
            backbone that reads one view.
        source_models: The age and gender model that each tower starts from, for the towers that have one.
        descriptions: The source of each tower's weights, for the log.
        transfers_classifier: Whether a source model's classifier is converted where the new head has other classes
            or inputs. A head that matches exactly is always copied.
        backbone_config: The value of `ModelMetadata.backbone_config`.
    """

    weights_by_tower: dict[str, Weights] = field(default_factory=dict)
    source_models: dict[str, StoredModel] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    transfers_classifier: bool = True
    backbone_config: dict[str, Any] | None = None

    @classmethod
    def load(cls, config: TrainConfig, custom_backbone: keras.Model | None = None) -> InitialWeights:
        """Loads, and if necessary downloads, the weights that `config` names."""
        initial_weights, source_paths = cls(transfers_classifier=config.inherit_answers), config.get_parent_models()
        for tower in config.towers:
            if tower in source_paths:
                initial_weights._load_source_model(tower, source_paths[tower], config.backbone)
            else:
                initial_weights._load_backbone(tower, config, custom_backbone)
        return initial_weights

    def _load_backbone(self, tower: str, config: TrainConfig, custom_backbone: keras.Model | None) -> None:
        source, weights = config.get_tower_weights(tower), None
        if source == "torchvision":
            weights = load_torchvision_weights(config.backbone)
        elif config.backbone not in BACKBONES:
            if config.backbone == CUSTOM_BACKBONE and custom_backbone is None:
                raise UserError("This run's backbone is a Keras model: pass it as backbone to tfagegender.train.")
            backbone = config.backbone if custom_backbone is None else custom_backbone
            self.backbone_config, weights = load_library_backbone(backbone, config.image_size, source != "none")
        elif source != "none":
            load_pretrained_weights = registry.BACKBONES[config.backbone].load_pretrained_weights
            if load_pretrained_weights is None:
                raise UserError(f"{config.backbone} has no ImageNet weights: add --weights=none.")
            weights = load_pretrained_weights()
        if source == "none" or weights is None:
            self.descriptions[tower] = "random weights"
        else:
            self.weights_by_tower[tower] = weights
            self.descriptions[tower] = f"the pretrained {config.backbone}"

    def _load_source_model(self, tower: str, source: str, backbone: str) -> None:
        source_model = StoredModel.open(source)
        if source_model.metadata.backbone != backbone:
            raise UserError(
                f"The weights '{source}' are for {source_model.metadata.backbone}, not {backbone}: "
                f"use --backbone={source_model.metadata.backbone}, or other weights."
            )
        weights = registry.get_backbone_spec(source_model.metadata).add_omitted_weights(source_model)
        source_towers = {name.partition(".")[0] for name in weights}
        source_tower = next(name for name in (tower, "face", "fused", "ear") if name in source_towers)
        prefix = f"{source_tower}."
        self.weights_by_tower[tower] = {
            name[len(prefix) :]: value for name, value in weights.items() if name.startswith(prefix)
        }
        self.source_models[tower] = source_model
        self.backbone_config = source_model.metadata.backbone_config
        if source in PRETRAINED_MODELS:
            self.descriptions[tower] = f"the shipped {source} model"
        elif source_tower == tower:
            self.descriptions[tower] = source
        else:
            self.descriptions[tower] = f"the {source_tower} tower of {source}, which has no {tower} tower"

    def add_fine_age_bins(self, metadata: ModelMetadata) -> ModelMetadata:
        """Returns `metadata` with the bins that a `groups` head needs to start with its source models' predictions."""
        if "age" not in metadata.labels or metadata.age_head == "years":
            return metadata
        if metadata.fusion == "score":
            face, ear = (self.add_fine_age_bins(_get_member_metadata(metadata, view)) for view in metadata.views)
            return dataclasses.replace(metadata, fine_age_bins=face.fine_age_bins, ear_fine_age_bins=ear.fine_age_bins)
        if source_model := self._find_model_with_matching_head(metadata, "age"):
            return dataclasses.replace(metadata, fine_age_bins=source_model.metadata.fine_age_bins)
        source_models = self._find_transferable_models(metadata, "age").values()
        return dataclasses.replace(metadata, fine_age_bins=compute_fine_age_bins(source_models, metadata.labels["age"]))

    def initializes_all_heads(self, metadata: ModelMetadata) -> bool:
        """Whether the model makes useful predictions before training."""
        return self.transfers_classifier and all(
            self._find_model_with_matching_head(metadata, task) or self._find_transferable_models(metadata, task)
            for task in metadata.labels
        )

    def assign_weights(self, model: AgeGenderClassifier) -> None:
        variables, metadata = model.get_named_variables(), model.metadata
        weights = {
            name: _adapt_input_channels(value, tuple(variables[name].shape))
            for tower, tower_weights in self.weights_by_tower.items()
            for short_name, value in tower_weights.items()
            if (name := f"{tower}.{short_name}") in variables
        }
        is_score_fusion = metadata.fusion == "score"
        for member in (
            [_get_member_metadata(metadata, view) for view in metadata.views] if is_score_fusion else [metadata]
        ):
            weights |= {name: value for name, value in self._get_head_weights(member).items() if name in variables}
        model.set_named_weights(weights)

    def _get_head_weights(self, metadata: ModelMetadata) -> Weights:
        weights: Weights = {}
        for task in metadata.labels:
            if source_model := self._find_model_with_matching_head(metadata, task):
                head_name_parts = (f"_head.{task}.", "_head.shared", "joined.")
                weights |= {
                    name: value
                    for name, value in source_model.weights.items()
                    if any(m in name for m in head_name_parts)
                }
            elif source_models := self._find_transferable_models(metadata, task):
                weights |= sum_classifiers(metadata, task, _list_towers(metadata), source_models)
        # The temperature is fitted again after training.
        return {name: value for name, value in weights.items() if not name.endswith("/temperature")}

    def _find_model_with_matching_head(self, metadata: ModelMetadata, task: str) -> StoredModel | None:
        """Returns a source model whose head for `task` has the same inputs and outputs, so that it can be copied."""
        shared_fields = ("fusion", "views", "head", *(["age_head"] if task == "age" else []))
        for source_model in reversed(self.source_models.values()):
            if task in source_model.metadata.labels and all(
                getattr(source_model.metadata, name) == getattr(metadata, name) for name in shared_fields
            ):
                # A years head does not depend on the age groups.
                is_years_head = task == "age" and metadata.age_head == "years"
                if is_years_head or source_model.metadata.labels[task] == metadata.labels[task]:
                    return source_model
        return None

    def _find_transferable_models(self, metadata: ModelMetadata, task: str) -> dict[str, StoredModel]:
        return {
            tower: source_model
            for tower, source_model in self.source_models.items()
            if self.transfers_classifier
            and tower in _list_towers(metadata)
            and can_transfer(metadata, tower, source_model.metadata, task)
        }


def _list_towers(metadata: ModelMetadata) -> tuple[str, ...]:
    return metadata.views if metadata.fusion in ("none", "feature") else ("fused",)


def _get_member_metadata(metadata: ModelMetadata, view: str) -> ModelMetadata:
    """Returns the metadata of one of score fusion's two classifiers."""
    fine_age_bins = metadata.get_fine_age_bins(view)
    return dataclasses.replace(metadata, fusion="none", views=(view,), ear_optional=False, fine_age_bins=fine_age_bins)


def _adapt_input_channels(kernel: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Converts a first kernel between 3 and 6 input channels, and keeps its response to two equal views."""
    if kernel.shape == shape:
        return kernel
    return np.tile(kernel, (1, 1, 2, 1)) / 2 if shape[2] == 6 else kernel[:, :, :3] + kernel[:, :, 3:]
