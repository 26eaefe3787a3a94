"""The flags of `tfagegender evaluate`."""

from tfagegender.cli.commands.prepare import PREPARE_FLAGS
from tfagegender.cli.flags import OVERWRITE_FLAG, Command, Flag

_SOURCE_FLAG_NAMES = ("columns", "genders", "image_directory", "filename_pattern", "labels", "poses")

COMMAND = Command(
    "Evaluate a model on labelled images and write a report.",
    "--run=face --source=labels.csv --output=scores",
    [
        Flag("run", "A shipped model such as face, a finished run, an export or a .keras file.", required=True),
        Flag("source", "A CSV file or a data set's directory. Its images are cropped as the model requires."),
        Flag("data", "A prepared data set, in place of --source. Default: the run's training data."),
        Flag("output", "The output directory. Default: under RUN/evaluations."),
        Flag("split", "train, validation, test or all. Default: test for the run's training data, otherwise all."),
        Flag("age_groups", "Score ages in these groups, such as 0-17,18-64,65+."),
        Flag("where", "Use only the rows with this COLUMN=VALUE."),
        Flag("by", "Columns to break the metrics down by, besides those with at most 30 values."),
        Flag("detector", "yunet, mtcnn, or none if the images are already cropped. Default: the model's detector."),
        PREPARE_FLAGS["dataset"],
        OVERWRITE_FLAG,
    ],
    [
        *(PREPARE_FLAGS[name] for name in _SOURCE_FLAG_NAMES),
        Flag("unrelated_subjects", "Subject ids that also occur in the training data name different people.", bool),
    ],
)
