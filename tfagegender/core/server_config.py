"""The settings of `serve`. Each field is also a flag."""

from dataclasses import dataclass

from tfagegender.core.config_validation import define_setting

_DEFAULT_MEMORY_MEGABYTES = 1000
_MEGABYTES_PER_EXTRA_MEGAPIXEL = 16
_MEGABYTES_PER_EXTRA_MEGABYTE = 4


@dataclass(frozen=True)
class ServerLimits:
    """The server's limits on requests and on its own memory."""

    max_megabytes: float = define_setting(32.0, "Maximum size of a request body, in MB.", low=0.001, high=2000)
    max_megapixels: float = define_setting(64.0, "Maximum size of an image, in megapixels.", low=0.001, high=200)
    queue: int = define_setting(64, "Maximum number of uploaded requests that are waiting or running.", low=1)
    memory_megabytes: float | None = define_setting(
        None, "The server's memory bound, in MB. Default: 1000, and more if a size limit is raised.", low=400
    )

    def __post_init__(self) -> None:
        if self.memory_megabytes is None:
            default = (
                _DEFAULT_MEMORY_MEGABYTES
                + _MEGABYTES_PER_EXTRA_MEGAPIXEL * max(self.max_megapixels - ServerLimits.max_megapixels, 0)
                + _MEGABYTES_PER_EXTRA_MEGABYTE * max(self.max_megabytes - ServerLimits.max_megabytes, 0)
            )
            object.__setattr__(self, "memory_megabytes", default)

    @property
    def memory_bytes(self) -> int:
        assert self.memory_megabytes is not None
        return round(self.memory_megabytes * 10**6)

    @property
    def max_bytes(self) -> int:
        return round(self.max_megabytes * 10**6)

    @property
    def max_pixels(self) -> int:
        return round(self.max_megapixels * 10**6)
