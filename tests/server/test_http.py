import base64
import io
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from tests.helpers import PORTRAIT
from tests.server.helpers import PORTRAIT_BYTES, read_status_code, send_request, start_upload
from tfagegender.core.images import encode_image

FORM_HEADERS = {"Content-Type": "multipart/form-data; boundary=edge"}


def encode_form(disposition, content):
    return f"--edge\r\nContent-Disposition: form-data; {disposition}\r\n\r\n".encode() + content + b"\r\n--edge--\r\n"


def test_concurrent_requests_match_predictor(server, predictor, image_root):
    contents = [path.read_bytes() for path in sorted(image_root.glob("wild/ears/*"))[:48]]
    with ThreadPoolExecutor(8) as clients:
        responses = list(clients.map(lambda content: send_request(server, content), contents))
    assert responses == [(200, result) for result in map(predictor, contents)]


def test_form_upload_matches_raw_body_and_uses_no_temporary_file(server, monkeypatch):
    monkeypatch.delattr(tempfile, "TemporaryFile")
    monkeypatch.setattr("starlette.formparsers.MultiPartParser.spool_max_size", 1000)
    form = encode_form('name="file"; filename="a.jpg"', PORTRAIT_BYTES)
    assert send_request(server, form, FORM_HEADERS) == send_request(server, PORTRAIT_BYTES)


@pytest.mark.parametrize("route", ["/predict", "/preview"])
@pytest.mark.parametrize(
    ("body", "headers", "expected_status", "expected_cause"),
    [
        (b"", {}, 400, "empty"),
        (PORTRAIT_BYTES[:9000], {}, 400, "truncated"),
        (str(PORTRAIT).encode(), {}, 400, "not an image"),
        (encode_form('name="file"', str(PORTRAIT).encode()), FORM_HEADERS, 400, "Paths and URLs are not accepted"),
        (b"not a form", FORM_HEADERS, 400, "form"),
        (encode_image(np.zeros((2001, 2000, 3), np.uint8), ".png")[:100], {}, 413, "limit is 4 megapixels"),
    ],
    ids=["empty", "truncated", "path", "path in a form", "malformed form", "too many pixels"],
)
def test_bad_request_reports_cause(server, route, body, headers, expected_status, expected_cause):
    status, content = send_request(server, body, headers, route)
    assert status == expected_status
    assert expected_cause in content["error"]


def test_oversized_body_is_rejected_before_upload_or_at_limit(server):
    with start_upload(server, 10**9) as connection:
        assert read_status_code(connection) == 413
    with start_upload(server, "chunked", "Transfer-Encoding") as connection:
        connection.sendall(b"f4241\r\n" + bytes(1_000_001))
        assert read_status_code(connection) == 413


def test_rejection_reaches_client_that_sends_whole_body_before_reading(server):
    status, content = send_request(server, bytes(20 * 10**6), {"Connection": "close"})
    assert (status, content["error"]) == (413, "The request is larger than the limit of 1 MB.")


def test_health_reports_model_device_and_limits(server, predictor):
    _, health = send_request(server, route="/health")
    assert health.pop("labels")["gender"] == ["female", "male"]
    assert health == {
        "status": "ok",
        "views": ["face"],
        "synthetic": False,
        "device": predictor.device,
        "workers": 2,
        "max_megabytes": 1,
        "max_megapixels": 4,
        "queue": 64,
        "memory_megabytes": 1000,
    }


def test_openapi_schema_describes_results(server):
    _, schema = send_request(server, route="/openapi.json")
    assert "age_range" in schema["components"]["schemas"]["FaceResult"]["properties"]


def test_preview_sorts_faces_and_thumbnails_from_left_to_right(server):
    portrait, image = Image.open(PORTRAIT), Image.new("RGB", (1024, 600))
    image.paste(portrait.convert("L"), (0, 0))
    image.paste(portrait, (512, 0))
    for source, gray_index in ((image, 0), (image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), 1)):
        _, content = send_request(server, encode_image(np.asarray(source)), route="/preview")
        left_face, right_face = content["result"]["faces"]
        assert left_face["box"][0] < 512 < right_face["box"][0]
        thumbnails = [np.asarray(Image.open(io.BytesIO(base64.b64decode(text)))) for text in content["thumbnails"]]
        assert np.argmin([thumbnail.std(axis=2).mean() for thumbnail in thumbnails]) == gray_index


@pytest.mark.parametrize("problem", ["not JSON", "missing keys", "short box"])
def test_csv_rejects_invalid_results(server, predictor, problem):
    result = predictor(PORTRAIT_BYTES)
    result["faces"][0]["box"] = [1, 2]
    body = {"not JSON": "[", "missing keys": "[{}]", "short box": json.dumps([result])}[problem]
    status, content = send_request(server, body, route="/csv")
    assert (status, content["error"]) == (400, "The body is not a JSON list of results from /predict.")
