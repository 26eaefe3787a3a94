"""The server's behaviour under overload, with stalled clients, and at shutdown."""

import contextlib
import io
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers import PORTRAIT, wait_for_exit, wait_until
from tests.server.helpers import (
    PORTRAIT_BYTES,
    open_connection,
    read_status_code,
    run_server_process,
    run_server_thread,
    send_request,
    start_upload,
)
from tfagegender.core.images import encode_image
from tfagegender.server import connections, uploads
from tfagegender.server.memory import estimate_image_memory

SERVER_WITH_ENDLESS_PREDICTION = """
import sys, threading, tfagegender
from tfagegender.server import connections

def predict(self, image):
    print("predicting", flush=True)
    threading.Event().wait()

tfagegender.Predictor.predict = predict
connections.SHUTDOWN_GRACE_SECONDS = float(sys.argv[1])
tfagegender.serve(port=0)
"""
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def prediction_gate(predictor, monkeypatch):
    """Blocks predictions until it is set. Its `started` lists the width of each image that has reached a worker."""
    gate, predict = threading.Event(), predictor.predict
    gate.started = []

    def predict_when_set(image):
        gate.started.append(image.bounds.width)
        gate.wait()
        return predict(image)

    monkeypatch.setattr(predictor, "predict", predict_when_set)
    yield gate
    gate.set()


def start_request(server, content=PORTRAIT_BYTES, route="/predict"):
    connection = start_upload(server, len(content), route=route)
    connection.sendall(content)
    return connection


def read_memory_megabytes(process, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 10**6


def test_full_queue_gets_503_until_request_finishes(predictor, prediction_gate):
    with run_server_thread(predictor, queue=1) as server, start_request(server) as connection:
        wait_until(lambda: prediction_gate.started)
        status, content = send_request(server, PORTRAIT_BYTES)
        assert (status, "--queue=1" in content["error"]) == (503, True)
        prediction_gate.set()
        assert read_status_code(connection) == 200
        assert send_request(server, PORTRAIT_BYTES)[0] == 200


@pytest.mark.parametrize(("limit", "field"), [("total_bytes", "working_bytes"), ("max_network_bytes", "network_bytes")])
def test_image_waits_for_memory_although_worker_is_idle(predictor, prediction_gate, limit, field):
    with run_server_thread(predictor) as server:
        budget, memory = server.admission.budget, estimate_image_memory(PORTRAIT_BYTES)
        setattr(budget, limit, round(1.5 * getattr(memory, field)))
        with start_request(server) as first, start_request(server) as second:
            wait_until(lambda: server.admission.request_count == 2 and prediction_gate.started)
            # Headers are read in order, so this response shows that the second image is past that step.
            assert send_request(server, b"")[0] == 400
            assert (len(prediction_gate.started), budget.jobs) == (1, [memory])
            prediction_gate.set()
            assert [read_status_code(first), read_status_code(second)] == [200, 200]
        assert (budget.jobs, server.admission.uploads.get_received_bytes()) == ([], 0)


def test_image_that_can_never_fit_gets_413(predictor):
    with run_server_thread(predictor) as server:
        server.admission.budget.total_bytes = 10**6
        status, content = send_request(server, PORTRAIT_BYTES)
    assert (status, "512x600" in content["error"], "--memory_megabytes" in content["error"]) == (413, True, True)


def test_stalled_uploads_hold_no_queue_slot_or_declared_bytes(predictor):
    with run_server_thread(predictor) as server, contextlib.ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(start_upload(server, 31 * 10**6)).sendall(bytes(100))
        wait_until(lambda: server.admission.uploads.get_received_bytes() == 100 * 100)
        assert send_request(server, PORTRAIT_BYTES)[0] == 200


@pytest.mark.parametrize("exhausted_limit", ["max_upload_bytes", "total_bytes"])
def test_stalled_upload_is_evicted_when_memory_is_needed(predictor, monkeypatch, exhausted_limit):
    stalled_bytes = 10**7
    with run_server_thread(predictor) as server, start_upload(server, stalled_bytes + 1) as stalled:
        stalled.sendall(bytes(stalled_bytes))
        wait_until(lambda: server.admission.uploads.get_received_bytes() == stalled_bytes)
        (upload,) = server.admission.uploads._uploads
        upload.last_progress_time -= 1000
        monkeypatch.setattr(uploads, "_STALL_SECONDS", 500)
        spare_bytes = 1000 if exhausted_limit == "max_upload_bytes" else 2 * len(PORTRAIT_BYTES)
        setattr(server.admission.budget, exhausted_limit, stalled_bytes + spare_bytes)
        assert send_request(server, PORTRAIT_BYTES)[0] == 200
        assert read_status_code(stalled) == 503


def test_slow_upload_gets_408(server, monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_TIMEOUT_SECONDS", 0.01)
    with start_upload(server, 1000) as connection:
        assert read_status_code(connection) == 408


def test_oldest_idle_connection_is_closed_at_connection_limit(predictor, prediction_gate, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 3)
    with run_server_thread(predictor) as server, start_request(server) as active:
        wait_until(lambda: prediction_gate.started)
        with open_connection(server) as oldest_idle, open_connection(server):
            assert send_request(server, route="/health")[0] == 200
            assert oldest_idle.recv(1) == b""
        prediction_gate.set()
        assert read_status_code(active) == 200


def test_oversized_header_closes_connection(server):
    with open_connection(server) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET / HTTP/1.1\r\nX-Padding: " + b"a" * 20 * 10**6)


def test_unread_responses_are_dropped_above_limit(predictor, monkeypatch):
    monkeypatch.setattr(connections, "_MAX_UNSENT_BYTES", 1000)
    monkeypatch.setattr("tfagegender.server.page._encode_jpeg", lambda pixels: "a" * 10**7)
    image = encode_image(np.zeros((32, 32, 3), np.uint8))
    with run_server_thread(predictor) as server, start_request(server, image, "/preview") as unread:
        assert read_status_code(unread) == 200
        assert send_request(server, image, route="/preview")[0] == 200
        assert len(unread.makefile("rb").read()) < 10**7


def test_sigterm_lets_request_in_flight_finish():
    script = "from tfagegender.server import connections; connections.SHUTDOWN_GRACE_SECONDS = 240\n"
    script += "from tfagegender.cli.main import main; main(['serve', '--port=0'])"
    with run_server_process("-c", script) as process, start_upload(process, len(PORTRAIT_BYTES)) as connection:
        assert send_request(process, route="/health")[0] == 200
        with open_connection(process) as idle_connection:
            assert send_request(process, route="/health")[0] == 200
            process.terminate()
            assert idle_connection.recv(1) == b""
        connection.sendall(PORTRAIT_BYTES)
        assert read_status_code(connection) == 200
        assert wait_for_exit(process) == (0, "", "")


@pytest.mark.parametrize(
    ("grace_seconds", "stop_signals"),
    [(0.2, [signal.SIGTERM]), (10_000, [signal.SIGINT, signal.SIGINT])],
    ids=["grace period ends", "second Ctrl-C"],
)
def test_shutdown_gives_503_to_stalled_upload_and_endless_prediction(grace_seconds, stop_signals):
    with (
        run_server_process("-c", SERVER_WITH_ENDLESS_PREDICTION, grace_seconds) as process,
        open_connection(process) as idle_connection,
        start_upload(process, 1000) as stalled,
        start_request(process) as running,
    ):
        assert process.stdout.readline() == "predicting\n"
        for stop_signal in stop_signals:
            process.send_signal(stop_signal)
            assert idle_connection.recv(1) == b""
        assert [read_status_code(stalled), read_status_code(running)] == [503, 503]
        assert wait_for_exit(process) == (0, "", "")


@requires_linux
def test_memory_stays_under_one_gigabyte_and_is_released():
    portrait = Image.open(PORTRAIT)
    portrait.resize((3000, 3450), Image.Resampling.NEAREST).save(bmp := io.BytesIO(), "BMP")
    portrait.resize((7300, 8630), Image.Resampling.NEAREST).save(png := io.BytesIO(), "PNG", compress_level=1)
    assert bmp.tell() > 31 * 10**6
    with run_server_process("-m", "tfagegender", "serve", "--port=0", "--workers=16") as process:
        for content, request_count, allowed_statuses in ((bmp.getvalue(), 32, {200, 503}), (png.getvalue(), 4, {200})):
            with ThreadPoolExecutor(request_count) as clients:
                requests = [
                    clients.submit(send_request, process, content, {"Connection": "close"})
                    for _ in range(request_count)
                ]
            assert {200} <= {request.result()[0] for request in requests} <= allowed_statuses
        assert read_memory_megabytes(process, "VmHWM") < 1000
        assert read_memory_megabytes(process, "VmRSS") < 550
