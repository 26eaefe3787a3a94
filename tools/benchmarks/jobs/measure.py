"""Runs a command, and writes its time and peak memory to a JSON file.

usage: python measure.py OUTPUT COMMAND...

A child's peak memory starts at its parent's, so the benchmark starts each job through this small process.
"""

import json
import resource
import subprocess
import sys
import time


def main(output_path: str, command: list[str]) -> int:
    start_time = time.perf_counter()
    exit_code = subprocess.call(command)
    seconds = time.perf_counter() - start_time
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    measurement = {
        "seconds": seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_megabytes": usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
    }
    with open(output_path, "w") as file:
        json.dump(measurement, file)
    return exit_code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
