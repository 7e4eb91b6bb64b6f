#!/usr/bin/env python3
"""Read the loop of each plain generator in the installed catalog, and write benchmarks/census/loops.md.

No builder is constructed or run, and nothing uses the network. With names as arguments, it only prints those.
"""

import collections
import os
import sys
from pathlib import Path

os.environ.update(NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3")

import tensorflow_datasets as tfds

from shardwriter.builders.loop.verdict import doubts_of_function
from shardwriter.compat import tfds_builders

PAGE = Path(__file__).resolve().parent / "census" / "loops.md"
HEAD = """\
# Which catalog builders qualify for --parallel-loop

`python benchmarks/loop_census.py` writes this page. It reads the code of each plain generator in TFDS {version}, as
[`--parallel-loop`](parallel-loop.md) does, and runs none. A build also watches the loop run, and may still find a
cause to go serially, such as shared state that changes. Beam builders are [listed apart](beam.md).

Of {total} plain generators, {whole} qualify, {partly} have a loop for each config or split of which some qualify, and
{none} do not.
"""


def is_plain(builder):
    if not isinstance(builder, tfds.core.GeneratorBasedBuilder) or isinstance(builder, tfds.core.BeamBasedBuilder):
        return False
    code = builder._generate_examples.__code__
    return not {"beam", "apache_beam", "ReadFromTFDS", "pipeline"} & {*code.co_names, *code.co_varnames}


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def main(*only):
    tfds_builders.stay_offline()
    whole, partly, refused, unread = [], {}, {}, []
    for name in only or sorted(tfds.list_builders(with_community_datasets=False)):
        try:
            builder = object.__new__(tfds.builder_cls(name))
        except (ImportError, TypeError, tfds.core.DatasetNotFoundError):
            unread.append(name)
            continue
        if is_plain(builder):
            doubts = doubts_of_function(builder._generate_examples)
            if not any(doubts):
                whole.append(name)
            else:
                (refused if all(doubts) else partly)[name] = next(filter(None, doubts))
            if only:
                print(name, doubts)
    if only:
        return
    counts = {"whole": len(whole), "partly": len(partly), "none": len(refused)}
    lines = [
        HEAD.format(version=tfds.__version__, total=sum(counts.values()), **counts),
        "| cause | builders |",
        "|---|---|",
    ]
    lines += [f"| {kind} | {n} |" for kind, n in collections.Counter(d.kind for d in refused.values()).most_common()]
    lines += ["", "## Qualify", "", listed(whole)]
    for title, doubts in (("Qualify in part", partly), ("Run serially", refused)):
        lines += ["", f"## {title}", "", "| builder | runs serially because |", "|---|---|"]
        lines += [f"| `{name}` | {doubt.text} |" for name, doubt in doubts.items()]
    if unread:
        lines += ["", "## Could not be imported", "", listed(unread)]
    PAGE.write_text("\n".join(lines) + "\n")
    print(counts)


if __name__ == "__main__":
    main(*sys.argv[1:])
