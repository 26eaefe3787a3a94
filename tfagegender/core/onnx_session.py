"""ONNX Runtime sessions and device selection. Other modules import ONNX Runtime only through this one."""

import functools
import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from tfagegender.core.console import log_info
from tfagegender.core.errors import UserError, make_unknown_name_error

DEVICES = ("auto", "cpu", "cuda", "coreml")
_PROVIDERS = {"cuda": "CUDAExecutionProvider", "coreml": "CoreMLExecutionProvider", "cpu": "CPUExecutionProvider"}
_INSTALL_HINTS = {"cuda": "replace the onnxruntime package with onnxruntime-gpu", "coreml": "run on macOS"}


@functools.cache
def load_onnxruntime() -> ModuleType:
    """Imports ONNX Runtime. Disables its telemetry first, unless ORT_DISABLE_TELEMETRY is already set."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return importlib.import_module("onnxruntime")


def resolve_device(name: str) -> str:
    """Returns the device on which ONNX Runtime will run a model: `cpu`, `cuda` or `coreml`.

    Args:
        name: One of `DEVICES`. `auto` selects the first of CUDA, CoreML and the CPU that loads.

    Raises:
        UserError: `name` is unknown, or the installed ONNX Runtime has no provider for it.
    """
    if name not in DEVICES:
        raise make_unknown_name_error("device", name, DEVICES)
    if name == "auto":
        return _detect_device()
    if not _has_provider(name):
        raise UserError(
            f"device is {name}, but the installed ONNX Runtime has no {_PROVIDERS[name]}: "
            f"{_INSTALL_HINTS[name]}, or use --device=cpu."
        )
    return name


def open_session(path: Path | str, device: str = "cpu") -> Any:
    """Returns an `InferenceSession` that runs each call on one thread, and may be called from several threads.

    Running several images at once scales better than splitting one small network across threads.

    Args:
        path: An ONNX file.
        device: A value returned by `resolve_device`.

    Raises:
        UserError: The provider of `device` failed to load.
    """
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # It would cache an allocation plan for every input shape.
    options.log_severity_level = 3
    if device == "cpu":
        return onnxruntime.InferenceSession(path, options, providers=[_PROVIDERS["cpu"]])
    provider = _PROVIDERS[device]
    try:
        if device == "cuda":
            onnxruntime.preload_dlls()  # Finds the CUDA and cuDNN libraries that pip installed.
        session = onnxruntime.InferenceSession(path, options, providers=[provider], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        cause = str(error).partition("\n")[0]
        raise UserError(f"Cannot load {path} on device {device} ({cause}): use --device=cpu.") from None
    # When a provider's libraries are missing, ONNX Runtime omits the provider and raises nothing.
    if provider not in session.get_providers():
        raise UserError(f"{provider} failed to load: check the {device} driver and libraries, or use --device=cpu.")
    return session


def _has_provider(device: str) -> bool:
    return _PROVIDERS[device] in load_onnxruntime().get_available_providers()


@functools.cache
def _detect_device() -> str:
    for device in filter(_has_provider, ("cuda", "coreml")):
        # A provider is listed whenever it was compiled in, even on a host without the hardware.
        probe_model = importlib.import_module("onnxruntime.datasets").get_example("sigmoid.onnx")
        try:
            open_session(probe_model, device)
        except UserError as error:
            log_info(f"--device=auto skips {device}. {error}")
        else:
            return device
    return "cpu"
