"""Serializable Keras losses. They work in any model, and a negative label masks its row."""

from tfagegender.losses.age_interval import AgeIntervalLoss
from tfagegender.losses.center import CenterLoss
from tfagegender.losses.consistency import ConsistencyLoss
from tfagegender.losses.distillation import DistillationLoss
from tfagegender.losses.ordinal import OrderLoss

__all__ = ["AgeIntervalLoss", "CenterLoss", "ConsistencyLoss", "DistillationLoss", "OrderLoss"]
