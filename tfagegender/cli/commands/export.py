"""The flags of `tfagegender export`."""

from tfagegender.cli.flags import OVERWRITE_FLAG, Command, Flag

COMMAND = Command(
    "Export a model as a SavedModel, or in the Keras, ONNX or LiteRT format.",
    "--run=RUN --format=onnx --output=MODEL",
    [
        Flag("run", "A finished run, a shipped model such as face, or a Keras export.", required=True),
        Flag("output", "The output directory, or a single file if it ends in .keras.", required=True),
        Flag("format", "savedmodel, keras, onnx or litert. Default: savedmodel, or keras for a .keras file."),
        Flag("int8", "Quantize an ONNX or LiteRT model, calibrating on training records.", bool),
        Flag("data", "A prepared data set to calibrate and verify on. Default: the run's, or generated images."),
        OVERWRITE_FLAG,
    ],
)
