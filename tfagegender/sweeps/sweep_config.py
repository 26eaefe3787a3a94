"""Parses a sweep's YAML file into variants, each of which is a row of a results table."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfagegender.core import config_validation
from tfagegender.core.config import RUNTIME_SETTINGS, TrainConfig, build_train_config, read_config_file
from tfagegender.core.config_validation import StrPath
from tfagegender.core.errors import UserError, make_unknown_name_error

_SWEEP_KEYS = ("title", "config", "base", "grid", "datasets", "folds", "seeds", "adaptation", "by", "paper")
_NON_GRID_SETTINGS = {"fold", *RUNTIME_SETTINGS} - {"precision"}


@dataclass(frozen=True)
class Variant:
    """One point of the grid, on one data set.

    Attributes:
        table: The name of the data set in whose table the variant appears.
        name: The variant's name in that table.
        data: The name of the data set to train on: `table`, or the same images with other crop settings.
        config: The training settings.
        adaptation: The settings of the subject classification run that initializes the ear tower.
        seeds: The seeds to train with.
    """

    table: str
    name: str
    data: str
    config: TrainConfig
    adaptation: TrainConfig | None
    seeds: list[int]


@dataclass(frozen=True)
class SweepConfig:
    """A parsed sweep.

    Attributes:
        title: The heading of results.md.
        variants: Every grid point on every data set.
        folds: The test folds, or None for all of the data set's folds.
        adaptation_data: The name of the data set that adaptation runs train on.
        by: A column for each of whose values another table is written.
        paper: Published accuracies in percent, by `VARIANT` or `TABLE: VARIANT`, and by task.
    """

    title: str
    variants: list[Variant]
    folds: list[int] | None
    adaptation_data: str
    by: str | None = None
    paper: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def data_names(self) -> list[str]:
        """The names of all the data sets that the sweep reads."""
        names = [variant.data for variant in self.variants]
        return list(dict.fromkeys(names + [self.adaptation_data for variant in self.variants if variant.adaptation]))


def read_sweep_config(
    config: StrPath, data_names: list[str], overrides: Mapping[str, Any], predates_years_head: bool = False
) -> SweepConfig:
    """Reads and validates a sweep.

    Args:
        config: A YAML file, or the name of a bundled sweep.
        data_names: The names of the data sets given in `--data`.
        overrides: Training settings that take precedence over the file's, except where the grid varies them.
        predates_years_head: Whether to use the defaults of format version 2, so that the runs of that version match.
    """
    content = config_validation.read_yaml(config)
    if "grid" not in content:
        raise UserError(f"'{config}' has no grid, so it is not a sweep: add one, or use it with train.")
    for key in content.keys() - set(_SWEEP_KEYS):
        raise make_unknown_name_error("sweep key", key, _SWEEP_KEYS)
    base_layers = [read_config_file(content.get("config")).train, _get_typed(content, "base", dict)]
    adaptation_settings = dict(_get_typed(content, "adaptation", dict))
    adaptation_data = str(adaptation_settings.pop("data", "ears"))
    points = list(_expand_grid(_get_typed(content, "grid", dict)))
    if len({name for name, _ in points}) < len(points):
        raise UserError("The grid lists one variant twice: remove the duplicate.")
    auxiliary_data = {adaptation_data, *(point.get("data") for _, point in points)}
    primary_data = [name for name in data_names if name not in auxiliary_data] or data_names[:1]
    variants = []
    for table, (name, point) in itertools.product(_get_typed(content, "datasets", list) or primary_data, points):
        settings = {key: value for key, value in point.items() if key not in ("data", "adapt")}
        for key in settings.keys() & _NON_GRID_SETTINGS:
            hint = "list the folds under 'folds'" if key == "fold" else "move it to 'base'"
            raise UserError(f"The grid varies {key}, which gives no variants to compare: {hint}.")
        train_config = _build_run_config([*base_layers, overrides, settings], predates_years_head)
        has_explicit_seed = "seed" in settings or overrides.get("seed") is not None
        seeds = [train_config.seed] if has_explicit_seed else _get_integers(content, "seeds") or [train_config.seed]
        adaptation = None
        if point.get("adapt", "adaptation" in content):
            subject_task = {"task": "subject", "fusion": "none", "view": "ear", "backbone": train_config.backbone}
            layers = [*base_layers, {"head": train_config.head}, adaptation_settings, overrides, subject_task]
            adaptation = _build_run_config(layers, predates_years_head)
        variants.append(Variant(str(table), name, str(point.get("data", table)), train_config, adaptation, seeds))
    override_folds = [overrides["fold"]] if overrides.get("fold") is not None else None
    base_folds = [variants[0].config.fold] if variants[0].config.fold is not None else None
    folds = override_folds or _get_integers(content, "folds") or base_folds
    title = str(content.get("title", "Results"))
    return SweepConfig(title, variants, folds, adaptation_data, content.get("by"), _get_typed(content, "paper", dict))


def _build_run_config(layers: Sequence[Mapping[str, Any]], predates_years_head: bool) -> TrainConfig:
    config = build_train_config(*layers)
    if not predates_years_head:
        return config
    # These are the values that the migration of run.json fills in.
    defaults = {"age_head": "groups", "cache_features": config.frozen_stages < 5}
    return build_train_config(defaults, *layers)


def _get_typed(content: Mapping[str, Any], key: str, expected_type: type) -> Any:
    value = content.get(key) or expected_type()
    if not isinstance(value, expected_type):
        yaml_type = "list" if expected_type is list else "mapping"
        raise UserError(f"The sweep's '{key}' is '{value}': write it as a YAML {yaml_type}.")
    return value


def _get_integers(content: Mapping[str, Any], key: str) -> list[int]:
    values = _get_typed(content, key, list)
    if not all(isinstance(value, int) and value >= 0 for value in values):
        raise UserError(f"The sweep's '{key}' is {values}: list non-negative integers, such as [0, 1].")
    return list(dict.fromkeys(values))


def _expand_grid(grid: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the name and settings of each point in the Cartesian product of the axes.

    An axis is a setting with a list of values, or any label with a mapping from names to settings.
    """
    axes = []
    for key, options in grid.items():
        if isinstance(options, list) and options:
            axes.append([(value if isinstance(value, str) else f"{key} {value}", {key: value}) for value in options])
        elif isinstance(options, dict) and options and all(isinstance(value, dict) for value in options.values()):
            axes.append([(str(name), settings) for name, settings in options.items()])
        else:
            raise UserError(
                f"The grid's '{key}' is '{options}': give a list of values, or names that each map to settings."
            )
    for combination in itertools.product(*axes):
        yield (
            ", ".join(name for name, _ in combination) or "base",
            {key: value for _, settings in combination for key, value in settings.items()},
        )
