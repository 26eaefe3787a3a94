"""One module for each command's flags."""

from tfagegender.cli.commands import evaluate, export, predict, prepare, serve, sweep, track, train

COMMANDS = {
    "predict": predict.COMMAND,
    "track": track.COMMAND,
    "serve": serve.COMMAND,
    "prepare": prepare.COMMAND,
    "train": train.COMMAND,
    "evaluate": evaluate.COMMAND,
    "export": export.COMMAND,
    "sweep": sweep.COMMAND,
}
