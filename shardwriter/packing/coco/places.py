"""Where the images are that a COCO file names."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardwriter.errors import BuildError
from shardwriter.writing.values import files

NAMES_TRIED = 20


class Place(NamedTuple):
    folder: str
    kept_parts: int | None = None  # Where names lead into the folders of a labelling tool, only their ends are used.

    def path_of(self, name: str) -> str:
        return files.beside(self.folder, "/".join(_parts(name)[-self.kept_parts :]) if self.kept_parts else name)


def find(path: str, names: Sequence[str], images: str | None) -> Place:
    """The first of the usual places that holds one of these images."""
    for place in _places(path, names, images):
        if not names or any(files.file_at(place.path_of(name)) for name in names):
            return place
    if images:
        raise BuildError(
            f"{path} names the image {names[0]}, but {images} holds no {_parts(names[0])[-1]}. "
            "Check that folder, and the file_name of the images."
        )
    raise BuildError(
        f"{path} names the image {names[0]}, not found in or near {os.path.dirname(path)}. Give --images DIR."
    )


def _places(path: str, names: Sequence[str], images: str | None) -> Iterator[Place]:
    here, stem = os.path.dirname(path), os.path.basename(path).partition(".")[0]
    subsets = ["", re.sub(r"^(instances|person_keypoints|image_info)_", "", stem), stem.rpartition("_")[2]]
    roots = [images] if images else [here, files.beside(here, "..")]
    places = (f"{root}/{inner}/{subset}" for root in roots for inner in ("", "images", "data") for subset in subsets)
    folders = list(dict.fromkeys(files.beside(place, "") for place in places))
    deepest = max((len(_parts(name)) for name in names), default=0)
    for kept_parts in (None, *range(deepest - 1, 0, -1)):
        yield from (Place(folder, kept_parts) for folder in folders)


def _parts(name: str) -> list[str]:
    return re.split(r"[/\\]", name)
