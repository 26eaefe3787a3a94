import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tfagegender.core.images import LazyImage
from tfagegender.core.perceptual_hash import compute_perceptual_hash, find_near_duplicates


def find_pairs(hashes, reference_hashes):
    return {
        pair
        for left, right in find_near_duplicates(hashes, reference_hashes)
        for pair in zip(left.tolist(), right.tolist(), strict=True)
    }


def generate_copies(path):
    image = Image.open(path)
    for copy in (image.resize((image.width * 3 // 5, image.height * 3 // 5)), ImageOps.mirror(image), image):
        copy.save(file := io.BytesIO(), "JPEG", quality=70)
        yield file.getvalue()


def test_hash_matches_copies_and_separates_subjects_from_one_studio(image_root):
    paths = [
        *sorted(image_root.glob("london/neutral_left_profile/*")),
        *sorted(image_root.glob("fairface/val/*"))[:100],
    ]
    originals = [compute_perceptual_hash(LazyImage(path)) for path in paths]
    pairs = find_pairs(
        [compute_perceptual_hash(LazyImage(copy)) for path in paths for copy in generate_copies(path)], originals
    )
    assert pairs == {(copy, copy // 3) for copy in range(3 * len(paths))}


@given(st.sets(st.integers(0, 255), max_size=15), st.integers(0, 999))
def test_find_near_duplicates_finds_every_pair_within_15_bits(flipped, seed):
    bits = np.random.default_rng(seed).integers(0, 2, (200, 256), np.uint8)
    similar_bits = bits[7] ^ np.isin(np.arange(256), list(flipped))
    assert find_pairs(
        [np.packbits(similar_bits).tobytes().hex()], [np.packbits(row).tobytes().hex() for row in bits]
    ) == {(0, 7)}


def test_find_near_duplicates_compares_a_small_fraction_of_the_pairs(monkeypatch):
    pair_counts, count_bits = [], np.bitwise_count
    monkeypatch.setattr(np, "bitwise_count", lambda values: pair_counts.append(len(values)) or count_bits(values))
    hashes = np.random.default_rng(0).bytes(32 * 20_000).hex(" ", 32).split()
    assert len(find_pairs(hashes, hashes)) == len(hashes)
    assert sum(pair_counts) < len(hashes) ** 2 / 500
