"""The closing summary of a build."""

import dataclasses
import shlex

from shardwriter import native
from shardwriter.engine import clock
from shardwriter.format.manifest import SKIPPED_NAME
from shardwriter.result import DryRun, Result
from shardwriter.storage.store import PRIVATE_SUFFIX
from shardwriter.units import counted, format_duration, format_size

_WORTH_ADVICE_SECONDS = 3.0
_INPUTS_SHOWN = 10
_LOOP_ADVICE = (
    "The generator set the pace, and runs on one core. Its loop looks fit for all cores: try --parallel-loop."
)
_ADVICE = {
    clock.GENERATOR: "The generator set the pace, and runs on one core: see shardwriter.parallel.",
    clock.ENCODING: "Encoding set the pace: more cores, or more --memory for more workers, would shorten it.",
    clock.TASKS_RUNNING: "The workers set the pace: more cores, or more --memory for more workers, would shorten it.",
    clock.SORTING: "Sorting set the pace, which mostly means the disk: try --work-dir on a second or a faster one.",
    clock.SETTING_UP: "Downloads and the builder's own set-up set the pace. Downloads are kept for the next run.",
}


def summarise(result: Result) -> str:
    if result.dry_run:
        return _summarise_dry_run(result.name, result.dry_run)
    if result.status == "downloaded":
        return f"Downloaded what {result.name} needs."
    if result.status == "built":
        took = f"in {format_duration(result.seconds)}, with at most {format_size(result.peak_memory)} of memory"
        lines = [f"Built {result.name} {took}: {result.path}"]
    elif result.encoded_inputs or result.reused_inputs or clock.GENERATOR in result.seconds_by_stage:
        lines = [f"{result.name} came out as it is stored, and was left untouched: {result.path}"]
    else:
        lines = [f"{result.name} is there already: {result.path}"]
    for name, split in result.splits.items():
        shards = counted(split.shards, "shard")
        lines.append(f"  {name}: {split.examples:,} examples, {format_size(split.bytes)}, {shards}")
    if result.reused_inputs:
        lines.append(
            f"  Inputs: {result.reused_inputs:,} reused from the last build, {result.encoded_inputs:,} encoded."
        )
    if result.duplicates:
        lines.append(f"  Dropped {counted(result.duplicates, 'duplicate')}, keeping the first of each key.")
    if result.dropped_inputs:
        lines.append(f"  The function gave nothing for {counted(result.dropped_inputs, 'input')}.")
    if result.build:
        lines.append(f"  Build id: {result.build}")
    if result.partial:
        lines.append(f"  It is partial: {result.partial}.")
    if result.skipped:
        listing = f"{result.path}{PRIVATE_SUFFIX}/{SKIPPED_NAME}"
        lines.append(f"  Skipped {result.skipped:,} bad examples or inputs, listed in {listing}.")
    if others := result.configs_left_out:
        names = ", ".join(others[:5]) + (f" and {len(others) - 5} more" if len(others) > 5 else "")
        lines.append(f"  This is the default config. --all-configs builds the others too, as tfds build does: {names}.")
    lines += [f"  {name}: {value:,}" for name, value in result.counters.items()]
    if result.status == "built":
        lines += [*_where_it_ran(result), *_where_time_went(result)]
        if not native.is_available:
            lines.append("The native core is not in use, so this was slower. Install again, with a C compiler.")
    if result.data_dir.startswith("s3://"):  # TFDS reads a disk and gs://.
        return "\n".join([*lines, *_how_to_read_s3(result, str(result.path))])
    return "\n".join([*lines, "Read it with:", f"  {load_line(result)}"])


def _summarise_dry_run(name: str, found: DryRun) -> str:
    lines = [f"{name} would be {'built' if found.would_build else 'left as it is'}, since {found.reason}."]
    for word, inputs in (("New", found.new), ("Changed", found.changed), ("Gone", found.gone)):
        if inputs:
            more = f", and {len(inputs) - _INPUTS_SHOWN:,} more" if len(inputs) > _INPUTS_SHOWN else ""
            lines.append(f"  {word} ({len(inputs):,}): {', '.join(inputs[:_INPUTS_SHOWN])}{more}")
    if found.would_build:
        room = f"about {format_size(found.disk_bytes)}" if found.disk_bytes else "an amount that can't be told yet"
        lines.append(f"  Disk: {room}.")
    return "\n".join([*lines, "Nothing was written."])


def _how_to_read_s3(result: Result, address: str) -> list[str]:
    copy = "data" + address.removeprefix(result.data_dir)
    return [
        "Read it with:",
        f"  shardwriter.open({_quoted(address)}, split={_quoted(next(iter(result.splits)))})",
        "TFDS can't read s3://, so for that, copy it first:",
        f"  {shlex.join(['aws', 's3', 'sync', '--delete', '--exact-timestamps', address, copy])}",
        f"  {load_line(dataclasses.replace(result, data_dir='data'))}",
    ]


def load_line(result: Result) -> str:
    function = "load" if result.file_format == "tfrecord" else "data_source"
    return f"tfds.{function}({_quoted(result.name)}, data_dir={_quoted(result.data_dir)})"


def _quoted(text: str) -> str:
    return repr(text) if '"' in text or "\\" in text else f'"{text}"'


def _where_it_ran(result: Result) -> list[str]:
    if not result.cluster_threads:
        return []
    threads = counted(result.cluster_threads, "thread")
    lines = [f"The Dask cluster had {threads}. Its memory is not counted above."]
    if clock.GENERATOR in result.seconds_by_stage:
        lines.append("A plain generator ran, and was encoded, on this machine alone: see shardwriter.parallel.")
    return lines


def _where_time_went(result: Result) -> list[str]:
    seconds = result.seconds_by_stage
    advice = _ADVICE | ({clock.GENERATOR: _LOOP_ADVICE} if result.loop_qualifies else {})
    total, longest = sum(seconds.values()), sorted(seconds, key=seconds.__getitem__, reverse=True)
    parts = [f"{stage} {format_duration(seconds[stage])}" for stage in longest if seconds[stage] > total / 50]
    set_the_pace = seconds[longest[0]] > max(total / 2, _WORTH_ADVICE_SECONDS) and longest[0] in _ADVICE
    return [f"Time: {', '.join(parts)}.", *([advice[longest[0]]] if set_the_pace else [])]
