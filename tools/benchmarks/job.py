"""A benchmark job: one command, measured as a whole process."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
JOBS_DIRECTORY = Path(__file__).resolve().with_name("jobs")


class JobError(RuntimeError):
    """A job's command exited with an error."""


@dataclass(frozen=True)
class Job:
    """A command to measure.

    Attributes:
        name: The program, such as `face_small --noears`.
        workload: Its input, such as `1,000 snapshots`. Speeds are compared within one workload.
        command: The executable and its arguments.
        item_count: The number of images, frames or rows. None for a command that times itself, and prints `seconds`
            and `item_count` as JSON on its last line.
        checkout: The directory from which `tfagegender` is imported.
        prints_faces: Whether the command prints a JSON line with `faces` for each image.
        warm_up_command: Run once beforehand, to fill the page cache and compile bytecode.
    """

    name: str
    workload: str
    command: Sequence[object]
    item_count: int | None = None
    checkout: Path = CHECKOUT
    prints_faces: bool = False
    warm_up_command: Sequence[object] = ()

    def measure(self) -> dict[str, float]:
        """Returns `seconds`, `cpu_seconds`, `items_per_second`, and `peak_megabytes` of the largest process.

        With `prints_faces`, it also returns `face_count` and `detection_rate`, the fraction of images with a face.
        """
        measurement, lines = run_command(self.command, self.checkout)
        timing = json.loads(lines[-1]) if self.item_count is None else {"item_count": self.item_count}
        measurement |= timing
        measurement["items_per_second"] = measurement["item_count"] / measurement["seconds"]
        if self.prints_faces:
            if len(lines) != self.item_count:
                raise JobError(f"{len(lines)} results were printed for {self.item_count} images.")
            face_counts = [len(json.loads(line)["faces"]) for line in lines]
            measurement["face_count"] = sum(face_counts)
            measurement["detection_rate"] = sum(map(bool, face_counts)) / len(face_counts)
        return measurement


def run_command(command: Sequence[object], checkout: Path = CHECKOUT) -> tuple[dict[str, float], list[str]]:
    """Runs `command` in `checkout`, and returns its resource usage and the lines of its standard output."""
    with tempfile.TemporaryDirectory() as directory:
        usage_path, output_path = Path(directory, "usage.json"), Path(directory, "stdout")
        # A file, because reading a pipe would compete with the job for the cores.
        with output_path.open("wb") as output:
            process = subprocess.run(
                [sys.executable, JOBS_DIRECTORY / "measure.py", usage_path, *map(str, command)],
                stdout=output,
                stderr=subprocess.PIPE,
                text=True,
                cwd=checkout,
                # Without cached bytecode, every run would include the time to compile its libraries.
                env={**os.environ, "PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": ""},
            )
        if process.returncode:
            raise JobError(f"Exit code {process.returncode}: {process.stderr.strip()[-2000:]}")
        return json.loads(usage_path.read_text()), output_path.read_text(encoding="utf-8").splitlines()


def build_cli_command(*arguments: object) -> list[object]:
    return [sys.executable, "-m", "tfagegender", *arguments]
