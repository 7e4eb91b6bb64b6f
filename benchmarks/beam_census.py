#!/usr/bin/env python3
"""Find the catalog's Beam builders, say how far each is known to work, and put the table into the docs.

Usage: beam_census.py [NAME...]     (with names: run only those builders, and leave the docs alone)
A builder with stand-in input is built by stock TFDS and by shardwriter, and the two are compared. Of the others, the
source is searched for Beam's names, and each transform among them is put through our recorder. Those builders are
never constructed, and nothing uses the network.
"""

import ast
import collections
import contextlib
import functools
import importlib
import inspect
import io
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

os.environ.update(NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3")

import apache_beam as beam
import beam_standins
import tensorflow_datasets as tfds

import shardwriter
from shardwriter.beam.recorder import RecordingPipeline
from shardwriter.builders.splits import require_runnable
from shardwriter.errors import BuildError

HERE = Path(__file__).resolve().parent
PAGE = HERE / "census" / "beam.md"
HEAD = """\
# The catalog's Beam builders

`python benchmarks/beam_census.py` writes this page. "Run" means that the default config was built from stand-in
input by stock TFDS and by shardwriter, and gave the same examples in the same order. "Transforms checked" means only
that each Beam transform named in the builder's source is one that [runs here](beam.md).

"""
WORKLOADS = {"lvis": ("lvis", 20), "big_patent": ("patents", 90)}
NOT_TRANSFORMS = re.compile(r"(metrics|coders|io\.filesystem)\.|(DoFn|PTransform|PCollection|Pipeline|ptransform_fn)$")
NO_ARGUMENTS = {"CoGroupByKey", "GroupByKey", "ReadAllFromText", "ReadAllFromTFRecord", "Reshuffle", "Values"}
ARGUMENTS = {"Create": [[1]], "PerKey": [1], "ReadFromText": [__file__], "ReadFromTFRecord": [__file__]}


def catalog_modules(builder_class):
    """Where the builder and its bases are defined, and the catalog's modules that those import."""
    found = {sys.modules[base.__module__] for base in builder_class.__mro__}
    found |= {value for module in found for value in vars(module).values() if type(value) is type(sys)}
    return [module for module in found if re.match(r"tensorflow_datasets\.(?!core|public_api)", module.__name__)]


def beam_names(module):
    names = set()
    nodes = list(ast.walk(ast.parse(Path(module.__file__).read_text())))
    inner = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and node not in inner:
            text = ast.unparse(node)
            if text.endswith(".ReadFromTFDS"):
                names.add("ReadFromTFDS")
            elif re.fullmatch(r"beam\.[\w.]+", text):
                names.add(text.removeprefix("beam."))
    return {name for name in names if not NOT_TRANSFORMS.match(name)}


def check_transform(name):
    """Raises BuildError if we refuse a plain use of it."""
    if name == "ReadFromTFDS":  # It is a Create and a FlatMap.
        return check_transform("FlatMap")
    make = beam
    for part in name.split("."):
        make = getattr(make, part)
    transform = make(*([] if part in NO_ARGUMENTS else ARGUMENTS.get(part, [lambda *values: values])))
    pipeline = RecordingPipeline(keeps_metadata=False)
    if part == "Create" or part.startswith("ReadFrom"):
        return pipeline | transform
    pairs = pipeline | beam.Create([(1, 1)])
    return ((pairs, pairs) if part == "CoGroupByKey" else pairs) | transform


def preload():
    beam_standins.forbid_network()
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.core.utils.tqdm_utils.disable_progress_bar()
    importlib.import_module("tensorflow")


@functools.cache
def process_for(side):
    """Each side has one process for all its builds, since imports take longer than the builds do."""
    os.environ["PYTHONHASHSEED"] = "0"  # Some builders make their keys with hash(), which decides the order.
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), preload)


def printed_by(module, *arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        importlib.import_module(module).main(*map(str, arguments))
    return output.getvalue()


def compare_builds(name, builder_class):
    with tempfile.TemporaryDirectory() as temporary:
        raw, stock, ours = (Path(temporary, part) for part in ("raw", "stock", "ours"))
        if name in WORKLOADS:
            workload, count = WORKLOADS[name]
            subprocess.run([sys.executable, HERE / "make_raw.py", workload, raw, str(count)], check=True)
            builder = HERE / "workloads" / f"{workload}.py"
        else:
            raw.mkdir()
            beam_standins.WRITERS[name](raw)
            builder = Path(temporary, f"{name}_standin.py")
            takes_pipeline = "pipeline" in inspect.signature(builder_class._split_generators).parameters
            builder.write_text(beam_standins.builder_text(builder_class, raw, takes_pipeline))
        reference = process_for("stock").submit(printed_by, "stock_build", builder, raw, stock)
        process_for("ours").submit(shardwriter.prepare, builder, manual_dir=raw, data_dir=ours, quiet=True).result()
        reference.result()
        return int(process_for("stock").submit(printed_by, "same_dataset", stock, ours).result().split()[-2])


def verdict(name, builder_class, transforms):
    try:
        require_runnable(object.__new__(builder_class))
        for transform in transforms:
            check_transform(transform)
    except BuildError as error:
        return f"refused: {error}"
    if name in WORKLOADS or name in beam_standins.WRITERS:
        return f"run: {compare_builds(name, builder_class)} examples"
    return "transforms checked"


def main(*only):
    preload()
    rows = collections.defaultdict(list)
    for name in only or sorted(tfds.list_builders(with_community_datasets=False)):
        try:
            builder_class = tfds.builder_cls(name)
        except (ImportError, tfds.core.DatasetNotFoundError) as error:
            print(f"{name} can't be imported: {str(error)[:100]}", file=sys.stderr)
            rows["not imported, so not known to use Beam", ""].append(name)
            continue
        if transforms := set().union(*map(beam_names, catalog_modules(builder_class))):
            short = sorted({re.sub(r"^([a-z]+\.)+", "", transform) for transform in transforms})
            result = verdict(name, builder_class, sorted(transforms))
            print(f"{name}: {result}", file=sys.stderr)
            rows[result, ", ".join(short)].append(name)
    if only:
        return
    tally = collections.Counter(result.partition(":")[0] for (result, _), names in rows.items() for _ in names)
    lines = [
        f"TFDS {tfds.__version__}, Beam {beam.__version__}: {tally['run']} run, "
        f"{tally['transforms checked']} with transforms checked, {tally['refused']} refused.",
        "",
        "| builders | result | transforms |",
        "|---|---|---|",
    ]
    for (result, transforms), names in sorted(rows.items(), key=lambda row: (not row[0][0].startswith("run"), row[1])):
        lines.append(f"| {', '.join(f'`{name}`' for name in names)} | {result} | {transforms} |")
    PAGE.write_text(HEAD + "\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
