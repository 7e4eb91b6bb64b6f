"""The subsets and splits that the card of a Hugging Face repository declares, in the YAML header of its README.md."""

import re
from collections.abc import Iterator
from typing import Any

from shardwriter.errors import BuildError, UsageError
from shardwriter.packing.listing import Listing
from shardwriter.packing.splits import NAME_THE_SPLITS, as_split_name
from shardwriter.writing.split_names import TRAIN
from shardwriter.writing.values import files

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*---\s*\n(.*?)\n---", re.DOTALL)
_ABOUT_FILES = {"config_name", "data_files", "data_dir", "default", "description", "version", "features"}


def declared_listings(listing: Listing, subset: str | None) -> list[Listing] | None:
    """The files of each split. None if there is no card that says."""
    card = f"{listing.place.rstrip('/')}/README.md"
    configs = _configs(card) if listing.is_folder and not listing.split and files.file_at(card) else {}
    if not configs:
        return None
    defaults = [name for name, config in configs.items() if name == "default" or config.get("default")]
    chosen = [subset] if subset else defaults or list(configs)
    if len(chosen) > 1 or chosen[0] not in configs:
        raise UsageError(f"{card} declares the subsets {', '.join(configs)}. Choose one with --subset NAME.")
    config = configs[chosen[0]]
    if others := sorted(config.keys() - _ABOUT_FILES):
        listing.questions.append(
            f"{card} sets {', '.join(others)} for reading its files, which pack does not follow. Give options to "
            f"that effect, such as --delimiter. {NAME_THE_SPLITS}"
        )
    root = files.beside(listing.place, str(config.get("data_dir") or ""))
    if not config.get("data_files"):
        inside = listing.only(file for file in listing.files if file.path.startswith(f"{root}/"))
        return [Listing(None, root, True, inside.files, listing.questions)]
    found = []
    for split, patterns in _patterns(config["data_files"], card):
        # Only files that were listed count, so a card can't lead outside its folder.
        paths = {path for pattern in patterns for path in files.matches(files.beside(root, pattern).rstrip("/"))}
        taken = listing.only(file for file in listing.files if file.path in paths).files
        if not taken:
            raise BuildError(
                f"{card} has the split {split} in {', '.join(patterns)}, which matches no file. Fetch the rest. "
                f"Or: {NAME_THE_SPLITS}"
            )
        found.append(Listing(as_split_name(split), root, True, taken, listing.questions))
    return found


def _configs(card: str) -> dict[str, dict[str, Any]]:
    import yaml

    if not (header := _HEADER.match(files.read(card))) or b"configs" not in header[1]:
        return {}
    try:
        configs = yaml.safe_load(header[1]).get("configs") or ()
        # Older cards list bare names here, which say nothing about files.
        return {str(each["config_name"]): each for each in configs if isinstance(each, dict)}
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise BuildError(f"The header of {card} can't be read ({error}). Fix it. Or: {NAME_THE_SPLITS}") from None


def _patterns(data_files: Any, card: str) -> Iterator[tuple[str, list[str]]]:
    entries = data_files if isinstance(data_files, list) else [data_files]
    if all(isinstance(each, str) for each in entries):
        entries = [{"split": TRAIN, "path": entries}]
    for entry in entries:
        match entry:
            case {"split": split, "path": str() | list() as paths}:
                # To the Hub, a final ** stands for every file below.
                listed = [paths] if isinstance(paths, str) else list(map(str, paths))
                yield str(split), [re.sub(r"(?<=[^/])\*\*$", "*", path) for path in listed]
            case _:
                raise BuildError(f"{card}: each entry of data_files needs a split and a path. Fix it.")
