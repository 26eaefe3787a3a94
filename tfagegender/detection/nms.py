"""Non-maximum suppression for MTCNN. A candidate is a row of left, top, right, bottom and score."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[Any]


def suppress_non_maxima(candidates: FloatArray, max_iou: float) -> NDArray[Any]:
    """Returns the indices of the candidates whose IoU with every higher-scoring one is at most `max_iou`."""
    if len(candidates) < 2 or max_iou >= 1:
        return np.arange(len(candidates))
    xywh = np.hstack([candidates[:, :2], candidates[:, 2:4] - candidates[:, :2]])
    return np.asarray(cv2.dnn.NMSBoxes(xywh.tolist(), candidates[:, 4].tolist(), 0, max_iou), int)


def remove_covered_boxes(candidates: FloatArray, faces: FloatArray) -> FloatArray:
    """Drops the candidates that overlap one of `faces`. Much larger ones stay: the face may be their ear or eye."""
    areas, keep_mask = _compute_areas(candidates), np.ones(len(candidates), bool)
    for face, area in zip(faces, _compute_areas(faces), strict=True):
        keep_mask &= (_compute_intersections(candidates, face) < 0.6 * np.minimum(areas, area)) | (areas > 3 * area)
    return candidates[keep_mask]


def merge_boxes(candidates: FloatArray) -> FloatArray:
    """Returns one row per cluster, by descending score: the mean of its overlapping boxes, and its top score."""
    areas, is_unassigned, faces = _compute_areas(candidates), np.ones(len(candidates), bool), []
    for index in np.argsort(-candidates[:, 4], kind="stable"):
        if is_unassigned[index]:
            intersections = _compute_intersections(candidates, candidates[index])
            in_cluster = is_unassigned & (intersections >= 0.5 * (areas + areas[index] - intersections))
            faces.append([*candidates[in_cluster, :4].mean(axis=0), candidates[index, 4]])
            is_unassigned &= intersections < 0.6 * np.minimum(areas, areas[index])  # This includes nested boxes.
    return np.reshape(faces, (-1, 5))


def _compute_areas(boxes: FloatArray) -> FloatArray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def _compute_intersections(boxes: FloatArray, box: FloatArray) -> FloatArray:
    return np.maximum(np.minimum(boxes[:, 2:4], box[2:4]) - np.maximum(boxes[:, :2], box[:2]), 0).prod(axis=1)
