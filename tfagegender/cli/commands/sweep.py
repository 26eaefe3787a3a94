"""The flags of `tfagegender sweep`."""

from tfagegender.cli.commands.train import TRAIN_FLAGS
from tfagegender.cli.flags import Command, Flag

COMMAND = Command(
    "Train a grid of settings and write the table of results.",
    "--config=my_sweep.yaml --data=DATA --output=SWEEP",
    [
        Flag("config", "A sweep's YAML file, or a shipped sweep's name.", required=True),
        Flag("data", "A prepared data set, or several as NAME=DIRECTORY,NAME=DIRECTORY.", required=True),
        Flag("output", "The directory of the runs and tables. Finished runs in it are reused.", required=True),
    ],
    list(TRAIN_FLAGS.values()),
)
