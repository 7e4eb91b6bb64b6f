"""Small pictures of an example's images, and the boxes that belong on them."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from shardwriter.codec.decode.media import decode_image
from shardwriter.codec.schema import numpy_dtype
from shardwriter.read.overview.preview import Field
from shardwriter.read.type_names import label_name

_SIDE = 320
_MAX_PICTURES = 4
_MAX_BOXES = 100


@dataclass(frozen=True)
class Box:
    """A bounding box, in fractions of the picture."""

    left: float
    top: float
    right: float
    bottom: float
    label: str


@dataclass(frozen=True)
class Picture:
    field: str
    data_url: str
    width: int
    height: int
    boxes: list[Box]


def pictures_of(fields: list[Field]) -> list[Picture]:
    """One for each image field: of a sequence, its first. Boxes go on the example's main image."""
    images = [field for field in fields if field.leaf.kind == "image" and field.items]
    images.sort(key=lambda field: (field.nested, field.path != "image", field.leaf.shape[-1:] == (1,)))
    pictures: list[Picture] = []
    for field in images[:_MAX_PICTURES]:
        try:
            image = _visible(field)
        except Exception:  # The example's text says that it is no image.
            continue
        boxes = _boxes(fields, *image.size) if field is images[0] and not field.nested else []
        image.thumbnail((_SIDE, _SIDE))
        file_format = "png" if max(image.size) <= 96 else "jpeg"
        image.save(file := io.BytesIO(), file_format, quality=80)
        data_url = f"data:image/{file_format};base64,{base64.b64encode(file.getvalue()).decode()}"
        pictures.append(Picture(field.path, data_url, image.width, image.height, boxes))
    return pictures


def _visible(field: Field) -> Image.Image:
    grey = field.leaf.shape[-1:] == (1,)
    pixels = decode_image(field.items[0], numpy_dtype(field.leaf.dtype), (None, None, 1 if grey else 3))
    if pixels.dtype != np.uint8 or (grey and pixels.max() < 64):  # Depths and class numbers would look black.
        values = np.where(np.isfinite(pixels), pixels, 0).astype(np.float64)
        pixels = ((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if grey else pixels)


def _boxes(fields: list[Field], width: int, height: int) -> list[Box]:
    boxes = []
    for field in (each for each in fields if each.leaf.kind == "box"):
        layout = field.leaf.box_format or "REL_YXYX"
        for label, (a, b, c, d) in zip(_labels(field, fields), field.items[:_MAX_BOXES], strict=False):
            corners = (
                (b, a, d, c) if layout.endswith("YXYX") else (a, b, a + c, b + d) if layout == "XYWH" else (a, b, c, d)
            )
            scale = 1 if layout.startswith("REL") else np.array([width, height] * 2)
            left, top, right, bottom = (np.array(corners, float) / scale).clip(0, 1).tolist()
            boxes.append(Box(left, top, right, bottom, label))
    return boxes


def _labels(boxes: Field, fields: list[Field]) -> list[str]:
    """Those of the label that sits beside the boxes, one for each."""
    parent = boxes.path.rpartition("/")[0]
    for field in sorted(fields, key=lambda each: not each.path.endswith("label")):
        if (
            field.leaf.kind == "label"
            and field.path.rpartition("/")[0] == parent
            and len(field.items) == len(boxes.items)
        ):
            return [label_name(field.leaf, int(item)) for item in field.items]
    return [""] * len(boxes.items)
