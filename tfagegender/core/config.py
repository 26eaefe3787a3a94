"""The settings of `train`. Each field is also a flag, a YAML key and a keyword argument."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfagegender.core.config_validation import StrPath, build_config, define_setting, read_yaml
from tfagegender.core.errors import UserError

VIEWS = ("face", "ear")
FUSIONS = ("none", "spatial", "intensity", "channel", "feature", "score")
SCORE_RULES = ("basic", "d2s", "d2sr", "avg_diff", "diff1")
DETECTORS = ("yunet", "mtcnn", "none")
BACKBONES = (
    "mobilenet_v3", "resnet18", "resnet34", "resnet50", "vgg16", "vgg19", "base_cnn", "small_cnn",
    "siglip2", "siglip2_mobilenet_v3",
)  # fmt: skip
CUSTOM_BACKBONE = "custom"
"""The value of `backbone` where Python code passed a Keras model."""
PRETRAINED_MODELS = ("face", "face_small", "face_large", "fused", "ear")
GENERIC_WEIGHTS = ("imagenet", "torchvision", "none")
"""The values of `weights` that name no age and gender model."""
STRATEGIES = ("auto", "one_device", "mirrored", "multi_worker", "tpu")
RUNTIME_SETTINGS = ("strategy", "tpu", "precision", "checkpoint_minutes", "report")
"""The settings that may change when a run resumes, since it may resume on another machine."""

PRETRAINED_IMAGE_SIZE = 128
FACE_SMALL_IMAGE_SIZE = 80
SIGLIP_IMAGE_SIZE = 224
DEFAULT_EAR_DROPOUT = 0.2
EAR_LOGIT_WEIGHTS = {"age": 0.2, "gender": 0.5}
"""The weight of the ear model's logits when they are added to the face model's, chosen by validation log loss.

Hair and skin show in both views, so a weight of 1 would count them twice.
"""
FINE_TUNING_DEFAULTS = {"learning_rate": 1e-4, "epochs": 4, "freeze_batch_norm": True, "frozen_stages": 4}
"""For towers that start from the shipped models, which are already accurate and must not forget."""
PROBE_DEFAULTS = {"epochs": 10, "dropout": 0.5, "weight_decay": 1.0}
"""For a new head on SigLIP 2's frozen features, which overfits without strong regularization."""
PROBE_FINE_TUNING_DEFAULTS = {"learning_rate": 3e-5, "epochs": 10, "dropout": 0.0, "freeze_batch_norm": True}
"""For a trained head on those features, such as that of `face_large`."""


@dataclass(frozen=True)
class LossConfig:
    """The weights of the terms of the multi-task loss."""

    beta: float = define_setting(0.5, "Weight of the age loss. The gender loss gets 1 - beta.", low=0, high=1)
    center_loss: float = define_setting(0.0, "Weight (lambda) of center loss.", low=0)
    center_features: str = define_setting(
        "unit", "Whether center loss acts on unit-length or raw features.", choices=("unit", "raw")
    )
    center_rate: float = define_setting(0.5, "Update rate (alpha) of the class centers.", low=0, high=1)
    order_loss: float = define_setting(0.0, "Weight of order loss within the age loss.", low=0)
    label_smoothing: float = define_setting(0.0, "Fraction of each label spread over all classes.", low=0, high=1)
    consistency: float = define_setting(
        0.0, "Weight of the divergence between two augmentations of each row. It doubles a step's time.", low=0
    )
    teacher_weight: float = define_setting(
        0.75, "Weight of the distillation loss with --teacher. The labels get the rest.", low=0, high=1
    )
    l2: float = define_setting(0.0, "Weight of half the sum of the squared kernels.", low=0)

    def get_task_weights(self, tasks: Sequence[str]) -> dict[str, float]:
        return {"age": self.beta, "gender": 1 - self.beta} if len(tasks) > 1 else dict.fromkeys(tasks, 1.0)


@dataclass(frozen=True)
class TrainConfig(LossConfig):
    # Data
    fold: int | None = define_setting(None, "The test fold. The one before it validates. Default: the first.", low=0)
    where: str | None = define_setting(None, "Use only the rows with this COLUMN=VALUE.")
    require_ear: bool = define_setting(False, "Use only the rows with an ear, even if the model needs none.")
    max_train_rows: int | None = define_setting(None, "Train on a seeded sample of this many rows.", low=1)
    task: str = define_setting(
        "age_gender", "subject trains identification, for domain adaptation.", choices=("age_gender", "subject")
    )
    unrelated_subjects: bool = define_setting(
        False, "Subject ids that also occur in the initial weights' training data denote other people."
    )

    # Model
    fusion: str = define_setting("none", "How the face and the ear are combined.", choices=FUSIONS)
    view: str = define_setting("face", "The input of --fusion=none.", choices=VIEWS)
    score_rule: str = define_setting("basic", "The confidence rule of --fusion=score.", choices=SCORE_RULES)
    backbone: str = define_setting(
        "mobilenet_v3",
        f"One of {', '.join(BACKBONES)}; a keras.applications name such as EfficientNetV2B0; or a keras-hub preset "
        "such as hf://facebook/dinov2-small.",
    )
    head: str = define_setting("auto", "The backbone's own head, or the Adience paper's.", choices=("auto", "adience"))
    age_head: str = define_setting(
        "years", "Predict a distribution over years, or classify the age groups.", choices=("years", "groups")
    )
    image_size: int = define_setting(112, "Side of the model's input, in pixels.", low=32, high=1024)
    weights: str = define_setting(
        "imagenet", "Initial weights: shipped, imagenet, torchvision, none, a shipped model, a run or a .keras file."
    )
    face_weights: str | None = define_setting(None, "Initial weights of the face tower alone.")
    ear_weights: str | None = define_setting(None, "Initial weights of the ear tower alone.")
    inherit_answers: bool = define_setting(True, "Initialize the classifier from the initial models' classifiers.")
    teacher: str | None = define_setting(None, "A model to distill: a shipped model, a run or an exported model.")
    frozen_stages: int = define_setting(
        2, "Leading stages of a pretrained tower that do not train. 5 is the whole backbone.", low=0, high=5
    )
    cache_features: bool = define_setting(
        True, "With --frozen_stages=5, compute the features once, without augmentation, and cache them."
    )
    freeze_batch_norm: bool = define_setting(False, "Keep batch normalization's initial statistics and weights.")
    dropout: float = define_setting(0.2, "Dropout rate in the heads.", low=0, high=0.99)

    # Optimization
    epochs: int = define_setting(8, "Passes over the training rows.", low=1)
    batch_size: int = define_setting(32, "The global batch size, over all replicas.", low=1)
    optimizer: str = define_setting("adamw", "sgd has momentum 0.9.", choices=("adam", "adamw", "sgd"))
    learning_rate: float = define_setting(1e-3, "The initial or peak learning rate.", low=0)
    weight_decay: float = define_setting(0.05, "AdamW's decoupled weight decay of the kernels.", low=0)
    schedule: str = define_setting(
        "one_cycle", "The learning rate schedule.", choices=("one_cycle", "constant", "step", "plateau", "cosine")
    )
    schedule_epochs: int = define_setting(
        5, "In epochs: step's interval, plateau's wait for an improvement, or cosine's half period.", low=1
    )
    schedule_factor: float = define_setting(0.1, "The decay factor of step and plateau.", low=0, high=1)
    keep_last_epoch: bool = define_setting(False, "Keep the last epoch, instead of the best on the validation rows.")
    calibrate: bool = define_setting(True, "Fit a softmax temperature on the validation rows.")
    seed: int = define_setting(0, "Seed of the weights, the shuffling and the augmentation.", low=0, high=2**31 - 1)

    # Augmentation
    flip: bool = define_setting(True, "Flip half of the rows horizontally, both views together.")
    zoom: float = define_setting(0.12, "Maximum change of scale, as a fraction.", low=0, high=0.9)
    shift: float = define_setting(0.06, "Maximum translation, as a fraction of the side.", low=0, high=0.5)
    tilt: float = define_setting(10.0, "Maximum rotation, in degrees.", low=0, high=180)
    perspective: float = define_setting(0.0, "Strength of a perspective warp of half of the rows.", low=0, high=0.5)
    color_jitter: float = define_setting(0.2, "Maximum change of brightness and contrast.", low=0, high=1)
    saturation: float = define_setting(0.2, "Maximum change of saturation and color cast.", low=0, high=1)
    grey: float = define_setting(0.05, "Probability of conversion to grayscale.", low=0, high=1)
    blur: float = define_setting(0.1, "Probability of a reduced resolution.", low=0, high=1)
    grain: float = define_setting(0.0, "Probability of sharpening and noise.", low=0, high=1)
    erase: float = define_setting(0.0, "Probability of random erasing.", low=0, high=1)
    spoil: float = define_setting(
        0.0, "Scales the probabilities of occlusion, darkness and sepia. 1 suits everyday photos.", low=0, high=3
    )
    hide_ears: float = define_setting(
        0.0, "Probability of dropping a fusion's ear. With 0, the model always needs an ear.", low=0, high=0.9
    )

    # Runtime
    strategy: str = define_setting("auto", "auto uses all GPUs.", choices=STRATEGIES)
    tpu: str | None = define_setting(None, "Name of the TPU to connect to, or local on a TPU VM.")
    precision: str = define_setting(
        "auto", "auto selects by the device.", choices=("auto", "float32", "bfloat16", "float16")
    )
    checkpoint_minutes: float = define_setting(3.0, "Time between checkpoints within an epoch.", low=0)
    report: bool = define_setting(True, "Write report.html after training.")

    def __post_init__(self) -> None:
        if self.fusion == "spatial" and self.image_size % 2:
            raise UserError(f"Spatial fusion halves the width, and image_size is {self.image_size}: give an even size.")
        if self.strategy == "tpu" and not self.tpu:
            raise UserError("--strategy=tpu needs the TPU's name: add --tpu=NAME (--tpu=local on a TPU VM).")
        if self.tpu and self.strategy not in ("auto", "tpu"):
            raise UserError(f"--tpu contradicts --strategy={self.strategy}: drop one of them.")
        if self.task == "subject" and self.fusion == "score":
            raise UserError("--task=subject trains a single network: use --fusion=none --view=ear.")
        if self.task == "subject" and self.teacher:
            raise UserError("--teacher distills age and gender, which --task=subject does not train: drop one of them.")
        if self.view == "ear" and self.fusion != "none":
            raise UserError(f"--fusion={self.fusion} reads both views: drop --view=ear or use --fusion=none.")
        for view in VIEWS:
            if getattr(self, f"{view}_weights") and view not in self.towers:
                raise UserError(f"--fusion={self.fusion} has no {view} tower for --{view}_weights: use --weights.")

    @property
    def loss_config(self) -> LossConfig:
        return LossConfig(**{field.name: getattr(self, field.name) for field in dataclasses.fields(LossConfig)})

    @property
    def views(self) -> tuple[str, ...]:
        return (self.view,) if self.fusion == "none" else VIEWS

    @property
    def ear_optional(self) -> bool:
        return self.fusion != "none" and self.hide_ears > 0

    @property
    def required_views(self) -> tuple[str, ...]:
        """The views that a row must have to be used."""
        views = ("face",) if self.ear_optional else self.views
        return tuple(dict.fromkeys((*views, "ear"))) if self.require_ear else views

    @property
    def towers(self) -> tuple[str, ...]:
        """The names of the backbone's copies."""
        return self.views if self.fusion in ("none", "feature", "score") else ("fused",)

    def get_tower_weights(self, tower: str) -> str:
        source = {"face": self.face_weights, "ear": self.ear_weights}.get(tower) or self.weights
        return ("ear" if tower == "ear" else "face") if source == "shipped" else source

    def get_parent_models(self) -> dict[str, str]:
        """Returns the age and gender model that each tower starts from, for the towers that have one."""
        sources = {tower: self.get_tower_weights(tower) for tower in self.towers}
        return {tower: source for tower, source in sources.items() if source not in GENERIC_WEIGHTS}


def build_train_config(*overrides: Mapping[str, Any]) -> TrainConfig:
    """Applies `overrides` in order, on top of the defaults for the fusion, backbone and weights that they name."""
    requested = build_config(TrainConfig, *overrides)
    defaults: dict[str, Any] = {"hide_ears": DEFAULT_EAR_DROPOUT} if requested.fusion != "none" else {}
    if requested.weights == "face_large":
        defaults["backbone"] = "siglip2_mobilenet_v3"
    backbone = build_config(TrainConfig, defaults, *overrides).backbone
    if backbone in ("base_cnn", "small_cnn"):
        defaults["weights"] = "none"
    elif backbone == "mobilenet_v3" and requested.task == "age_gender":
        defaults["weights"] = "shipped"
    elif backbone.startswith("siglip2"):
        defaults |= {"image_size": SIGLIP_IMAGE_SIZE, "frozen_stages": 5}
        if backbone == "siglip2_mobilenet_v3":
            defaults["weights"] = "face_large"

    config = build_config(TrainConfig, defaults, *overrides)
    if backbone.startswith("siglip2"):
        defaults |= PROBE_FINE_TUNING_DEFAULTS if config.get_parent_models() else PROBE_DEFAULTS
    elif config.weights == "shipped":
        defaults["image_size"] = PRETRAINED_IMAGE_SIZE
        # A fused image, a new head or another run's tower has much to learn, so it keeps the higher learning rate.
        if config.head == "auto" and all(config.get_tower_weights(tower) == tower for tower in config.towers):
            defaults |= FINE_TUNING_DEFAULTS
    elif config.weights == "face_small":
        defaults |= {"image_size": FACE_SMALL_IMAGE_SIZE, **FINE_TUNING_DEFAULTS}
    return build_config(TrainConfig, defaults, *overrides)


class ConfigFile(NamedTuple):
    """The `train` settings of a YAML file, and the `prepare` settings in its section of that name."""

    train: dict[str, Any]
    prepare: dict[str, Any]


def read_config_file(config: StrPath | None) -> ConfigFile:
    content = read_yaml(config) if config else {}
    if "grid" in content:
        raise UserError(f"'{config}' describes a sweep: run it with 'tfagegender sweep'.")
    prepare = content.pop("prepare", None) or {}
    if not isinstance(prepare, dict):
        raise UserError(f"The prepare section of '{config}' is not a mapping: write 'setting: value' lines under it.")
    return ConfigFile(content, prepare)
