"""The HTTP routes. An image is held only in memory, and only until its response is ready."""

import dataclasses
import json

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

import tfagegender
from tfagegender.core.images import LazyImage
from tfagegender.inference.formatters import create_output_format
from tfagegender.inference.predictor import Predictor
from tfagegender.inference.results import Result
from tfagegender.server.admission import AdmissionController
from tfagegender.server.page import create_csv_response, create_preview_response, create_static_routes

_BINARY_SCHEMA = {"type": "string", "format": "binary"}
_IMAGE_REQUEST_SCHEMA = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _BINARY_SCHEMA},
            "multipart/form-data": {
                "schema": {"type": "object", "properties": {"file": _BINARY_SCHEMA}, "required": ["file"]}
            },
        },
    }
}
_ERROR_RESPONSES: dict[int | str, dict[str, str]] = {
    400: {"description": "The body is not a readable image. `error` gives the cause."},
    408: {"description": "The upload timed out."},
    413: {"description": "The body's size or the image's pixel count exceeds the limit."},
    503: {"description": "The server is busy or shutting down. Retry the request."},
}


def create_app(predictor: Predictor, admission: AdmissionController) -> FastAPI:
    """Returns the ASGI application that serves `predictor` within the limits of `admission`."""
    # The interactive documentation is disabled because it loads scripts from a CDN.
    app = FastAPI(
        title="tfagegender",
        version=tfagegender.__version__,
        docs_url=None,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    csv_format = create_output_format("csv", predictor.decoder.labels)

    def predict_image(image: LazyImage) -> Response:
        return _create_result_response(predictor.predict(image))

    def preview_image(image: LazyImage) -> Response:
        result = predictor.predict(image)
        if result["status"] == "unreadable":
            return _create_result_response(result)
        return create_preview_response(image, result)

    @app.post("/predict", response_model=Result, responses=_ERROR_RESPONSES, openapi_extra=_IMAGE_REQUEST_SCHEMA)
    async def predict(request: Request) -> Response:
        """Predicts age and gender for each face in the image, which is the body or the form field `file`."""
        return await admission.run_image_handler(request, predict_image)

    @app.post("/preview", include_in_schema=False)
    async def create_preview(request: Request) -> Response:
        return await admission.run_image_handler(request, preview_image)

    @app.post("/csv", include_in_schema=False)
    async def convert_to_csv(request: Request, header: bool = True) -> Response:
        return await admission.run_json_handler(
            request, lambda content: create_csv_response(content, csv_format, header)
        )

    @app.get("/health", name="health")
    async def get_health() -> dict[str, object]:
        """Returns the model's views and labels, the device, the worker count and the limits."""
        return {
            "status": "ok",
            "views": predictor.metadata.views,
            "labels": predictor.decoder.labels,
            "synthetic": predictor.metadata.synthetic,
            "device": predictor.device,
            "workers": admission.worker_count,
            **dataclasses.asdict(admission.limits),
        }

    @app.exception_handler(HTTPException)
    async def handle_http_error(request: Request, error: HTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    app.router.routes.extend(create_static_routes(admission.limits))
    return app


def _create_result_response(result: Result) -> Response:
    status_code = 400 if result["status"] == "unreadable" else 200
    return Response(json.dumps(result), status_code, media_type="application/json")
