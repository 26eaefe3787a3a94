"""Times this project and its peers as whole processes on real images, and writes speed.json and speed.md.

usage: python -m tools.benchmarks.benchmark PHOTOS --output=DIRECTORY [--only=snapshots,crowds] [--baseline=CHECKOUT]

The output directory also keeps the generated inputs. A later run with the same directory reuses them, and replaces only
the results of its own sections. `--repeats=0` generates the inputs and warms the programs up without timing anything.
"""

import argparse
import compileall
import contextlib
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.benchmarks.job import CHECKOUT, Job, JobError, run_command
from tools.benchmarks.programs import add_peer_flags, find_peers, parse_path
from tools.benchmarks.results_file import SPEED_FILE, update_results
from tools.benchmarks.sections import SECTIONS, Sections
from tools.benchmarks.speed_tables import JobResult, format_speed_table
from tools.benchmarks.workloads import Workloads


def measure_jobs(jobs: Sequence[Job], repeat_count: int) -> list[JobResult]:
    """Returns each job's medians, or its error. The jobs alternate, so that a slow period affects them equally."""
    measurements: list[list[dict[str, float]]] = [[] for _ in jobs]
    errors = {}
    for _ in range(repeat_count):
        for index, job in enumerate(jobs):
            if index in errors:
                continue
            try:
                measurements[index].append(job.measure())
            except JobError as error:
                errors[index] = {"error": str(error)}
                print(f"{job.name} failed on {job.workload}. {error}", file=sys.stderr, flush=True)
    return [
        {"name": job.name, "workload": job.workload, **(errors.get(index) or _compute_medians(measurements[index]))}
        for index, job in enumerate(jobs)
    ]


def _compute_medians(measurements: Sequence[dict[str, float]]) -> dict[str, float]:
    medians = {key: statistics.median(each[key] for each in measurements) for key in measurements[0]}
    return {**medians, "repeat_count": len(measurements)}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image_root", type=parse_path, metavar="PHOTOS")
    parser.add_argument("--output", type=Path, required=True, help="The directory for the results and the inputs.")
    parser.add_argument("--only", default=",".join(SECTIONS), help="Comma-separated sections. Default: %(default)s.")
    parser.add_argument("--repeats", type=int, default=3, help="Runs of each job, of which the median is reported.")
    parser.add_argument("--scale", type=float, default=1, help="The factor on the size of every workload.")
    parser.add_argument("--baseline", type=parse_path, help="Another checkout of this project, to run side by side.")
    add_peer_flags(parser)
    options = parser.parse_args()
    if unknown := set(options.only.split(",")) - SECTIONS.keys():
        parser.error(f"unknown sections {sorted(unknown)}: choose from {', '.join(SECTIONS)}")
    if options.baseline and not (options.baseline / "tfagegender").is_dir():
        parser.error(f"--baseline={options.baseline} has no tfagegender directory: give the root of a checkout")
    return options


def main() -> int:
    """Returns 1 if any job failed. The other jobs are still measured."""
    options = parse_options()
    workloads = Workloads(options.image_root, options.output.absolute() / "inputs")
    workloads.directory.mkdir(parents=True, exist_ok=True)
    sections = Sections(workloads, find_peers(options), options.peers, options.baseline, options.scale)
    for checkout in filter(None, (CHECKOUT, options.baseline)):
        compileall.compile_dir(checkout / "tfagegender", quiet=1)
    warmed_up_names, has_failed = set(), False
    for section in options.only.split(","):
        jobs = list(SECTIONS[section](sections))
        for job in jobs:
            if job.warm_up_command and job.name not in warmed_up_names:
                warmed_up_names.add(job.name)
                with contextlib.suppress(JobError):  # The timed run reports it.
                    run_command(job.warm_up_command, job.checkout)
        if options.repeats > 0:
            results = measure_jobs(jobs, options.repeats)
            has_failed |= any("error" in result for result in results)
            print(format_speed_table(section, results), flush=True)
            all_results = update_results(options.output / SPEED_FILE, {section: results})
            (options.output / "speed.md").write_text(
                "\n".join(format_speed_table(*each) for each in all_results.items())
            )
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
