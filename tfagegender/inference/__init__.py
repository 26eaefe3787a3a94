"""Prediction on images, without TensorFlow."""
