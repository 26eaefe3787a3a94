"""Fills the light wheel from the package in the parent directory, which hatch's file selection cannot reach."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_EXCLUDED_SUFFIXES = (".pyc", ".safetensors", ".bin")
"""Only training and evaluation read the float16 weights and the provenance hashes."""
_TENSORFLOW_PACKAGES = {"input_pipeline", "layers", "losses", "models", "exporters", "evaluation", "training", "sweeps"}


class PackageFilesHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        repository = Path(self.root).parent
        for path in (repository / "tfagegender").rglob("*"):
            wheel_path = path.relative_to(repository)
            is_excluded = path.suffix in _EXCLUDED_SUFFIXES or wheel_path.parts[1] in _TENSORFLOW_PACKAGES
            if path.is_file() and not is_excluded:
                build_data["force_include"][str(path)] = wheel_path.as_posix()
