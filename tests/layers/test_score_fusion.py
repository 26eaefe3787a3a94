import numpy as np
import pytest
import tensorflow as tf

from tfagegender.core.config import SCORE_RULES
from tfagegender.layers import MaxConfidenceFusion
from tfagegender.layers.score_fusion import compute_confidence


def fuse_random_probabilities(class_count, rule):
    face, ear = np.random.default_rng(0).dirichlet(np.ones(class_count), (2, 300)).astype(np.float32)
    return MaxConfidenceFusion(rule)([face, ear]).numpy().tolist()


def test_confidence_matches_worked_values():
    expected = {"basic": 0.5, "d2s": 0.2, "d2sr": 0.4, "avg_diff": 1 / 3, "diff1": 0.2 + 0.15 / 2 + 0.1 / 3}
    probabilities = tf.constant([[0.15, 0.5, 0.05, 0.3]])
    assert {rule: float(compute_confidence(probabilities, rule)[0]) for rule in SCORE_RULES} == pytest.approx(expected)


def test_rules_can_select_different_classifiers():
    face, ear = tf.constant([[0.5, 0.45, 0.05]]), tf.constant([[0.27, 0.28, 0.45]])
    assert [np.argmax(MaxConfidenceFusion(rule)([face, ear])) for rule in ("basic", "d2s")] == [0, 2]


def test_rules_have_the_equivalences_of_table_3_of_the_ear_paper():
    five_class_basic, two_class_basic = (fuse_random_probabilities(count, "basic") for count in (5, 2))
    assert five_class_basic == fuse_random_probabilities(5, "avg_diff") != fuse_random_probabilities(5, "d2s")
    assert all(fuse_random_probabilities(2, rule) == two_class_basic for rule in SCORE_RULES)
