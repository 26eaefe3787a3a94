"""The flags of `tfagegender track`."""

from tfagegender.cli.flags import (
    DETECTION_FLAGS,
    FORMAT_FLAG,
    MODEL_FLAGS,
    OVERWRITE_FLAG,
    SUMMARY_FLAG,
    Command,
    Flag,
)

COMMAND = Command(
    "Track the faces in videos, a camera or a stream, with one prediction for each person.",
    "clip.mp4 --output=people.csv --draw=labelled.mp4",
    [
        Flag("output", "A .jsonl or .csv file, with a line for each track. Default: standard output."),
        Flag("draw", "An .mp4 file for an annotated copy, or a directory for a copy of each video."),
        Flag("frames", "A .jsonl file for the faces in each analyzed frame."),
        SUMMARY_FLAG,
        Flag("fps", "The most frames to analyze for each second of video. Default: all.", float),
        *MODEL_FLAGS,
        FORMAT_FLAG,
        *DETECTION_FLAGS,
        OVERWRITE_FLAG,
    ],
    positional="VIDEO_OR_DIRECTORY... | CAMERA_INDEX | STREAM_URL",
)
