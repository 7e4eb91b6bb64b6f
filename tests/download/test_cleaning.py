"""--clean-downloads deletes what a finished dataset fetched, and nothing that anyone still needs."""

import json
import os
from functools import partial

import pytest

from shardwriter.download.claims import Claim
from shardwriter.download.cleaning import clean
from tests.download.loopback import tar_of
from tests.harness import Run, Toy

URL = "https://data.test/a.tar.gz"
ARCHIVE = tar_of({"inner.tar.gz": tar_of({"n.txt": b"7"})})


def set_environment(variables):
    os.environ.update(variables)


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file() and ".claims" not in path.parts}


def use(site, dataset, url=URL):
    claim = Claim(site.downloads, "data", dataset)
    manager = site.ours(claim=claim, name=dataset.partition(":")[0].partition("/")[0])
    return claim, manager.extract(manager.download_and_extract(url) / "inner.tar.gz")


def run_clean(site, claim):
    return clean(claim, site.downloads, site.downloads / "extracted", [site.manual])


@pytest.mark.quick
def test_a_manual_archive_stays_and_what_came_out_of_it_goes(site):
    (site.manual / "a.tar.gz").write_bytes(ARCHIVE)
    claim, _ = use(site, "things:1.0.0")
    assert run_clean(site, claim).bytes
    assert not files_in(site.downloads)
    assert (site.manual / "a.tar.gz").read_bytes() == ARCHIVE


@pytest.mark.quick
@pytest.mark.parametrize(
    ("other", "finished", "is_kept"),
    [("others:1.0.0", True, True), ("things/b:1.0.0", False, True), ("things/b:1.0.0", True, False)],
)
def test_what_another_build_needs_stays(site, server, other, finished, is_kept):
    server.serve(URL, ARCHIVE)
    site.register(URL, ARCHIVE)
    theirs, folder = use(site, other)
    if finished:
        theirs.finish()
    ours, _ = use(site, "things/a:1.0.0")
    assert run_clean(site, ours).kept_for == ({other} if is_kept else set())
    assert (folder / "n.txt").exists() == is_kept
    run_clean(site, theirs)
    assert not files_in(site.downloads)


@pytest.mark.quick
def test_an_extraction_that_stock_tfds_made_for_another_dataset_stays(site, server):
    server.serve(URL, ARCHIVE)
    site.register(URL, ARCHIVE)
    folder = site.stock().download_and_extract(URL)
    assert run_clean(site, use(site, "others:1.0.0")[0]).kept_for == {"things"}
    assert (folder / "inner.tar.gz").exists()


@pytest.mark.quick
def test_a_claim_never_leads_outside_the_download_folders(site, server, tmp_path):
    server.serve(URL, ARCHIVE)
    claim, _ = use(site, "things:1.0.0")
    (site.downloads / "link").symlink_to(tmp_path)
    paths = [site.checksums, site.downloads / "../checksums.tsv", site.downloads / "link/checksums.tsv"]
    paths += [site.downloads, site.downloads / "things/.."]
    with next((site.downloads / ".claims").iterdir()).open("a") as file:
        file.writelines("\n" + json.dumps(["fetched", str(path)]) for path in paths)
    run_clean(site, claim)
    assert site.checksums.exists()
    assert site.downloads.exists()


def test_the_command_cleans_once_all_splits_and_configs_are_built(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.serve(URL, ARCHIVE)
    toy = Toy(tmp_path).define(
        "yield 0, {'n': len((split / 'inner.tar.gz').read_bytes())}",
        splits=f"{{name: self._generate_examples(dl_manager.download_and_extract({URL!r})) for name in 'ab'}}",
        members="BUILDER_CONFIGS = [tfds.core.BuilderConfig(name=name) for name in ('one', 'two')]",
    )

    def run(*arguments):
        line = ["prepare", *arguments, "--imports", "toy", "--data-dir", toy.data, "--clean-downloads"]
        run = Run(line, partial(set_environment, server.environment)).wait()
        assert run.status == 0, run.err
        return run.err

    assert "the downloads are kept" in run("toy/one", "--split", "a")
    assert "deleted" in run("toy/one", "toy/two")
    assert not files_in(toy.data / "downloads")
    asked = len(server.ranges_asked[URL])
    toy.run("--config", "one", before=partial(set_environment, server.environment))
    assert len(server.ranges_asked[URL]) == asked
    assert run("toy", "--all-configs", "--if-changed", "--skip-sample-check").count("is there already") == 2
    assert not files_in(toy.data / "downloads")
