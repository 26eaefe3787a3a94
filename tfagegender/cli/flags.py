"""Flag and command definitions. A flag has the name of its Python function's argument."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tfagegender.core.config_validation import get_field_type


@dataclass(frozen=True)
class Flag:
    """One command-line flag."""

    name: str
    help: str
    value_type: type = str
    required: bool = False


@dataclass(frozen=True)
class Command:
    """One subcommand. `positional` is the usage text of its positional arguments, or empty if it takes none."""

    summary: str
    example: str
    flags: list[Flag]
    advanced_flags: list[Flag] = field(default_factory=list)
    """--help lists only their names, and --helpfull describes them."""
    positional: str = ""


def create_flags(config_class: Any, default_descriptions: Mapping[str, str] | None = None) -> dict[str, Flag]:
    """Returns a flag for each field of the dataclass `config_class`, by name."""
    flags = {}
    for setting in dataclasses.fields(config_class):
        choices = f" One of {', '.join(setting.metadata['choices'])}." if setting.metadata["choices"] else ""
        default = (default_descriptions or {}).get(setting.name, str(setting.default).lower())
        text = setting.metadata["help"] + choices + ("" if setting.default is None else f" Default: {default}.")
        flags[setting.name] = Flag(setting.name, text, get_field_type(setting))
    return flags


def partition_flags(flags: Mapping[str, Flag], common_names: str) -> tuple[list[Flag], list[Flag]]:
    """Returns the flags in the space-separated `common_names`, and the remaining flags."""
    names = common_names.split()
    return [flags[name] for name in names], [flag for name, flag in flags.items() if name not in names]


OVERWRITE_FLAG = Flag("overwrite", "Replace an earlier output of this command.", bool)
SUMMARY_FLAG = Flag("summary", "A .json or .html file for the expected counts by age group and gender.")
FORMAT_FLAG = Flag("format", "The format of standard output: table, jsonl or csv. Default: table.")
MODEL_FLAGS = [
    Flag("model", "face, face_small, face_large, fused, ear, a run, an export or a .keras file. Default: face."),
    Flag("age_groups", "Report these age groups, such as 0-17,18-64,65+."),
    Flag("device", "Where the model runs: auto, cpu, cuda or coreml. Default: auto."),
    Flag("workers", "The number of threads or processes. Default: one for each core.", int),
]
DETECTION_FLAGS = [
    Flag("detector", "yunet, mtcnn, or none for precropped images. Default: the model's own."),
    Flag("min_face", "The longer side of the smallest face to report, in pixels. Default: 32.", int),
    Flag("min_confidence", "The minimum detection score, from 0 to 1. Default: the detector's own.", float),
    Flag("ears", "Detect ears even if the model does not need them; --noears is faster. Default: true.", bool),
]
