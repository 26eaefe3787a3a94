"""The result types. They are plain dictionaries that serialize to JSON as they are."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

from numpy.typing import NDArray

from tfagegender.core.age_distribution import AgeDecoder
from tfagegender.core.errors import UserError
from tfagegender.storage.model_metadata import ModelMetadata

type Probabilities = Mapping[str, NDArray[Any]]
"""The model's outputs for one face, by the names in `ModelMetadata.output_names`."""


class AttributePrediction(TypedDict):
    """A field is None if the model was not trained for its task, or made no prediction."""

    age: float | None
    age_range: list[int] | None
    age_group: str | None
    age_probabilities: dict[str, float] | None
    gender: str | None
    gender_probabilities: dict[str, float] | None


class FaceResult(AttributePrediction):
    """One face. Boxes are `[x, y, width, height]` in pixels of the upright image."""

    box: list[int]
    score: float | None
    ear_box: list[int] | None
    ear_used: bool
    face_crop: NotRequired[str | None]
    ear_crop: NotRequired[str | None]
    error: NotRequired[str]


class Result(TypedDict):
    """One image. `error` is present if `status` is `unreadable`."""

    path: str | None
    status: Literal["ok", "no_face", "unreadable"]
    faces: list[FaceResult]
    error: NotRequired[str]
    synthetic: NotRequired[bool]


class PredictionDecoder:
    """Converts a model's outputs to predictions, in its own age groups or in `age_groups`."""

    def __init__(self, metadata: ModelMetadata, age_groups: str | Sequence[str] | None) -> None:
        self.labels = dict(metadata.labels)
        self._age_decoder = None
        if "age" in self.labels:
            groups = age_groups.split(",") if isinstance(age_groups, str) else age_groups
            self._age_decoder = AgeDecoder(self.labels["age"], metadata.age_head, groups)
            self.labels["age"] = self._age_decoder.group_names
        elif age_groups is not None:
            raise UserError("This model was not trained on ages: drop --age_groups.")

    def decode(self, probabilities: Probabilities) -> AttributePrediction:
        """Returns the prediction for one face's outputs. Empty `probabilities` give None in every field."""
        prediction = AttributePrediction(
            age=None, age_range=None, age_group=None, age_probabilities=None, gender=None, gender_probabilities=None
        )
        if self._age_decoder and "age" in probabilities:
            ages = probabilities[self._age_decoder.output_name]
            prediction["age"], *prediction["age_range"] = self._age_decoder.estimate_age(ages)
            prediction["age_group"] = self.labels["age"][self._age_decoder.select_group(ages)]
            prediction["age_probabilities"] = self._name_probabilities("age", self._age_decoder.regroup(ages))
        if "gender" in probabilities:
            prediction["gender"] = self.labels["gender"][probabilities["gender"].argmax()]
            prediction["gender_probabilities"] = self._name_probabilities("gender", probabilities["gender"])
        return prediction

    def _name_probabilities(self, task: str, probabilities: NDArray[Any]) -> dict[str, float]:
        return {name: round(value, 5) for name, value in zip(self.labels[task], probabilities.tolist(), strict=True)}
