"""Runs the command on small builders, and stock TFDS on the same ones.

Each run is a fork of a server that has imported TFDS, which saves a second each time.
"""

import concurrent.futures
import importlib.util
import json
import multiprocessing
import os
import sys
import tempfile
import textwrap
import time
import types
from pathlib import Path

import psutil

COMMAND = str(Path(sys.executable).with_name("shardwriter"))
_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(
    ["shardwriter.preparation.dataset", "shardwriter.preparation.prepare", "shardwriter.cli.main"]
)

_TEMPLATE = """\
import os, signal, time
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

import shardwriter

HERE = Path(__file__).parent


def log(text):
    with open(HERE / "log", "a") as file:
        file.write(f"{{text}}\\n")


def first_time(name):
    try:
        (HERE / name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def noise(seed, size):
    return np.random.default_rng(seed).bytes(size)

{top}

class Toy(tfds.core.{base}):
    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "None needed."

    def _info(self):
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict({features}), {info})

    def _split_generators(self, dl_manager):
        self.raw = HERE / "raw"
        return {splits}

    def _generate_examples(self, split="train"):
{generate}

{members}
"""
NUMBERS = '{"n": np.int64}'
BLOBS = '{"n": np.int64, "blob": tfds.features.Tensor(shape=(), dtype=np.str_)}'
ONE_SPLIT = '{"train": self._generate_examples()}'
TWO_SPLITS = '{name: self._generate_examples(name) for name in ("train", "test")}'


def hide_test_modules():
    """A build records which of the user's modules are loaded, and a real command would have none of these."""
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "tests"}


def _main(arguments, out, err, before):
    os.setsid()
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    if before:
        before()
    hide_test_modules()
    from shardwriter.cli.main import main

    sys.argv = ["shardwriter", *arguments]
    main()


class Run:
    def __init__(self, arguments, before=None):
        self._files = [tempfile.NamedTemporaryFile("r"), tempfile.NamedTemporaryFile("r")]  # noqa: SIM115
        names = [file.name for file in self._files]
        self.process = _SERVER.Process(target=_main, args=(list(map(str, arguments)), *names, before))
        self.process.start()

    def wait(self):
        self.process.join(200)
        assert self.process.exitcode is not None, self.err
        self.status = self.process.exitcode
        return self

    def survivors(self):
        def is_ours(process):
            try:
                return os.getsid(process.pid) == self.process.pid and process.status() != psutil.STATUS_ZOMBIE
            except (OSError, psutil.Error):
                return False

        return list(filter(is_ours, psutil.process_iter()))

    @property
    def out(self):
        return Path(self._files[0].name).read_text()

    @property
    def err(self):
        return Path(self._files[1].name).read_text()

    @property
    def json(self):
        return json.loads(self.out)


def call_apart(function, *arguments):
    """In a fork of the server. Here TensorFlow may have run, and each build would then start Python afresh."""
    with concurrent.futures.ProcessPoolExecutor(1, _SERVER) as pool:
        return pool.submit(function, *arguments).result()


class Toy:
    """A builder's file, with a folder for its input, a data dir, and a log that its code may write to."""

    def __init__(self, folder):
        self.folder = folder
        self.file, self.raw, self.data = folder / "toy.py", folder / "raw", folder / "data"
        self.version = self.data / "toy" / "1.0.0"
        self.raw.mkdir(parents=True)

    def define(self, generate, *, features=NUMBERS, splits=ONE_SPLIT, info="", top="", members="", base=None):
        generate, members = (textwrap.indent(textwrap.dedent(c), " " * n) for c, n in ((generate, 8), (members, 4)))
        parts = {"features": features, "splits": splits, "info": info, "top": textwrap.dedent(top), "members": members}
        self.file.write_text(_TEMPLATE.format(generate=generate, base=base or "GeneratorBasedBuilder", **parts))
        return self

    def start(self, *flags, data=None, before=None):
        return Run(["prepare", self.file, "--manual-dir", self.raw, "--data-dir", data or self.data, *flags], before)

    def run(self, *flags, status=0, **settings):
        run = self.start(*flags, **settings).wait()
        assert run.status == status, run.err
        return run

    def take_log(self):
        path = self.folder / "log"
        lines = path.read_text().split() if path.exists() else []
        path.unlink(missing_ok=True)
        return lines

    def clean_files(self, *flags):
        """What a build gives that nothing disturbs."""
        data = Path(tempfile.mkdtemp(dir=self.folder))
        self.run(*flags, data=data)
        self.take_log()
        return files_of(data / "toy" / "1.0.0")

    def stock(self, config=None, **download_config):
        import tensorflow_datasets as tfds

        from shardwriter.compat.tfds_builders import stay_offline

        stay_offline()
        name = f"{self.folder.name}.toy"  # As `tfds build` imports it.
        package = sys.modules[self.folder.name] = types.ModuleType(self.folder.name)
        package.__file__, package.__path__ = str(self.folder / "__init__.py"), [str(self.folder)]
        spec = importlib.util.spec_from_file_location(name, self.file)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        with tfds.core.registered.skip_registration():
            spec.loader.exec_module(module)
        builder = module.Toy(data_dir=self.folder / "stock", config=config)
        settings = tfds.download.DownloadConfig(manual_dir=self.raw, try_download_gcs=False, **download_config)
        builder.download_and_prepare(download_config=settings)
        return Path(builder.data_dir)

    def values(self, split="train", field="n"):
        """In stored order, by TensorFlow's reader."""
        return [record[field].int64_list.value[0] for record in records(self.version, split)]


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def records(folder, split):
    import tensorflow as tf

    paths = sorted(map(str, folder.glob(f"*-{split}.tfrecord-*")))
    raw = tf.data.TFRecordDataset(paths).batch(4096).as_numpy_iterator()
    return [dict(tf.train.Example.FromString(record).features.feature) for batch in raw for record in batch]


def assert_same_as_stock(ours, stock):
    info = json.loads((stock / "dataset_info.json").read_text())
    assert json.loads((ours / "dataset_info.json").read_text()) == info
    for path in stock.iterdir():
        if path.suffix in (".json", ".txt") and path.name != "dataset_info.json":
            parse = json.loads if path.suffix == ".json" else bytes
            assert parse((ours / path.name).read_bytes()) == parse(path.read_bytes()), path.name
        assert (ours / path.name).exists()
    for split in info["splits"]:
        assert records(ours, split["name"]) == records(stock, split["name"])


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
