"""The `shardwriter` command."""

import os
import sys

import click

from shardwriter.cli import diff, inspect, pack, prepare, stats, upkeep, verify
from shardwriter.cli.building import exit_status, show_error
from shardwriter.errors import ShardwriterError


# `tfds build` spells its flags with underscores.
@click.group(context_settings={"token_normalize_func": lambda name: name.replace("_", "-"), "max_content_width": 120})
@click.version_option(package_name="shardwriter")
def shardwriter() -> None:
    """Prepare TensorFlow Datasets on all cores of one machine, within a memory budget.

    \b
    Exit status: 0 built or already complete; 1 failed, or damage found; 2 wrong usage;
    75 another run holds the lock; 128 + N after signal N.
    """


for module in (prepare, pack, verify, inspect, stats, diff):
    shardwriter.add_command(module.command)
shardwriter.add_command(upkeep.restore_command)
shardwriter.add_command(upkeep.clean_command)


def main() -> None:
    try:
        shardwriter()
    except ShardwriterError as error:
        show_error(error)
        sys.exit(exit_status(error))
    finally:
        _drop_unwritable_stderr()


def _drop_unwritable_stderr() -> None:
    """Python would exit with status 120 if it could not flush stderr at the end."""
    try:
        if sys.stderr is not None:
            sys.stderr.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
