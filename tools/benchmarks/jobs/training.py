"""Benchmark jobs for training, with no frozen layers. They use only the public API, or PyTorch and timm.

usage: python training.py JOB STEP_COUNT ARGUMENT...

Each job prints `seconds` and `item_count` as JSON: the time of the median step after a warm-up, and its images.
Each imports its own framework, because PyTorch's job runs in another environment.
"""

import itertools
import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

IMAGE_SIZE = 112
BATCH_SIZE = 32
WARM_UP_STEP_COUNT = 2
MODEL_SETTINGS = {"weights": "none", "image_size": IMAGE_SIZE, "frozen_stages": 0, "precision": "float32"}


def time_pytorch(step_count: int, timm_name: str) -> float:
    import timm
    import torch

    model = timm.create_model(timm_name, num_classes=9).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    images = torch.rand(BATCH_SIZE, IMAGE_SIZE, IMAGE_SIZE, 3).permute(0, 3, 1, 2)
    end_times = []
    for _ in range(step_count):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), torch.arange(BATCH_SIZE) % 9).backward()
        optimizer.step()
        end_times.append(time.perf_counter())
    return _compute_median_duration(end_times)


def time_train(step_count: int, backbone: str, data: str) -> float:
    """Reads the speed that `train` itself logs to TensorBoard, which includes waiting for the input pipeline."""
    import tfagegender

    with tempfile.TemporaryDirectory() as directory:
        run = Path(directory, "run")
        train_row_count = json.loads(Path(data, "dataset.json").read_text())["parts"]["train"]
        epochs = math.ceil(step_count / math.ceil(train_row_count / BATCH_SIZE))
        settings = {**MODEL_SETTINGS, "backbone": backbone, "batch_size": BATCH_SIZE, "epochs": epochs}
        tfagegender.train(data, run, report=False, **settings)
        import tensorflow as tf  # After `train`, which configures TensorFlow before it imports it.

        (event_file,) = run.glob("tensorboard/train/events.*")
        speeds = [
            float(tf.make_ndarray(value.tensor))
            for event in tf.compat.v1.train.summary_iterator(str(event_file))
            for value in event.summary.value
            if value.tag == "images_per_second"
        ]
    return BATCH_SIZE / statistics.median(speeds[WARM_UP_STEP_COUNT:])


def time_fit(step_count: int, backbone: str, data: str) -> float:
    return _fit(step_count, backbone, data, _load_dataset(data).repeat())


def time_fit_on_one_batch(step_count: int, backbone: str, data: str) -> float:
    """Excludes the input pipeline, as `time_pytorch` does."""
    return _fit(step_count, backbone, data, _load_dataset(data).take(1).cache().repeat())


def time_input_pipeline(step_count: int, data: str) -> float:
    """Returns the mean time of a batch on one core, since prefetching makes single batches uneven. Linux only."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    end_times = [time.perf_counter() for _ in _load_dataset(data).repeat().take(step_count)]
    return (end_times[-1] - end_times[WARM_UP_STEP_COUNT - 1]) / (step_count - WARM_UP_STEP_COUNT)


def _load_dataset(data: str) -> Any:
    import tfagegender

    return tfagegender.load_dataset(data, "train", image_size=IMAGE_SIZE, batch_size=BATCH_SIZE)


def _fit(step_count: int, backbone: str, data: str, dataset: Any) -> float:
    import keras

    import tfagegender

    model = tfagegender.create_model(data, backbone=backbone, **MODEL_SETTINGS)
    model.compile(optimizer="adamw")
    end_times = []
    timer = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: end_times.append(time.perf_counter()))
    model.fit(dataset, steps_per_epoch=step_count, callbacks=[timer], shuffle=False, verbose=0)
    return _compute_median_duration(end_times)


def _compute_median_duration(end_times: Sequence[float]) -> float:
    return statistics.median(end - start for start, end in itertools.pairwise(end_times[WARM_UP_STEP_COUNT - 1 :]))


if __name__ == "__main__":
    jobs = (time_pytorch, time_train, time_fit, time_fit_on_one_batch, time_input_pipeline)
    job = {job.__name__: job for job in jobs}[sys.argv[1]]
    step_seconds = job(WARM_UP_STEP_COUNT + int(sys.argv[2]), *sys.argv[3:])
    print(json.dumps({"seconds": step_seconds, "item_count": BATCH_SIZE}))
