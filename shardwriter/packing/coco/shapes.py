"""An annotation's box, angle, outline and keypoints. A malformed one raises ValueError with the reason."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

ANGLE_KEYS = ("angle", "rotation")
_FARTHEST = 1e6  # Drawing an outline takes memory in proportion to its length in pixels.


def number(value: Any) -> float:
    if value is None or isinstance(value, list | dict) or not math.isfinite(found := float(value)):
        raise ValueError(f"{value} is no number")
    return found


def box_of(annotation: dict[str, Any], box_format: str) -> list[float]:
    """Return an annotation's box as x, y, width and height."""
    given = annotation["bbox"]
    box = list(map(number, given)) if isinstance(given, list) else []
    if len(box) == 5:
        raise ValueError('a bbox is [x, y, width, height]. If its fifth number is an angle, move that to "angle"')
    if len(box) == 4 and box_format.startswith("xyxy"):
        box = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
    elif len(box) == 4 and box_format.startswith("cxcywh"):
        box = [box[0] - box[2] / 2, box[1] - box[3] / 2, box[2], box[3]]
    if len(box) != 4 or min(box[2:]) < 0:
        raise ValueError("a bbox is [x, y, width, height], with no size below 0")
    return box


def angle_of(annotation: dict[str, Any]) -> float:
    """COCO has no field for it. CVAT puts a rotation among the attributes, and other tools beside the box."""
    attributes = annotation.get("attributes")
    for holder in (annotation, attributes if isinstance(attributes, dict) else {}):
        for key in ANGLE_KEYS:
            try:
                return number(holder.get(key))
            except ValueError:  # Absent, or a user's own attribute, such as "angle": "side".
                continue
    return 0.0


def keypoints_of(annotation: dict[str, Any]) -> list[float]:
    given = annotation.get("keypoints") or []
    if not isinstance(given, list) or len(given) % 3:
        raise ValueError("keypoints are a flat list of x, y and visibility")
    return list(map(number, given))


def outline_of(annotation: dict[str, Any]) -> list[list[float]] | dict[str, Any] | None:
    """Polygons, or a run-length mask."""
    given = annotation.get("segmentation")
    if not given:
        return None
    if isinstance(given, dict):
        _runs(given)
        return given
    if not isinstance(given, list):
        raise ValueError("a segmentation is a list of polygons, or has counts and a size")
    polygons = [list(map(number, each)) for each in (given if all(isinstance(it, list) for it in given) else [given])]
    if any(len(each) % 2 or max(map(abs, each), default=0) > _FARTHEST for each in polygons):
        raise ValueError("a polygon is a flat list of x and y, in pixels")
    return [each for each in polygons if len(each) >= 6] or None  # Fewer than three corners cover nothing.


def box_around(outline: Any, keypoints: list[float]) -> list[float] | None:
    if isinstance(outline, dict):
        rows, columns = np.nonzero(mask_of(outline, 0, 0))
        xs, ys = [*columns, *(columns + 1)], [*rows, *(rows + 1)]
    elif outline:
        xs, ys = ([value for polygon in outline for value in polygon[at::2]] for at in (0, 1))
    else:
        xs, ys = ([it for it, seen in zip(keypoints[at::3], keypoints[2::3], strict=True) if seen] for at in (0, 1))
    return list(map(float, (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)))) if xs else None


def mask_of(outline: Any, width: int, height: int) -> NDArray[np.uint8]:
    """1 inside the object. A run-length mask has a size of its own."""
    if outline is None:
        return np.zeros((height, width), np.uint8)
    if not isinstance(outline, dict):
        from pycocotools import mask

        outline = mask.merge(mask.frPyObjects(outline, height, width))
        outline["counts"] = outline["counts"].decode()
    runs = _runs(outline)
    return np.repeat(np.arange(len(runs)).astype(np.uint8) & 1, runs).reshape(outline["size"][::-1]).T


def _runs(encoded: dict[str, Any]) -> list[int]:
    """The lengths of the runs of 0 and of 1 in turn, down the columns. pycocotools would trust their sum."""
    counts, size = encoded.get("counts"), encoded.get("size")
    runs = _unpacked(counts) if isinstance(counts, str) else counts
    are_counts = all(isinstance(each, list) and all(type(n) is int and n >= 0 for n in each) for each in (runs, size))
    if not (are_counts and runs and size and len(size) == 2 and sum(runs) == size[0] * size[1] > 0):
        raise ValueError("the counts of its segmentation don't add up to its size")
    return list(runs)


def _unpacked(text: str) -> list[int]:
    """Each character holds five bits, and says if more follow. From the fourth on, a run is relative to two before."""
    runs: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - 48
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32:
            runs.append(value - (1 << shift if bits & 16 else 0) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
