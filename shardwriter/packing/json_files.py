"""The two kinds of .json file that `pack` reads."""

import re

from shardwriter.packing.listing import Listing
from shardwriter.packing.settings import Packer, Settings
from shardwriter.packing.splits import by_split
from shardwriter.writing.values import files


def packer_for(listings: list[Listing], settings: Settings) -> Packer:
    """A .json file is a table if it starts with an array, or if one object ends a line and the next one follows."""
    with files.open_unzipped(next(file.path for each in listings for file in each.files)) as file:
        start = file.read(1 << 22)
    if re.search(rb"\}[ \t]*[\r\n]\s*\{", start) or start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"["):
        from shardwriter.packing.tables.formats import json_rows

        return json_rows(listings, settings)
    from shardwriter.packing.coco.packer import Coco

    return Coco(by_split(listings), settings)
