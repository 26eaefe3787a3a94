"""Real processes that are killed, signalled or out of disk space."""

import shutil
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file

import tfagegender
from tests.helpers import ROOT, TINY_CONFIG, format_flags, read_json, start_python, wait_for_exit, wait_until
from tfagegender import UserError
from tfagegender.training.checkpoints import CheckpointManager

SETTINGS = TINY_CONFIG | {
    "fusion": "feature",
    "epochs": 8,
    "center_loss": 0.01,
    "schedule": "plateau",
    "schedule_epochs": 1,
}
STEPS_PER_EPOCH = 10
SIZE_LIMIT = 400_000


def start_training(data, run):
    return start_python(ROOT / "train.py", *format_flags(data=data, output=run, checkpoint_minutes=0, **SETTINGS))


def start_with_file_size_limit(data, run, action):
    script = f"""
import resource, signal, sys
from tfagegender.cli.main import main
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, ({SIZE_LIMIT}, {SIZE_LIMIT}))
signal.signal(signal.SIGXFSZ, signal.{action})
main(["train", *sys.argv[1:]])
"""
    return start_python("-B", "-c", script, *format_flags(data=data, output=run, checkpoint_minutes=0, **SETTINGS))


def read_saved_step(run):
    try:
        return CheckpointManager(str(run)).load()[1].step
    except TypeError, UserError:  # There is none yet, or it was replaced while being read.
        return 0


def assert_same_results(run, reference_run):
    ignored = {"training_seconds": None}
    assert read_json(run / "metrics.json") | ignored == read_json(reference_run / "metrics.json") | ignored
    np.testing.assert_equal(load_file(run / "weights.safetensors"), load_file(reference_run / "weights.safetensors"))
    losses = [
        [epoch["train/loss/total"] for epoch in read_json(directory / "history.json")]
        for directory in (run, reference_run)
    ]
    assert losses[0] == losses[1]


@pytest.fixture(scope="module")
def reference_run(prepared_data, tmp_path_factory):
    run = tmp_path_factory.mktemp("reference")
    tfagegender.train(prepared_data, run, **SETTINGS)
    return run


@pytest.fixture(scope="module")
def stopped_run(prepared_data, tmp_path_factory):
    """A run that SIGTERM ended, while a second trainer was being refused."""
    run = tmp_path_factory.mktemp("stopped")
    process = start_training(prepared_data, run)
    wait_until(lambda: read_saved_step(run) > 2, process)
    process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(UserError, match="Another process is training"):
            tfagegender.train(prepared_data, run, overwrite=True, **SETTINGS)
    finally:
        process.send_signal(signal.SIGTERM)
        process.send_signal(signal.SIGCONT)
    exit_code, _, stderr = wait_for_exit(process)
    assert exit_code == 130
    assert stderr.splitlines()[-1].startswith(f"Stopped and saved at step {read_saved_step(run)}:")
    return run


@pytest.fixture
def unfinished_run(stopped_run, tmp_path):
    return shutil.copytree(stopped_run, tmp_path / "run")


def test_run_killed_in_epoch_and_in_checkpoint_matches_uninterrupted_run(prepared_data, reference_run, tmp_path):
    process = start_training(prepared_data, tmp_path)
    wait_until(
        lambda: (step := read_saved_step(tmp_path)) > STEPS_PER_EPOCH and 1 < step % STEPS_PER_EPOCH < 5, process
    )
    process.kill()
    wait_for_exit(process)

    # The limit on a file's size kills the writer partway through the next checkpoint.
    step = read_saved_step(tmp_path)
    exit_code, _, stderr = wait_for_exit(start_with_file_size_limit(prepared_data, tmp_path, "SIG_DFL"))
    assert (exit_code, "Resuming from step" in stderr) == (-signal.SIGXFSZ, True)
    assert (tmp_path / "checkpoints" / "last.safetensors.partial").stat().st_size == SIZE_LIMIT
    assert read_saved_step(tmp_path) == step

    tfagegender.train(prepared_data, tmp_path, **SETTINGS)
    assert_same_results(tmp_path, reference_run)


def test_full_disk_is_reported_and_run_resumes(prepared_data, unfinished_run, reference_run):
    step = read_saved_step(unfinished_run)
    exit_code, _, stderr = wait_for_exit(start_with_file_size_limit(prepared_data, unfinished_run, "SIG_IGN"))
    assert (exit_code, "last.safetensors (File too large): free some space" in stderr) == (1, True)
    assert read_saved_step(unfinished_run) == step
    tfagegender.train(prepared_data, unfinished_run, **SETTINGS)
    assert_same_results(unfinished_run, reference_run)


def test_corrupt_shard_is_named(prepared_data, unfinished_run, tmp_path):
    shard = shutil.copytree(prepared_data, tmp_path / "data") / "train-00000.tfrecord"
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 0xFF
    shard.write_bytes(content)
    with pytest.raises(UserError, match=r"train-00000\.tfrecord is corrupt"):
        tfagegender.train(shard.parent, unfinished_run, **SETTINGS)
    assert read_saved_step(unfinished_run) > 2


def test_nan_loss_stops_before_checkpoint(prepared_data, tmp_path):
    flags = format_flags(
        data=prepared_data, output=tmp_path, checkpoint_minutes=0, **TINY_CONFIG | {"learning_rate": 1e12}
    )
    exit_code, _, stderr = wait_for_exit(start_python(ROOT / "train.py", *flags))
    assert exit_code == 1
    assert "became NaN or infinite" in stderr.splitlines()[-1]
    assert all(np.isfinite(value).all() for value in CheckpointManager(str(tmp_path)).load()[0].values())


def test_resume_rejects_other_settings_or_data(prepared_data, prepare_synthetic, unfinished_run):
    with pytest.raises(UserError, match=r"dropout was 0\.2 and is now 0\.5"):
        tfagegender.train(prepared_data, unfinished_run, **SETTINGS, dropout=0.5)
    with pytest.raises(UserError, match="is not what it started on"):
        tfagegender.train(prepare_synthetic(seed=1), unfinished_run, **SETTINGS)


def test_finished_run_is_not_overwritten(prepared_data, reference_run):
    with pytest.raises(UserError, match="is a finished run"):
        tfagegender.train(prepared_data, reference_run, **SETTINGS)


def test_resume_needs_no_settings(prepared_data, unfinished_run, reference_run):
    tfagegender.train(prepared_data, unfinished_run, report=False)
    assert_same_results(unfinished_run, reference_run)
