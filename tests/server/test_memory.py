import io
import json
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from tests.helpers import PORTRAIT, start_python, wait_for_exit
from tfagegender.core.images import LazyImage
from tfagegender.core.server_config import ServerLimits
from tfagegender.server.memory import JobMemory, MemoryBudget, estimate_image_memory

MEASURE_DECODING_PEAKS = r"""
import json, pathlib, re, sys
from tfagegender.core.images import LazyImage
from tfagegender.server.memory import limit_malloc_retention

def read_bytes(field):
    return 1024 * int(re.search(field + r":\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1])

limit_malloc_retention()
peaks = {}
for path in sys.argv[1:]:
    image = LazyImage(path)
    pathlib.Path("/proc/self/clear_refs").write_text("5")
    baseline = read_bytes("VmRSS")
    image.get_pixels(0.5)
    image.get_pixels()
    peaks[path] = read_bytes("VmHWM") - baseline
    del image
print(json.dumps(peaks))
"""
FIXED_OVERHEAD_BYTES = 3 * 10**6


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_estimate_covers_measured_decoding_peak(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    cases = {
        "plain.jpg": ("RGB", {}),
        "rotated.jpg": ("RGB", {"exif": exif}),
        "progressive.jpg": ("RGB", {"progressive": True, "subsampling": 0}),
        "cmyk.jpg": ("CMYK", {"progressive": True, "exif": exif}),
        "gray.jpg": ("L", {}),
        "palette.png": ("P", {}),
        "plain.png": ("RGB", {}),
        "alpha.png": ("RGBA", {"exif": exif}),
        "color_key.png": ("RGB", {"transparency": (0, 0, 0)}),
        "integer.tiff": ("I", {}),
        "transparent.gif": ("L", {"transparency": 0}),
        "plain.webp": ("RGB", {"method": 0}),
        "plain.avif": ("RGB", {"speed": 10}),
    }
    image = Image.open(PORTRAIT).resize((2000, 2000), Image.Resampling.NEAREST)
    for name, (mode, options) in cases.items():
        image.convert(mode).save(tmp_path / name, compress_level=1, **options)
    exit_code, output, errors = wait_for_exit(start_python("-c", MEASURE_DECODING_PEAKS, *tmp_path.iterdir()))
    assert exit_code == 0, errors
    peaks = json.loads(output)
    for path in tmp_path.iterdir():
        estimate = estimate_image_memory(path.read_bytes()).working_bytes
        assert 3 * 2000 * 2000 < peaks[str(path)] < estimate + FIXED_OVERHEAD_BYTES, path.name


@pytest.mark.parametrize("worker_count", [1, 2, 64])
@pytest.mark.parametrize(("max_megapixels", "max_megabytes"), [(64, 32), (200, 32), (64, 500)])
def test_default_budget_fits_largest_rgb_png(max_megapixels, max_megabytes, worker_count):
    limits = ServerLimits(max_megapixels=max_megapixels, max_megabytes=max_megabytes)
    job = JobMemory(working_bytes=8 * limits.max_pixels + limits.max_bytes, network_bytes=55 * 10**6)
    assert MemoryBudget.from_limits(limits, worker_count).has_capacity(job, limits.max_bytes)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_decoding_in_strips_matches_pillow(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.open(PORTRAIT).resize((900, 1300)).save(file := io.BytesIO(), "JPEG", exif=exif)
    assert np.array_equal(LazyImage(file.getvalue()).get_pixels(), ImageOps.exif_transpose(Image.open(file)))
