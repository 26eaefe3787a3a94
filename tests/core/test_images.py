import base64
import contextlib
import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, PngImagePlugin

from tfagegender.core.errors import ImageTooLargeError, UnreadableImageError
from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage, encode_image, is_data_url, is_image_file

RAMP = np.dstack([*np.mgrid[:200, :240][::-1], np.zeros((200, 240))]).astype(np.uint8)
"""The red channel is x and the green channel is y."""
NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF"]


def encode(image, image_format, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def make_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def make_png_chunk(chunk_type, data):
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))


def make_png_header(width, height):
    fields = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + make_png_chunk(b"IHDR", fields) + b"\0\0\0\0IDAT"


def assert_is_ramp(source):
    image = LazyImage(source)
    assert image.bounds == (0, 0, 240, 200)
    assert np.abs(image.get_pixels()[..., 0] - RAMP[..., 0].astype(int)).mean() < 2


def test_jpeg_is_decoded_at_reduced_size_and_keeps_its_coordinates():
    image = LazyImage(encode_image(np.kron(RAMP, np.ones((8, 8, 1), np.uint8))))
    assert image.get_pixels(0.2).shape == (400, 480, 3)
    assert image.bounds == (0, 0, 1920, 1600)
    assert image.crop(Box(800, 400, 80, 80), 80)[40, 40, :2].tolist() == pytest.approx([105, 55], abs=3)


@pytest.mark.filterwarnings("error")
def test_size_limit_is_200_megapixels_and_leaves_pillow_limits_unchanged():
    limits = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
    assert LazyImage(make_png_header(20_000, 10_000)).bounds.area == 200_000_000
    for width in (20_001, 100_000):
        with pytest.raises(ImageTooLargeError, match="200 megapixels"):
            LazyImage(make_png_header(width, 10_000))
    assert limits == (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK)


@pytest.mark.parametrize("image_format", FORMATS)
def test_bounds_are_read_without_decoding(image_format, monkeypatch):
    encoded = encode(RAMP, image_format)
    image_class, load_calls = type(Image.open(io.BytesIO(encoded))), []
    monkeypatch.setattr(image_class, "load", lambda image: load_calls.append(image))
    assert LazyImage(encoded).bounds == (0, 0, 240, 200)
    assert not load_calls


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_exif_orientation_is_applied(image_format):
    assert_is_ramp(encode(np.rot90(RAMP), image_format, exif=make_exif(6)))


def test_png_exif_after_the_pixel_data_is_applied():
    encoded = encode(np.rot90(RAMP), "PNG")
    assert_is_ramp(encoded[:-12] + make_png_chunk(b"eXIf", make_exif(6).tobytes()[6:]) + encoded[-12:])


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("length", [8, 11, 16])
def test_truncated_exif_is_ignored(image_format, length):
    assert_is_ramp(encode(RAMP, image_format, exif=make_exif(6).tobytes()[:length], dpi=(72, 72)))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_jpeg_without_end_marker_is_read_and_truncated_jpeg_is_refused(options):
    encoded = encode(NOISE, "JPEG", quality=95, **options)
    for missing_bytes in (1, 2):
        assert (LazyImage(encoded[:-missing_bytes]).get_pixels() == LazyImage(encoded).get_pixels()).all()
    with pytest.raises(UnreadableImageError, match="truncated"):
        LazyImage(encoded[: len(encoded) * 2 // 3]).get_pixels()


@pytest.mark.parametrize("offset", [33, -12], ids=["before_pixels", "after_pixels"])
def test_png_with_large_xmp_is_read(offset):
    encoded = encode(RAMP, "PNG")
    chunk = make_png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b" " * 3_000_000))
    assert_is_ramp(encoded[:offset] + chunk + encoded[offset:])


@pytest.mark.parametrize("brand", [None, b"mif1"])
def test_avif_and_heic_are_read_under_either_major_brand(brand):
    pillow_heif.from_pillow(Image.fromarray(RAMP)).save(heic := io.BytesIO(), quality=90)
    for encoded in (encode(RAMP, "AVIF"), heic.getvalue()):
        assert_is_ramp(encoded[:8] + (brand or encoded[8:12]) + encoded[12:])


def test_transparent_pixels_are_composited_over_white():
    rgba = np.dstack([NOISE, np.full(NOISE.shape[:2], 255, np.uint8)])
    rgba[:, :32, 3] = 0
    image = Image.fromarray(rgba)
    palette_image = Image.fromarray(rgba[..., 3]).convert("P")
    for source in (rgba, image, encode(image.convert("LA"), "PNG"), encode(palette_image, "GIF", transparency=0)):
        assert (LazyImage(source).get_pixels()[:, :32] == 255).all()
    assert (LazyImage(encode(image, "PNG")).get_pixels()[:, 32:] == NOISE[:, 32:]).all()


def test_out_of_memory_is_reported_as_the_cause(monkeypatch):
    def raise_memory_error(_):
        raise MemoryError

    monkeypatch.setattr(ImageFile.ImageFile, "load_prepare", raise_memory_error)
    with pytest.raises(UnreadableImageError, match="not enough memory"):
        LazyImage(encode_image(RAMP)).get_pixels()


def test_data_url_is_decoded():
    assert_is_ramp("data:image/jpeg;base64," + base64.encodebytes(encode_image(RAMP)).decode())
    assert not is_data_url("data:2024, summer.jpg")
    with pytest.raises(UnreadableImageError, match="damaged"):
        LazyImage("data:image/jpeg;base64,a")


@pytest.mark.parametrize(
    "content",
    [b"", b"x", b"plain text " * 9, encode_image(RAMP)[:1500], encode_image(RAMP, ".png")[:200], encode(RAMP, "EPS")],
    ids=["empty", "one_byte", "text", "truncated_jpeg", "truncated_png", "eps"],
)
def test_invalid_file_is_refused(content):
    with pytest.raises(UnreadableImageError):
        LazyImage(content).get_pixels()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("encoded", [encode(NOISE, name, exif=make_exif(6)) for name in FORMATS], ids=FORMATS)
@given(edits=st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), min_size=1, max_size=4))
def test_corrupted_file_decodes_to_its_bounds_or_is_refused(encoded, edits):
    corrupted = bytearray(encoded)
    for index, value in edits:
        corrupted[index] = value
    with contextlib.suppress(UnreadableImageError):
        image = LazyImage(bytes(corrupted), max_pixels=10**6)
        assert image.get_pixels().shape == (image.bounds.height, image.bounds.width, 3)


def test_is_image_file_ignores_the_extension(tmp_path):
    (tmp_path / "image").write_bytes(encode_image(RAMP))
    (tmp_path / "text.jpg").write_text("plain text")
    assert [is_image_file(str(tmp_path / name)) for name in ("image", "text.jpg", "missing")] == [True, False, False]


def test_high_bit_depths_are_scaled_to_8_bits():
    gray = Image.fromarray(RAMP[..., 0].astype(np.uint16) * 257)
    ppm = b"P6 240 200 4095 " + (RAMP.astype(float) * 4095 / 255).astype(">u2").tobytes()
    for source in (gray, encode(gray, "PNG"), ppm, Image.fromarray(RAMP[..., 0]).convert("I")):
        assert_is_ramp(source)


def test_float_array_is_refused():
    with pytest.raises(UnreadableImageError, match="uint8"):
        LazyImage(RAMP / 255)
