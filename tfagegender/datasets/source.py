"""Reads `--source` with the reader that `--dataset` names."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfagegender.core.config_validation import StrPath
from tfagegender.core.errors import UserError, make_unknown_name_error
from tfagegender.core.labels import MISSING, AgeRange, get_age_class, parse_age_groups
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.registry import DATASETS, DatasetSpec
from tfagegender.datasets.sample import Sample, SkippedSample
from tfagegender.storage import filesystem

_MAX_INVALID_FRACTION = 0.5
_INVALID_ROW_REASONS = ("bad_value", "bad_name", "too_many_cells")


@dataclass(frozen=True)
class DatasetSource:
    """The parsed labels of a source. No image has been validated yet."""

    path: Path
    spec: DatasetSpec
    entries: list[Sample | SkippedSample]

    @classmethod
    def read(cls, source: StrPath, config: PrepareConfig) -> DatasetSource:
        """Reads the labels in the local file or directory `source`.

        Raises:
            UserError: Most rows are invalid, or no row has a label that `config.task` needs.
        """
        if config.dataset not in DATASETS:
            raise make_unknown_name_error("dataset", config.dataset, DATASETS)
        for flag in ("image_directory", "filename_pattern"):
            if getattr(config, flag) and config.dataset != "csv":
                raise UserError(f"--{flag} does not apply to --dataset={config.dataset}: omit one of the two.")
        spec, path = DATASETS[config.dataset], Path(filesystem.require_local_path(source)).absolute()
        if not path.exists():
            raise UserError(f"{path} does not exist: check --source.")
        entries = list(spec.read(path, config))
        invalid = [e for e in entries if isinstance(e, SkippedSample) and e.reason in _INVALID_ROW_REASONS]
        if len(invalid) > _MAX_INVALID_FRACTION * len(entries):
            raise UserError(
                f"{len(invalid)} of {len(entries)} rows cannot be read (in {invalid[0].origin}, {invalid[0].detail}): "
                "correct them."
            )
        result = cls(path, spec, entries)
        samples = result.samples
        if samples and config.task != "subject" and not any(sample.age or sample.gender for sample in samples):
            raise UserError(
                f"No row of {path} has an age or a gender: fill in the labels. "
                "For subject classification only, use prepare --task=subject."
            )
        return result

    @property
    def samples(self) -> list[Sample]:
        return [entry for entry in self.entries if isinstance(entry, Sample)]

    def choose_age_groups(self, requested: str | None, default: str | None = None) -> Sequence[AgeRange]:
        """Chooses the age classes.

        Args:
            requested: The value of `--age_groups`.
            default: The groups to use without `requested`. If None, the layout's groups are used.

        Returns:
            The requested groups. Without any, the default groups, or the labels' own ranges if those do not overlap
            and do not fit the default groups.

        Raises:
            UserError: Most ages fit none of the groups.
        """
        ages = [sample.age for sample in self.samples if sample.age]
        groups = parse_age_groups(requested or default or self.spec.age_groups)
        ungrouped = [age for age in ages if get_age_class(age, groups) == MISSING]
        if ungrouped and not requested:
            ranges = sorted(set(ages))
            are_disjoint = all(younger.high < older.low for younger, older in itertools.pairwise(ranges))
            if are_disjoint and len(ranges) > 1 and all(age.low < age.high for age in ranges):
                return ranges
        if len(ungrouped) > len(ages) / 2:
            examples = ", ".join(map(str, sorted(set(ungrouped))[:5]))
            raise UserError(
                f"{len(ungrouped)} of {len(ages)} ages (such as {examples}) lie within none of the groups "
                f"{','.join(map(str, groups))}: give --age_groups that each contain whole labels."
            )
        return groups
