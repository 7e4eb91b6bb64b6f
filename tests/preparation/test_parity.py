"""Every form of builder, against what stock TFDS makes of the same file."""

import json
from pathlib import Path

import pytest

from tests.harness import BLOBS, TWO_SPLITS, Run, assert_same_as_stock, files_of, records
from tests.versions import TFDS_VERSION, needs_recent_tfds

COUNTING = "for n in range(300): yield n, {'n': n}"
FORMS = {
    "two splits": {"generate": "for n in range(len(split) * 50): yield n, {'n': n}", "splits": TWO_SPLITS},
    "text keys": {"generate": r"for n in range(300): yield f'dir\\é{n}', {'n': n}"},
    "mixed keys": {
        "generate": "for n in range(300): yield [n, b'b%d' % n, np.array([n]), -n - 2**70][n % 4], {'n': n}"
    },
    "old split list": {
        "generate": COUNTING,
        "splits": "[tfds.core.SplitGenerator(tfds.Split.TEST, {'split': 'x'}), tfds.core.SplitGenerator('a_b')]",
    },
    "returned list": {"generate": "return [(n, {'n': n}) for n in range(50)]", "splits": TWO_SPLITS},
    "unshuffled ints": {
        "generate": "for n in range(300): yield n * 7919 % 307, {'n': n}",
        "info": "disable_shuffling=True",
    },
    "unshuffled text": {"generate": "for n in range(300): yield f'k{-n}', {'n': n}", "info": "disable_shuffling=True"},
    "parallel, with unshuffled NumPy keys": {
        "generate": "return shardwriter.parallel(lambda i: [(np.int64(i * 7 % 99), {'n': i})], range(99))",
        "info": "disable_shuffling=True",
    },
    "parallel": {
        "generate": "return shardwriter.parallel(lambda i: ((i * 4 + n, {'n': i}) for n in range(i % 4)), range(99))",
        "splits": TWO_SPLITS,
    },
    "parallel, lazy and unshuffled": {
        "generate": "return shardwriter.parallel(lambda i: [(f'{i}', {'n': i}), ('x', {'n': -i})], iter(range(99)))",
        "info": "disable_shuffling=True",
    },
    "labels named in the generator": {
        "generate": """
            if split == "train":
                self.info.features["n"].names = ["cat", "dog", "eel"]
            for n in range(30):
                self.info.metadata[split] = n
                yield n, {"n": ["cat", "dog", 2][n % 3]}
        """,
        "features": '{"n": tfds.features.ClassLabel()}',
        "info": "metadata=tfds.core.MetadataDict(), supervised_keys=('n', 'n'), license='Free'",
        "splits": TWO_SPLITS,
    },
    "metadata set by parallel tasks": {
        "generate": """
            def work(n):
                self.info.metadata[str(n)] = n
                yield n, {"n": n}
            return shardwriter.parallel(work, range(20))
        """,
        "info": "metadata=tfds.core.MetadataDict()",
    },
    "a reused buffer, and a file of the builder's own": {
        "generate": """
            (self.data_path / "notes.txt").write_text("kept")
            row = np.zeros(3, np.int64)
            for n in range(100):
                row += n
                yield n, {"n": row}
        """,
        "features": '{"n": tfds.features.Tensor(shape=(3,), dtype=np.int64)}',
    },
    "own shards": {
        "generate": "pass",
        "base": "ShardBasedBuilder",
        "members": """
            def _shard_iterators_per_split(self, dl_manager):
                return {"train": [lambda size=size: ((0, {"n": -n}) for n in range(size)) for size in (5, 0, 40, 1, 0)]}
        """,
    },
}


# An older stock has no ShardBasedBuilder, and refuses an unshuffled split whose text keys repeat.
_MARKS = {
    "own shards": needs_recent_tfds,
    "parallel, lazy and unshuffled": needs_recent_tfds,
    "parallel, with unshuffled NumPy keys": pytest.mark.skipif(TFDS_VERSION == (4, 9, 7), reason="stock refuses them"),
}


@pytest.mark.parametrize("form", [pytest.param(it, marks=_MARKS.get(it, ())) for it in FORMS])
def test_a_form_of_builder_gives_stocks_dataset(toy, form):
    toy.define(**FORMS[form]).run()
    assert_same_as_stock(toy.version, toy.stock())
    assert Run(["verify", toy.version]).wait().status == 0


@pytest.mark.parametrize(
    ("flags", "config"), [(["--num-shards", 7], "num_shards"), (["--max_examples_per_split", 7], "")]
)
def test_options_mean_what_they_do_in_tfds(toy, flags, config):
    toy.define(COUNTING).run(*flags)
    assert_same_as_stock(toy.version, toy.stock(**{config or "max_examples_per_split": 7}))


@pytest.mark.slow
def test_a_large_split_gets_stocks_shards(toy):
    toy.define("for n in range(140): yield n, {'n': n, 'blob': noise(n, 1 << 20)}", features=BLOBS).run()
    assert len(list(toy.version.glob("*.tfrecord-*"))) == 2
    assert_same_as_stock(toy.version, toy.stock())


def test_configs(toy):
    members = """
        BUILDER_CONFIGS = [Sized(name="few", size=3), Sized(name="more", size=9)]
        DEFAULT_BUILDER_CONFIG_NAME = "more"
    """
    top = """
        import dataclasses
        @dataclasses.dataclass
        class Sized(tfds.core.BuilderConfig):
            size: int = 0
    """
    toy.define("for n in range(self.builder_config.size): yield n, {'n': n}", members=members, top=top)
    assert toy.run("--json").json["datasets"][0]["name"] == "toy/more:1.0.0"
    assert [each["status"] for each in toy.run("--all-configs", "--json").json["datasets"]] == ["built", "unchanged"]
    assert_same_as_stock(toy.data / "toy/few/1.0.0", toy.stock("few"))
    assert files_of(toy.data / "toy/.config") == files_of(toy.folder / "stock/toy/.config")
    toy.run("--config", '{"name": "mine", "size": 5}')
    assert len(records(toy.data / "toy/mine/1.0.0", "train")) == 5
    assert "Did you mean few" in toy.run("--config", "feww", status=2).err


def test_array_record_holds_the_same_examples(toy):
    import tensorflow_datasets as tfds

    toy.define("for n in range(3000): yield n, {'n': n, 'blob': noise(n, 2000)}", features=BLOBS)
    assert "tfds.data_source(" in toy.run("--file-format", "array_record", "--num-shards", 3).err
    ours = [example["n"] for example in tfds.builder_from_directory(toy.version).as_data_source("train")]
    assert ours == [record["n"].int64_list.value[0] for record in records(toy.stock(), "train")]
    assert "--file-format array_record" in toy.run("--file-format", "tfrecord", status=1).err
    toy.run("--overwrite")
    assert toy.values() == ours


@pytest.mark.parametrize("shuffled", [True, False])
@pytest.mark.parametrize("loop", ["yield from", "return"])
def test_bytes_do_not_depend_on_workers_or_budget(toy, shuffled, loop):
    work = "lambda n: [(n * 7919 % 4001, {'n': n, 'blob': noise(n, 2_000_000 if n % 997 == 0 else n * 3)})]"
    info = f"disable_shuffling={not shuffled}"
    toy.define(f"{loop} shardwriter.parallel({work}, range(4000))", features=BLOBS, info=info)
    settings = [(1, "8G"), (2, "8G"), (5, "8G"), (5, "220M")]
    builds = [toy.clean_files("--workers", count, "--memory", size, "--num-shards", 3) for count, size in settings]
    assert all(build == builds[0] for build in builds)


@pytest.mark.skipif(not Path("/usr/share/datasets/fashion-mnist").exists(), reason="needs dataset-fashion-mnist")
@pytest.mark.slow
def test_fashion_mnist_by_name(tmp_path):
    import gzip
    import hashlib

    import numpy as np
    import tensorflow_datasets as tfds

    raw = Path("/usr/share/datasets/fashion-mnist")
    run = Run(["prepare", "fashion_mnist", "--manual-dir", raw, "--skip-checksums", "--data-dir", tmp_path]).wait()
    line = run.err.splitlines()[-1].strip()
    assert line == f'tfds.load("fashion_mnist:3.0.1", data_dir={json.dumps(str(tmp_path))})'
    for split, dataset in eval(line, {"tfds": tfds}).items():
        stem = {"train": "train", "test": "t10k"}[split]
        images = np.frombuffer(gzip.decompress((raw / f"{stem}-images-idx3-ubyte.gz").read_bytes())[16:], np.uint8)
        labels = np.frombuffer(gzip.decompress((raw / f"{stem}-labels-idx1-ubyte.gz").read_bytes())[8:], np.uint8)
        order = sorted(range(len(labels)), key=lambda n: hashlib.md5(f"{split}{n}".encode()).digest())
        (batch,) = dataset.batch(len(labels)).as_numpy_iterator()
        assert np.array_equal(batch["label"], labels[order])
        assert np.array_equal(batch["image"], images.reshape(-1, 28, 28, 1)[order])
