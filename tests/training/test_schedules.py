import pytest

from tfagegender.core.config import TrainConfig
from tfagegender.training.schedules import compute_learning_rate


def compute_rates(schedule, scores=()):
    config = TrainConfig(schedule=schedule, learning_rate=1, epochs=5, schedule_epochs=2, schedule_factor=0.25)
    return [compute_learning_rate(config, 10 * epoch, 10, scores[:epoch]) for epoch in range(5)]


def test_schedules_match_worked_values():
    assert compute_rates("step") == [1, 1, 0.25, 0.25, 0.0625]
    assert compute_rates("cosine") == pytest.approx([1, 0.5, 0, 0.5, 1])
    assert compute_rates("one_cycle") == pytest.approx([0.1, 0.79 / 0.9, 0.59 / 0.9, 0.39 / 0.9, 0.19 / 0.9])
    assert compute_rates("plateau", [0.5, 0.5, 0.4, 0.5]) == [1, 1, 1, 1, 0.25]
    assert compute_rates("plateau", [0.5, 0.5, 0.6, 0.5]) == [1] * 5
