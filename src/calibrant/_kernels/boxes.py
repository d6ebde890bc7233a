"""COCO's greedy matching of detections to true boxes."""

import numpy as np

from calibrant._base.types import Array
from calibrant._kernels.jit import kernel

MISS, IN_CROWD = 0.0, -1.0


@kernel
def match_boxes(
    keys: Array, boxes: Array, true_keys: Array, true_boxes: Array, is_crowd: Array, threshold: float, ious: Array
) -> None:
    """Give each detection, in turn, the unclaimed true box with its key that has the highest IoU from `threshold` up.

    Both sets are in order of key, and boxes are (x, y, width, height). `ious` gets that IoU, or MISS, or IN_CROWD if a
    crowd box covers enough of the detection. Of true boxes that tie, the last is claimed, as in pycocotools.
    """
    is_claimed, first = np.zeros(len(true_keys), np.bool_), 0
    for i in range(len(keys)):
        while first < len(true_keys) and true_keys[first] < keys[i]:
            first += 1
        x, y, width, height = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        best, best_iou = -1, threshold
        ious[i] = MISS
        for j in range(first, len(true_keys)):
            if true_keys[j] != keys[i]:
                break
            across = min(x + width, true_boxes[j, 0] + true_boxes[j, 2]) - max(x, true_boxes[j, 0])
            down = min(y + height, true_boxes[j, 1] + true_boxes[j, 3]) - max(y, true_boxes[j, 1])
            if across <= 0 or down <= 0 or is_claimed[j]:
                continue
            shared, area = across * down, width * height
            iou = shared / (area + true_boxes[j, 2] * true_boxes[j, 3] - shared)
            if is_crowd[j]:
                if shared / area >= threshold:
                    ious[i] = IN_CROWD
            elif iou >= best_iou:
                best, best_iou = j, iou
        if best >= 0:
            is_claimed[best], ious[i] = True, min(best_iou, 1.0)
