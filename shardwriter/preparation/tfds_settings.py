"""Turns TFDS's ways of giving settings, `--download-config` and `--beam-pipeline-options`, into our options."""

import dataclasses
import json
import time
from collections.abc import Mapping
from typing import Any

from shardwriter.errors import UsageError
from shardwriter.options import DownloadSettings, Options, parse_options
from shardwriter.units import MIB

# Fields of DownloadConfig that are options of ours, under the same name.
_SAME = {
    "extract_dir",
    "manual_dir",
    "max_examples_per_split",
    "register_checksums",
    "force_checksums_validation",
    "num_shards",
    "ignore_duplicates",
}
_TRANSLATED = {"download_mode", "max_shard_size", "verify_ssl", "override_max_simultaneous_downloads"}
_IGNORED = {
    "beam_options",
    "beam_runner",
    "compute_stats",
    "min_shard_size",
    "nondeterministic_order",
    "try_download_gcs",
}
_MODES = {
    "reuse_dataset_if_exists": {},
    "reuse_cache_if_exists": {"overwrite": True},
    "force_redownload": {"overwrite": True},
    "update_dataset_info": {"update_metadata_only": True},
}


def parse_prepare_options(given: Mapping[str, Any]) -> Options:
    """Parse as `parse_options` does, with the meanings that `tfds build` gives."""
    fields = _fields(given.get("download_config"))
    mode = str(getattr(fields.get("download_mode"), "value", fields.get("download_mode", ""))).lower()
    if mode and mode not in _MODES:
        raise UsageError(f"--download-config: download_mode must be one of {', '.join(_MODES)}, not {mode!r}.")
    merged = {**given, **_MODES.get(mode, {}), **{name: fields[name] for name in fields.keys() & _SAME}}
    if "max_shard_size" in fields:
        merged["max_shard_size_mb"] = max(1, _count(fields, "max_shard_size") // MIB)
    if merged.get("max_examples_per_split") == 0:
        merged |= {"max_examples_per_split": None, "download_only": True}
    beam, ignored_by_beam = _from_beam(merged.get("beam_pipeline_options") or "")
    merged |= {name: value for name, value in beam.items() if merged.get(name) is None}
    connections = "override_max_simultaneous_downloads"
    merged["download_config"] = DownloadSettings(
        verify_ssl=fields.get("verify_ssl", True),
        connections=_count(fields, connections) if connections in fields else None,
        not_before=time.time() if mode == "force_redownload" else 0,
        ignored=(*sorted(fields.keys() & _IGNORED), *ignored_by_beam),
    )
    return parse_options(merged)


def _fields(config: Any) -> dict[str, Any]:
    """Return the fields of a download config. `config` is JSON, a dict, or TFDS's DownloadConfig."""
    if dataclasses.is_dataclass(config):
        values = {each.name: (getattr(config, each.name), each.default) for each in dataclasses.fields(config)}
        config = {name: value for name, (value, default) in values.items() if value != default}
    try:
        fields = json.loads(config) if isinstance(config, str) and config else config or {}
    except ValueError as error:
        raise UsageError(f"--download-config is not JSON: {error}.") from None
    if not isinstance(fields, Mapping):
        raise UsageError(f"""--download-config must be a JSON object, such as '{{"num_shards": 4}}', not {config}.""")
    for name, value in fields.items():
        if name not in _SAME | _TRANSLATED | _IGNORED:
            known = ", ".join(sorted(_SAME | _TRANSLATED))
            raise UsageError(f"--download-config: DownloadConfig has no field {name!r}. These have an effect: {known}.")
        is_switch = name in ("verify_ssl", "ignore_duplicates", "register_checksums", "force_checksums_validation")
        if is_switch and value not in (True, False, None):
            raise UsageError(f"--download-config: {name} must be true or false, not {value!r}.")
    return {name: value for name, value in fields.items() if value is not None}


def _count(fields: Mapping[str, Any], name: str) -> int:
    value = fields[name]
    if not isinstance(value, int) or value < 1:
        raise UsageError(f"--download-config: {name} must be a whole number above 0, not {value!r}.")
    return value


def _from_beam(text: str) -> tuple[dict[str, Any], list[str]]:
    """Our options that Beam's stand for, and the names of the rest. Their values may be secrets, and are not shown."""
    options: dict[str, Any] = {}
    ignored = []
    for item in filter(None, map(str.strip, text.split(","))):
        name, _, value = item.removeprefix("--").partition("=")
        if name == "direct_num_workers":
            if not value.isdecimal():
                raise UsageError(f"--beam-pipeline-options: {name} must be a whole number, not {value!r}.")
            options["workers"] = int(value) or None  # To Beam, 0 means all cores.
        elif name == "dask_client_address":
            options["scheduler"] = value
        else:
            ignored.append(item if name == "runner" else name)
    return options, ignored
