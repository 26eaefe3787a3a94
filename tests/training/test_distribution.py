import json
import os
import socket

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.helpers import ROOT, TINY_CONFIG, format_flags, read_csv, read_json, start_python, wait_for_exit, wait_until

TWO_CPUS_SETUP = """
import json, sys
import tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
"""
# With batch norm, dropout and Adam. The first replica's rows have no labels, so only the second overflows.
OVERFLOW_SCRIPT = """
import numpy as np
from tfagegender.core.config import build_train_config
from tfagegender.layers import PerReplicaDropout
from tfagegender.models.factory import build_classifier
from tfagegender.models.weight_initialization import InitialWeights
from tfagegender.storage.model_metadata import ModelMetadata
from tfagegender.training.strategy import make_strategy
from tfagegender.training.trainer import Trainer
config = build_train_config({"backbone": "small_cnn", "batch_size": 8, "learning_rate": 0.01, "strategy": sys.argv[1]})
strategy = make_strategy(config)
metadata = ModelMetadata({"gender": ["f", "m"]}, ("face",), 32, "none", "small_cnn")
with strategy.scope():
    model = build_classifier(metadata, config, InitialWeights(), "float16")
trainer = Trainer(model, config, {"gender": np.int32([-1] * 4 + [0, 1] * 2)}, strategy)
model.optimizer.dynamic_scale.assign(2.0**25)
pixels = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
rows = lambda context: slice(4 * context.replica_id_in_sync_group, 4 * context.replica_id_in_sync_group + 4)
batch = strategy.experimental_distribute_values_from_function(
    lambda context: {"row": tf.range(8)[rows(context)], "face": tf.constant(pixels[rows(context)])}
)
losses = [float(trainer.run_step(batch)["loss/total"]) for _ in range(25)]
with strategy.scope():
    dropout = PerReplicaDropout(0.5)
masks = tf.function(lambda: strategy.gather(strategy.run(lambda: dropout(tf.ones([1, 64]), training=True)), 0))()
state = trainer.get_state()
copies = [strategy.experimental_local_results(weight.value) for weight in model.weights]
print(json.dumps({
    "finite": all(bool(np.isfinite(value).all()) for value in state.values()),
    "scaled_down": float(state["loss_scale/scale"]) < 2**25,
    "loss_decreased": losses[-1] < losses[0],
    "replicas_agree": all(np.array_equal(each[0], each[-1]) for each in copies),
    "masks_differ": bool((masks[0] != masks[1]).numpy().any()),
}))
"""
# It keeps the checkpoints, since they hold the centers.
COMPARE_STRATEGIES_SCRIPT = (
    TWO_CPUS_SETUP
    + """
import tfagegender
from tfagegender.storage import run_directory
run_directory.remove_checkpoints = lambda run, keep=(): None
for strategy in ("one_device", "mirrored"):
    tfagegender.train(sys.argv[1], f"{sys.argv[2]}/{strategy}", strategy=strategy, **json.loads(sys.argv[3]))
"""
)


def test_two_replicas_match_one_device(prepared_data, tmp_path):
    settings = TINY_CONFIG | {"fusion": "feature", "epochs": 2, "batch_size": 6, "center_loss": 0.01, "l2": 0.01}
    settings |= {"dropout": 0, "freeze_batch_norm": True, "optimizer": "sgd", "precision": "float32"}
    exit_code, _, stderr = wait_for_exit(
        start_python("-c", COMPARE_STRATEGIES_SCRIPT, prepared_data, tmp_path, json.dumps(settings))
    )
    assert exit_code == 0, stderr
    assert "replicas 2" in stderr
    runs = tmp_path / "one_device", tmp_path / "mirrored"
    single_device_state, mirrored_state = (load_file(run / "checkpoints" / "last.safetensors") for run in runs)
    assert np.abs(single_device_state["centers/age"]).max() > 0.01
    for name in single_device_state.keys() - {"progress"}:
        np.testing.assert_allclose(mirrored_state[name], single_device_state[name], atol=1e-4, err_msg=name)
    # The last validation batch is uneven, and a row counted twice or never would change these metrics.
    assert len(read_json(runs[1] / "splits.json")["validation"]) % 6
    for single_device, mirrored in zip(*(read_json(run / "history.json") for run in runs), strict=True):
        assert mirrored | {"seconds": 0} == pytest.approx(single_device | {"seconds": 0}, abs=1e-5)


def create_worker_environments():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    configs = ({"cluster": cluster, "task": {"type": "worker", "index": index}} for index in range(2))
    return [os.environ | {"TF_CONFIG": json.dumps(config)} for config in configs]


@pytest.mark.parametrize("strategy", ["mirrored", "multi_worker"])
def test_float16_survives_overflow_on_one_replica_and_dropout_differs(strategy):
    if strategy == "mirrored":
        processes = [start_python("-c", TWO_CPUS_SETUP + OVERFLOW_SCRIPT, strategy)]
    else:
        script = "import json, sys, tensorflow as tf" + OVERFLOW_SCRIPT
        processes = [
            start_python("-c", script, strategy, env=environment) for environment in create_worker_environments()
        ]
    for exit_code, output, stderr in [wait_for_exit(process) for process in processes]:
        assert exit_code == 0, stderr
        assert all(json.loads(output).values()), output


def start_workers(data, run):
    flags = format_flags(
        data=data, output=run, strategy="multi_worker", **TINY_CONFIG | {"fusion": "feature", "epochs": 10}
    )
    return [
        start_python(ROOT / "train.py", *flags, "--center_loss=0.01", env=each) for each in create_worker_environments()
    ]


def test_two_workers_resume_after_one_is_killed(prepared_data, tmp_path):
    workers = start_workers(prepared_data, tmp_path)
    try:
        wait_until((tmp_path / "checkpoints" / "last.safetensors").exists, *workers)
    finally:
        for worker in reversed(workers):
            worker.kill()
            wait_for_exit(worker)
    assert not (tmp_path / "metrics.json").exists()

    results = [wait_for_exit(worker) for worker in start_workers(prepared_data, tmp_path)]
    for exit_code, _, stderr in results:
        assert exit_code == 0, stderr
        assert "Resuming from step" in stderr
    assert "replicas 2" in results[0][2]
    assert not results[1][1]
    assert len(read_json(tmp_path / "history.json")) == 10
    assert len(read_csv(tmp_path / "predictions.csv")) == read_json(tmp_path / "metrics.json")["count"]
    assert (tmp_path / "saved_model" / "saved_model.pb").exists()
