"""The floating-point precision that layers compute in."""

import contextlib
from collections.abc import Iterator

import keras
import tensorflow as tf


@contextlib.contextmanager
def use_precision(precision: str) -> Iterator[None]:
    """Layers created in this context compute in `precision` and keep float32 weights."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision if precision == "float32" else f"mixed_{precision}")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)


@contextlib.contextmanager
def disable_tf32() -> Iterator[None]:
    """Recent GPUs round float32 products to TF32 by default, which would differ from an exported model."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)
