"""Age and gender from faces, profiles and ears."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfagegender import layers, losses, models
    from tfagegender.core.errors import UserError
    from tfagegender.inference.formatters import flatten_results
    from tfagegender.inference.predictor import Predictor
    from tfagegender.inference.results import Result
    from tfagegender.input_pipeline.keras_dataset import load_dataset
    from tfagegender.models.factory import create_model, load_model
    from tfagegender.video.tracker import Tracker
    from tfagegender.workflows.evaluate import evaluate
    from tfagegender.workflows.export import export
    from tfagegender.workflows.predict import predict
    from tfagegender.workflows.prepare import prepare
    from tfagegender.workflows.serve import serve
    from tfagegender.workflows.sweep import sweep
    from tfagegender.workflows.track import track
    from tfagegender.workflows.train import train

__version__ = "0.3.0"
__all__ = [
    "Predictor",
    "Result",
    "Tracker",
    "UserError",
    "create_model",
    "evaluate",
    "export",
    "flatten_results",
    "layers",
    "load_dataset",
    "load_model",
    "losses",
    "models",
    "predict",
    "prepare",
    "serve",
    "sweep",
    "track",
    "train",
]

_DEFINING_MODULES = {
    "Predictor": "inference.predictor",
    "Result": "inference.results",
    "Tracker": "video.tracker",
    "UserError": "core.errors",
    "create_model": "models.factory",
    "flatten_results": "inference.formatters",
    "load_dataset": "input_pipeline.keras_dataset",
    "load_model": "models.factory",
}
_SUBPACKAGES = ("layers", "losses", "models")
_KERAS_API = ("create_model", "load_dataset", "load_model", *_SUBPACKAGES)
_TENSORFLOW_COMMANDS = ("prepare", "train", "evaluate", "export", "sweep")


def __getattr__(name: str) -> Any:
    """Imports each name on first use, so that --help and predict start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'tfagegender' has no attribute '{name}'")
    if name in _KERAS_API or name in _TENSORFLOW_COMMANDS:
        runtime_setup = importlib.import_module("tfagegender.core.runtime_setup")
        runtime_setup.require_module("tensorflow", name)
        if name in _KERAS_API:
            runtime_setup.import_tensorflow()
    if name in _SUBPACKAGES:
        return importlib.import_module(f"tfagegender.{name}")
    return getattr(importlib.import_module(f"tfagegender.{_DEFINING_MODULES.get(name, f'workflows.{name}')}"), name)
