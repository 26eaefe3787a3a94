"""A resumable disk cache of a frozen model's outputs for the rows of a dataset."""

import os
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfagegender.core.errors import UserError
from tfagegender.storage import filesystem
from tfagegender.storage.example_metadata import compute_digest
from tfagegender.storage.weights import load_arrays, save_arrays

_EXTENSION = ".safetensors"


class FeatureCache:
    """Arrays by row index, stored in chunks under `$TFAGEGENDER_CACHE` or `~/.cache/tfagegender`.

    Args:
        key: Everything that determines the arrays, such as the dataset's fingerprint and the weights' digest.
    """

    def __init__(self, *key: object) -> None:
        root = os.environ.get("TFAGEGENDER_CACHE") or "~/.cache/tfagegender"
        self.directory = os.path.join(filesystem.resolve_local_path(root), compute_digest(repr(key).encode()))

    def read(self, rows: Sequence[int]) -> dict[int, dict[str, NDArray[Any]]]:
        """Returns the arrays of those `rows` that are cached."""
        requested_rows, entries = set(rows), {}
        for filename in filesystem.list_directory(self.directory):
            if not filename.endswith(_EXTENSION):
                continue
            try:
                chunk = load_arrays(os.path.join(self.directory, filename))
            except UserError:  # The rows of a damaged chunk are computed again.
                continue
            for index, row in enumerate(chunk.pop("row").tolist()):
                if row in requested_rows:
                    entries[row] = {name: values[index] for name, values in chunk.items()}
        return entries

    def write(self, rows: Sequence[int], arrays: Mapping[str, NDArray[Any]]) -> None:
        """Adds a chunk. Its name is unique, so several processes can fill one cache."""
        save_arrays(os.path.join(self.directory, uuid.uuid4().hex + _EXTENSION), {"row": np.array(rows), **arrays})
