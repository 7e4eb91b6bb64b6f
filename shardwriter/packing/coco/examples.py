"""One image and its annotations as an example."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image
from tensorflow_datasets import features

from shardwriter.codec.png import encode_pngs
from shardwriter.packing.coco import shapes
from shardwriter.packing.coco.index import Annotated, Box
from shardwriter.packing.settings import Settings
from shardwriter.writing.values import files, images, leaves
from shardwriter.writing.values.kinds import Picture, Unstorable
from shardwriter.writing.values.media_files import content_of, open_content

_JPEG_TAGS_WITHIN = 1 << 16


@dataclass(frozen=True)
class Examples:
    settings: Settings
    picture: Picture
    classes: list[str]
    text_ids: bool
    has_angles: bool
    keypoints: int  # of the object that has most
    has_captions: bool
    lacks_masks: bool  # for some objects

    def fields(self) -> dict[str, tuple[Any, str]]:
        """Each one's feature, and its description."""
        image = leaves.picture(self.picture, leaves.Context(None, self.settings.image_options))
        label = features.ClassLabel(names=self.classes) if self.classes else features.ClassLabel(num_classes=0)
        members = {"bbox": features.BBoxFeature(), "is_crowd": np.bool_, "label": label}
        if self.has_angles:
            members["angle"] = np.float32
        if self.settings.masks:
            members["mask"] = features.Image(shape=(None, None, 1), encoding_format="png")
        if self.lacks_masks:
            members["mask_present"] = np.bool_
        if self.keypoints:
            members["keypoints"] = features.Tensor(shape=(self.keypoints, 3), dtype=np.float32)
        *most, last = members
        words = f"list of {', '.join(most)} and {last}, {len(self.classes):,} classes"
        captions = {"captions": (features.Sequence(features.Text()), "list of text")} if self.has_captions else {}
        return captions | {
            "file_name": (features.Text(), "text"),
            "image": (image.feature, image.words),
            "image_id": (features.Text(), "text") if self.text_ids else (np.int64, "int64"),
            "objects": (features.Sequence(members), words),
        }

    def example(self, path: str, image: Annotated) -> dict[str, Any]:
        """The boxes' categories have been replaced by their classes' names."""
        content, options = content_of(path), self.settings.image_options
        with open_content(content) as file, images.opened(file, path) as picture:
            is_turned = self._must_turn(picture, image, path)
            swaps = is_turned and images.orientation_of(picture) in images.SIDEWAYS
            size = (picture.height, picture.width) if swaps else picture.size
        stored = images.from_file(content, self.picture, replace(options, upright=is_turned), path)
        annotated = (image.width, image.height) if image.width and image.height else size
        size = images.shrunk_size(size, options.max_side)
        objects = [self._object(box, annotated, size, path) for box in image.boxes]
        image_id = str(image.id) if self.text_ids else image.id
        captions: dict[str, Any] = {"captions": image.captions} if self.has_captions else {}
        return captions | {"file_name": image.name, "image": stored, "image_id": image_id, "objects": objects}

    def _must_turn(self, picture: Image.Image, image: Annotated, path: str) -> bool:
        """TensorFlow does not turn a photo by its tag, so one that was annotated upright is stored upright."""
        wanted = self.settings.exif_orientation
        as_stored = _fits(picture.size, image)
        if not image.boxes and not wanted:  # Nothing refers to the stored pixels.
            return True
        if as_stored and wanted != "apply":
            return False
        orientation = images.orientation_of(picture) if wanted != "ignore" else None
        if orientation and _fits(picture.size[::-1] if orientation in images.SIDEWAYS else picture.size, image):
            return True
        if as_stored and not orientation:
            return False
        size = f"{picture.height}x{picture.width} when upright" if as_stored else f"{picture.width}x{picture.height}"
        raise Unstorable(
            f"{path} is {size}, but its boxes are for {image.width:g}x{image.height:g}. Fix the file or its entry."
        )

    def _object(self, box: Box, annotated: tuple[float, float], size: tuple[int, int], path: str) -> dict[str, Any]:
        width, height = annotated
        corners = box.y / height, box.x / width, (box.y + box.height) / height, (box.x + box.width) / width
        bbox = features.BBox(*(min(max(corner, 0.0), 1.0) for corner in corners))
        found: dict[str, Any] = {"bbox": bbox, "is_crowd": bool(box.is_crowd), "label": box.category}
        if self.has_angles:
            found["angle"] = box.angle
        if self.keypoints:
            given = np.reshape(json.loads(box.keypoints or "[]"), (-1, 3)) * (size[0] / width, size[1] / height, 1)
            found["keypoints"] = np.pad(given, [(0, self.keypoints - len(given)), (0, 0)]).astype(np.float32)
        if self.lacks_masks:
            found["mask_present"] = box.outline is not None
        if self.settings.masks:
            mask = shapes.mask_of(json.loads(box.outline or "null"), round(width), round(height))
            if not _same_shape(mask.shape[::-1], width, height):
                raise Unstorable(f"{path} is {width:g}x{height:g}, but has a mask of {mask.shape[1]}x{mask.shape[0]}.")
            if mask.shape[::-1] != size:
                mask = np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
            found["mask"] = encode_pngs(mask[np.newaxis, ..., np.newaxis])[0]
        return found


def turned_size(path: str) -> tuple[int, int, bool] | None:
    """Return, for a photo with an EXIF orientation, its size as stored, and whether upright it lies the other way."""
    try:
        with files.open_media(path) as file:
            start = file.read(_JPEG_TAGS_WITHIN)
            if start.startswith((b"\xff\xd8", b"\x89PNG")) and b"Exif\0" not in start and b"eXIf" not in start:
                return None
            with images.opened(file) as picture:
                orientation = images.orientation_of(picture)
                return (*picture.size, orientation in images.SIDEWAYS) if orientation else None
    except (OSError, ValueError, Unstorable):  # Reported when it is stored.
        return None


def is_in_doubt(turned: tuple[int, int, bool], image: Annotated) -> bool:
    """Whether the entry's size fits the photo both as stored and upright."""
    width, height, is_sideways = turned
    return bool(image.boxes) and _fits((width, height), image) and (not is_sideways or _fits((height, width), image))


def _fits(size: tuple[int, ...], image: Annotated) -> bool:
    return not (image.width and image.height) or _same_shape(size, image.width, image.height)


def _same_shape(size: tuple[int, ...], width: float, height: float) -> bool:
    """A copy that was scaled down still fits its boxes."""
    return abs(size[0] * height - size[1] * width) <= max(*size, width, height) * 1.5
