"""Serializable Keras layers. They work in any model, under any `tf.distribute` strategy."""

from tfagegender.layers.age import AgeSpline, ClassAggregation
from tfagegender.layers.calibration import TemperatureScaling
from tfagegender.layers.convolution import CpuConv2D, CpuDepthwiseConv2D
from tfagegender.layers.dropout import PerReplicaDropout
from tfagegender.layers.normalization import FusedBatchNormalization
from tfagegender.layers.pooling import CenterTokenPooling
from tfagegender.layers.preprocessing import AreaResizing, PixelNormalization, PresenceMask
from tfagegender.layers.score_fusion import MaxConfidenceFusion

__all__ = [
    "AgeSpline",
    "AreaResizing",
    "CenterTokenPooling",
    "ClassAggregation",
    "CpuConv2D",
    "CpuDepthwiseConv2D",
    "FusedBatchNormalization",
    "MaxConfidenceFusion",
    "PerReplicaDropout",
    "PixelNormalization",
    "PresenceMask",
    "TemperatureScaling",
]
