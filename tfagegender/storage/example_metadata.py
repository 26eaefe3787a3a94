"""The metadata of one prepared example."""

import hashlib
from dataclasses import dataclass, field

from tfagegender.core.labels import normalize_subject_id

DIGEST_BYTES = 8


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[: 2 * DIGEST_BYTES]


@dataclass(frozen=True, slots=True)
class ExampleMetadata:
    """One line of rows.jsonl.

    Attributes:
        digests: The digests of the source files' bytes.
        split: `train`, `validation`, `test` or `foldK`.
        age: The index of the age group, or -1.
        gender: The index of the gender, or -1.
        views: The crops that the record holds: `face`, `ear` or both.
        groups: The label file's extra columns.
        years: The first and last year of the age label. Format version 1 kept only the group.
        perceptual_hashes: The source images' perceptual hashes.
    """

    path: str
    subject: str | None
    digests: list[str]
    split: str
    age: int
    gender: int
    views: list[str]
    groups: dict[str, str]
    years: list[int] | None = None
    perceptual_hashes: list[str] = field(default_factory=list)

    @property
    def subject_id(self) -> str:
        """The normalized subject, or the file's digest for a row without one."""
        return normalize_subject_id(self.subject) if self.subject else self.digests[0]
