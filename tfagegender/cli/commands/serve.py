"""The flags of `tfagegender serve`."""

from tfagegender.cli.flags import DETECTION_FLAGS, MODEL_FLAGS, Command, Flag, create_flags
from tfagegender.core.server_config import ServerLimits

COMMAND = Command(
    "Serve predictions over HTTP, with a web page.",
    "--port=8000",
    [
        Flag("port", "TCP port, or 0 for any free port. Default: 8000.", int),
        Flag(
            "host", "Address to listen on. 0.0.0.0 accepts other machines, without authentication. Default: 127.0.0.1."
        ),
        *MODEL_FLAGS,
        *create_flags(ServerLimits).values(),
        *DETECTION_FLAGS,
    ],
)
