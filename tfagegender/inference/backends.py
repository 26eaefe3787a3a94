"""Runs a model in any stored format."""

import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfagegender.core.age_distribution import AGE_DISTRIBUTION, AgeDecoder
from tfagegender.core.config import EAR_LOGIT_WEIGHTS, VIEWS
from tfagegender.core.config_validation import StrPath
from tfagegender.core.errors import UserError, make_unknown_name_error
from tfagegender.core.onnx_session import DEVICES, open_session, resolve_device
from tfagegender.core.resampling import Pixels
from tfagegender.core.runtime_setup import import_tensorflow, load_keras_model, require_module
from tfagegender.storage.example_metadata import compute_digest
from tfagegender.storage.filesystem import require_local_path
from tfagegender.storage.model_metadata import ModelMetadata, find_keras_file, resolve_model_directory

type Backend = Callable[[Mapping[str, Pixels]], dict[str, NDArray[Any]]]
"""Maps a batch of each view to the probabilities in `ModelMetadata.output_names`. It is thread-safe."""

ONNX_FILE = "model.onnx"
LITERT_FILE = "model.tflite"
_GRAPH_FILES = (ONNX_FILE, LITERT_FILE, "saved_model.pb", "saved_model/saved_model.pb")


def load_backend(model: StrPath, device: str = "cpu") -> tuple[ModelMetadata, Backend]:
    """Loads a shipped model, an exported model, a `.keras` file or a finished run.

    Args:
        model: The name or the local path of the model.
        device: One of `DEVICES`.
    """
    metadata, path = _find_model_file(model)
    device = select_device(model, device)
    if _is_onnx_ensemble(metadata):
        return metadata, _load_face_and_ear_ensemble(metadata, device)
    try:
        if path.name == ONNX_FILE:
            return metadata, _load_onnx(path, device)
        if path.name == LITERT_FILE:
            return metadata, _load_litert(path)
        return metadata, _load_tensorflow(path, metadata, device)
    except UserError:
        raise
    except Exception as error:  # Each runtime has its own error classes.
        raise UserError(f"Cannot load {path} ({str(error).partition('\n')[0]}): export it again.") from None


def select_device(model: StrPath, device: str) -> str:
    """Returns the device that `model` will run on: `cpu`, `cuda` or `coreml`. Each format's runtime decides."""
    if uses_onnx_runtime(model):
        return resolve_device(device)
    _, path = _find_model_file(model)
    if device not in DEVICES:
        raise make_unknown_name_error("device", device, DEVICES)
    runtime, has_gpu = "LiteRT", False
    if path.name != LITERT_FILE:
        require_module("tensorflow", f"The model {model}, unless it is first exported to ONNX,")
        runtime, has_gpu = "TensorFlow", bool(import_tensorflow().config.list_physical_devices("GPU"))
    available_devices = ["cuda", "cpu"] if has_gpu else ["cpu"]
    if device not in ("auto", *available_devices):
        raise UserError(f"device is {device}, which {runtime} cannot use here: use --device=cpu, or an ONNX export.")
    return available_devices[0] if device == "auto" else device


def uses_onnx_runtime(model: StrPath) -> bool:
    metadata, path = _find_model_file(model)
    return path.name == ONNX_FILE or _is_onnx_ensemble(metadata)


def compute_model_digest(model: StrPath) -> str:
    """Returns a digest that is equal for two models with the same weights."""
    location = Path(resolve_model_directory(model))
    if location.is_file():
        return compute_digest(location.read_bytes())
    metadata = ModelMetadata.read(str(location))
    patterns = [
        "model.*",
        "variables/*",
        "saved_model/variables/*",
        *(["*.safetensors"] * bool(metadata.shared_towers)),
    ]
    paths = sorted(path for pattern in patterns for path in location.glob(pattern))
    tower_digests = [compute_model_digest(tower).encode() for tower in metadata.shared_towers]
    return compute_digest(b"".join([*(path.read_bytes() for path in paths), *tower_digests]))


def _find_model_file(model: StrPath) -> tuple[ModelMetadata, Path]:
    """Returns the metadata and the file to load. A shipped model without a graph file is built from its directory."""
    location = resolve_model_directory(require_local_path(model) if isinstance(model, str) else model)
    metadata = ModelMetadata.read(location)
    for name in _GRAPH_FILES:
        if (path := Path(location, name)).is_file():
            return metadata, path
    if metadata.shared_towers or find_keras_file(location):
        return metadata, Path(location)
    raise UserError(f"{location} holds none of {', '.join(_GRAPH_FILES)}: export it again.")


def _is_onnx_ensemble(metadata: ModelMetadata) -> bool:
    return tuple(metadata.shared_towers) == VIEWS


def _load_onnx(path: Path, device: str) -> Backend:
    session = open_session(path, device)
    names = [output.name for output in session.get_outputs()]
    return lambda views: dict(zip(names, session.run(names, dict(views)), strict=True))


def _load_face_and_ear_ensemble(metadata: ModelMetadata, device: str) -> Backend:
    """Computes the shipped `fused` model from the two ONNX files that are shipped anyway."""
    predict_face, predict_ear = (load_backend(view, device)[1] for view in VIEWS)
    age_decoder = AgeDecoder(metadata.labels["age"], metadata.age_head)

    def predict(views: Mapping[str, Pixels]) -> dict[str, NDArray[Any]]:
        outputs = predict_face({"face": views["face"]})
        has_ear = views["ear"].any(axis=(1, 2, 3))
        if has_ear.any():
            ear_outputs = predict_ear({"ear": views["ear"][has_ear]})
            for name, task in ((AGE_DISTRIBUTION, "age"), ("gender", "gender")):
                # A weighted sum of logits is a weighted product of probabilities.
                product = outputs[name][has_ear] * ear_outputs[name] ** EAR_LOGIT_WEIGHTS[task]
                outputs[name][has_ear] = product / product.sum(axis=1, keepdims=True)
            outputs["age"] = age_decoder.regroup(outputs[AGE_DISTRIBUTION]).astype(np.float32)
        return outputs

    return predict


def _load_litert(path: Path) -> Backend:
    require_module("ai_edge_litert", "A LiteRT model")
    from ai_edge_litert.interpreter import Interpreter

    content, thread_state = path.read_bytes(), threading.local()

    def get_signature_runner() -> Any:
        if not hasattr(thread_state, "runner"):  # An interpreter is not thread-safe.
            thread_state.runner = Interpreter(model_content=content).get_signature_runner()
        return thread_state.runner

    get_signature_runner()
    return lambda views: dict(get_signature_runner()(**views))


def _load_tensorflow(path: Path, metadata: ModelMetadata, device: str) -> Backend:
    tf = import_tensorflow()
    tf.config.experimental.enable_tensor_float_32_execution(False)  # TF32 would differ from the other runtimes.
    device_name = "GPU" if device == "cuda" else "CPU"
    with tf.device(device_name):
        if path.name == "saved_model.pb":
            model = tf.saved_model.load(str(path.parent))
            serve = model.serve
        else:
            model = load_keras_model(str(path))
            spec = tf.TensorSpec([None, metadata.image_size, metadata.image_size, 3], tf.uint8)
            signature = [dict.fromkeys(metadata.views, spec)]
            serve = tf.function(model.predict_probabilities, input_signature=signature, autograph=False)

    # The default argument keeps the model's variables alive.
    def predict(views: Mapping[str, Pixels], _model: object = model) -> dict[str, NDArray[Any]]:
        # On AVX2, oneDNN takes a hundred times as long for MobileNet on a batch of one as on a batch of two.
        copy_count = 2 if len(next(iter(views.values()))) == 1 and metadata.backbone == "mobilenet_v3" else 1
        with tf.device(device_name):
            outputs = serve({view: images.repeat(copy_count, axis=0) for view, images in views.items()})
        return {name: values.numpy()[::copy_count] for name, values in outputs.items()}

    return predict
