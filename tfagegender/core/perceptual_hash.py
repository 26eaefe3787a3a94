"""A 256-bit perceptual hash that matches resized, recompressed and mirrored copies of an image."""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tfagegender.core.images import LazyImage
from tfagegender.core.resampling import resize

HASH_BYTES = 32
MAX_HAMMING_DISTANCE = 20
"""In bits. Copies seldom differ by more than 8, and different images, even from one studio, by 34 or more."""
_PAIRS_PER_BATCH = 500_000

# The order of the DCT coefficients in the hash. Low frequencies are similar in all portraits, so they are spread
# evenly: each 16-bit band has one coefficient from every row and every column.
_DCT_ROWS, _COLUMN_SHIFTS = np.indices((16, 16))[::-1].reshape(2, -1)
_DCT_COLUMNS = (_DCT_ROWS + _COLUMN_SHIFTS) % 16
_MIRROR_MASK = np.packbits(_DCT_COLUMNS % 2).view(np.uint64)
"""XOR with this gives the mirrored image's hash, because mirroring negates every odd horizontal frequency."""


def compute_perceptual_hash(image: LazyImage) -> str | None:
    """Hashes the signs of the 16 x 16 lowest DCT coefficients of a 32 x 32 grayscale thumbnail.

    Returns:
        64 hexadecimal digits, or None if the image has one uniform intensity.
    """
    gray = cv2.cvtColor(image.get_pixels(128 / image.shorter_side), cv2.COLOR_RGB2GRAY)
    thumbnail = resize(gray.astype(np.float32) if gray.size < 10**6 else gray, 32, 32).astype(np.float32)
    if np.ptp(thumbnail) < 2:
        return None
    return np.packbits(cv2.dct(thumbnail)[_DCT_ROWS, _DCT_COLUMNS] > 1e-3).tobytes().hex()


def find_near_duplicates(
    query_hashes: Sequence[str], reference_hashes: Sequence[str]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Finds the pairs of hashes within `MAX_HAMMING_DISTANCE`, directly or after mirroring the query.

    Uses multi-index hashing: only hashes that are equal in one of their 16 bands are compared. This finds every pair
    within 15 bits, and nearly every pair within `MAX_HAMMING_DISTANCE`.

    Yields:
        Batches of `(query_indices, reference_indices)`, two arrays of shape (pair_count,). A pair can repeat.
    """
    if not query_hashes or not reference_hashes:
        return
    queries, references = _decode_hashes(query_hashes), _decode_hashes(reference_hashes)
    queries = np.concatenate([queries, queries ^ _MIRROR_MASK])
    for query_band, reference_band in zip(queries.view(np.uint16).T, references.view(np.uint16).T, strict=True):
        for query_indices, reference_indices in _find_equal_pairs(query_band, reference_band):
            bit_counts = np.bitwise_count(queries.take(query_indices, 0) ^ references.take(reference_indices, 0))
            distances = bit_counts[:, 0].astype(np.uint16) + bit_counts[:, 1] + bit_counts[:, 2] + bit_counts[:, 3]
            is_duplicate = distances <= MAX_HAMMING_DISTANCE
            yield query_indices[is_duplicate] % len(query_hashes), reference_indices[is_duplicate]


def _decode_hashes(hashes: Sequence[str]) -> NDArray[np.uint64]:
    return np.frombuffer(bytes.fromhex("".join(hashes)), np.uint64).reshape(-1, 4)


def _find_equal_pairs(queries: NDArray[Any], references: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Yields batches of the index pairs at which two uint16 arrays are equal."""
    reference_order = np.argsort(references, kind="stable")
    bucket_sizes = np.bincount(references, minlength=2**16)
    bucket_starts, match_counts = (np.cumsum(bucket_sizes) - bucket_sizes)[queries], bucket_sizes[queries]
    batch_starts = np.flatnonzero(np.diff(np.cumsum(match_counts) // _PAIRS_PER_BATCH)) + 1
    for batch in np.split(np.arange(len(queries)), batch_starts):
        counts = match_counts[batch]
        query_indices = np.repeat(batch, counts)
        bucket_offsets = np.arange(len(query_indices)) - np.repeat(np.cumsum(counts) - counts, counts)
        yield query_indices, reference_order[bucket_starts[query_indices] + bucket_offsets]
