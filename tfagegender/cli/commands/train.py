"""The flags of `tfagegender train`."""

from tfagegender.cli.flags import OVERWRITE_FLAG, Command, Flag, create_flags, partition_flags
from tfagegender.core.config import DEFAULT_EAR_DROPOUT, FINE_TUNING_DEFAULTS, PRETRAINED_IMAGE_SIZE, TrainConfig

_DERIVED_DEFAULTS = {
    "weights": "shipped where the backbone fits, or else imagenet",
    "hide_ears": str(DEFAULT_EAR_DROPOUT),
    **{
        name: f"{getattr(TrainConfig, name)}, or {value} from the shipped models".lower()
        for name, value in {**FINE_TUNING_DEFAULTS, "image_size": PRETRAINED_IMAGE_SIZE}.items()
    },
}
TRAIN_FLAGS = create_flags(TrainConfig, _DERIVED_DEFAULTS)
_COMMON_FLAGS, _ADVANCED_FLAGS = partition_flags(
    TRAIN_FLAGS, "fusion view backbone weights image_size epochs batch_size learning_rate fold seed"
)

COMMAND = Command(
    "Train a model, or continue an interrupted run.",
    "--fusion=feature --data=DATA --output=RUN",
    [
        Flag("data", "A prepared data directory. Default: synthetic drawn heads, for a demo."),
        Flag("output", "The run's directory. Default: a new one under runs/."),
        Flag("config", "A YAML file of settings, or a shipped recipe's name. Flags override it."),
        *_COMMON_FLAGS,
        OVERWRITE_FLAG,
    ],
    _ADVANCED_FLAGS,
)
