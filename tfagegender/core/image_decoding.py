"""Decoding of image files and Pillow images to upright RGB arrays."""

import contextlib
import importlib
import importlib.util
import io
import struct
import threading
from collections.abc import Iterator
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from tfagegender.core.errors import UnreadableImageError
from tfagegender.core.resampling import Pixels

JPEG_FORMATS = ("JPEG", "MPO")
# Pillow's other formats are not used for photos, and its EPS plugin starts a subprocess.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF")
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_METADATA_CHUNKS = (b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_JPEG_END_MARKER = b"\xff\xd9"
_JPEG_PADDING = bytes(range(64, 80))
_BACKGROUND_COLOR = "white"
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPPING_ORIENTATIONS = (5, 6, 7, 8)
_ROW_REVERSING_ORIENTATIONS = (3, 4, 6, 7)
_MAX_STRIP_PIXELS = 2**19
_pillow_limits_lock = threading.Lock()


@contextlib.contextmanager
def translate_decoding_errors() -> Iterator[None]:
    """Converts any exception to `UnreadableImageError`: Pillow's plugins raise many types for damaged files."""
    try:
        yield
    except UnreadableImageError:
        raise
    except MemoryError:
        raise UnreadableImageError("there is not enough memory to decode the image") from None
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise UnreadableImageError(f"the image data is truncated or damaged ({cause})") from None


def open_header(file: BinaryIO) -> Image.Image:
    """Parses the header of an image file without decoding pixels, and without applying a size limit."""
    prefix = file.read(16)
    if not prefix:
        raise UnreadableImageError("the file is empty")
    is_heif = prefix[4:].startswith(_HEIF_BRANDS)
    formats = (*_FORMATS, "HEIF") if is_heif and _register_heif_plugin() else _FORMATS
    try:
        with _relax_pillow_limits():
            return Image.open(file, formats=formats)
    except Image.UnidentifiedImageError:
        if is_heif and "HEIF" not in formats:
            raise UnreadableImageError('HEIC needs pillow-heif: in a clone, run pip install "./lite[heic]"') from None
        raise UnreadableImageError("it is not an image in a known format, or its header is damaged") from None


def move_png_metadata_first(encoded: bytes) -> bytes:
    """Moves a PNG's trailing EXIF and text chunks before its pixel data, so that the header has the orientation.

    Other formats are returned unchanged.
    """
    if not encoded.startswith(_PNG_SIGNATURE):
        return encoded
    view, offset = memoryview(encoded), len(_PNG_SIGNATURE)
    data_start = data_end = 0
    metadata_chunks = []
    while offset + 8 <= len(encoded):
        length, chunk_type = struct.unpack_from(">I4s", encoded, offset)
        end = offset + length + 12
        if chunk_type == b"IEND" or end > len(encoded):
            break
        if chunk_type == b"IDAT":
            data_start, data_end = data_start or offset, end
        elif data_start and chunk_type in _PNG_METADATA_CHUNKS:
            metadata_chunks.append(view[offset:end])
        offset = end
    if not metadata_chunks:
        return encoded
    return b"".join([view[:data_start], *metadata_chunks, view[data_start:data_end], view[offset:]])


def get_upright_size(header: Image.Image) -> tuple[int, int]:
    """Returns the width and height after the EXIF orientation is applied."""
    # Pillow applies a TIFF's orientation itself.
    swaps_axes = header.format != "TIFF" and _get_orientation(header) in _AXIS_SWAPPING_ORIENTATIONS
    return (header.height, header.width) if swaps_axes else header.size


def decode_image(header: Image.Image, encoded: bytes, reduction: int) -> Pixels:
    """Decodes a file to upright RGB.

    Args:
        header: The result of `open_header` for `encoded`. It cannot be used again.
        encoded: The file's content.
        reduction: The factor by which a JPEG is downscaled while it is decoded: 1, 2, 4 or 8.
    """
    try:
        return _decode_reduced(header, reduction)
    except OSError:
        if header.format not in JPEG_FORMATS:
            raise

    def decode_with_suffix(suffix: bytes) -> Pixels:
        return _decode_reduced(open_header(io.BytesIO(encoded.removesuffix(_JPEG_END_MARKER[:1]) + suffix)), reduction)

    # The JPEG may lack only its end marker. Appending one would also make libjpeg fill a truncated file with gray.
    if not header.info.get("progressive"):
        return decode_with_suffix(_JPEG_PADDING)  # This satisfies the decoder's read-ahead and no more.
    pixels = decode_with_suffix(_JPEG_END_MARKER)
    if not np.array_equal(pixels, decode_with_suffix(_JPEG_PADDING + _JPEG_END_MARKER)):
        raise OSError("the last scan is incomplete")  # Only an incomplete scan reads the padding.
    return pixels


def convert_to_rgb(image: Image.Image) -> Pixels:
    """Returns a Pillow image as upright 8-bit RGB, with any transparency composited over white."""
    image.load()
    orientation = _get_orientation(image)
    # Mode I holds 8 or 16 bits, and does not record which.
    is_16_bit = image.mode.startswith("I") and (image.mode != "I" or bool(np.max(image.getextrema()) > 255))
    width, height = image.size
    if width * height <= _MAX_STRIP_PIXELS:
        return _convert_strip(image, orientation, is_16_bit)
    # Each conversion step copies its input, so a large image is converted in strips.
    swaps_axes = orientation in _AXIS_SWAPPING_ORIENTATIONS
    reverses_rows = orientation in _ROW_REVERSING_ORIENTATIONS
    pixels = np.empty((width, height, 3) if swaps_axes else (height, width, 3), np.uint8)
    strip_height = max(_MAX_STRIP_PIXELS // width, 1)
    for top in range(0, height, strip_height):
        bottom = min(top + strip_height, height)
        span = slice(height - bottom, height - top) if reverses_rows else slice(top, bottom)
        destination = pixels[:, span] if swaps_axes else pixels[span]
        destination[:] = _convert_strip(image.crop((0, top, width, bottom)), orientation, is_16_bit)
    return pixels


def _convert_strip(image: Image.Image, orientation: int, is_16_bit: bool) -> Pixels:
    # ImageOps.exif_transpose also rewrites the EXIF block, and fails on a damaged one.
    transpose = _TRANSPOSE_BY_ORIENTATION.get(orientation)
    image = image if transpose is None else image.transpose(transpose)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit gray to white.
        return cv2.cvtColor(np.clip(np.asarray(image) >> 8 * is_16_bit, 0, 255).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    if image.has_transparency_data:
        foreground = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, _BACKGROUND_COLOR)
        image.paste(foreground, mask=foreground)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _decode_reduced(header: Image.Image, reduction: int) -> Pixels:
    if reduction > 1:
        header.draft(None, (max(header.width // reduction, 1), max(header.height // reduction, 1)))
    return convert_to_rgb(header)


def _get_orientation(image: Image.Image) -> int:
    try:
        # The base class's method, because the PNG plugin's override decodes the pixels.
        return int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Exception:  # A damaged EXIF block does not affect the pixels.
        return 1


def _register_heif_plugin() -> bool:
    """Returns whether pillow-heif is installed. It is imported on demand, because the import is slow."""
    if importlib.util.find_spec("pillow_heif") is None:
        return False
    if "HEIF" not in Image.OPEN:
        importlib.import_module("pillow_heif").register_heif_opener()
    return True


@contextlib.contextmanager
def _relax_pillow_limits() -> Iterator[None]:
    """Pillow's limits are module globals, and lower than ours. They are restored once the header is parsed."""
    with _pillow_limits_lock:
        limits = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
        Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = None, PngImagePlugin.MAX_TEXT_MEMORY
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = limits
