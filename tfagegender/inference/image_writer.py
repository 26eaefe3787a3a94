"""Writes the annotated copies of `--draw` and the crops of `--crops`."""

import abc
import io
import itertools
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from PIL import Image, PngImagePlugin

from tfagegender.core.console import log_info
from tfagegender.core.errors import UnreadableImageError, UserError, describe_error
from tfagegender.core.images import LazyImage
from tfagegender.core.resampling import Pixels
from tfagegender.inference.annotators import annotate_image
from tfagegender.inference.head_crops import HeadCrops, HeadExtractor
from tfagegender.inference.predictor import ImagePrediction
from tfagegender.inference.results import FaceResult, Result
from tfagegender.storage import filesystem, output_files
from tfagegender.storage.prediction_journal import Artifacts, JournalEntry, get_canonical_path

type FaceCrops = Sequence[tuple[int, FaceResult, HeadCrops]]
"""The number, counted from 1, the result and the crops of each face that has a valid box."""

_MAX_STEM_BYTES = 200
"""File names are limited to 255 bytes, including the crop and staging suffixes."""
_CROP_NAME = re.compile(r"(.*)\.(?:face|ear)\d+\.png", re.DOTALL)


class ImageWriter(abc.ABC):
    """Writes files for each input image into a directory that mirrors the input directories.

    Each image has a base path in `directory`, from which the names of its files are derived.

    Args:
        directory: The output directory, as the user gave it.
        input_root: The directory that `directory` mirrors, or None if the inputs are on several drives.
        image_paths: All images of the job. None of them is ever replaced.
        may_replace: Whether files from an earlier job may be replaced.

    Raises:
        UserError: A file would be replaced that may not be.
    """

    flag: ClassVar[str]

    def __init__(self, directory: str, input_root: str | None, image_paths: Sequence[str], may_replace: bool) -> None:
        self._directory = filesystem.resolve_local_path(directory)
        if os.path.lexists(self._directory) and not os.path.isdir(self._directory):
            raise UserError(f"Cannot write to {directory}, which is not a directory: choose another --{self.flag}.")
        self._input_root = input_root
        self._may_replace = may_replace
        self._input_paths = set(map(os.path.realpath, image_paths))
        self._base_paths: dict[str, str] = {}
        self._write_lock = threading.Lock()  # An image that is listed twice reaches two threads.
        for image_path in image_paths:
            self._check_base_path(self._get_default_base_path(image_path))

    def assign_base_paths(self, image_paths: Sequence[str], entries: Sequence[JournalEntry]) -> None:
        """Creates the directory, and gives each image a base path that no other image or journal entry has."""
        filesystem.make_directory(self._directory)
        recorded_paths = {e.image_path: base for e in entries if (base := self._get_recorded_base_path(e.artifacts))}
        owners = {base_path: canonical_path for canonical_path, base_path in recorded_paths.items()}
        for image_path in image_paths:
            canonical_path = get_canonical_path(image_path)
            base_path = recorded_paths.get(canonical_path) or self._get_default_base_path(image_path)
            stem, extension = os.path.splitext(base_path)
            for suffix_number in itertools.count(2):
                if owners.setdefault(base_path, canonical_path) == canonical_path:
                    break
                base_path = f"{stem}-{suffix_number}{extension}"
                self._check_base_path(base_path)
            self._base_paths[image_path] = base_path

    def is_complete(self, artifacts: Artifacts) -> bool:
        """Returns whether `artifacts` records this writer's files for an image, and all of them still exist."""
        return bool(self._get_recorded_base_path(artifacts)) and all(map(os.path.exists, artifacts[self.flag][1:]))

    def write(self, image_path: str, image: LazyImage, faces: FaceCrops) -> list[str]:
        """Writes one image's files and deletes its outdated ones. Returns its base path, and then the files."""
        base_path, paths = self._base_paths[image_path], []
        for path, pixels in self._render(base_path, image, faces):
            content = _encode_with_signature(pixels, is_png=path.lower().endswith(".png"))
            with self._write_lock:
                output_files.write_annotated_image(path, content)
            paths.append(path)
        for path in set(self._list_existing_files(base_path)).difference(paths):
            with self._write_lock:
                output_files.remove_annotated_image(path)
        return [base_path, *paths]

    @abc.abstractmethod
    def _render(self, base_path: str, image: LazyImage, faces: FaceCrops) -> Iterator[tuple[str, Pixels]]:
        """Yields the path and pixels of each file."""

    @abc.abstractmethod
    def _list_existing_files(self, base_path: str) -> Iterable[str]:
        """Returns the files that have a name derived from `base_path`."""

    def _get_default_base_path(self, image_path: str) -> str:
        directory, name = os.path.split(os.path.abspath(image_path))
        if self._input_root:
            subdirectory = os.path.relpath(directory, self._input_root)
        else:
            subdirectory = directory.replace(":", "").lstrip("\\/")
        stem, extension = os.path.splitext(name)
        if len(os.fsencode(stem)) > _MAX_STEM_BYTES:
            name = os.fsencode(stem)[:_MAX_STEM_BYTES].decode(errors="ignore") + extension
        return os.path.normpath(os.path.join(self._directory, subdirectory, name))

    def _get_recorded_base_path(self, artifacts: Artifacts) -> str | None:
        base_path = artifacts.get(self.flag, [""])[0]
        return base_path if base_path.startswith(os.path.join(self._directory, "")) else None

    def _check_base_path(self, base_path: str) -> None:
        hint = f"choose another --{self.flag} directory"
        existing_paths = self._list_existing_files(base_path)
        for path in existing_paths:
            if os.path.realpath(path) in self._input_paths:
                raise UserError(f"--{self.flag} would replace the input {path}: {hint}.")
        directory = os.path.dirname(base_path)
        if directory != self._directory and os.path.realpath(directory) != directory:
            raise UserError(f"{directory} is reached through a symbolic link: {hint}.")
        for path in existing_paths:
            output_files.check_output_file(path, self._may_replace, output_files.is_annotated_image)


class AnnotatedImageWriter(ImageWriter):
    """Writes a copy of each image with boxes and captions. Formats other than JPEG and PNG get `.jpg` appended."""

    flag = "draw"

    def _render(self, base_path: str, image: LazyImage, faces: FaceCrops) -> Iterator[tuple[str, Pixels]]:
        yield base_path, annotate_image(image.get_pixels(), [face for _, face, _ in faces])

    def _list_existing_files(self, base_path: str) -> list[str]:
        return [base_path] if os.path.lexists(base_path) else []

    def _get_default_base_path(self, image_path: str) -> str:
        base_path = super()._get_default_base_path(image_path)
        return base_path if base_path.lower().endswith((".jpg", ".jpeg", ".png")) else f"{base_path}.jpg"


class CropWriter(ImageWriter):
    """Writes `NAME.face1.png`, `NAME.ear1.png` and so on, and adds `face_crop` and `ear_crop` to each face's result."""

    flag = "crops"

    def __init__(
        self,
        directory: str,
        input_root: str | None,
        image_paths: Sequence[str],
        may_replace: bool,
        head_extractor: HeadExtractor,
    ) -> None:
        self._display_directory = filesystem.require_local_path(directory)
        self._head_extractor = head_extractor
        self._crops_by_directory: dict[str, dict[str, list[str]]] = {}
        super().__init__(directory, input_root, image_paths, may_replace)

    def _render(self, base_path: str, image: LazyImage, faces: FaceCrops) -> Iterator[tuple[str, Pixels]]:
        display_path = os.path.join(self._display_directory, os.path.relpath(base_path, self._directory))
        for number, face, crops in faces:
            views = self._head_extractor.crop_all_views(image, crops)
            for view, pixels in views.items():
                yield f"{base_path}.{view}{number}.png", pixels
            face["face_crop"] = f"{display_path}.face{number}.png" if "face" in views else None
            face["ear_crop"] = f"{display_path}.ear{number}.png" if "ear" in views else None

    def _list_existing_files(self, base_path: str) -> list[str]:
        """Lists each directory once, before anything is written to it."""
        directory, base_name = os.path.split(base_path)
        if directory not in self._crops_by_directory:
            crop_paths: dict[str, list[str]] = {}
            for name in filesystem.list_directory(directory):
                if match := _CROP_NAME.fullmatch(name):
                    crop_paths.setdefault(match[1], []).append(os.path.join(directory, name))
            self._crops_by_directory[directory] = crop_paths
        return self._crops_by_directory[directory].get(base_name, [])


def write_images(writers: Sequence[ImageWriter], prediction: ImagePrediction) -> tuple[Result, Artifacts]:
    """Runs each writer on one image. A failure that is specific to the image is logged, and its result is kept."""
    result, heads, image = prediction
    artifacts: dict[str, list[str]] = {}
    if image is None or result["path"] is None:
        return result, artifacts
    faces = [
        (number, face, head)
        for number, (face, head) in enumerate(zip(result["faces"], heads, strict=True), start=1)
        if isinstance(head, HeadCrops)
    ]
    for writer in writers:
        try:
            artifacts[writer.flag] = writer.write(result["path"], image, faces)
        except Exception as error:
            if isinstance(error, UserError) and not isinstance(error, UnreadableImageError):
                raise  # A full disk or a foreign file is not a fault of this image.
            log_info(f"--{writer.flag} failed for {result['path']}: {describe_error(error)}.")
    return result, artifacts


def _encode_with_signature(pixels: Pixels, is_png: bool) -> bytes:
    image, content = Image.fromarray(pixels), io.BytesIO()
    if is_png:
        metadata = PngImagePlugin.PngInfo()
        metadata.add_text("Comment", output_files.SIGNATURE)
        image.save(content, "PNG", pnginfo=metadata, compress_level=1)
    else:
        image.save(content, "JPEG", quality=95, comment=output_files.SIGNATURE)
    return content.getvalue()
