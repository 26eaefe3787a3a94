import contextlib
import http.client
import json
import re
import socket
import threading
import types

from tests.helpers import PORTRAIT, start_python, wait_for_exit
from tfagegender.core.server_config import ServerLimits
from tfagegender.server.admission import AdmissionController
from tfagegender.server.app import create_app
from tfagegender.server.connections import HttpServer

PORTRAIT_BYTES = PORTRAIT.read_bytes()
SOCKET_TIMEOUT = 240


@contextlib.contextmanager
def run_server_thread(predictor, **limits):
    """Yields an object with the `port` and the `admission` controller of a server in this process."""
    admission = AdmissionController(ServerLimits(**limits), worker_count=2)
    server = HttpServer(create_app(predictor, admission))
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.closing(admission):
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield types.SimpleNamespace(port=port, admission=admission)
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


@contextlib.contextmanager
def run_server_process(*python_arguments):
    """Yields the process, with its `port`."""
    process = start_python(*python_arguments)
    try:
        while not (match := re.match(r"Serving on http://127\.0\.0\.1:(\d+)", line := process.stderr.readline())):
            assert line, "The server exited before it was ready."
        process.port = int(match[1])
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
            wait_for_exit(process)


def send_request(server, body=None, headers=None, route="/predict"):
    """Returns the status code and the JSON of the response."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, SOCKET_TIMEOUT)) as connection:
        connection.request("GET" if body is None else "POST", route, body, headers or {})
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def open_connection(server):
    return socket.create_connection(("127.0.0.1", server.port), SOCKET_TIMEOUT)


def start_upload(server, length, header="Content-Length", route="/predict"):
    """Returns a socket that has sent only the request's headers."""
    connection = open_connection(server)
    connection.sendall(f"POST {route} HTTP/1.1\r\nHost: localhost\r\n{header}: {length}\r\n\r\n".encode())
    return connection


def read_status_code(connection):
    return int(connection.recv(12, socket.MSG_WAITALL).split()[1])
