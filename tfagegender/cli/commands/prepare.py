"""The flags of `tfagegender prepare`."""

from tfagegender.cli.flags import OVERWRITE_FLAG, Command, Flag, create_flags, partition_flags
from tfagegender.core.prepare_config import PrepareConfig

PREPARE_FLAGS = create_flags(PrepareConfig)
_COMMON_FLAGS, _ADVANCED_FLAGS = partition_flags(
    PREPARE_FLAGS, "dataset age_groups columns genders image_directory filename_pattern distinct_people detector folds"
)

COMMAND = Command(
    "Crop and split labelled images, and write TFRecords.",
    "--source=labels.csv --output=DATA",
    [
        Flag("source", "A label table, a directory of images, or a public data set's directory.", required=True),
        Flag("output", "The dataset directory to write.", required=True),
        *_COMMON_FLAGS,
        Flag("config", "A recipe that supplies the settings, such as ear_paper. Flags override it."),
        OVERWRITE_FLAG,
    ],
    _ADVANCED_FLAGS,
)
