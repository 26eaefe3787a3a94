"""Stored weights. They are plain arrays, so loading them runs no code."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from tfagegender.core.config import PRETRAINED_MODELS
from tfagegender.core.config_validation import StrPath
from tfagegender.core.errors import UserError
from tfagegender.core.runtime_setup import load_keras_model
from tfagegender.storage import filesystem
from tfagegender.storage.example_metadata import compute_digest
from tfagegender.storage.model_metadata import ModelMetadata, find_keras_file, resolve_model_directory
from tfagegender.storage.provenance import ProvenanceIndex

WEIGHTS_FILE = "weights.safetensors"
_TRAINING_PROVENANCE, _VALIDATION_PROVENANCE = "trained_on", "chosen_on"

type Weights = dict[str, NDArray[Any]]
"""Arrays by `LAYER/WEIGHT`."""


def save_arrays(path: str, arrays: Mapping[str, NDArray[Any]]) -> None:
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    filesystem.write(path, safetensors.numpy.save(contiguous))


def load_arrays(path: str) -> Weights:
    try:
        return safetensors.numpy.load(filesystem.read_bytes(path))
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}): restore it or train again.") from None


def hash_arrays(arrays: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def has_weights(model: StrPath) -> bool:
    """Whether `model` can be rebuilt in Keras, unlike a model that was exported to another format."""
    return filesystem.exists(_get_weights_path(resolve_model_directory(model)))


def compute_weights_digest(model: StrPath) -> str:
    location = resolve_model_directory(model)
    sources = [location, *map(resolve_model_directory, ModelMetadata.read(location).shared_towers)]
    return compute_digest(b"".join(filesystem.read_bytes(_get_weights_path(source)) for source in sources))


def read_provenance(model: StrPath) -> tuple[ProvenanceIndex, ProvenanceIndex]:
    """Returns the records of the training rows and of the validation rows of `model`, which may be empty."""
    location = resolve_model_directory(model)
    sources = [location, *map(resolve_model_directory, ModelMetadata.read(location).shared_towers)]
    training, validation = (
        ProvenanceIndex.union(ProvenanceIndex.read(filesystem.join(source, name)) for source in sources)
        for name in (_TRAINING_PROVENANCE, _VALIDATION_PROVENANCE)
    )
    return training, validation


def _get_weights_path(location: str) -> str:
    return find_keras_file(location) or filesystem.join(location, WEIGHTS_FILE)


@dataclass(frozen=True)
class StoredModel:
    """A trained model that can be evaluated, exported or trained further.

    Attributes:
        training_provenance: The rows that trained it or the models that it was derived from.
        validation_provenance: The rows that selected their epochs and temperatures.
        has_provenance: False for a `.keras` file, which has no record of either.
    """

    metadata: ModelMetadata
    weights: Weights
    training_provenance: ProvenanceIndex = field(default_factory=ProvenanceIndex)
    validation_provenance: ProvenanceIndex = field(default_factory=ProvenanceIndex)
    has_provenance: bool = True

    @classmethod
    def open(cls, model: StrPath) -> StoredModel:
        """Opens a shipped model, a finished run or a `.keras` file. Only the last one imports TensorFlow."""
        location = resolve_model_directory(model)
        if not has_weights(location):
            problem = "is not a finished run" if filesystem.exists(location) else "does not exist"
            raise UserError(
                f"{location} {problem}: give {', '.join(PRETRAINED_MODELS)}, a .keras file or a finished run."
            )
        metadata = ModelMetadata.read(location)
        if find_keras_file(location):
            return cls(metadata, load_keras_model(location).get_named_weights(), has_provenance=False)
        if not metadata.shared_towers and not filesystem.exists(filesystem.join(location, "trained_on.bin")):
            raise UserError(f"{location} lacks trained_on.bin, the record of its training rows: restore that file.")
        weights = {
            name: value
            for tower in metadata.shared_towers
            for name, value in load_arrays(_get_weights_path(resolve_model_directory(tower))).items()
            if name.startswith(f"{tower}.")
        }
        return cls(metadata, weights | load_arrays(_get_weights_path(location)), *read_provenance(location))

    def save(self, directory: str) -> None:
        self.metadata.write(directory)
        self.training_provenance.write(filesystem.join(directory, _TRAINING_PROVENANCE))
        self.validation_provenance.write(filesystem.join(directory, _VALIDATION_PROVENANCE))
        save_arrays(filesystem.join(directory, WEIGHTS_FILE), self.weights)
