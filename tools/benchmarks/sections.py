"""The jobs of each section of the benchmark. Within a workload, the first job is the reference for speed ratios."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.benchmarks.job import CHECKOUT, JOBS_DIRECTORY, Job, build_cli_command, run_command
from tools.benchmarks.programs import (
    BASELINE,
    DLIB,
    FACE_API,
    INSIGHTFACE,
    INSIGHTFACE_320,
    PEERS,
    Program,
    build_predict_program,
)
from tools.benchmarks.workloads import Workloads

_INFERENCE_JOB = [sys.executable, JOBS_DIRECTORY / "inference.py"]
_TRAINING_SCRIPT = JOBS_DIRECTORY / "training.py"
_TIMM_NAMES = {"mobilenet_v3": "mobilenetv3_large_100", "resnet18": "resnet18"}
_MIN_ROW_COUNT = 40
"""Fewer rows may leave a split empty."""


@dataclass(frozen=True)
class Sections:
    """Each `list_*_jobs` method yields the jobs of one section, and omits the peers and baseline that are not given.

    Attributes:
        workloads: The inputs.
        peers: The available peers, by name.
        peer_python: The Python that has PyTorch.
        baseline: Another checkout of this project.
        scale: The factor on the size of every workload.
    """

    workloads: Workloads
    peers: Mapping[str, Program]
    peer_python: Path | None
    baseline: Path | None
    scale: float

    def list_snapshot_jobs(self) -> Iterator[Job]:
        names = [INSIGHTFACE_320, INSIGHTFACE, BASELINE, "face", "face_small", "face_small --noears"]
        yield from self._list_predict_jobs(names, self.workloads.make_snapshots, 1000, "snapshots")

    def list_model_jobs(self) -> Iterator[Job]:
        """The remaining peers and models. The slow ones get fewer images."""
        make_snapshots = self.workloads.make_snapshots
        yield from self._list_predict_jobs(["face", "fused", "ear", DLIB], make_snapshots, 1000, "snapshots")
        yield from self._list_predict_jobs([FACE_API], make_snapshots, 500, "snapshots")
        yield from self._list_predict_jobs(["face_large"], make_snapshots, 100, "snapshots")

    def list_crowd_jobs(self) -> Iterator[Job]:
        yield from self._list_predict_jobs([INSIGHTFACE, BASELINE, "face"], self.workloads.make_crowds, 197, "crowds")

    def list_portrait_jobs(self) -> Iterator[Job]:
        names = [BASELINE, INSIGHTFACE_320, "face"]
        yield from self._list_predict_jobs(names, self.workloads.make_portraits, 20, "portraits of 12 MP")

    def list_track_jobs(self) -> Iterator[Job]:
        frame_count = self._scale_count(3000)
        clip = self.workloads.make_clip(frame_count)
        workload = f"{frame_count:,} frames of 640x480"
        for name, checkout in self._list_checkouts("face"):
            yield Job(name, workload, build_cli_command("track", clip), frame_count, checkout)
        yield Job("face_small", workload, build_cli_command("track", clip, "--model=face_small"), frame_count)

    def list_growth_jobs(self) -> Iterator[Job]:
        """Each command on an input, and on ten times that input."""
        work_directory = self.workloads.directory
        for count in (self._scale_count(100), 10 * self._scale_count(100)):
            snapshots, clip = self.workloads.make_snapshots(count), self.workloads.make_clip(count)
            yield Job("predict", f"{count:,} snapshots", build_cli_command("predict", snapshots), count)
            yield Job("track", f"{count:,} frames", build_cli_command("track", clip), count)
            command = [*_INFERENCE_JOB, "time_server", self.workloads.make_snapshots(50), count]
            yield Job("serve", f"{count:,} requests", command)
        base_row_count = max(self._scale_count(100), _MIN_ROW_COUNT)
        for count in (base_row_count, 10 * base_row_count):
            data, run = work_directory / f"growth-data{count}", work_directory / f"growth-run{count}"
            commands = {
                "prepare": [f"--source={self.workloads.make_label_table(count)}", f"--output={data}"],
                "train": [f"--data={data}", f"--output={run}", "--epochs=1"],
                "evaluate": ["--run=face", f"--data={data}", f"--output={work_directory / 'growth-evaluation'}"],
                "export": [f"--run={run}", "--format=onnx", f"--output={work_directory / 'growth-model'}"],
            }
            for name, flags in commands.items():
                yield Job(name, f"{count:,} rows", build_cli_command(name, *flags, "--overwrite"), count)

    def list_latency_jobs(self) -> Iterator[Job]:
        """One `Predictor` call at a time, without the time to load the model."""
        for make_images, full_count, noun in (
            (self.workloads.make_crowds, 30, "crowds"),
            (self.workloads.make_portraits, 20, "portraits of 12 MP"),
            (self.workloads.make_snapshots, 100, "snapshots"),
        ):
            count = self._scale_count(full_count)
            command = [*_INFERENCE_JOB, "time_calls", make_images(count)]
            for name, checkout in self._list_checkouts("face"):
                yield Job(name, f"{count:,} {noun}", command, checkout=checkout)

    def list_interface_jobs(self) -> Iterator[Job]:
        count = self._scale_count(1000)
        snapshots, workload = self.workloads.make_snapshots(count), f"{count:,} snapshots"
        yield Job("predict", workload, build_cli_command("predict", snapshots), count)
        yield Job("predict_many", workload, [*_INFERENCE_JOB, "predict_many", snapshots], count)
        yield Job("Predictor in a loop", workload, [*_INFERENCE_JOB, "predict_sequentially", snapshots], count)
        for name, checkout in self._list_checkouts("predict"):
            yield Job(name, "1 snapshot", build_cli_command("predict", self.workloads.make_snapshots(1)), 1, checkout)

    def list_training_jobs(self) -> Iterator[Job]:
        data = self._prepare_training_data(320)
        step_count = max(self._scale_count(12), 2)
        for backbone, timm_name in _TIMM_NAMES.items():
            arguments = [step_count, backbone, data]
            if self.peer_python:
                command = [self.peer_python, _TRAINING_SCRIPT, "time_pytorch", step_count, timm_name]
                yield Job("PyTorch", f"{backbone}, one batch in memory", command)
            command = [sys.executable, _TRAINING_SCRIPT, "time_fit_on_one_batch", *arguments]
            yield Job("fit", f"{backbone}, one batch in memory", command)
            workload = f"{backbone}, with the input pipeline"
            yield Job("train.py", workload, [sys.executable, _TRAINING_SCRIPT, "time_train", *arguments])
            yield Job("fit", workload, [sys.executable, _TRAINING_SCRIPT, "time_fit", *arguments])
            if self.baseline:
                command = [sys.executable, _TRAINING_SCRIPT, "time_train", step_count, backbone]
                yield Job(
                    BASELINE, workload, [*command, self._prepare_training_data(320, self.baseline)], None, self.baseline
                )

    def list_input_pipeline_jobs(self) -> Iterator[Job]:
        arguments = [max(self._scale_count(60), 2), self._prepare_training_data(2500)]
        command = [sys.executable, _TRAINING_SCRIPT, "time_input_pipeline", *arguments]
        yield Job("load_dataset", "augmented rows on one core", command)

    def _list_predict_jobs(
        self, names: Sequence[str], make_images: Callable[[int], Path], full_count: int, noun: str
    ) -> Iterator[Job]:
        count = self._scale_count(full_count)
        for name in names:
            if program := self._find_program(name):
                yield Job(
                    name,
                    f"{count:,} {noun}",
                    program.build_command(make_images(count)),
                    count,
                    program.checkout,
                    prints_faces=True,
                    warm_up_command=program.build_command(self.workloads.make_snapshots(1)),
                )

    def _find_program(self, name: str) -> Program | None:
        if name == BASELINE:
            return self.baseline and build_predict_program("face", self.baseline)
        return self.peers.get(name) if name in PEERS else build_predict_program(name)

    def _list_checkouts(self, name: str) -> list[tuple[str, Path]]:
        return [(BASELINE, self.baseline), (name, CHECKOUT)] if self.baseline else [(name, CHECKOUT)]

    def _prepare_training_data(self, full_row_count: int, checkout: Path = CHECKOUT) -> Path:
        """Each checkout prepares its own data, since an older one cannot read a newer format."""
        row_count = max(self._scale_count(full_row_count), 2 * _MIN_ROW_COUNT)
        command = build_cli_command("prepare", f"--source={self.workloads.make_label_table(row_count)}")
        return self.workloads.make_once(
            f"data{row_count}-{checkout.name}", lambda path: run_command([*command, f"--output={path}"], checkout)
        )

    def _scale_count(self, count: int) -> int:
        return max(round(count * self.scale), 1)


SECTIONS: Mapping[str, Callable[[Sections], Iterator[Job]]] = {
    "snapshots": Sections.list_snapshot_jobs,
    "crowds": Sections.list_crowd_jobs,
    "portraits": Sections.list_portrait_jobs,
    "track": Sections.list_track_jobs,
    "growth": Sections.list_growth_jobs,
    "models": Sections.list_model_jobs,
    "latency": Sections.list_latency_jobs,
    "interfaces": Sections.list_interface_jobs,
    "training": Sections.list_training_jobs,
    "input_pipeline": Sections.list_input_pipeline_jobs,
}
