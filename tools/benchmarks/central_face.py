"""Predictions of several models for the most central face of each image, with shared detection and a cache."""

import copy
import hashlib
import json
import sqlite3
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from tfagegender import Predictor
from tfagegender.core.geometry import Box
from tfagegender.core.images import ImageSource, LazyImage
from tfagegender.core.parallel import ParallelMap, map_in_order
from tfagegender.inference.backends import compute_model_digest
from tfagegender.inference.predictor import HeadCrops
from tfagegender.inference.results import FaceResult, Probabilities
from tools.benchmarks.labelled_images import Row

type Faces = list[FaceResult | None]
"""One result for each image, or None where no face was detected."""


class ProbabilityCache:
    """A thread-safe SQLite table of model outputs. Each entry is committed at once, so an interrupted run resumes."""

    def __init__(self, directory: Path | None) -> None:
        if directory:
            directory.mkdir(parents=True, exist_ok=True)
        path = directory / "probabilities.sqlite" if directory else ":memory:"
        self._lock = threading.Lock()
        self._database = sqlite3.connect(path, timeout=60, autocommit=True, check_same_thread=False)
        self._database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
            "CREATE TABLE IF NOT EXISTS outputs (key TEXT PRIMARY KEY, value TEXT)"
        )

    def read(self, key: str) -> Probabilities | None:
        with self._lock:
            entry = self._database.execute("SELECT value FROM outputs WHERE key = ?", (key,)).fetchone()
        return entry and {name: np.array(values, np.float32) for name, values in json.loads(entry[0]).items()}

    def write(self, key: str, probabilities: Probabilities) -> None:
        value = json.dumps({name: values.tolist() for name, values in probabilities.items()})
        with self._lock:
            self._database.execute("INSERT OR REPLACE INTO outputs VALUES (?, ?)", (key, value))

    def close(self) -> None:
        self._database.close()


class CentralFacePredictor:
    """Gives the result that `Predictor(model).predict` has for the most central face, at a lower cost.

    Models that use the same detector share the detection of a single face, and only the central face is classified.
    `ear_box` is None for a model that does not classify ears.

    Args:
        models: Names of pretrained models, or paths of runs or exported models.
        cache_directory: Where model outputs are cached, by the model's digest and the crop's pixels. Detection is
            never cached, so the cache stays valid when the detector changes.
    """

    def __init__(self, models: Sequence[str], cache_directory: Path | None = None) -> None:
        self.predictors = {model: _load_predictor(model) for model in models}
        self._digests = {model: compute_model_digest(model) for model in models}
        self._cache = ProbabilityCache(cache_directory)

    def predict(
        self, rows: Sequence[Row], load_image: Callable[[Row], ImageSource] = lambda row: row["path"]
    ) -> dict[str, Faces]:
        """Returns each model's results for `rows`, in order. `load_image` may transform a row's image."""
        results = map_in_order(lambda row: self._predict_image(load_image(row)), rows)
        by_image = list(tqdm(results, total=len(rows), leave=False, disable=None))
        return {model: [faces[model] for faces in by_image] for model in self.predictors}

    def close(self) -> None:
        self._cache.close()

    def _predict_image(self, source: ImageSource) -> dict[str, FaceResult | None]:
        detections = {}
        results: dict[str, FaceResult | None] = dict.fromkeys(self.predictors)
        for model, predictor in self.predictors.items():
            detector = predictor.metadata.detector
            if detector not in detections:
                image = LazyImage(source)
                detections[detector] = image, predictor.cropper.detect_faces(image)
            image, faces = detections[detector]
            if len(faces) > 1:
                # The resolution at which a JPEG is decoded then depends on all of the faces and on the model.
                crops = predictor.head_extractor.extract_heads(LazyImage(source), None, ParallelMap(1))
            else:
                # A crop may raise that resolution, which must not affect the other models.
                crops = [predictor.crop_head(copy.copy(image), face, faces) for face in faces]
            if crops:
                central = min(crops, key=_compute_center_distance)
                results[model] = predictor.build_face_result(central, self._classify(model, central))
        return results

    def _classify(self, model: str, crops: HeadCrops) -> Probabilities:
        pixel_hash = hashlib.sha256()
        for view, pixels in sorted(crops.views.items()):
            pixel_hash.update(view.encode() + pixels.tobytes())
        key = f"{self._digests[model]}/{pixel_hash.hexdigest()}"
        probabilities = self._cache.read(key)
        if probabilities is None:
            (probabilities,) = self.predictors[model].classify_crops([crops])
            self._cache.write(key, probabilities)
        return probabilities


def _load_predictor(model: str) -> Predictor:
    """Skips ear detection where it cannot change the model's age or gender."""
    predictor = Predictor(model, ears=False)
    return Predictor(model) if "ear" in predictor.metadata.views else predictor


def _compute_center_distance(crops: HeadCrops) -> float:
    face = crops.head.face
    return crops.bounds.distance(Box(*face.box.to_pixels(crops.bounds))) if face else 0
