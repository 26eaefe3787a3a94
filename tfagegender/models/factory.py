"""Creates and loads models."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from tfagegender.core.config import (
    BACKBONES,
    CUSTOM_BACKBONE,
    SIGLIP_IMAGE_SIZE,
    TrainConfig,
    read_config_file,
)
from tfagegender.core.config_validation import StrPath
from tfagegender.core.errors import UserError
from tfagegender.core.runtime_setup import configure_malloc
from tfagegender.datasets.run_setup import resolve_train_config
from tfagegender.datasets.split_selection import select_splits
from tfagegender.models.backbones import registry
from tfagegender.models.classifier import AgeGenderClassifier
from tfagegender.models.precision import use_precision
from tfagegender.models.weight_initialization import InitialWeights
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.model_metadata import ModelMetadata, find_keras_file, resolve_model_directory
from tfagegender.storage.weights import StoredModel


def create_model(data: StrPath, *, config: StrPath | None = None, **settings: Any) -> AgeGenderClassifier:
    """Returns an uncompiled model for a prepared dataset, initialized as `train` would initialize it.

    To distribute `fit`, call this function and `compile` inside the strategy's scope.

    Args:
        data: A directory that `prepare` wrote. It determines the classes and the crop policy.
        config: A YAML file of settings, or the name of a shipped recipe.
        **settings: Model and loss settings of `train`, such as `fusion`, `backbone`, `weights`, `image_size` and
            `center_loss`. `backbone` may be a Keras model from RGB images in [0, 255] to feature maps. Without
            `precision`, Keras's global dtype policy applies.
    """
    dataset = PreparedDataset.open(data)
    settings, custom_backbone = extract_custom_backbone(settings)
    train_config = resolve_train_config(dataset, [read_config_file(config).train, settings])
    if train_config.teacher:
        raise UserError("fit does not run a teacher: pass teacher to tfagegender.train.")
    labels = select_splits(dataset, train_config).labels
    check_backbone_settings(train_config)
    initial_weights = InitialWeights.load(train_config, custom_backbone)
    metadata = create_metadata(train_config, dataset, labels, initial_weights)
    configure_malloc()
    precision = (
        keras.config.dtype_policy().compute_dtype if train_config.precision == "auto" else train_config.precision
    )
    return build_classifier(metadata, train_config, initial_weights, precision)


def load_model(model: StrPath = "face", *, compile: bool = True, **kwargs: Any) -> AgeGenderClassifier:
    """Returns a trained model.

    Args:
        model: The name of a shipped model, a finished run or a `.keras` file. A `.keras` file loads in safe mode.
        compile: Whether a `.keras` file's optimizer and loss are restored. Other models are never compiled.
        **kwargs: For a shipped model or a run, arguments of `AgeGenderClassifier` such as `dropout`.
    """
    location = resolve_model_directory(model)
    keras_file = find_keras_file(location)
    if keras_file is None:
        return AgeGenderClassifier.from_stored(StoredModel.open(location), **kwargs)
    if kwargs:
        raise UserError(f"{keras_file} has its own settings: drop {', '.join(kwargs)}, or pass it to create_model.")
    ModelMetadata.read(keras_file)  # This rejects other models and newer formats with a clear message.
    try:
        classifier: AgeGenderClassifier = keras.saving.load_model(keras_file, compile=compile, safe_mode=True)
    except (ValueError, TypeError, OSError, KeyError) as error:
        raise UserError(f"Cannot load {keras_file} ({str(error).splitlines()[0][:200]}): save it again.") from None
    return classifier


def extract_custom_backbone(settings: Mapping[str, Any]) -> tuple[dict[str, Any], keras.Model | None]:
    """Returns `settings` with a name in place of a Keras model under `backbone`, and that model."""
    backbone = settings.get("backbone")
    if not isinstance(backbone, keras.Model):
        return dict(settings), None
    inputs = getattr(backbone, "inputs", None)
    defaults = {"image_size": inputs[0].shape[1]} if inputs else {}
    return {**defaults, **settings, "backbone": CUSTOM_BACKBONE}, backbone


def check_backbone_settings(config: TrainConfig) -> None:
    """Rejects what the backbone cannot do, before anything is downloaded."""
    is_built_in = config.backbone in BACKBONES
    if config.fusion == "channel" and not (is_built_in and registry.BACKBONES[config.backbone].supports_channel_fusion):
        raise UserError(
            f"--fusion=channel needs six input channels, and the backbone {config.backbone} takes three: "
            "use another fusion, or a built-in convolutional backbone."
        )
    if config.backbone.startswith("siglip2") and config.image_size != SIGLIP_IMAGE_SIZE:
        raise UserError(f"{config.backbone} needs --image_size={SIGLIP_IMAGE_SIZE}, not {config.image_size}.")


def create_metadata(
    config: TrainConfig, dataset: PreparedDataset, labels: Mapping[str, Sequence[str]], initial_weights: InitialWeights
) -> ModelMetadata:
    detector = dataset.metadata["detector"]
    parents = [parent.metadata for parent in initial_weights.source_models.values()]
    metadata = ModelMetadata(
        labels={task: list(class_names) for task, class_names in labels.items()},
        views=config.views,
        image_size=config.image_size,
        fusion=config.fusion,
        backbone=config.backbone,
        head=config.head,
        score_rule=config.score_rule,
        crop=dataset.crop,
        synthetic=dataset.metadata["synthetic"] or any(parent.synthetic for parent in parents),
        detector="yunet" if detector == "none" else detector,
        ear_locator=dataset.metadata["ear_locator"],
        ear_optional=config.ear_optional,
        age_head=config.age_head if "age" in labels else "groups",
        backbone_config=initial_weights.backbone_config,
    )
    return initial_weights.add_fine_age_bins(metadata)


def build_classifier(
    metadata: ModelMetadata, config: TrainConfig, initial_weights: InitialWeights, precision: str = "float32"
) -> AgeGenderClassifier:
    # Only pretrained towers are frozen, since frozen random weights would be useless.
    frozen_stages = dict.fromkeys(initial_weights.weights_by_tower, config.frozen_stages)
    with use_precision(precision):
        model = AgeGenderClassifier(
            metadata, config.loss_config, config.dropout, frozen_stages, config.freeze_batch_norm
        )
    initial_weights.assign_weights(model)
    return model
