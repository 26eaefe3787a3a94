"""Metrics, confidence intervals, calibration and the HTML report, computed on NumPy arrays."""
