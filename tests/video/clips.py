"""Builds test clips with PyAV."""

import json

import av
import numpy as np

FRAME_RATE = 20


def compose_frame(background, *placements):
    """Returns `background` with each (head, x) pasted on it."""
    frame = background.copy()
    for head, x in placements:
        frame[40 : 40 + head.shape[0], x : x + head.shape[1]] = head
    return frame


def write_clip(path, frames, frame_rate=FRAME_RATE, timestamps=None, configure=None, options=None):
    """Encodes RGB arrays or `av.VideoFrame`s as H.264. `configure(container, stream)` runs before the first frame."""
    frames = [
        av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24") if isinstance(frame, np.ndarray) else frame
        for frame in frames
    ]
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", frame_rate, {"preset": "ultrafast", "crf": "18", **(options or {})})
        stream.cctx.width, stream.cctx.height = frames[0].width, frames[0].height
        if configure:
            configure(container, stream)
        for timestamp, frame in zip(timestamps or range(len(frames)), frames, strict=True):
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
