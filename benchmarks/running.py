"""What the benchmarks share: stand-in input, timing a command, and the code of another commit."""

import argparse
import compileall
import contextlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

import tomllib
from measure import measure

HERE = Path(__file__).resolve().parent
RELEASE = "b724859"
SHARDWRITER = Path(sys.executable).with_name("shardwriter")
COUNTS = {
    "ratings": {"full": 1_000_000, "small": 200_000},
    "quickdraw": {"full": 1_000_000, "small": 200_000},
    "episodes": {"full": 600, "small": 200},
    "speech": {"full": 1_000, "small": 200},
    "photos": {"full": 12_000, "small": 12_000},
    "lvis": {"full": 3_000, "small": 1_000},
    "patents": {"full": 40_000, "small": 10_000},
}
OFFLINE = {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true"}


class Code(NamedTuple):
    """A version of shardwriter: its command line, and the environment in which that and `import` find it."""

    command: list
    environment: dict


def code_in(folder):
    compileall.compile_dir(folder / "shardwriter", quiet=1)
    script = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["scripts"]["shardwriter"]
    module, function = script.split(":")
    start = f"import sys; from {module} import {function}; sys.exit({function}())"
    return Code([sys.executable, "-P", "-c", start], {"PYTHONPATH": str(folder)})


def code_at(commit, folder):
    """Unpacks a commit of this repository into `folder`. It runs with the libraries that are installed now."""
    found = subprocess.run(
        ["git", "archive", commit, "shardwriter", "pyproject.toml"], cwd=HERE.parent, capture_output=True
    )
    if found.returncode:
        sys.exit(f"Can't read commit {commit}: {found.stderr.decode().strip()}. A shallow clone may lack it.")
    with tarfile.open(fileobj=io.BytesIO(found.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return code_in(folder)


def workload_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {', '.join(COUNTS)}")
    parser.add_argument("--size", choices=("full", "small"), default="full")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the counts")
    parser.add_argument("--folder", type=Path, help="the disk to work on; raw data is kept there for the next run")
    return parser


def inputs(arguments):
    """Each chosen workload's name, count and raw folder, and an empty folder for outputs."""
    if unknown := set(arguments.workloads) - set(COUNTS):
        sys.exit(f"There is no workload {min(unknown)!r}. Choose from {', '.join(COUNTS)}.")
    for name in arguments.workloads or COUNTS:
        count = max(1, round(COUNTS[name][arguments.size] * arguments.scale))
        with contextlib.ExitStack() as stack:
            folder = (arguments.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
            raw = raw_folder(folder, name, count)
            set_cached(raw, True)
            yield name, count, raw, Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))


def raw_folder(folder, name, count):
    raw = folder / f"{name}-{count}"
    if not raw.exists():
        draft = raw.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        output_of(sys.executable, HERE / "make_raw.py", name, draft, count)
        draft.rename(raw)
    return raw


def set_cached(raw, cached):
    """Brings the files into the page cache, or drops them from it."""
    os.sync()
    for path in {path.stat().st_ino: path for path in raw.rglob("*") if path.is_file()}.values():
        with path.open("rb") as file:
            while cached and file.read(1 << 20):
                pass
            if not cached:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def builder_file(name):
    return HERE / "workloads" / f"{name}.py"


def output_of(*command):
    done = subprocess.run(list(map(str, command)), env=os.environ | OFFLINE, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def timed(folder, *command, environment=None):
    """The command is to write under `folder`, where its temporary files also go, and count."""
    scratch = folder / "tmp"
    scratch.mkdir(parents=True)
    caches = {"DATA_OPTIMIZER_CACHE_FOLDER": f"{scratch}/chunks", "DATA_OPTIMIZER_DATA_CACHE_FOLDER": f"{scratch}/data"}
    environment = os.environ | OFFLINE | caches | {"TMPDIR": str(scratch)} | (environment or {})
    os.sync()  # An earlier step's writes are not this one's to wait for.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        figures = measure(list(map(str, command)), str(folder), env=environment, **streams)
        if figures.pop("exit"):
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read()[-3000:]}")
    return figures


def prepare(name, raw, folder, *options):
    return timed(
        folder, SHARDWRITER, "prepare", builder_file(name), "--manual-dir", raw, "--data-dir", folder, *options
    )


def markdown(rows):
    """`rows` are dicts from a column's heading to its text."""
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
