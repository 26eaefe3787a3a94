"""Downloads from the Hugging Face Hub."""

import logging
import os
from types import ModuleType

from tfagegender.core.console import log_info
from tfagegender.core.errors import UserError

_WEIGHTS_FILE = "model.safetensors"
# VGG-19 is not pinned, because its repository could not be reached to read a revision.
_REVISIONS = {
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet34.a1_in1k": "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet34.tv_in1k": "1b7b21cca82ff974d341713f777bf740c2db38c4",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
}


def import_huggingface_hub() -> ModuleType:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # The client reads this only when it is imported.
    import huggingface_hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    return huggingface_hub


def download_weights(repository: str, alternative: str, size: str | None = None) -> str:
    """Returns the path of the safetensors file of `repository`, and downloads it with a progress bar if necessary.

    Args:
        repository: A repository id, such as `timm/resnet18.a1_in1k`.
        alternative: What an error message suggests doing instead.
        size: The download's size, to announce.
    """
    hub, revision = import_huggingface_hub(), _REVISIONS.get(repository)
    cached_path = hub.try_to_load_from_cache(repository, _WEIGHTS_FILE, revision=revision)
    if isinstance(cached_path, str):
        return cached_path
    if hub.constants.HF_HUB_OFFLINE:
        raise UserError(
            f"The weights {repository} are not in the cache, and HF_HUB_OFFLINE is set: unset it, or {alternative}."
        )
    log_info(f"Downloading {repository}{f' ({size})' if size else ''} from huggingface.co into its cache.")
    try:
        return str(hub.hf_hub_download(repository, _WEIGHTS_FILE, revision=revision))
    except Exception as error:  # The client raises its own errors, its HTTP library's and the system's.
        raise UserError(
            f"Could not download the weights {repository} ({type(error).__name__}): "
            f"check the connection to huggingface.co, or {alternative}."
        ) from None
