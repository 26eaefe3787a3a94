import numpy as np
import pytest

from tfagegender.metrics.classification import compute_calibration_error
from tfagegender.metrics.temperature_scaling import fit_temperature, softmax


def test_calibration_error_matches_worked_value():
    probabilities = np.array([[0.95, 0.05]] * 2 + [[0.65, 0.35]] * 2)
    error = compute_calibration_error(np.array([0, 1, 0, 0]), np.zeros(4, int), probabilities)
    assert error == pytest.approx((0.45 + 0.35) / 2)


def test_fit_temperature_recovers_scale_of_overconfident_logits():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 3))
    targets = rng.multinomial(1, softmax(logits)).argmax(1)
    assert fit_temperature(targets, 3 * logits) == pytest.approx(3, rel=0.08)
