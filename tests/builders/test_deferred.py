"""A `_generate_examples` call that is put off must give what it gives when made at once, as TFDS makes it."""

import types

import numpy as np
import pytest
import tensorflow_datasets as tfds

from shardwriter.builders.splits import Splits
from shardwriter.options import Options

SPLITS = ("train", "test")
SETTINGS = {"split": None}
CURRENT = None


def made_with(split_generators, generate, folder, **members):
    members |= {"_split_generators": split_generators, "_generate_examples": generate, "folder": folder}
    members |= {"VERSION": tfds.core.Version("1.0.0"), "__module__": __name__, "_info": info}
    with tfds.core.registered.skip_registration():
        return type("Toy", (tfds.core.GeneratorBasedBuilder,), members)(data_dir=folder)


def info(self):
    return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict({"n": np.int64}))


def splits_of(builder):
    return Splits(builder, Options(data_dir=str(builder.folder)), (), 1, lambda event: None)


def an_object():
    def splits(self, _):
        options = types.SimpleNamespace()
        return {options.split: self._generate_examples(options) for options.split in SPLITS}  # noqa: B035

    return splits, returning(lambda self, options: options.split)


def returning(read):
    def generate(self, given=None):
        return [read(self, given)]

    return generate


def changing(make, change, read):
    def splits(self, _):
        given, found = make(self), {}
        for split in SPLITS:
            change(self, given, split)
            found[split] = self._generate_examples(given)
        return found

    return splits, returning(read)


def a_shared_set():
    def splits(self, _):
        seen = set()
        return {split: self._generate_examples(seen) for split in SPLITS} | {"count": [len(seen)]}

    def generate(self, seen):
        return [note(seen)]

    return splits, generate


def note(seen):
    seen.add(len(seen))
    return sorted(seen)


def a_global():
    def change(self, given, split):
        global CURRENT
        CURRENT = split

    return changing(lambda self: None, change, lambda self, given: CURRENT)


def a_reused_file():
    def splits(self, _):
        found = {}
        for split in SPLITS:
            put(self.folder / "list", split)
            found[split] = self._generate_examples(self.folder / "list")
        return found

    return splits, returning(lambda self, path: path.read_text())


def put(path, text):
    path.write_text(text)


def a_lazy_result():
    def generate(self, given):
        first = given["split"]
        return ((first, given["split"]) for _ in range(1))

    return changing(lambda self: {}, lambda self, given, split: given.update(split=split), None)[0], generate


CASES = {
    "object": an_object(),
    "nested list": changing(lambda _: {"a": [[]]}, lambda _, d, s: d["a"][0].append(s), lambda _, d: repr(d)),
    "array": changing(lambda _: np.zeros(1), lambda _, a, s: a.fill(len(s)), lambda _, a: a[0]),
    "iterator": changing(lambda _: iter(range(9)), lambda _, i, s: next(i), lambda _, i: i.__length_hint__()),
    "attribute": changing(lambda _: None, lambda b, _, s: setattr(b, "split", s), lambda b, _: b.split),
    "attribute's member": changing(
        lambda b: setattr(b, "of", {"x": {}}), lambda b, _, s: b.of["x"].update(s=s), lambda b, _: b.of["x"]["s"]
    ),
    "class attribute": changing(lambda _: None, lambda b, _, s: setattr(type(b), "split", s), lambda b, _: b.split),
    "global's member": changing(lambda _: None, lambda *a: SETTINGS.update(split=a[2]), lambda *_: SETTINGS["split"]),
    "global": a_global(),
    "changed by the call": a_shared_set(),
    "file": a_reused_file(),
    "lazy result": a_lazy_result(),
}


@pytest.mark.parametrize("case", CASES)
def test_a_call_sees_what_it_would_have_seen_at_once(case, tmp_path):
    at_once = made_with(*CASES[case], tmp_path)._split_generators(None)
    expected = {name: list(examples) for name, examples in at_once.items()}
    assert expected["train"] != expected["test"]
    splits = splits_of(made_with(*CASES[case], tmp_path))
    assert {name: list(splits.open(name)) for name in splits.names} == expected


def test_a_call_with_plain_arguments_waits_for_its_split(tmp_path, capsys):
    def split_generators(self, _):
        return {split: self._generate_examples([self.folder / split], {"name": split}) for split in SPLITS}

    def generate(self, paths, settings):
        print(settings["name"])
        return []

    splits = splits_of(made_with(split_generators, generate, tmp_path))
    splits.open("test")
    assert capsys.readouterr().out == "test\n"
