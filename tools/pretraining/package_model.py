"""Packages a trained model as one of the shipped models in tfagegender/weights.

usage: python -m tools.pretraining.package_model NAME [--source=RUN] [--data=DATA]
           [--old_age_slope=0.1] [--old_age_start=60]

face, face_small and ear are stored as float16 weights to train from, and as ONNX with int8 weights to predict with.
fused and face_large store only a head, and take their towers from face and ear, so package those first.
"""

import argparse
import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfagegender.core.runtime_setup import import_tensorflow

import_tensorflow()

from tfagegender.core.age_distribution import YEAR_COUNT
from tfagegender.core.config import PRETRAINED_MODELS, VIEWS, build_train_config
from tfagegender.evaluation.batch_inference import BatchPredictor
from tfagegender.exporters.onnx_format import convert_to_onnx, quantize_weights
from tfagegender.inference.backends import ONNX_FILE
from tfagegender.input_pipeline.loader import InputPipeline
from tfagegender.layers.age import get_spline_basis
from tfagegender.models import AgeGenderClassifier
from tfagegender.models.factory import build_classifier
from tfagegender.models.weight_initialization import InitialWeights
from tfagegender.storage import filesystem
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.model_metadata import PRETRAINED_DIRECTORY
from tfagegender.storage.provenance import ProvenanceIndex
from tfagegender.storage.schema_versions import MODEL_FILE
from tfagegender.storage.weights import StoredModel, Weights
from tfagegender.training.calibration import calibrate_model

OLD_AGE_END = 85
ENSEMBLE_LOGIT_WEIGHT = 0.55
"""The weight of each of face_large's two networks, chosen by validation log loss."""


def package_classifier(name: str, source: str, dataset: PreparedDataset, age_adjustment: NDArray[Any]) -> None:
    """Gives `source` a years head if it has none, and calibrates it on the validation rows of `dataset`."""
    stored = StoredModel.open(source)
    metadata = dataclasses.replace(stored.metadata, age_head="years", fine_age_bins=None, fast_detection=True)
    (view,) = metadata.views
    config = build_train_config({"weights": source, "view": view})
    model = build_classifier(metadata, config, InitialWeights.load(config))
    rows = [index for index, row in enumerate(dataset.rows) if row.split == "validation" and view in row.views]
    calibrate_model(
        model, BatchPredictor.for_all_outputs(model), InputPipeline(dataset, rows, [view], metadata.image_size)
    )
    weights = fold_temperatures(model.get_named_weights())
    weights[f"{view}_head.age.classifier/bias"] += age_adjustment
    # Batch normalization's variances can underflow in float16, and all the vectors are under 1% of the size.
    weights = {key: value.astype(np.float16) if value.ndim > 1 else value for key, value in weights.items()}
    validation_provenance = stored.validation_provenance | ProvenanceIndex.from_rows(dataset.rows[row] for row in rows)
    packaged = StoredModel(metadata, weights, stored.training_provenance, validation_provenance)
    onnx_model = quantize_weights(convert_to_onnx(AgeGenderClassifier.from_stored(packaged)))
    save_model(name, packaged, shared_towers=[] if name in VIEWS else [view])
    filesystem.write(str(PRETRAINED_DIRECTORY / name / ONNX_FILE), onnx_model.SerializeToString())


def package_fused() -> None:
    """It is the model that `train --fusion=feature` starts from."""
    config = build_train_config({"fusion": "feature"})
    initial_weights = InitialWeights.load(config)
    metadata = dataclasses.replace(
        initial_weights.source_models["face"].metadata, fusion="feature", views=VIEWS, ear_optional=True
    )
    weights = build_classifier(metadata, config, initial_weights).get_named_weights()
    head_weights = {key: value for key, value in weights.items() if key.startswith("joined_head.")}
    save_model("fused", StoredModel(metadata, head_weights), shared_towers=list(VIEWS))


def package_face_large(source: str, age_adjustment: NDArray[Any]) -> None:
    """Concatenates the classifiers of `source`, which is a run on frozen SigLIP 2, and of the face model."""
    probe, face = StoredModel.open(source), StoredModel.open("face")
    probe_weights = fold_temperatures(probe.weights)
    probe_weights["face_head.age.classifier/bias"] += age_adjustment
    weights = {key: value for key, value in probe_weights.items() if not key.startswith("face.backbone/")}
    weights["face.hidden/kernel"] = weights["face.hidden/kernel"].astype(np.float16)
    for task in probe.metadata.labels:
        kernel, bias = (f"face_head.{task}.classifier/{key}" for key in ("kernel", "bias"))
        weights[kernel] = ENSEMBLE_LOGIT_WEIGHT * np.vstack([weights[kernel], face.weights[kernel]])
        weights[bias] = ENSEMBLE_LOGIT_WEIGHT * (weights[bias] + face.weights[bias])
    metadata = dataclasses.replace(probe.metadata, backbone="siglip2_mobilenet_v3", fast_detection=True)
    packaged = dataclasses.replace(probe, metadata=metadata, weights=weights)
    save_model("face_large", packaged, shared_towers=["face"], downloads_backbone=True)


def fold_temperatures(weights: Weights) -> Weights:
    """Divides each classifier by its temperature, so that training from these weights starts calibrated."""
    weights = dict(weights)
    for key in [key for key in weights if key.endswith(".calibration/temperature")]:
        for parameter in ("kernel", "bias"):
            name = key.replace("calibration/temperature", f"classifier/{parameter}")
            weights[name] = weights[name] / weights[key]
        weights[key] = np.ones((), np.float32)
    return weights


def compute_age_adjustment(slope: float, start_age: int) -> NDArray[Any]:
    """Returns spline coefficients that add `slope` to the logits for each year from `start_age` to 85.

    FairFace has few old faces, and its labels are estimates, so an unadjusted model reads old people as too young.
    """
    logits = slope * (np.clip(np.arange(YEAR_COUNT), start_age, OLD_AGE_END) - start_age)
    return np.linalg.lstsq(get_spline_basis().T, logits)[0].astype(np.float32)


def save_model(name: str, model: StoredModel, shared_towers: list[str], downloads_backbone: bool = False) -> None:
    """Omits the provenance that the models in `shared_towers` already hold."""
    directory = str(PRETRAINED_DIRECTORY / name)
    provenance = [model.training_provenance, model.validation_provenance]
    for tower in map(StoredModel.open, shared_towers):
        provenance = [
            ProvenanceIndex(own.digests - shared.digests, own.perceptual_hashes - shared.perceptual_hashes)
            for own, shared in zip(provenance, (tower.training_provenance, tower.validation_provenance), strict=True)
        ]
    StoredModel(model.metadata, model.weights, *provenance).save(directory)
    if shared_towers:
        fields = {**model.metadata.to_dict(), "shared_towers": shared_towers, "downloads_backbone": downloads_backbone}
        filesystem.write_json(filesystem.join(directory, MODEL_FILE), fields)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PRETRAINED_MODELS)
    parser.add_argument("--source", help="the trained run")
    parser.add_argument("--data", help="the prepared data whose validation rows calibrate it")
    parser.add_argument("--old_age_slope", type=float, default=0.0, help="the logit added for each year of old age")
    parser.add_argument("--old_age_start", type=int, default=60, help="the age from which old_age_slope applies")
    arguments = parser.parse_args()
    age_adjustment = compute_age_adjustment(arguments.old_age_slope, arguments.old_age_start)
    if arguments.name == "fused":
        package_fused()
    elif arguments.name == "face_large":
        package_face_large(arguments.source, age_adjustment)
    else:
        package_classifier(arguments.name, arguments.source, PreparedDataset.open(arguments.data), age_adjustment)


if __name__ == "__main__":
    main()
