"""Shot boundary detection that ignores flashes and exposure changes."""

import cv2
import numpy as np
from numpy.typing import NDArray

from tfagegender.core.resampling import Pixels, resize

type FrameSignature = NDArray[np.float32]

_CELL_CHANGE_THRESHOLD = 0.12
"""Relative to the frame's mean intensity."""
_MIN_CHANGED_FRACTION = 0.45
_CHANGED_FRACTION_PER_SECOND = 0.3
"""Motion alone changes more cells when the frames are further apart."""
_MIN_EXCESS_FRACTION = 0.3
"""The margin over the moving average, which is high during a pan."""
_MAX_FLASH_SECONDS = 0.3
_MAX_GAIN = 1.5


def compute_frame_signature(pixels: Pixels) -> FrameSignature:
    """Returns a thumbnail of shape (16, 16, 3), divided by its mean so that it is invariant to exposure."""
    samples = cv2.resize(pixels, (64, 64), interpolation=cv2.INTER_NEAREST)
    thumbnail = resize(samples, 16, 16).astype(np.float32)
    return np.asarray(thumbnail / (thumbnail.mean() + 8))


class ShotBoundaryDetector:
    """Assigns a shot index to each frame. After a flash, the index of the interrupted shot resumes.

    Attributes:
        interrupted_shot: The index of the previous shot for as long as it can still resume, and otherwise None.
    """

    def __init__(self) -> None:
        self.interrupted_shot: int | None = None
        self._shot = self._cut_count = 0
        self._previous: tuple[FrameSignature, float] | None = None
        self._before_cut: tuple[FrameSignature, float] | None = None
        self._cut_time = 0.0
        self._mean_fraction: float | None = None

    def update(self, signature: FrameSignature, time: float) -> int:
        """Returns the shot index of the frame at `time`, in seconds."""
        previous, self._previous = self._previous, (signature, time)
        if previous is None:
            return self._shot
        fraction, elapsed = _compare_frames(previous, self._previous)
        if self.interrupted_shot is not None and self._before_cut:
            resumed_fraction, resumed_elapsed = _compare_frames(self._before_cut, self._previous)
            if resumed_fraction < min(fraction, _get_cut_threshold(resumed_elapsed)):
                self._shot, self.interrupted_shot = self.interrupted_shot, None
                return self._shot
            if time - self._cut_time <= _MAX_FLASH_SECONDS:
                return self._shot
            self.interrupted_shot = None
        if self._mean_fraction is None:
            self._mean_fraction = fraction
        if fraction > max(_get_cut_threshold(elapsed), self._mean_fraction + _MIN_EXCESS_FRACTION):
            self._cut_count += 1
            self._shot, self.interrupted_shot = self._cut_count, self._shot
            self._before_cut, self._cut_time = previous, time
        self._mean_fraction += 0.3 * (fraction - self._mean_fraction)
        return self._shot


def _get_cut_threshold(elapsed: float) -> float:
    return _MIN_CHANGED_FRACTION + _CHANGED_FRACTION_PER_SECOND * min(elapsed, 1)


def _compare_frames(first: tuple[FrameSignature, float], second: tuple[FrameSignature, float]) -> tuple[float, float]:
    """Returns the fraction of cells that changed, and the seconds between the frames."""
    # A large moving object shifts the frame's mean, but not the median ratio of the cells.
    ratios = np.sort((second[0] + 0.05) / (first[0] + 0.05), axis=None)
    gain = min(max(float(ratios[len(ratios) // 2]), 1 / _MAX_GAIN), _MAX_GAIN)
    changed = np.abs(second[0] - gain * first[0]).max(axis=2) > _CELL_CHANGE_THRESHOLD
    return np.count_nonzero(changed) / changed.size, second[1] - first[1]
