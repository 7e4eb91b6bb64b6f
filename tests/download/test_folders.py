"""The download folder as stock TFDS sees it, and files supplied by hand."""

import json
import os
import sys

import pytest
import tensorflow_datasets as tfds

from shardwriter.errors import DownloadError
from tests.download.loopback import Reply, tar_of, zip_of
from tests.versions import TFDS_VERSION, needs_recent_tfds

URL = "https://data.test/v1/all.tar.gz"
DRIVE = "https://drive.google.com/uc?export=download&id=abc"
RIGHT, WRONG = tar_of({"a.txt": b"right"}), tar_of({"a.txt": b"wrong"})


def contents(manager, url=URL):
    return (manager.download_and_extract(url) / "a.txt").read_bytes()


@pytest.mark.parametrize("registered", [True, False])
@pytest.mark.parametrize("order", [("ours", "stock"), ("stock", "ours")])
def test_either_tool_reuses_the_others_download_and_extraction(site, server, order, registered):
    url = "https://data.test/get?id=7"
    server.serve(url, Reply(RIGHT, headers={"Content-Disposition": "attachment; filename=all.tgz"}))
    if registered:
        site.register(url, RIGHT)
    first, second = (getattr(site, tool)() for tool in order)
    folder = first.download_and_extract(url)
    (folder / "a.txt").write_bytes(b"not extracted again")
    assert second.download_and_extract(url) == folder
    assert contents(second, url) == b"not extracted again"
    assert len(server.ranges_asked[url]) == 1
    sizes = dict(zip(order, (first.downloaded_size, second.downloaded_size), strict=True))
    assert sizes["ours"] == len(RIGHT)
    assert sizes["stock"] == len(RIGHT) or TFDS_VERSION == (4, 9, 7)  # That one counts only what it registers.


def test_info_files_say_what_stocks_do(site, server):
    server.serve(URL, RIGHT)
    info = site.stock().download(URL).with_suffix(".gz.INFO")
    stocks = json.loads(info.read_text())
    info.unlink()
    site.ours().download(URL)
    assert json.loads(info.read_text()) == stocks


@needs_recent_tfds
def test_the_flat_folder_of_older_tfds_is_reused_and_a_cut_file_is_not(site, server):
    server.serve(URL, RIGHT)
    site.register(URL, RIGHT)
    name = site.ours().download(URL).name
    for path in (site.downloads / "things").iterdir():
        path.rename(site.downloads / path.name)
    assert site.ours().download(URL) == site.downloads / name
    os.truncate(site.downloads / name, 20)
    assert site.ours().download(URL).read_bytes() == RIGHT


@pytest.mark.parametrize("later", ["stock", "ours"])
def test_what_skip_checksums_let_through_never_passes_for_the_registered_file(site, server, later):
    server.serve(URL, WRONG, RIGHT)
    site.register(URL, RIGHT)
    assert contents(site.ours(skip_checksums=True)) == contents(site.ours(skip_checksums=True)) == b"wrong"
    assert contents(getattr(site, later)()) == b"right"


def test_nor_does_the_extraction_of_a_file_supplied_by_hand(site):
    site.register(URL, RIGHT, "all.tar.gz")
    (site.manual / "all.tar.gz").write_bytes(WRONG)
    with pytest.raises(DownloadError, match="--skip-checksums accepts it"):
        contents(site.ours())
    manager = site.ours(skip_checksums=True)
    assert contents(manager) == b"wrong"
    assert [file.path for file in manager.obtained() if file.by_hand] == [site.manual / "all.tar.gz"]
    (site.manual / "all.tar.gz").write_bytes(RIGHT)
    assert contents(site.stock(manual_dir=site.manual)) == b"right"


def test_a_file_downloaded_anew_is_extracted_anew(site, server):
    server.serve(URL, WRONG, RIGHT)
    assert contents(site.ours()) == b"wrong"
    os.utime(site.ours().download_and_extract(URL), (0, 0))
    site.ours().download(URL).unlink()
    assert contents(site.ours()) == b"right"


def test_a_replaced_archive_of_the_same_size_and_date_is_extracted_anew(site):
    path = site.manual / "all.tar"
    for text in (b"old", b"new"):
        path.write_bytes(tar_of({"a.txt": text}, ""))
        os.utime(path, (0, 0))
        assert (site.ours().extract(path) / "a.txt").read_bytes() == text


def test_registering_writes_what_stock_then_accepts(site, server):
    server.serve(URL, RIGHT)
    path = site.ours(register_checksums=True).download(URL)
    assert site.checksums.read_text().startswith(f"{URL}\t{len(RIGHT)}\t")
    assert site.stock(force_checksums_validation=True).download(URL) == path
    assert len(server.ranges_asked[URL]) == 1


def test_checksums_that_the_builder_downloads_are_enforced(site, server):
    site.register(URL, RIGHT)
    server.serve("https://data.test/sums.txt", site.checksums.read_bytes())
    server.serve(URL, WRONG)
    site.checksums.write_text("")
    manager = site.ours()
    manager.download_checksums("https://data.test/sums.txt")
    with pytest.raises(DownloadError, match="SHA-256"):
        manager.download(URL)


@pytest.mark.parametrize("body", [RIGHT, zip_of({"a.txt": b"right"})], ids=["tar", "zip"])
def test_a_url_with_no_file_name_can_be_supplied_where_the_error_says(site, body):
    with pytest.raises(DownloadError) as raised:
        site.ours().download(DRIVE)
    with open(str(raised.value).partition("put it at ")[2], "wb") as file:
        file.write(body)
    manager = site.ours()
    assert contents(manager, DRIVE) == b"right"
    assert [name for name, _ in manager.iter_archive(manager.download(DRIVE))] == ["a.txt"]


def test_a_file_with_the_registered_checksum_counts_under_any_name(site, server):
    site.register(DRIVE, RIGHT)
    (site.manual / "a decoy of the same size").write_bytes(bytes(len(RIGHT)))
    (site.manual / "saved by a browser (1).tar.gz").write_bytes(RIGHT)
    assert contents(site.ours(), DRIVE) == b"right"
    assert not server.ranges_asked


def test_the_end_of_a_url_names_its_file_only_where_it_can_mean_nothing_else(site, server):
    twin = URL.replace("v1", "v2")
    server.serve(URL, RIGHT)
    server.serve(twin, RIGHT)
    (site.manual / "all.tar.gz").write_bytes(WRONG)
    assert contents(site.ours(instructions="Put your own files here.")) == b"right"
    assert [path.read_bytes() for path in site.ours().download([URL, twin])] == [RIGHT, RIGHT]
    manager = site.ours()
    assert contents(manager) == b"wrong"
    with pytest.raises(DownloadError, match="could stand for"):
        manager.download(twin)


def test_a_supplied_file_that_is_passed_over_is_told_the_name_that_works(site, server):
    server.serve_behind_drive_page(DRIVE, WRONG)
    (site.manual / "from the browser.tar.gz").write_bytes(RIGHT)
    site.ours().download(DRIVE)
    (site.manual / "from the browser.tar.gz").rename(site.manual / site.said().partition("name it ")[2])
    assert contents(site.ours(), DRIVE) == b"right"


def test_an_empty_manual_folder_gets_the_builders_instructions(site):
    with pytest.raises(DownloadError, match=r"(?s)--manual-dir.*Ask the authors"):
        _ = site.ours(instructions="Ask the authors.").manual_dir


def test_registered_sizes_are_held_against_the_free_disk_before_any_request(site, server):
    site.checksums.write_text(f"{URL}\t{2**60}\t{'0' * 64}\n")
    server.serve(URL, RIGHT)
    with pytest.raises(DownloadError, match=r"to download and at least .* to extract.*--download-dir"):
        contents(site.ours())
    assert not server.ranges_asked
    assert contents(site.ours(skip_checksums=True)) == b"right"


@needs_recent_tfds
def test_resources_and_nesting_come_back_as_from_stock(site, server):
    server.serve(URL, RIGHT)
    server.serve("https://data.test/odd", zip_of({"a.txt": b"odd"}))
    methods = tfds.download.ExtractMethod

    def request():
        kept = tfds.download.Resource(url=URL, extract_method=methods.NO_EXTRACT, relative_download_dir="sub")
        odd = tfds.download.Resource(url="https://data.test/odd", extract_method=methods.ZIP)
        return {"z": [URL, (kept, URL)], "a": {1: odd}, "none": []}

    ours, stocks = site.ours().download_and_extract(request()), site.stock().download_and_extract(request())
    assert repr(ours) == repr(stocks)


def test_every_public_member_of_stocks_manager_is_replaced(site):
    public = {name for name in vars(tfds.download.DownloadManager) if not name.startswith("_")}
    assert public <= set(vars(type(site.ours())))


def test_kaggle_data_comes_through_a_stand_in_for_its_command(site, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DownloadError, match="pip install kaggle"):
        site.ours().download_kaggle_data("owner/name")
    body = zip_of({"a.txt": b"right"})
    (tmp_path / "kaggle").write_text(
        f"#!{sys.executable}\nimport sys\nopen(sys.argv[4] + '/n.zip', 'wb').write({body})"
    )
    (tmp_path / "kaggle").chmod(0o755)
    assert site.ours().download_kaggle_data("owner/name") == site.downloads / "owner_name"
    assert (site.downloads / "owner_name/a.txt").read_bytes() == b"right"
    assert site.leftovers() == []
