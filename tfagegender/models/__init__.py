"""Keras models. Importing this package registers the classes that `keras.saving.load_model` needs."""

from tfagegender.models.classifier import AgeGenderClassifier

__all__ = ["AgeGenderClassifier"]
