"""The memory budget that requests share, and the estimate of what an image needs from it."""

import ctypes
import io
import platform
from dataclasses import dataclass, field
from typing import NamedTuple

from tfagegender.core.image_decoding import JPEG_FORMATS, move_png_metadata_first, open_header
from tfagegender.core.server_config import ServerLimits

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.
_MMAP_THRESHOLD_BYTES = 2**21

# Bytes for each pixel, from the measured peaks of `LazyImage.get_pixels`. Detection needs less than decoding.
_DECODING_BYTES = 7.25
"""Pillow's image and the RGB array."""
_STRIP_BYTES = 16
"""The copies of one strip, which is the whole of a small image."""
_STRIP_PIXELS = 2**19
_CODEC_BYTES = {"JPEG": 0.75, "MPO": 0.75, "WEBP": 5, "AVIF": 5, "HEIF": 4.5, "TIFF": 5}

_FIXED_BYTES = 235 * 10**6
"""The interpreter, the libraries, the default model and the connections."""
_CLASSIFIER_BYTES, _TILE_BYTES = 10 * 10**6, 45 * 10**6
"""The activations of a batch of faces, and of the detector on a full tile."""
_TILE_IMAGE_PIXELS = 2 * 10**6
"""The size of the smallest image that can fill a tile."""
_MAX_NETWORK_FRACTION = 0.165
_MAX_UPLOAD_FRACTION = 0.4


class JobMemory(NamedTuple):
    """The peak bytes of one job."""

    working_bytes: int
    """Freed when the job ends."""
    network_bytes: int = 0
    """ONNX Runtime keeps these for later jobs, so they have a part of the budget to themselves."""


@dataclass
class MemoryBudget:
    """Accounts for the memory of request bodies and running jobs. Only the event loop's thread may use it.

    Attributes:
        total_bytes: The limit on request bodies plus the jobs' `working_bytes`.
        max_upload_bytes: The part of `total_bytes` that request bodies may hold.
        max_network_bytes: The limit on the jobs' `network_bytes`.
        jobs: The reservations of the running jobs.
    """

    total_bytes: int
    max_upload_bytes: int
    max_network_bytes: int
    jobs: list[JobMemory] = field(default_factory=list)

    @classmethod
    def from_limits(cls, limits: ServerLimits, worker_count: int) -> MemoryBudget:
        """Divides `limits.memory_bytes` for a server with `worker_count` threads."""
        max_network_bytes = min(
            worker_count * (_CLASSIFIER_BYTES + _TILE_BYTES), round(_MAX_NETWORK_FRACTION * limits.memory_bytes)
        )
        total_bytes = limits.memory_bytes - _FIXED_BYTES - max_network_bytes
        return cls(total_bytes, max(round(_MAX_UPLOAD_FRACTION * total_bytes), limits.max_bytes), max_network_bytes)

    def has_capacity(self, job: JobMemory, body_bytes: int) -> bool:
        """Returns whether `job` fits beside the running jobs and `body_bytes` of request bodies."""
        working_bytes, network_bytes = map(sum, zip(job, *self.jobs, strict=True))
        return body_bytes + working_bytes <= self.total_bytes and network_bytes <= self.max_network_bytes

    def get_upload_limit(self) -> int:
        """Returns the bytes that request bodies may hold, given the running jobs."""
        return min(self.max_upload_bytes, self.total_bytes - sum(job.working_bytes for job in self.jobs))


def estimate_image_memory(content: bytes) -> JobMemory:
    """Returns the memory needed to decode and predict the image file `content`, which must have a valid header."""
    header = open_header(io.BytesIO(move_png_metadata_first(content)))
    bytes_per_pixel = _DECODING_BYTES + _CODEC_BYTES.get(header.format or "", 0)
    if header.mode in ("L", "P"):
        bytes_per_pixel -= 3  # Pillow stores these modes in one byte instead of four.
    if header.info.get("progressive"):
        # libjpeg buffers a 16-bit coefficient for each sample, and frees them before the RGB array is allocated.
        bytes_per_pixel = max(bytes_per_pixel, 5 + 2 * len(header.getbands()))
    file_copy_bytes = 0 if header.format in JPEG_FORMATS else len(content)
    text_bytes = sum(len(value) for value in header.info.values() if isinstance(value, str))
    pixel_count = header.width * header.height
    strip_bytes = _STRIP_BYTES * min(pixel_count, _STRIP_PIXELS)
    return JobMemory(
        working_bytes=round(bytes_per_pixel * pixel_count) + strip_bytes + file_copy_bytes + text_bytes,
        network_bytes=_CLASSIFIER_BYTES + round(_TILE_BYTES * min(pixel_count / _TILE_IMAGE_PIXELS, 1)),
    )


def limit_malloc_retention() -> None:
    """Makes glibc return large freed blocks to the system.

    By default it raises its thresholds as large blocks are freed, and each thread's arena then retains them.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 4 * _MMAP_THRESHOLD_BYTES)


def release_free_memory() -> None:
    """Makes glibc return the free pages between allocated blocks to the system."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
