"""The `tf.distribute` strategy and the precision for the available devices."""

import contextlib
import importlib.util
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from tfagegender.core.config import TrainConfig
from tfagegender.core.errors import UserError
from tfagegender.models.backbones.registry import BACKBONES


def make_strategy(config: TrainConfig) -> tf.distribute.Strategy:
    """Only `tpu` and `multi_worker` use the network, and they connect only to the hosts that the user named."""
    if config.tpu:
        strategy = _create_tpu_strategy(config.tpu)
    elif config.strategy == "multi_worker":
        strategy = _create_multi_worker_strategy()
    else:
        gpus = tf.config.list_logical_devices("GPU")
        if config.strategy == "mirrored" or (config.strategy == "auto" and len(gpus) > 1):
            strategy = tf.distribute.MirroredStrategy(gpus or tf.config.list_logical_devices("CPU"))
        else:
            strategy = tf.distribute.get_strategy()  # The default places work on the GPU if there is one.
    if config.batch_size % strategy.num_replicas_in_sync:
        raise UserError(
            f"The global batch of {config.batch_size} does not divide among {strategy.num_replicas_in_sync} "
            "replicas: make --batch_size a multiple of that."
        )
    return strategy


def _create_tpu_strategy(name: str) -> tf.distribute.Strategy:
    required_modules = ["libtpu", *([] if name == "local" else ["googleapiclient", "oauth2client"])]
    if not all(map(importlib.util.find_spec, required_modules)):
        raise UserError(
            "This TensorFlow cannot use a TPU: that needs the tensorflow-tpu build, whose last release (2.20) has none "
            "for Python 3.14, and for a named TPU also google-api-python-client and oauth2client."
        )
    try:
        return tf.distribute.TPUStrategy(tf.distribute.cluster_resolver.TPUClusterResolver.connect(name))
    except (ValueError, RuntimeError, ImportError, tf.errors.OpError) as error:
        raise UserError(f"Cannot use the TPU '{name}' ({str(error).splitlines()[0]}): check --tpu.") from None


def _create_multi_worker_strategy() -> tf.distribute.Strategy:
    if not os.environ.get("TF_CONFIG"):
        raise UserError("--strategy=multi_worker needs the cluster in TF_CONFIG: set it on each worker.")
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise UserError(f"Cannot join the cluster ({str(error).splitlines()[0]}): check TF_CONFIG.") from None


def describe_devices(strategy: tf.distribute.Strategy) -> str:
    """Returns a line that names the training device, and reports an NVIDIA GPU that TensorFlow could not load."""
    if isinstance(strategy, tf.distribute.TPUStrategy):
        return "Device: TPU."
    if gpus := tf.config.list_physical_devices("GPU"):
        return f"Device: {tf.config.experimental.get_device_details(gpus[0]).get('device_name', 'GPU')}."
    if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        return (
            "Device: CPU. An NVIDIA driver is installed, but TensorFlow cannot use a GPU: "
            'run pip install ".[gpu]", or set TF_CPP_MIN_LOG_LEVEL=0 to see the cause.'
        )
    return "Device: CPU."


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process writes the results."""
    return not is_multi_worker(strategy) or bool(strategy.extended.should_checkpoint)


def is_multi_worker(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


def broadcast_from_chief(strategy: tf.distribute.Strategy, number: int) -> int:
    """Returns the chief's `number` on every worker. It also acts as a barrier."""
    if not is_multi_worker(strategy):
        return number
    contribution = tf.constant(number if is_chief(strategy) else 0, tf.int64)
    total = tf.function(lambda: strategy.reduce("SUM", strategy.run(lambda: tf.identity(contribution)), None))()
    return int(total) // len(strategy.extended.worker_devices)


@contextlib.contextmanager
def translate_device_errors() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise UserError("The device ran out of memory: lower --batch_size or --image_size.") from None
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        cause = error.message.strip().splitlines()[-1]
        raise UserError(f"A worker or device was lost ({cause}): restart every worker to resume.") from None


def has_accelerator(config: TrainConfig) -> bool:
    return bool(config.tpu or tf.config.list_physical_devices("GPU"))


def select_precision(config: TrainConfig) -> str:
    if config.precision != "auto":
        return config.precision
    if config.tpu:
        return "bfloat16"
    if gpus := tf.config.list_physical_devices("GPU"):
        get_details = tf.config.experimental.get_device_details
        capability = min(get_details(gpu).get("compute_capability", (0, 0)) for gpu in gpus)
        return "bfloat16" if capability >= (8, 0) else "float16" if capability >= (7, 0) else "float32"
    benefits = config.backbone in BACKBONES and BACKBONES[config.backbone].benefits_from_cpu_bfloat16
    return "bfloat16" if benefits and _cpu_supports_bfloat16() else "float32"


def _cpu_supports_bfloat16() -> bool:
    """It takes native instructions and oneDNN. Emulated bfloat16 is slower than float32."""
    cpuinfo = Path("/proc/cpuinfo")
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" and cpuinfo.exists() and "avx512_bf16" in cpuinfo.read_text()
