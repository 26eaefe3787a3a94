import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tfagegender.core.geometry import Box
from tfagegender.detection.nms import merge_boxes, remove_covered_boxes, suppress_non_maxima

SQUARES = st.lists(
    st.tuples(st.integers(0, 60), st.integers(0, 60), st.integers(5, 40), st.integers(1, 99)), min_size=1
)


@given(SQUARES)
def test_suppress_non_maxima_keeps_the_top_score_and_no_overlapping_pair(squares):
    indices = suppress_non_maxima(
        np.array([(x, y, x + side, y + side, score / 100) for x, y, side, score in squares]), 0.3
    )
    boxes = [Box(x, y, side, side) for x, y, side, _ in squares]
    assert squares[indices[0]][3] == max(score for *_, score in squares)
    assert all(boxes[a].iou(boxes[b]) <= 0.3 + 1e-6 for a in indices for b in indices if a != b)
    assert all(any(box.iou(boxes[index]) >= 0.3 - 1e-6 for index in indices) for box in boxes)


def test_merge_boxes_averages_overlapping_boxes_and_drops_nested_ones():
    candidates = np.array([[0, 0, 10, 10, 0.8], [2, 0, 12, 10, 0.9], [4, 4, 7, 7, 0.85], [20, 0, 30, 10, 0.95]])
    assert merge_boxes(candidates).tolist() == [[20, 0, 30, 10, 0.95], [1, 0, 11, 10, 0.9]]


def test_remove_covered_boxes_keeps_a_much_larger_enclosing_box():
    nested, adjacent, enclosing = [11, 11, 19, 19, 1], [18, 10, 28, 20, 1], [0, 0, 40, 40, 1]
    assert remove_covered_boxes(np.array([nested, adjacent, enclosing]), np.array([[10, 10, 20, 20, 1]])).tolist() == [
        adjacent,
        enclosing,
    ]
