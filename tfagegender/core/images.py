"""Images from any source, decoded on demand at the lowest sufficient resolution."""

import base64
import bz2
import io
import os
import re
import stat
import threading
import urllib.parse
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tfagegender.core.errors import ImageTooLargeError, UnreadableImageError
from tfagegender.core.geometry import Box
from tfagegender.core.image_decoding import (
    JPEG_FORMATS,
    convert_to_rgb,
    decode_image,
    get_upright_size,
    move_png_metadata_first,
    open_header,
    translate_decoding_errors,
)
from tfagegender.core.resampling import Pixels, crop_and_resize, resize

type ImageSource = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | NDArray[Any]

MAX_PIXELS = 200_000_000
MAX_FILE_BYTES = 2**31 - 1
IMAGE_EXTENSIONS = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pnm",
    ".heic", ".heif", ".avif",
}  # fmt: skip
_DATA_URL_PREFIX = re.compile(r"data:(?:[\w.+-]+/[\w.+-]+)?(?:;[^,]*)?,", re.IGNORECASE)


class LazyImage:
    """An upright RGB image. The constructor reads only a file's header; pixels are decoded on first use.

    A JPEG is decoded at 1/2, 1/4 or 1/8 of its size where that suffices. Threads may share an instance. Every
    method raises `UnreadableImageError`, and no other exception, for a file that cannot be decoded.

    Args:
        source: A path, a `data:` URL, a file's bytes, a binary file, a Pillow image, or a uint8 or uint16 array of
            shape (height, width) or (height, width, channels) with gray, RGB or RGBA channels.
        max_pixels: The limit on width times height, above which `ImageTooLargeError` is raised.

    Attributes:
        bounds: The box (0, 0, width, height) of the upright image at full resolution.
    """

    def __init__(self, source: ImageSource, max_pixels: int = MAX_PIXELS) -> None:
        self._decoded: Pixels | None = None
        self._header: Image.Image | None = None
        self._lock = threading.Lock()
        with translate_decoding_errors():
            if isinstance(source, np.ndarray):
                self._decoded = _convert_array(source, max_pixels)
                height, width = self._decoded.shape[:2]
            elif isinstance(source, Image.Image):
                _check_size(*source.size, max_pixels)
                self._decoded = convert_to_rgb(source)
                height, width = self._decoded.shape[:2]
            else:
                self._encoded = move_png_metadata_first(_read_source(source))
                self._header = open_header(io.BytesIO(self._encoded))
                _check_size(*self._header.size, max_pixels)
                width, height = get_upright_size(self._header)
        self.bounds = Box(0, 0, width, height)
        self.longer_side, self.shorter_side = max(width, height), min(width, height)

    def get_pixels(self, scale: float = 1) -> Pixels:
        """Returns the image at a resolution between `scale` and 1 times its full size."""
        scale = min(scale, 1)
        with self._lock:
            if self._decoded is None or max(self._decoded.shape[:2]) < int(self.longer_side * scale):
                self._decoded = self._decode(max(factor for factor in (1, 2, 4, 8) if factor * scale <= 1))
            return self._decoded

    def crop(
        self, region: Box, size: int, border: int = cv2.BORDER_REPLICATE, roll: float = 0, antialias: bool = True
    ) -> Pixels:
        """Returns `region`, in full-resolution coordinates, as a (size, size, 3) array. See `crop_and_resize`."""
        pixels = self.get_pixels(size / max(min(region.width, region.height), 1))
        scaled_region = region.scale(max(pixels.shape[:2]) / self.longer_side)
        return crop_and_resize(pixels, scaled_region, size, border, roll, antialias)

    def resize(self, size: int) -> Pixels:
        """Returns the whole image as a (size, size, 3) array, ignoring its aspect ratio."""
        return resize(self.get_pixels(size / self.shorter_side), size, size)

    def _decode(self, reduction: int) -> Pixels:
        with translate_decoding_errors():
            header = self._header or open_header(io.BytesIO(self._encoded))
            self._header = None  # Pillow decodes an opened image once, at one size.
            return decode_image(header, self._encoded, reduction if header.format in JPEG_FORMATS else 1)


def read_file(path: Path) -> bytes:
    """Returns the content of an image file. A `.bz2` file, as in FERET, is decompressed."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableImageError("it is not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            raise ImageTooLargeError("the file is larger than the limit of 2 GB")
        if path.suffix == ".bz2":
            with bz2.open(path) as file:
                return file.read(3 * MAX_PIXELS)
        return path.read_bytes()
    except MemoryError:
        raise UnreadableImageError("there is not enough memory to read the file") from None
    except (OSError, EOFError, ValueError) as error:
        raise UnreadableImageError(f"cannot read the file: {getattr(error, 'strerror', None) or error}") from None


def is_image_file(path: str) -> bool:
    """Returns whether a file has the header of a supported format, whatever its extension."""
    if not os.path.isfile(path):
        return False
    try:
        with translate_decoding_errors(), open(path, "rb") as file:
            open_header(file)
    except UnreadableImageError as error:
        return "pillow-heif" in str(error)  # The file's result then reports what to install.
    return True


def is_data_url(source: object) -> bool:
    """Returns whether `source` is a string such as `data:image/jpeg;base64,...` rather than a path."""
    return isinstance(source, str) and _DATA_URL_PREFIX.match(source) is not None


def encode_image(pixels: Pixels, suffix: str = ".jpg") -> bytes:
    """Encodes RGB pixels as JPEG at quality 95, or as PNG if `suffix` is ".png"."""
    return cv2.imencode(suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


def _read_source(source: Any) -> bytes:
    if is_data_url(source):
        media_type, _, payload = source.partition(",")
        content = urllib.parse.unquote_to_bytes(payload)
        return base64.b64decode(content) if media_type.lower().endswith(";base64") else content
    if isinstance(source, str | os.PathLike):
        return read_file(Path(source))
    content = source.read(MAX_FILE_BYTES) if isinstance(source, io.IOBase) and source.readable() else source
    if not isinstance(content, bytes | bytearray | memoryview):
        source_types = "a path, a data: URL, bytes, a binary file, a PIL image or an array"
        raise UnreadableImageError(f"a {type(source).__name__} is not an image: pass {source_types}")
    return bytes(content)


def _check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise ImageTooLargeError(f"the image is {width}x{height}, and the limit is {max_pixels / 10**6:g} megapixels")
    if not width * height:
        raise UnreadableImageError("the image has no pixels")


def _convert_array(array: NDArray[Any], max_pixels: int) -> Pixels:
    channel_count = array.shape[2] if array.ndim == 3 else 1
    if array.dtype not in (np.uint8, np.uint16) or array.ndim not in (2, 3) or channel_count not in (1, 3, 4):
        raise UnreadableImageError(f"the array is {array.dtype} {array.shape}: pass uint8 RGB, height x width x 3")
    _check_size(array.shape[1], array.shape[0], max_pixels)
    pixels = (array >> 8).astype(np.uint8) if array.dtype == np.uint16 else array
    if channel_count == 4:
        return convert_to_rgb(Image.fromarray(pixels))
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if channel_count == 1 else np.ascontiguousarray(pixels)
