"""The flags of `tfagegender predict`."""

from tfagegender.cli.flags import DETECTION_FLAGS, FORMAT_FLAG, MODEL_FLAGS, OVERWRITE_FLAG, SUMMARY_FLAG, Command, Flag

COMMAND = Command(
    "Predict the age and gender of the faces in images.",
    "photos/ --output=ages.csv --draw=annotated --summary=summary.html",
    [
        Flag("output", "A .jsonl or .csv file. Default: standard output."),
        Flag("draw", "A directory for annotated copies."),
        Flag("crops", "A directory for each face and ear as the model receives it."),
        SUMMARY_FLAG,
        *MODEL_FLAGS,
        FORMAT_FLAG,
        Flag("list_file", "A file with one image path on each line, or - for standard input."),
        Flag("boxes", "A CSV of your own face boxes, with the columns path, x, y, w and h."),
        Flag("columns", "Maps the columns of --boxes, such as path=file,face_x=left."),
        *DETECTION_FLAGS,
        Flag("resume", "Continue an interrupted --output.", bool),
        OVERWRITE_FLAG,
    ],
    positional="PATH...",
)
