"""Benchmark jobs for the Python and HTTP interfaces. They use only the public API, so they run on any checkout.

usage: python inference.py JOB DIRECTORY [ARGUMENT]

A job that excludes its own start prints `seconds` and `item_count` as JSON on its last line.
"""

import json
import sys
import time
from pathlib import Path

from tfagegender import Predictor

CLIENT_COUNT = 8


def predict_sequentially(paths: list[Path]) -> None:
    for result in map(Predictor(), paths):
        print(json.dumps(result))


def predict_many(paths: list[Path]) -> None:
    for result in Predictor().predict_many(paths):
        print(json.dumps(result))


def time_calls(paths: list[Path]) -> None:
    """Times one `Predictor` call for each image, after a call to warm up."""
    predictor = Predictor()
    predictor(paths[0])
    start_time = time.perf_counter()
    for path in paths:
        predictor(path)
    print(json.dumps({"seconds": time.perf_counter() - start_time, "item_count": len(paths)}))


def time_server(paths: list[Path], request_count: str) -> None:
    """Times requests to `serve`, of which a tenth are truncated images. Each response must equal `Predictor`'s."""
    # These imports would add to the time of the other jobs.
    import http.client
    import subprocess
    from concurrent.futures import ThreadPoolExecutor

    images = [path.read_bytes() for path in paths]
    bodies = [body[: len(body) // 2] if index % 10 == 9 else body for index, body in enumerate(images)]
    expected = list(map(Predictor(), bodies))

    def send_requests(client_index: int) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        for request_index in range(client_index, int(request_count), CLIENT_COUNT):
            index = request_index % len(bodies)
            connection.request("POST", "/predict", bodies[index])
            if (response := json.load(connection.getresponse())) != expected[index]:
                raise RuntimeError(f"The response for {paths[index]} is {response}, but expected {expected[index]}.")

    with subprocess.Popen([sys.executable, "-m", "tfagegender", "serve", "--port=0"], stderr=subprocess.PIPE) as server:
        try:
            address = next(line for line in server.stderr if line.startswith(b"Serving on"))
            port = int(address.rpartition(b":")[2])
            start_time = time.perf_counter()
            with ThreadPoolExecutor(CLIENT_COUNT) as clients:
                list(clients.map(send_requests, range(CLIENT_COUNT)))
            print(json.dumps({"seconds": time.perf_counter() - start_time, "item_count": int(request_count)}))
        finally:
            server.terminate()


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (predict_sequentially, predict_many, time_calls, time_server)}
    jobs[sys.argv[1]](sorted(Path(sys.argv[2]).iterdir()), *sys.argv[3:])
