"""The web page's static files, and the responses that only the page requests."""

import base64
import string
from pathlib import Path
from typing import Annotated

import cv2
from fastapi import Response
from fastapi.responses import JSONResponse
from pydantic import FailFast, TypeAdapter
from starlette.routing import Route

from tfagegender.core.geometry import Box
from tfagegender.core.images import IMAGE_EXTENSIONS, LazyImage
from tfagegender.core.resampling import Pixels, resize
from tfagegender.core.server_config import ServerLimits
from tfagegender.inference.formatters import OutputFormat
from tfagegender.inference.results import Result

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_STATIC_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_PREVIEW_SIZE = 2048
_THUMBNAIL_SIZE = 128
_THUMBNAIL_MARGIN = 0.15
_JPEG_QUALITY = 85
_RESULTS_ADAPTER = TypeAdapter(Annotated[list[Result], FailFast()])


def create_static_routes(limits: ServerLimits) -> list[Route]:
    """Returns a GET route for each of the page's files. page.html is served at `/`, with `limits` filled in."""
    routes = []
    for suffix, media_type in _MEDIA_TYPES.items():
        for path in _STATIC_DIRECTORY.glob(f"*{suffix}"):
            url_path, text = f"/{path.name}", path.read_text(encoding="utf-8")
            if suffix == ".html":
                url_path = "/"
                extensions = ",".join(sorted(IMAGE_EXTENSIONS))
                text = string.Template(text).substitute(max_bytes=limits.max_bytes, image_extensions=extensions)
            routes.append(Route(url_path, Response(text, 200, _STATIC_HEADERS, media_type), methods=["GET"]))
    return routes


def create_preview_response(image: LazyImage, result: Result) -> Response:
    """Returns what the page displays for one image.

    The server renders the pixels, because browsers cannot decode every format and ignore the orientation of some.

    Returns:
        JSON with `result`, whose faces are sorted from left to right; the upright `width` and `height`; and the
        base64 JPEGs `preview` and `thumbnails`, one for each face.
    """
    faces = sorted(result["faces"], key=lambda face: Box(*face["box"]).center)
    thumbnails = [_encode_jpeg(_crop_thumbnail(image, Box(*face["box"]))) for face in faces]
    scale = min(_PREVIEW_SIZE / image.longer_side, 1)
    width, height = image.bounds.width, image.bounds.height
    preview = resize(image.get_pixels(scale), max(round(width * scale), 1), max(round(height * scale), 1))
    content = {
        "result": {**result, "faces": faces},
        "width": width,
        "height": height,
        "preview": _encode_jpeg(preview),
        "thumbnails": thumbnails,
    }
    return JSONResponse(content, headers={"Cache-Control": "no-store"})


def create_csv_response(results_json: bytes, csv_format: OutputFormat, include_header: bool) -> Response:
    """Returns a JSON list of results in the CSV format of `predict`, or a 400 if it is not such a list."""
    try:
        results = _RESULTS_ADAPTER.validate_json(results_json)
        rows = "".join(map(csv_format.render, results))
    except ValueError:
        return JSONResponse({"error": "The body is not a JSON list of results from /predict."}, 400)
    return Response(csv_format.header + rows if include_header else rows, media_type="text/csv")


def _crop_thumbnail(image: LazyImage, box: Box) -> Pixels:
    region = Box.from_center(box.center, box.longer_side, box.longer_side).expand(_THUMBNAIL_MARGIN)
    return image.crop(region, _THUMBNAIL_SIZE)


def _encode_jpeg(pixels: Pixels) -> str:
    _, encoded = cv2.imencode(
        ".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
    )
    return base64.b64encode(encoded).decode()
