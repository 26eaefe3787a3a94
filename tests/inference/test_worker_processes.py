"""The `predict` command's forked workers, in real processes."""

import os
import signal
import sys
from pathlib import Path

import pytest

import tfagegender
from tests.helpers import read_csv, run_command, start_python, wait_for_exit, wait_until
from tests.inference.images import PORTRAIT_IMAGE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")
IMAGE_COUNT = 240


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    for index in range(IMAGE_COUNT - 1):
        PORTRAIT_IMAGE.resize((200 + index % 40, 240)).save(directory / f"{index:03}.jpg")
    (directory / "100_damaged.jpg").write_text("not an image")
    return directory


@pytest.fixture(scope="module")
def expected_rows(archive, tmp_path_factory):
    output = tmp_path_factory.mktemp("threads") / "ages.csv"
    tfagegender.predict(archive, output=output)
    return read_csv(output)


def restore_sigint():
    """A shell's background job, such as a CI run, inherits an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def list_children(pid):
    statuses = {int(path.parent.name): read_status(path) for path in Path("/proc").glob("[0-9]*/status")}
    return [child_pid for child_pid, status in statuses.items() if f"\nPPid:\t{pid}\n" in status]


def read_status(path):
    try:
        return path.read_text()
    except OSError:
        return ""


def has_exited(pid):
    status = read_status(Path(f"/proc/{pid}/status"))
    return not status or "(zombie)" in status


@pytest.mark.parametrize(
    ("target", "signal_number", "expected_exit_code", "expected_message"),
    [
        ("parent", signal.SIGKILL, -signal.SIGKILL, ""),
        ("group", signal.SIGINT, 130, "Interrupted."),
        ("worker", signal.SIGKILL, 1, "A worker process was killed"),
    ],
)
def test_signal_leaves_no_worker_and_resume_matches_threads(
    archive, expected_rows, tmp_path, target, signal_number, expected_exit_code, expected_message
):
    output = tmp_path / "ages.csv"
    arguments = ["predict", archive, f"--output={output}", "--workers=2"]
    process = start_python("-m", "tfagegender", *arguments, process_group=0, preexec_fn=restore_sigint)
    wait_until(lambda: output.exists() and output.read_text().count("\n") > 9, process)
    process.send_signal(signal.SIGSTOP)  # The job cannot finish while its workers are listed.
    worker_pids = list_children(process.pid)
    assert len(worker_pids) == 2
    os.kill({"parent": process.pid, "group": -process.pid, "worker": worker_pids[0]}[target], signal_number)
    process.send_signal(signal.SIGCONT)
    exit_code, _, stderr = wait_for_exit(process)
    assert exit_code == expected_exit_code
    assert expected_message in stderr
    assert "Traceback" not in stderr
    wait_until(lambda: all(map(has_exited, worker_pids)))

    assert run_command(*arguments, "--resume")[0] == 0
    assert read_csv(output) == expected_rows
