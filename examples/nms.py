"""Non-maximum suppression. Only a box that is kept is compared with the others."""

import numpy as np

import opdef
import topi


@opdef.define
def nms(boxes, scores, threshold):
    """The positions of the boxes that are kept, best first. A box is (y1, x1, y2, x2).

    A box is dropped if its intersection over union with a kept one is above `threshold`.
    """
    order = topi.argsort(-scores)
    y1, x1, y2, x2 = (boxes[order, k] for k in range(4))
    area = (y2 - y1) * (x2 - x1)

    def overlaps(i):
        height = topi.relu(topi.minimum(y2[i], y2) - topi.maximum(y1[i], y1))
        shared = height * topi.relu(topi.minimum(x2[i], x2) - topi.maximum(x1[i], x1))
        return shared > threshold * (area[i] + area - shared)

    def step(dropped, i):
        return topi.cond(dropped[i], lambda: dropped, lambda: dropped | overlaps(i)), ~dropped[i]

    start = topi.full(scores.shape, False, "bool")
    _, kept = topi.recur(step, start, topi.arange(scores.shape[0]), loop_ndim=1)
    return topi.compact(kept, order)


def detections(count):
    """Random boxes, about twenty around each object, and their scores."""
    rng = np.random.default_rng(0)
    objects = rng.uniform((0, 0, 10, 10), (2000, 2000, 60, 60), (count // 20 + 1, 4))
    centre, half = np.split(rng.choice(objects, count) + rng.uniform(-5, 5, (count, 4)), 2, axis=1)
    boxes = np.concatenate([centre - half, centre + half], 1)
    return boxes.astype("float32"), rng.permutation(count).astype("float32") / max(count, 1)


if __name__ == "__main__":
    print(f"{len(nms(*detections(5000), 0.5))} of 5000 boxes are kept")
