"""Builds the tracker's appearance model: `python -m tools.pretraining.train_appearance_model PHOTOS`.

The model is a frozen copy of the face model's first blocks, followed by pooling and a linear discriminant projection.
The projection suppresses what varies within one person (augmentation, and pose in every second London subject) and
keeps what varies between people. The tracker's thresholds depend on it, so rerun tests/video after rebuilding it.
"""

import argparse
import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import onnx
import scipy.linalg
from onnx import helper, numpy_helper

from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.core.onnx_session import load_onnxruntime
from tfagegender.detection.cropper import make_detector
from tfagegender.storage.model_metadata import PRETRAINED_DIRECTORY
from tfagegender.video.appearance import APPEARANCE_MODEL_PATH, CROP_SIZE, crop_head

HEAD_COUNT = 4000
AUGMENTATION_COUNT = 3
EMBEDDING_SIZE = 96
LONDON_WEIGHT = 0.4
"""The weight of pose variation in the within-class covariance."""
SHRINKAGE = 0.1
FEATURE_LAYERS = (("2.0.conv_pw/", 4, 4), ("3.0.conv_pw/", 8, 4), ("3.0.conv_pwl/", 16, 2))
"""For each feature map: the convolution that reads it, its stride, and the number of horizontal bands to pool."""
CONTEXT_SIZE = 160
CONTEXT_FACE = Box(30, 30, 100, 100)


def load_context_crops(paths: Sequence[Path]) -> Iterator[np.ndarray]:
    """Yields a crop of each image in which the central face occupies `CONTEXT_FACE`."""
    detector = make_detector("yunet", min_face=80)
    for path in paths:
        image = LazyImage(path)
        if faces := detector.detect(image):
            face = min(faces, key=lambda face: face.box.distance(image.bounds))
            side = face.crop_box.longer_side * CONTEXT_SIZE / CONTEXT_FACE.width
            yield image.crop(Box.from_center(face.crop_box.center, side, side), CONTEXT_SIZE, roll=face.roll)


def augment(context: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns a model input with random flip, background, lighting, perspective, blur, resolution and compression."""
    y, x = np.mgrid[-1 : 1 : CONTEXT_SIZE * 1j, -1 : 1 : CONTEXT_SIZE * 1j].astype(np.float32)[..., None]
    pixels = context[:, :: rng.choice([-1, 1])].astype(np.float32)
    if rng.random() < 0.5:
        head_mask = np.clip(8 * (1 - np.hypot(x / 0.62, (y + 0.05) / 0.82)) + 0.5, 0, 1)
        background = np.float32(rng.uniform(20, 240) * rng.uniform(0.85, 1.15, 3))
        pixels = head_mask * pixels + (1 - head_mask) * background
    lighting = np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.25) * x + rng.normal(0, 0.15) * y)
    color_gain = np.float32(np.exp(rng.normal(0, 0.03, 3)))
    pixels = np.clip(pixels * lighting * color_gain + rng.normal(0, 8), 0, 255).astype(np.uint8)
    corners = np.float32([[30, 30], [130, 30], [130, 130], [30, 130]])
    transform = cv2.getPerspectiveTransform(corners, corners + np.float32(rng.normal(0, 4, (4, 2))))
    pixels = cv2.warpPerspective(pixels, transform, pixels.shape[:2], borderMode=cv2.BORDER_REPLICATE)
    if rng.random() < 0.3:
        pixels = cv2.blur(pixels, (int(rng.integers(2, 14)), int(rng.integers(1, 5))))
    size = min(int(np.exp(rng.uniform(np.log(45), np.log(220)))), CONTEXT_SIZE)
    pixels = cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA)
    encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 95))])[1]
    crop_box = CONTEXT_FACE.scale(size / CONTEXT_SIZE).expand(rng.normal(0, 0.025))
    return crop_head(LazyImage(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), crop_box, rng.normal(0, 7))


def extract_backbone(model_path: Path) -> onnx.ModelProto:
    """Returns the first blocks of a MobileNetV3 face model, with the pooled `FEATURE_LAYERS` as output `features`."""
    model = onnx.load(model_path)
    graph = model.graph
    del graph.value_info[:], graph.output[:]
    for dimension in graph.input[0].type.tensor_type.shape.dim[1:3]:
        dimension.dim_value = CROP_SIZE
    names = []
    for convolution, stride, band_count in FEATURE_LAYERS:
        source = next(node.input[0] for node in graph.node if f"blocks.{convolution}" in node.name)
        kernel = [CROP_SIZE // stride // band_count, CROP_SIZE // stride]
        names.append(f"features_{stride}")
        graph.node.append(
            helper.make_node("AveragePool", [source], [f"bands_{stride}"], kernel_shape=kernel, strides=kernel)
        )
        graph.node.append(helper.make_node("Flatten", [f"bands_{stride}"], [names[-1]]))
    graph.node.append(helper.make_node("Concat", names, ["features"], axis=1))
    graph.output.append(helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["batch", "feature"]))
    return onnx.utils.Extractor(model).extract_model(["face"], ["features"])


def compute_within_class_covariance(classes: Sequence[np.ndarray]) -> np.ndarray:
    residuals = np.concatenate([features - features.mean(axis=0) for features in classes])
    return residuals.T @ residuals / (len(residuals) - len(classes))


def fit_projection(heads: Sequence[np.ndarray], subjects: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the feature mean and the projection. Each element of both arguments holds one person's features."""
    features = np.concatenate(heads)
    scale = features.std(axis=0) + 1e-3 * features.std()
    heads, subjects = ([person / scale for person in people] for people in (heads, subjects))
    within = (1 - LONDON_WEIGHT) * compute_within_class_covariance(heads)
    within += LONDON_WEIGHT * compute_within_class_covariance(subjects) + SHRINKAGE * np.eye(len(scale))
    between = np.cov([person.mean(axis=0) for person in heads], rowvar=False)
    values, vectors = scipy.linalg.eigh(between, within)
    return features.mean(axis=0), (vectors / scale[:, None])[:, -EMBEDDING_SIZE:] / values[-EMBEDDING_SIZE:] ** 0.4


def append_projection(model: onnx.ModelProto, mean: np.ndarray, projection: np.ndarray) -> None:
    graph = model.graph
    graph.initializer.append(numpy_helper.from_array(mean.astype(np.float32), "mean"))
    graph.initializer.append(numpy_helper.from_array(projection.astype(np.float16), "projection_float16"))
    graph.node.extend([
        helper.make_node("Cast", ["projection_float16"], ["projection"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Sub", ["features", "mean"], ["centered"]),
        helper.make_node("MatMul", ["centered", "projection"], ["projected"]),
        helper.make_node("LpNormalization", ["projected"], ["embedding"]),
    ])  # fmt: skip
    del graph.output[:], graph.value_info[:]
    graph.output.append(helper.make_tensor_value_info("embedding", onnx.TensorProto.FLOAT, ["batch", EMBEDDING_SIZE]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_root", type=Path)
    parser.add_argument("--model", type=Path, default=PRETRAINED_DIRECTORY / "face" / "model.onnx")
    arguments = parser.parse_args()
    model = extract_backbone(arguments.model)
    options = load_onnxruntime().SessionOptions()
    options.intra_op_num_threads = 1
    session = load_onnxruntime().InferenceSession(model.SerializeToString(), options)
    rng = np.random.default_rng(0)

    def compute_features(paths: Sequence[Path]) -> list[np.ndarray]:
        batches = ([augment(crop, rng) for _ in range(AUGMENTATION_COUNT)] for crop in load_context_crops(paths))
        return [session.run(None, {"face": np.stack(batch)})[0].astype(np.float64) for batch in batches]

    with (arguments.image_root / "heads.csv").open(newline="") as file:
        head_paths = [arguments.image_root / row["path"] for row in csv.DictReader(file) if row["split"] == "train"]
    london_paths = sorted(arguments.image_root.glob("london/*/*.jpg"))
    # The subjects at even indices are held out for the tests.
    subject_ids = sorted({path.name[:3] for path in london_paths})[1::2]
    subjects = [
        np.concatenate(compute_features([path for path in london_paths if path.name.startswith(subject_id)]))
        for subject_id in subject_ids
    ]
    append_projection(model, *fit_projection(compute_features(head_paths[:HEAD_COUNT]), subjects))
    APPEARANCE_MODEL_PATH.parent.mkdir(exist_ok=True)
    onnx.save(model, APPEARANCE_MODEL_PATH)


if __name__ == "__main__":
    main()
