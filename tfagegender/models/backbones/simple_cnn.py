"""Small convolutional backbones that have no pretrained weights."""

from tfagegender.models.layer_factory import LayerFactory, Tensor, apply_max_pool, relu


def build_base_cnn(factory: LayerFactory, x: Tensor) -> Tensor:
    """The baseline of Liu, Zhou and Zhu (2020), after Levi and Hassner (2015)."""
    for stage, (filters, kernel_size, stride) in enumerate([(96, 7, 4), (256, 5, 1)]):
        factory.stage = stage
        x = factory.apply_conv(x, f"conv{stage + 1}", filters, kernel_size, stride)
        x = apply_max_pool(relu(factory.apply_batch_norm(x, f"bn{stage + 1}")))
    factory.stage = 2
    return relu(factory.apply_conv(x, "conv3", 384, 3, use_bias=True))


def build_small_cnn(factory: LayerFactory, x: Tensor) -> Tensor:
    """Three convolutions that train in seconds, for the demo and for testing a pipeline."""
    for stage, filters in enumerate((16, 32, 64)):
        factory.stage = stage
        x = factory.apply_conv(x, f"conv{stage + 1}", filters, 3, 2)
        x = relu(factory.apply_batch_norm(x, f"bn{stage + 1}"))
    return x
