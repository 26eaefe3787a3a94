"""The description of a model that model.json and a `.keras` file's config hold."""

import dataclasses
import json
import os
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfagegender.core.age_distribution import AGE_DISTRIBUTION
from tfagegender.core.config import PRETRAINED_MODELS, VIEWS
from tfagegender.core.config_validation import StrPath
from tfagegender.core.errors import UserError
from tfagegender.core.geometry import CropPolicy
from tfagegender.storage import filesystem
from tfagegender.storage.schema_versions import MODEL_FILE, VERSION, migrate_metadata
from tfagegender.storage.staging import get_committed_directory

PRETRAINED_DIRECTORY = Path(__file__).parents[1] / "weights"
KERAS_FILE = "model.keras"


@dataclass(frozen=True)
class ModelMetadata:
    """All that is needed to rebuild a model and to crop its inputs as in training.

    Attributes:
        labels: The class names of each task, in the order of the probabilities.
        views: The names of the input images: `face`, `ear` or both.
        synthetic: Whether the model was trained on synthetic images.
        detector: The face detector that cropped the training data.
        fast_detection: Whether to predict with YuNet's fast search, as the shipped models do. Otherwise images are
            searched as `prepare` searched the training data, which gives identical crops.
        ear_locator: The ear detector that cropped the training data.
        ear_optional: Whether an all-zero `ear` input stands for a missing ear.
        age_head: `years` predicts a distribution over years, and `groups` classifies `labels["age"]` directly.
        fine_age_bins: The classes of a `groups` head that was initialized from a model with other groups. Their
            probabilities are summed into `labels["age"]`.
        ear_fine_age_bins: The same for score fusion's ear classifier.
        backbone_config: The Keras config and the input normalization of a backbone that is not built in.
        shared_towers: For a shipped model, the other shipped models whose backbone weights and provenance it
            includes. Its own files hold only what differs.
        downloads_backbone: For a shipped model, whether its pretrained backbone is downloaded on first use.
    """

    labels: dict[str, list[str]]
    views: tuple[str, ...]
    image_size: int
    fusion: str
    backbone: str
    head: str = "auto"
    score_rule: str = "basic"
    crop: CropPolicy = field(default_factory=CropPolicy)
    synthetic: bool = False
    detector: str = "yunet"
    fast_detection: bool = False
    ear_locator: str = "snapshots"
    ear_optional: bool = False
    age_head: str = "groups"
    fine_age_bins: list[str] | None = None
    ear_fine_age_bins: list[str] | None = None
    backbone_config: dict[str, Any] | None = field(default=None, repr=False)
    shared_towers: list[str] = field(default_factory=list)
    downloads_backbone: bool = False

    @property
    def output_names(self) -> list[str]:
        """The probabilities that the model returns: one array for each task, and `age_distribution` for years."""
        return [*self.labels, AGE_DISTRIBUTION] if self.age_head == "years" else list(self.labels)

    @property
    def required_views(self) -> tuple[str, ...]:
        return ("face",) if self.ear_optional else self.views

    def get_fine_age_bins(self, tower: str) -> list[str] | None:
        return self.ear_fine_age_bins if self.fusion == "score" and tower == "ear" else self.fine_age_bins

    def to_dict(self) -> dict[str, Any]:
        """Returns JSON values. Only the shipped files omit weights, so the fields that say so are left out."""
        fields = dataclasses.asdict(self) | {"views": list(self.views)}
        del fields["shared_towers"], fields["downloads_backbone"]
        return {"format_version": VERSION, **fields}

    @classmethod
    def from_dict(cls, versioned_fields: dict[str, Any], origin: str) -> ModelMetadata:
        fields = migrate_metadata(versioned_fields, MODEL_FILE, origin)
        try:
            return cls(**{**fields, "views": tuple(fields["views"]), "crop": CropPolicy(**fields["crop"])})
        except (KeyError, TypeError) as error:
            raise UserError(f"{origin} is damaged ({error}): restore it or export again.") from None

    def write(self, directory: str) -> None:
        filesystem.write_json(filesystem.join(directory, MODEL_FILE), self.to_dict())

    @classmethod
    def read(cls, location: str) -> ModelMetadata:
        """Reads a model directory or a `.keras` file, without importing TensorFlow."""
        if find_keras_file(location) == location:
            return cls.from_dict(_read_keras_metadata(location), location)
        path = filesystem.join(location, MODEL_FILE)
        if not filesystem.is_directory(location) or not filesystem.exists(path):
            problem = "is not a finished run or an exported model" if filesystem.exists(location) else "does not exist"
            raise UserError(
                f"{location} {problem}: give {', '.join(PRETRAINED_MODELS)}, a .keras file, "
                "or the --output of train or export."
            )
        return cls.from_dict(filesystem.read_json(path), path)


def resolve_model_directory(model: StrPath) -> str:
    """Returns the absolute location of a shipped model, a run, an exported model or a `.keras` file."""
    # A user's own model called fused, for example, must not be silently replaced by the shipped one.
    if model in VIEWS or (model in PRETRAINED_MODELS and not os.path.isfile(os.path.join(model, MODEL_FILE))):
        return str(PRETRAINED_DIRECTORY / model)
    return get_committed_directory(filesystem.resolve_path(model))


def find_keras_file(location: str) -> str | None:
    """Returns `location` if it is a `.keras` file, or the `.keras` file in that directory if there is one."""
    paths = (location, os.path.join(location, KERAS_FILE))
    return next((path for path in paths if path.endswith(".keras") and os.path.isfile(path)), None)


def _read_keras_metadata(path: str) -> dict[str, Any]:
    try:
        with filesystem.translate_io_errors("read", path), zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise UserError(f"{path} is not a valid .keras file ({error}): save the model again.") from None
    if config.get("class_name") != "AgeGenderClassifier":
        raise UserError(
            f"{path} holds a {config.get('class_name')} model, which has no labels or crop policy: "
            "save a model from tfagegender.create_model, which takes your own model as its backbone."
        )
    return dict(config["config"]["metadata"])
