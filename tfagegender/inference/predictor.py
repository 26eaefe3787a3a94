"""Predicts age and gender for the faces in images."""

import functools
import io
import itertools
import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from tfagegender.core.config_validation import StrPath
from tfagegender.core.console import SYNTHETIC_WARNING, log_info
from tfagegender.core.errors import UserError, describe_error
from tfagegender.core.geometry import Box
from tfagegender.core.images import ImageSource, LazyImage, is_data_url
from tfagegender.core.parallel import ParallelMap, get_core_count, map_in_order
from tfagegender.core.process_pool import can_fork, map_in_processes
from tfagegender.detection.cropper import Cropper, make_detector
from tfagegender.detection.ear_detector import EarDetector
from tfagegender.detection.face import FaceDetection
from tfagegender.inference.backends import load_backend, select_device, uses_onnx_runtime
from tfagegender.inference.boxes import Boxes, parse_boxes
from tfagegender.inference.head_crops import HeadCrops, HeadExtractor, InvalidBox
from tfagegender.inference.results import FaceResult, PredictionDecoder, Probabilities, Result

type ImageTask = tuple[ImageSource | LazyImage | Exception, Sequence[Box] | None]
"""An image, or the error that reading it raised, and the boxes that replace detection."""

_MAX_IMAGES_PER_BATCH = 4
_MAX_FACES_PER_BATCH = 8
_MIN_TASKS_PER_PROCESS = 16
_SERIAL_MAP = ParallelMap(1)


class ImagePrediction(NamedTuple):
    """The prediction for one image.

    Attributes:
        result: The public result.
        heads: For each face in `result`, the crops of that person's head, or the reason that its box is invalid.
        image: The decoded image, if it is readable and was requested.
    """

    result: Result
    heads: list[HeadCrops | InvalidBox]
    image: LazyImage | None


class Predictor:
    """Detects faces and ears, and predicts age and gender. It is thread-safe and can be pickled.

    Args:
        model: `face` (the default), `face_small`, `face_large`, `fused`, `ear`, or the path of a run, an exported
            model or a `.keras` file.
        detector: `yunet`, `mtcnn`, or `none` for images that are precropped faces (ears, for an ear-only model).
            Defaults to the detector that the model was trained with.
        min_face: The longer side, in pixels, of the smallest face box to report.
        min_confidence: The minimum detection score, between 0 and 1.
        ears: Whether to detect ears when the model does not require them.
        age_groups: The groups to report, such as `"0-17,18-64,65+"`. Defaults to the model's.
        bgr: Whether arrays are in OpenCV's channel order.
        device: `auto`, `cpu`, `cuda` or `coreml`. The detectors always run on the CPU.
        workers: The number of threads for one call. Defaults to the number of cores.

    Attributes:
        device: The device that the model runs on: `cpu`, `cuda` or `coreml`.
        workers: The number of threads.
        settings: The arguments, other than `model`, that affect a result.
    """

    def __init__(
        self,
        model: StrPath | None = None,
        *,
        detector: str | None = None,
        min_face: int | None = None,
        min_confidence: float | None = None,
        ears: bool = True,
        age_groups: str | Sequence[str] | None = None,
        bgr: bool = False,
        device: str = "auto",
        workers: int | None = None,
    ) -> None:
        if workers is not None and (not isinstance(workers, int) or workers < 1):
            raise UserError(f"workers is {workers!r}: give a whole number of at least 1.")
        self.workers = workers or get_core_count()
        self.model = model or "face"
        self.device = select_device(self.model, device)
        self.metadata, self._backend = load_backend(self.model, self.device)
        if "subject" in self.metadata.labels:
            raise UserError(f"{model} classifies subjects, not age or gender: use it as --weights for train.")
        detector = detector or self.metadata.detector
        ear_detector = EarDetector(self.metadata.ear_locator) if ears or "ear" in self.metadata.required_views else None
        face_detector = make_detector(detector, min_face, min_confidence, self.metadata.fast_detection)
        self.cropper = Cropper(self.metadata.crop, face_detector, ear_detector)
        self.head_extractor = HeadExtractor(self.cropper, self.metadata)
        self.decoder = PredictionDecoder(self.metadata, age_groups)
        self.settings: dict[str, Any] = {
            "detector": detector,
            "min_face": min_face,
            "min_confidence": min_confidence,
            "ears": ears,
            "age_groups": None if age_groups is None else self.decoder.labels["age"],
            "bgr": bgr,
        }
        self._runtime_options: dict[str, Any] = {"device": device, "workers": workers}
        self._parallel_map = ParallelMap(self.workers)
        if device == "auto" and self.device != "cpu":
            log_info(f"Running the model on {self.device}. Use --device=cpu to prevent that.")
        if self.metadata.synthetic:
            log_info(SYNTHETIC_WARNING)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the arguments only, because inference sessions cannot be pickled."""
        return functools.partial(Predictor, **self.settings, **self._runtime_options), (self.model,)

    def predict(self, image: ImageSource | LazyImage, boxes: Boxes | None = None) -> Result:
        """Predicts one image, using up to `workers` threads for a large image or many faces.

        Args:
            image: A path, a `data:` URL, a binary file, a file's bytes, a PIL image, or a uint8 array of shape
                (height, width, 3).
            boxes: Faces as `[x, y, width, height]` in pixels of the upright image. They replace detection.

        Returns:
            The result. An image that cannot be processed raises nothing, and has the status `unreadable`.
        """
        task = image, None if boxes is None else parse_boxes(boxes)
        return self._predict_batch([task], self._parallel_map, keep_images=False)[0].result

    __call__ = predict

    def predict_many(
        self, images: Iterable[ImageSource], boxes: Iterable[Boxes | None] | None = None
    ) -> Iterator[Result]:
        """Returns the results of `images`, lazily and in order. `boxes`, if given, has an item for each image."""
        if isinstance(images, str | bytes | os.PathLike) or _is_single_array(images):
            raise UserError("predict_many takes several images: put this one in a list, or call predict.")
        box_lists = itertools.repeat(None) if boxes is None else (b if b is None else parse_boxes(b) for b in boxes)
        tasks = zip(map(_copy_mutable_source, images), box_lists, strict=boxes is not None)
        task_count = len(images) if isinstance(images, Sized) else None
        return self.map_predictions(lambda prediction: prediction.result, tasks, task_count)

    def map_predictions[Out](
        self,
        function: Callable[[ImagePrediction], Out],
        tasks: Iterable[ImageTask],
        task_count: int | None,
        keep_images: bool = False,
    ) -> Generator[Out]:
        """Yields `function(prediction)` for each task in order. `function` runs on the workers.

        Args:
            function: Receives each prediction, with its decoded image if `keep_images` is true.
            tasks: The images, each with its boxes or None.
            task_count: The number of tasks, if known. With fewer tasks than workers, threads share an image.
            keep_images: Whether `function` needs the images.
        """
        task_count = task_count or 4 * _MAX_IMAGES_PER_BATCH * self.workers
        batch_size = 1 if keep_images else min(max(task_count // (4 * self.workers), 1), _MAX_IMAGES_PER_BATCH)
        parallel_map = ParallelMap(max(self.workers - task_count, 0) + 1)

        def process_batch(batch: Sequence[ImageTask]) -> list[Out]:
            return [function(prediction) for prediction in self._predict_batch(batch, parallel_map, keep_images)]

        # A quarter of a small image's time is Python code, which threads cannot run in parallel.
        is_long_job = self.workers > 1 and task_count >= _MIN_TASKS_PER_PROCESS * self.workers
        map_batches = map_in_processes if is_long_job and not keep_images and self._can_fork() else map_in_order
        for outputs in map_batches(process_batch, itertools.batched(tasks, batch_size, strict=False), self.workers):
            yield from outputs

    def open_image(self, image: ImageSource | LazyImage) -> LazyImage:
        """Returns `image` as a `LazyImage`, converting an array from BGR if `bgr` is set."""
        if isinstance(image, LazyImage):
            return image
        lazy_image = LazyImage(image)
        if self.settings["bgr"] and isinstance(image, np.ndarray):
            return LazyImage(cv2.cvtColor(lazy_image.get_pixels(), cv2.COLOR_BGR2RGB))
        return lazy_image

    def crop_head(
        self, image: LazyImage, face: FaceDetection | None, all_faces: Sequence[FaceDetection | None]
    ) -> HeadCrops:
        """Detects the ear of `face`, one of the image's `all_faces`, and crops the model's views."""
        return self.head_extractor.crop_head(image, self.head_extractor.detect_head(image, face, all_faces))

    def classify_crops(
        self, crops: Sequence[HeadCrops], parallel_map: ParallelMap = _SERIAL_MAP
    ) -> list[Probabilities]:
        """Returns the model's outputs for each head. They are empty for a head that lacks a required view."""
        required_views = set(self.metadata.required_views)
        indices = [index for index, crop in enumerate(crops) if required_views <= crop.views.keys()]
        missing_view = np.zeros((self.metadata.image_size, self.metadata.image_size, 3), np.uint8)
        probabilities: list[Probabilities] = [{}] * len(crops)

        def classify_batch(batch: Sequence[int]) -> None:
            views = self.metadata.views
            outputs = self._backend({v: np.stack([crops[i].views.get(v, missing_view) for i in batch]) for v in views})
            for row, index in enumerate(batch):
                probabilities[index] = {name: outputs[name][row] for name in self.metadata.output_names}

        # Give each thread the same number of batches.
        round_count = math.ceil(len(indices) / (parallel_map.workers * _MAX_FACES_PER_BATCH))
        batch_count = min(round_count * parallel_map.workers, len(indices))
        parallel_map(classify_batch, [indices[start::batch_count] for start in range(batch_count)])
        return probabilities

    def build_face_result(self, crop: HeadCrops, probabilities: Probabilities) -> FaceResult:
        """Returns the result for one head, from its item of `classify_crops`."""
        face, ear = crop.head.face, crop.head.ear
        result: FaceResult = {
            "box": (face.box if face else crop.bounds).to_pixels(crop.bounds),
            "score": round(face.score, 5) if face and face.score else None,
            "ear_box": ear.bounding_box.to_pixels(crop.bounds) if ear else None,
            "ear_used": "ear" in crop.views and bool(probabilities),
            **self.decoder.decode(probabilities),
        }
        if not probabilities:
            result["error"] = "no_ear"
        return result

    def _can_fork(self) -> bool:
        """The threads of TensorFlow, LiteRT and CUDA do not survive a fork."""
        return can_fork() and self.device == "cpu" and uses_onnx_runtime(self.model)

    def _predict_batch(
        self, tasks: Sequence[ImageTask], parallel_map: ParallelMap, keep_images: bool
    ) -> list[ImagePrediction]:
        predictions = [self._extract_heads(task, parallel_map, keep_images) for task in tasks]
        crops = [head for prediction in predictions for head in prediction.heads if isinstance(head, HeadCrops)]
        probabilities = iter(self.classify_crops(crops, parallel_map))
        for result, heads, _ in predictions:
            for head in heads:
                if isinstance(head, HeadCrops):
                    result["faces"].append(self.build_face_result(head, next(probabilities)))
                else:
                    result["faces"].append(self._build_invalid_box_result(head))
            if self.metadata.synthetic:
                result["synthetic"] = True
        return predictions

    def _extract_heads(self, task: ImageTask, parallel_map: ParallelMap, keep_image: bool) -> ImagePrediction:
        source, boxes = task
        path = os.fspath(source) if isinstance(source, str | os.PathLike) and not is_data_url(source) else None
        try:
            if isinstance(source, Exception):
                raise source
            image = self.open_image(source)
            heads = self.head_extractor.extract_heads(image, boxes, parallel_map)
        except Exception as error:  # No image may end a job, whatever a decoder or a detector raises for it.
            return ImagePrediction(
                Result(path=path, status="unreadable", faces=[], error=describe_error(error)), [], None
            )
        result = Result(path=path, status="ok" if heads else "no_face", faces=[])
        return ImagePrediction(result, heads, image if keep_image else None)

    def _build_invalid_box_result(self, invalid_box: InvalidBox) -> FaceResult:
        box, prediction = [round(value) for value in invalid_box.box], self.decoder.decode({})
        return {"box": box, "score": None, "ear_box": None, "ear_used": False, **prediction, "error": invalid_box.error}


def _is_single_array(images: object) -> bool:
    """A (height, width, 3) array is one color image, not a batch of gray ones."""
    return isinstance(images, np.ndarray) and (images.ndim == 2 or (images.ndim == 3 and images.shape[2] in (3, 4)))


def _copy_mutable_source(source: ImageSource) -> ImageSource | Exception:
    """Copies a camera buffer, an animation frame or an open file, which may change before a worker reads it."""
    try:
        if isinstance(source, np.ndarray | Image.Image | bytearray):
            return source.copy()
        return source.read() if isinstance(source, io.IOBase) and source.readable() else source
    except Exception as error:  # Copying a PIL image decodes it.
        return error
