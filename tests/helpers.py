import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import matplotlib

from tfagegender.datasets.synthetic import generate_samples

ROOT = Path(__file__).parents[1]
PORTRAIT = Path(matplotlib.get_data_path()) / "sample_data" / "grace_hopper.jpg"
TINY_CONFIG = {
    "backbone": "small_cnn",
    "image_size": 32,
    "epochs": 1,
    "batch_size": 8,
    "learning_rate": 0.01,
    "report": False,
    "order_loss": 0.32,
    "label_smoothing": 0.05,
}


def write_synthetic_labels(directory, subject_count, missing_ear_count=0):
    box_columns = [f"{view}_{letter}" for view in ("face", "ear") for letter in "xywh"]
    rows = [["path", "subject", "age", "gender", *box_columns, "site"]]
    for index, sample in enumerate(generate_samples(directory, subject_count)):
        ear = [""] * 4 if index < missing_ear_count else sample.ear_box
        site = "<b>north</b>" if index % 4 < 2 else "=south"
        rows.append([sample.path.name, sample.subject, sample.age, sample.gender, *sample.face_box, *ear, site])
    return write_csv(directory / "heads.csv", rows)


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_json(path):
    return json.loads(path.read_text())


def format_flags(**options):
    return [f"--{name}={value}" for name, value in options.items()]


def start_python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_for_exit(process):
    """Returns the exit code, standard output and standard error."""
    try:
        stdout, stderr = process.communicate(timeout=300)
    finally:
        process.kill()
    return process.returncode, stdout, stderr


def run_command(*arguments, **options):
    return wait_for_exit(start_python("-m", "tfagegender", *arguments, **options))


def wait_until(condition, *processes):
    deadline = time.monotonic() + 240
    while not condition():
        for process in processes:
            assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.005)
