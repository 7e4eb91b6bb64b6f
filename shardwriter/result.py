"""What a build returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class SplitResult:
    examples: int
    bytes: int  # as TFDS counts them
    shards: int


@dataclass(frozen=True, kw_only=True)
class DryRun:
    would_build: bool
    reason: str
    # The inputs, against the published build's. None where they are not known one by one.
    new: list[str] | None = None
    changed: list[str] | None = None
    gone: list[str] | None = None
    disk_bytes: int | None = None  # about how much room the build would need, if that can be told


@dataclass(frozen=True, kw_only=True)
class Result:
    name: str  # name[/config]:version
    path: Path | str  # the version folder; a str only in a bucket
    data_dir: str
    status: Literal["built", "unchanged", "downloaded", "would build"]
    file_format: str
    splits: dict[str, SplitResult] = field(default_factory=dict)
    partial: str | None = None  # what the dataset lacks, if anything
    skipped: int = 0
    duplicates: int = 0  # examples that were dropped, since their key had come before
    dropped_inputs: int = 0  # for which the function gave nothing
    dry_run: DryRun | None = None
    counters: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    seconds_by_stage: dict[str, float] = field(default_factory=dict)
    peak_memory: int = 0
    cluster_threads: int = 0  # the most that the Dask cluster had, if one was used
    build: str | None = None  # an id derived from the content; None if stock TFDS built it
    reused_inputs: int = 0  # whose records were copied from the last build
    encoded_inputs: int = 0  # that were run for this build
    loop_qualifies: bool = False  # A plain generator ran, whose code would suit parallel_loop=True.
    configs_left_out: list[str] = field(default_factory=list)  # if the default config was built for want of a choice
    other_configs: "list[Result]" = field(default_factory=list)  # with all_configs=True
