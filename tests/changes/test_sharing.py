"""Nothing leaks into the folder that people share, and nothing is hidden from the user."""

import json
import re
import zlib

import shardwriter
from tests.harness import call_apart, files_of


def contents(folder):
    for data in files_of(folder).values():
        yield data
        yield from (zlib.decompressobj(31).decompress(data[m.start() :]) for m in re.finditer(b"\x1f\x8b\x08", data))


def test_the_version_folder_and_its_copy_hold_no_path_key_or_setting(toy, monkeypatch):
    generate = """
        os.environ["TOKEN"] = "SECRET-token"
        def read(url):
            n = int((HERE / "SECRET-file").read_text()) + int(url[-1])
            if url.endswith("2"):
                raise ValueError(f"{url} refused {os.environ['TOKEN']}")
            yield url, {"n": "text" if url.endswith("3") else n}
        return shardwriter.parallel(read, [f"https://example.com/?Signature=SECRET{n}" for n in range(5)])
    """
    (toy.folder / "SECRET-file").write_text("1")
    said = toy.define(generate).run("--skip-bad", 2, "--publish-dir", toy.folder / "public").err
    for folder in (toy.version, toy.folder / "public/toy/1.0.0"):
        assert not any(b"SECRET" in data or bytes(toy.folder) in data for data in contents(folder))
        assert len((folder / "shardwriter.skipped.jsonl").read_text().splitlines()) == 2
    assert [path.name for path in (toy.folder / "public/toy").iterdir()] == ["1.0.0"]
    with open(re.search(r"listed in (\S+)\.\n", said)[1]) as lines:
        assert [json.loads(line)["input"][-2] for line in lines] == ["2", "3"]


def test_quiet_prints_warnings_and_nothing_else(toy):
    generate = """
        print("progress")
        logging.warning("by %s", "logging")
        absl.logging.warning("by absl")
        warnings.warn("by warnings")
        yield from ((n, {"n": n}) for n in range(9))
    """
    toy.define(generate, top="import logging, warnings, absl.logging")
    lines = toy.run("--quiet", "--max-examples-per-split", 2).err.splitlines()
    assert [line.partition("Warning: ")[2][:15] for line in lines] == [
        "by logging",
        "by absl",
        "by warnings",
        "This dataset is",
    ]
    assert toy.run().err.count("by logging") == 1


def _made_of_partial_inputs(folder):
    settings = {"data_dir": folder, "quiet": True}
    odd = shardwriter.write(
        lambda n: {"n": n} if n % 2 else None, iter(range(99)), name="odd", max_examples_per_split=9, **settings
    )
    packed = shardwriter.pack(odd.path, name="packed", **settings)
    derived = shardwriter.write(lambda each: each, shardwriter.open(packed.path), name="derived", **settings)
    return [shardwriter.inspect(each.path).partial for each in (odd, packed, derived)]


def test_what_is_made_of_partial_inputs_is_partial(tmp_path):
    assert call_apart(_made_of_partial_inputs, tmp_path) == [
        "capped at 9 examples a split",
        *["made of a partial source"] * 2,
    ]
