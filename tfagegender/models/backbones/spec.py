"""What the graph needs to know about a backbone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tfagegender.models.layer_factory import LayerFactory, Tensor
from tfagegender.storage.weights import StoredModel, Weights

type LayerBuilder = Callable[[LayerFactory, Tensor], Tensor]
type FeatureExtractor = Callable[[LayerFactory, Tensor], tuple[Tensor | None, Tensor]]

NO_NORMALIZATION = {"scale": (1.0, 1.0, 1.0), "offset": (0.0, 0.0, 0.0)}


@dataclass(frozen=True)
class BackboneSpec:
    """A backbone's layers, in the order in which they are applied.

    Attributes:
        extract_features: Maps normalized images to the last feature maps (None for a transformer) and pooled features.
        build_embedding: The layers that follow the pooling in each tower. The Adience head omits them.
        build_shared_layers: The dense layers that follow the towers, once they are concatenated.
        task_hidden_units: The sizes of each task's own hidden layers.
        normalization: The arguments of `PixelNormalization`. The default is ImageNet's statistics.
        load_pretrained_weights: Returns one tower's pretrained weights, named without the tower's prefix.
        supports_channel_fusion: Whether the first layer can take six channels.
        benefits_from_cpu_bfloat16: Whether it trains faster in bfloat16 on a CPU that supports it.
    """

    extract_features: FeatureExtractor
    build_embedding: LayerBuilder | None = None
    build_shared_layers: LayerBuilder | None = None
    task_hidden_units: tuple[int, ...] = ()
    normalization: Mapping[str, Any] = field(default_factory=dict)
    load_pretrained_weights: Callable[[], Weights] | None = None
    supports_channel_fusion: bool = True
    benefits_from_cpu_bfloat16: bool = True

    @property
    def has_linear_head(self) -> bool:
        return not self.build_shared_layers and not self.task_hidden_units

    def add_omitted_weights(self, stored: StoredModel) -> Weights:
        """Returns the weights of `stored`, with the pretrained backbone that a shipped model downloads."""
        if not (stored.metadata.downloads_backbone and self.load_pretrained_weights):
            return stored.weights
        tower = stored.metadata.views[0]
        return {f"{tower}.{name}": value for name, value in self.load_pretrained_weights().items()} | stored.weights
