"""Importing and configuring the large libraries. Commands call these functions; importing a module never does."""

import contextlib
import ctypes
import importlib
import importlib.util
import logging
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from tfagegender.core.errors import UserError
from tfagegender.core.parallel import get_core_count

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # From glibc's malloc.h.
_MMAP_THRESHOLD_BYTES = 2**27
"""Above a typical step's activations. Keeping VGG's kernels on the heap too would fragment it by gigabytes."""
_OPTIONAL_KERAS_IMPORTS = ("matplotlib", "scipy.signal", "sklearn")
"""Keras imports these if it can, for plots, audio and wrappers, which takes a third of TensorFlow's import time."""
_blocked_modules: list[str] = []


def block_optional_keras_imports() -> None:
    """Speeds up `import_tensorflow`. Call it only in a process that runs no user code, which might need them."""
    _blocked_modules[:] = _OPTIONAL_KERAS_IMPORTS


def require_module(module: str, purpose: str, extra: str | None = None) -> None:
    """Raises a `UserError` that names the install command if `module`, which `purpose` needs, is not installed."""
    if importlib.util.find_spec(module) is None:
        command = f'pip install "./lite[{extra}]"' if extra else "pip install ."
        raise UserError(f"{purpose} needs {module}, which is not installed: in a clone, run {command}")


def import_tensorflow() -> Any:
    """Returns the `tensorflow` module, imported without native logs and with its oneDNN kernels."""
    if "tensorflow" in sys.modules:
        return sys.modules["tensorflow"]
    require_module("tensorflow", "This")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Otherwise it reserves all of the GPU's memory.
    if os.environ.setdefault("KERAS_BACKEND", "tensorflow") != "tensorflow":
        raise UserError("KERAS_BACKEND names another backend: set it to tensorflow, or unset it.")
    if platform.machine() in ("x86_64", "AMD64"):
        # TensorFlow leaves oneDNN off on some x86 processors where it trains 1.5 times as fast.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with suppress_native_logs(), _block_imports(_blocked_modules):
        tensorflow = importlib.import_module("tensorflow")
        tensorflow.config.list_physical_devices()
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    return tensorflow


def import_tensorflow_for_training() -> Any:
    configure_malloc()
    return import_tensorflow()


def load_keras_model(model: str) -> Any:
    """Calls `tfagegender.load_model`, for the packages that must stay importable without TensorFlow."""
    require_module("tensorflow", f"The model {model}, unless it is first exported to ONNX,")
    import_tensorflow()
    return importlib.import_module("tfagegender.models.factory").load_model(model, compile=False)


@contextlib.contextmanager
def _block_imports(modules: list[str]) -> Iterator[None]:
    blocked: dict[str, Any] = {name: None for name in modules if name not in sys.modules}
    sys.modules.update(blocked)
    try:
        yield
    finally:
        for name in blocked:
            del sys.modules[name]


@contextlib.contextmanager
def suppress_native_logs() -> Iterator[None]:
    """Redirects file descriptor 2, to which some of TensorFlow's C++ code writes at any log level."""
    sys.stderr.flush()
    original_stderr = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3":
            os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original_stderr, 2)
            os.close(original_stderr)


def configure_malloc() -> None:
    """Makes glibc reuse large blocks. By default it unmaps them, and the page faults cost a quarter of a step."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 8 * _MMAP_THRESHOLD_BYTES)
        mallopt(_M_ARENA_MAX, max(get_core_count() // 4, 1))  # Only the main arena keeps very large blocks.
