"""Groups the rows that share a file, a near-duplicate image or a subject."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tfagegender.core.perceptual_hash import find_near_duplicates

type IntArray = NDArray[Any]


class HasHashes(Protocol):
    """A row with a content digest and a perceptual hash for each of its image files."""

    @property
    def digests(self) -> list[str]: ...
    @property
    def perceptual_hashes(self) -> list[str]: ...


def group_by_shared_keys(keys_by_row: Sequence[Sequence[object]]) -> IntArray:
    """Returns group ids of shape (row_count,). Rows that share a key, directly or transitively, get the same id."""
    row_count = len(keys_by_row)
    node_by_key: dict[object, int] = {}
    edges = [
        (row_index, node_by_key.setdefault(key, row_count + len(node_by_key)))
        for row_index, keys in enumerate(keys_by_row)
        for key in keys
    ]
    return _label_components(row_count + len(node_by_key), *np.transpose(edges))[:row_count]


def group_duplicate_images(rows: Sequence[HasHashes]) -> IntArray:
    """Returns group ids of shape (row_count,). Rows with identical or near-duplicate images get the same id."""
    hashes = list(dict.fromkeys(value for row in rows for value in row.perceptual_hashes))
    cluster_ids = np.arange(len(hashes))
    for left, right in find_near_duplicates(hashes, hashes):
        is_new = cluster_ids[left] != cluster_ids[right]
        if is_new.any():
            merged_ids = _label_components(len(hashes), cluster_ids[left[is_new]], cluster_ids[right[is_new]])
            cluster_ids = merged_ids[cluster_ids]
    cluster_by_hash = dict(zip(hashes, cluster_ids.tolist(), strict=True))
    return group_by_shared_keys([[*row.digests, *map(cluster_by_hash.get, row.perceptual_hashes)] for row in rows])


def _label_components(node_count: int, edge_starts: IntArray, edge_ends: IntArray) -> IntArray:
    """Returns each node's connected component in an undirected graph."""
    # SciPy is slow to import, and most commands that load this module never group rows.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(edge_starts)), (edge_starts, edge_ends)), shape=(node_count, node_count))
    return np.asarray(connected_components(graph, directed=False)[1])
