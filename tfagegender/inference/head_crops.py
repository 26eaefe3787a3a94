"""Finds the heads in an image and crops the views that a model takes."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfagegender.core.config import VIEWS
from tfagegender.core.errors import UnreadableImageError
from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage
from tfagegender.core.parallel import ParallelMap
from tfagegender.core.resampling import Pixels
from tfagegender.detection.cropper import Cropper, HeadDetection
from tfagegender.detection.ear_detector import EarDetection
from tfagegender.detection.face import FaceDetection
from tfagegender.detection.yunet import YuNet
from tfagegender.inference.boxes import describe_box_error, get_box_error
from tfagegender.storage.model_metadata import ModelMetadata


class HeadCrops(NamedTuple):
    """One head's detections, its uint8 RGB crops by view name, and the bounds of its image."""

    head: HeadDetection
    views: dict[str, Pixels]
    bounds: Box


class InvalidBox(NamedTuple):
    """A user's box that cannot be cropped, and the value of its result's `error` field."""

    box: Box
    error: str


class HeadExtractor:
    """Applies a `Cropper` with one model's image size and views."""

    def __init__(self, cropper: Cropper, metadata: ModelMetadata) -> None:
        self._cropper = cropper
        self._size = metadata.image_size
        self._views = metadata.views

    def extract_heads(
        self, image: LazyImage, boxes: Sequence[Box] | None, parallel_map: ParallelMap
    ) -> list[HeadCrops | InvalidBox]:
        """Returns an item for each detected face, or for each of `boxes` in order.

        Raises:
            UnreadableImageError: The image cannot be decoded, or all of `boxes` are invalid.
        """
        if boxes is None:
            return [*self._crop_faces(image, self._cropper.detect_faces(image, parallel_map), parallel_map)]
        checked_boxes = [(box, get_box_error(box, image.bounds)) for box in boxes]
        valid_boxes = [box for box, error in checked_boxes if not error]
        if boxes and not valid_boxes:
            raise UnreadableImageError(describe_box_error(boxes[0], checked_boxes[0][1] or "", image.bounds))
        if self._cropper.detector is None:
            faces = [FaceDetection.from_box(box) for box in valid_boxes]
        else:
            self._decode_for_smallest(image, valid_boxes)
            align_external_box = functools.partial(self._reframing_detector.align_external_box, image)
            faces = _map_at_one_resolution(image, align_external_box, valid_boxes, parallel_map)
        crops = iter(self._crop_faces(image, faces, parallel_map))
        return [InvalidBox(box, error) if error else next(crops) for box, error in checked_boxes]

    def detect_head(
        self, image: LazyImage, face: FaceDetection | None, all_faces: Sequence[FaceDetection | None]
    ) -> HeadDetection:
        """Returns `face` with its ear. For an ear-only model, a `face` of None means that the image is an ear."""
        if face is None and self._views == ("ear",):
            return HeadDetection(None, EarDetection(image.bounds))
        return self._cropper.detect_head(image, face, all_faces)

    def crop_head(self, image: LazyImage, head: HeadDetection) -> HeadCrops:
        """Returns those of the model's views that `head` has."""
        if head.face is None and self._views == ("ear",):
            return HeadCrops(head, {"ear": image.resize(self._size)}, image.bounds)
        return HeadCrops(head, self._cropper.crop_views(image, head, self._size, self._views), image.bounds)

    def crop_all_views(self, image: LazyImage, crops: HeadCrops) -> dict[str, Pixels]:
        """Returns `crops.views`, and also a detected face or ear that the model does not take."""
        other_views = [view for view in VIEWS if view not in self._views and getattr(crops.head, view)]
        return self._cropper.crop_views(image, crops.head, self._size, other_views) | crops.views

    def _crop_faces(
        self, image: LazyImage, faces: Sequence[FaceDetection | None], parallel_map: ParallelMap
    ) -> list[HeadCrops]:
        self._decode_for_smallest(image, [face.crop_box for face in faces if face])
        heads = _map_at_one_resolution(image, lambda face: self.detect_head(image, face, faces), faces, parallel_map)
        return _map_at_one_resolution(image, functools.partial(self.crop_head, image), heads, parallel_map)

    def _decode_for_smallest(self, image: LazyImage, boxes: Sequence[Box]) -> None:
        """Decodes at the resolution that the smallest face needs, so that `_map_at_one_resolution` rarely repeats."""
        if len(boxes) > 1:
            image.get_pixels(self._size / min(box.longer_side for box in boxes))

    @functools.cached_property
    def _reframing_detector(self) -> YuNet:
        return YuNet()


def _map_at_one_resolution[In, Out](
    image: LazyImage, function: Callable[[In], Out], items: Sequence[In], parallel_map: ParallelMap
) -> list[Out]:
    """Maps `function` over `items`, and repeats that if a call made `image` decode at a higher resolution.

    `LazyImage` serves its largest decoded version, so the outputs would otherwise depend on thread scheduling.
    """
    if len(items) < 2:
        return [function(item) for item in items]
    while True:
        decoded_shape = image.get_pixels(0).shape
        outputs = parallel_map(function, items)
        if image.get_pixels(0).shape == decoded_shape:
            return outputs
