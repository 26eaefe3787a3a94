"""The record of the examples that trained or validated a model, which keeps them out of its later scores."""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tfagegender.core.errors import UserError
from tfagegender.core.perceptual_hash import HASH_BYTES, find_near_duplicates
from tfagegender.storage import filesystem
from tfagegender.storage.example_metadata import DIGEST_BYTES, ExampleMetadata, compute_digest


@dataclass(frozen=True)
class ProvenanceIndex:
    """A set of examples. It holds only hashes, so that no name or path is stored with the weights.

    Attributes:
        digests: The digests of the files and of the subject ids.
        perceptual_hashes: The perceptual hashes of the images.
    """

    digests: frozenset[str] = frozenset()
    perceptual_hashes: frozenset[str] = frozenset()

    @classmethod
    def from_rows(cls, rows: Iterable[ExampleMetadata]) -> ProvenanceIndex:
        rows = list(rows)
        return cls(
            frozenset(digest for row in rows for digest in _list_digests(row, by_subject=True)),
            frozenset(image_hash for row in rows for image_hash in row.perceptual_hashes),
        )

    @classmethod
    def read(cls, path_prefix: str) -> ProvenanceIndex:
        digest_path, hash_path = _get_paths(path_prefix)
        return cls(_read_hashes(digest_path, DIGEST_BYTES), _read_hashes(hash_path, HASH_BYTES))

    def write(self, path_prefix: str) -> None:
        for path, hashes in zip(_get_paths(path_prefix), (self.digests, self.perceptual_hashes), strict=True):
            filesystem.write(path, bytes.fromhex("".join(sorted(hashes))))

    @classmethod
    def union(cls, indexes: Iterable[ProvenanceIndex]) -> ProvenanceIndex:
        return functools.reduce(operator.or_, indexes, cls())

    def __or__(self, other: ProvenanceIndex) -> ProvenanceIndex:
        return ProvenanceIndex(self.digests | other.digests, self.perceptual_hashes | other.perceptual_hashes)

    def contains(self, rows: Sequence[ExampleMetadata], by_subject: bool = True) -> list[bool]:
        """Returns, for each row, whether its file, a near-duplicate of its image or its subject is in this set."""
        matches = [bool(self.digests) and not self.digests.isdisjoint(_list_digests(row, by_subject)) for row in rows]
        query_hashes = [image_hash for row in rows for image_hash in row.perceptual_hashes]
        query_rows = [index for index, row in enumerate(rows) for _ in row.perceptual_hashes]
        for query_indices, _ in find_near_duplicates(query_hashes, list(self.perceptual_hashes)):
            for index in set(query_indices.tolist()):
                matches[query_rows[index]] = True
        return matches


def _get_paths(path_prefix: str) -> tuple[str, str]:
    return f"{path_prefix}.bin", f"{path_prefix}_looks.bin"


def _list_digests(row: ExampleMetadata, by_subject: bool) -> list[str]:
    if by_subject and row.subject:
        return [*row.digests, compute_digest(f"subject {row.subject_id}".encode())]
    return row.digests


def _read_hashes(path: str, hash_bytes: int) -> frozenset[str]:
    content = filesystem.read_bytes(path) if filesystem.exists(path) else b""
    if len(content) % hash_bytes:
        raise UserError(f"{path} is damaged: restore it.")
    return frozenset(content.hex(" ", hash_bytes).split())
