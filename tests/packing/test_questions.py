"""A source with two honest readings stops with the option that chooses, and that option gives the right data."""

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shardwriter import BuildError, UsageError
from tests.packing.test_images import save, turned


def parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_folders_named_for_splits_are_no_classes(packed, tmp_path):
    for name in ("training_set/cat/a.png", "training_set/dog/a.png", "test_set/dog/a.png"):
        save(tmp_path / name)
    result = packed(tmp_path)
    assert (result.column("label"), result.column("label", "test")) == ([0, 1], [1])


def test_a_card_decides_subsets_and_splits_as_it_does_for_datasets(packed, tmp_path):
    card, repository = "---\nconfigs:\n", tmp_path / "repository"
    for number, subset in enumerate(("en", "fr")):
        card += f"- config_name: {subset}\n  data_files:\n"
        for at, split in enumerate(("train", "test_matched")):
            parquet(repository / f"{subset}/part{at}.parquet", n=[10 * number + at])
            card += f"  - split: {split}\n    path: {subset}/part{at}*\n"
    (repository / "README.md").write_text(card + "---\n")
    with pytest.raises(UsageError, match="--subset"):
        packed(repository)
    ours, theirs = (
        packed(repository, subset="fr"),
        datasets.load_dataset(str(repository), "fr", cache_dir=tmp_path / "c"),
    )
    assert {split: ours.column("n", split) for split in ours.records} == {
        split: it["n"][:] for split, it in theirs.items()
    }


def test_a_gap_in_numbered_shards(packed, tmp_path):
    for number in (0, 2):
        parquet(tmp_path / f"data/train-0000{number}-of-00003.parquet", n=[number])
    with pytest.raises(BuildError, match="--partial"):
        packed(tmp_path)
    assert packed(tmp_path, partial=True).column("n") == [0, 2]


def test_a_drawing_on_a_transparent_ground(packed, tmp_path):
    Image.fromarray(np.uint8([[[0, 0, 0, 255], [0, 0, 0, 0]]])).save(tmp_path / "a.png")
    assert packed(tmp_path).column("image") == [[[[0, 0, 0, 255], [0, 0, 0, 0]]]]
    assert packed(tmp_path, background="white").column("image") == [[[[0] * 3, [255] * 3]]]


def test_a_palette_mask_keeps_its_class_numbers(packed, tmp_path):
    mask = Image.fromarray(np.uint8([[0, 1, 2]]))
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    for name in ("a.png", "b.png"):
        mask.save(tmp_path / name)
    with pytest.raises(BuildError, match="--palette"):
        packed(tmp_path)
    assert packed(tmp_path, palette="indices").column("image") == [[[[0], [1], [2]]]] * 2


def test_a_photo_is_upright_and_one_that_is_cut_short_is_bad(packed, tmp_path):
    save(tmp_path / "a.jpg", exif=turned())
    assert packed(tmp_path).rows[0]["image"].shape == (16, 8, 3)
    (tmp_path / "b.jpg").write_bytes(save(tmp_path / "b.jpg", size=(300, 300)).read_bytes()[:-200])
    with pytest.raises(BuildError, match=r"b\.jpg"):
        packed(tmp_path)


def test_a_quote_swallows_no_rows(packed, tmp_path):
    (tmp_path / "t.tsv").write_text('n\ttext\n1\t"open\n2\tplain\n3\tshut"\n')
    with pytest.raises(BuildError, match="--quote"):
        packed(tmp_path)
    assert packed(tmp_path, quote="").column("text") == ['"open', "plain", 'shut"']


def test_durations_of_two_units(packed, tmp_path):
    for name, unit in {"a": "s", "b": "ms"}.items():
        parquet(tmp_path / f"{name}.parquet", took=pa.array([2], pa.duration(unit)))
    with pytest.raises(BuildError, match="--time-unit"):
        packed(tmp_path)
    assert packed(tmp_path, time_unit="ms").column("took") == [2000, 2]
