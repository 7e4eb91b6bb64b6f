"""Files and folders that Hugging Face's `datasets` wrote, or reads."""

import io
import json

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image

from shardwriter import BuildError


def png(shade):
    file = io.BytesIO()
    Image.new("RGB", (3, 2), (shade, 0, 0)).save(file, "PNG")
    return file.getvalue()


def wav(*samples):
    file = io.BytesIO()
    soundfile.write(file, np.int16(samples), 8000, format="WAV")
    return file.getvalue()


def labelled(names, labels):
    return datasets.Dataset.from_dict({"label": labels}, datasets.Features(label=datasets.ClassLabel(names=names)))


@pytest.fixture(scope="module")
def pets():
    features = datasets.Features(
        label=datasets.ClassLabel(names=["zebra", "unused", "ant"]),
        tags=datasets.List(datasets.ClassLabel(names=["O", "B", "I"])),
        objects=datasets.Sequence({"kind": datasets.ClassLabel(names=["y", "x"]), "area": datasets.Value("float32")}),
        image=datasets.Image(),
        views=datasets.List(datasets.Image()),
        grid=datasets.Array2D((2, 2), "int16"),
    )
    columns = {
        "label": [2, -1],
        "tags": [[2, 0], []],
        "objects": [{"kind": [1], "area": [0.5]}, {"kind": [], "area": []}],
        "image": [{"bytes": png(shade), "path": None} for shade in (1, 2)],
        "views": [[{"bytes": png(3), "path": None}], []],
        "grid": [[[1, 2], [3, 4]]] * 2,
    }
    # Encoding audio would need torchcodec. Casting what is already in its stored form does not.
    sounds = datasets.Dataset.from_dict(columns, features).add_column(
        "audio", [{"bytes": wav(1, -2), "path": "a.wav"}] * 2
    )
    return sounds.cast_column("audio", datasets.Audio())


def test_the_schema_survives(packed, tmp_path, pets):
    pets.to_parquet(tmp_path / "t.parquet")
    pets.save_to_disk(tmp_path / "saved", num_shards=2)
    result = packed(tmp_path / "t.parquet")
    assert packed(tmp_path / "saved").records == result.records and not result.warnings
    assert result.features["label"].names == ["zebra", "unused", "ant"] and result.column("label") == [2, -1]
    assert result.features["tags"].names == ["O", "B", "I"] and result.column("tags") == [[2, 0], []]
    assert result.features["objects"]["kind"].names == ["y", "x"] and result.rows[0]["objects"]["kind"] == [1]
    assert (result.stored("image"), result.stored("views")) == ([[png(1)], [png(2)]], [[png(3)], []])
    assert result.rows[0]["image"].shape == (2, 3, 3) and result.column("grid")[0] == [[1, 2], [3, 4]]
    assert result.column("audio") == [[1, -2]] * 2 and result.features["audio"].sample_rate == 8000
    assert packed(tmp_path / "t.parquet", columns={"label": "label", "tags": "label"}).records == result.records
    raw = packed(tmp_path / "t.parquet", columns={"audio": "raw", "label": "raw"})
    assert raw.rows[0]["audio"] == {"bytes": wav(1, -2), "path": "a.wav"} and not hasattr(
        raw.features["label"], "names"
    )


def test_splits_of_any_name(packed, tmp_path):
    splits = {
        name: labelled(["a", "b"], [1] * n) for n, name in enumerate(["train", "test_hard", "test_easy", "extra"], 1)
    }
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved")["train"].map(lambda row: {"label": 0})  # It leaves a cache file.
    for name, split in splits.items():
        split.to_parquet(tmp_path / f"hub/data/{name}-00000-of-00001.parquet")
    for source in "saved", "hub":
        assert {name: len(it) for name, it in packed(tmp_path / source).records.items()} == {
            name: len(split) for name, split in splits.items()
        }
    assert list(packed(tmp_path / "saved/extra").records) == ["train"]
    next((tmp_path / "saved/extra").glob("data-*")).unlink()
    with pytest.raises(BuildError, match=r"is missing, though .*state.json lists it"):
        packed(tmp_path / "saved")


def test_classes_are_matched_by_name(packed, tmp_path):
    labelled(["cat", "dog", "", "dog "], [1, 3]).to_parquet(tmp_path / "a.parquet")
    labelled(["dog", "owl"], [0, 1]).to_parquet(tmp_path / "b.parquet")
    result = packed(tmp_path)
    assert result.features["label"].names == ["cat", "dog", "(2)", "dog (3)", "owl"]
    assert result.column("label") == [1, 3, 1, 4] and "matched by name" in result.warnings[0]
    schema = pq.read_schema(tmp_path / "b.parquet")
    pq.write_table(pa.table({"label": [2]}, schema), tmp_path / "b.parquet")
    with pytest.raises(BuildError, match="the label 2 is not among the 2 classes"):
        packed(tmp_path)


def test_a_folder_with_a_metadata_table(packed, tmp_path):
    for name, shade in {"train/cat/a.png": 1, "train/dog/b.png": 2, "test/dog/c.png": 3, "test/cat/d.png": 4}.items():
        (tmp_path / "photos" / name).parent.mkdir(parents=True)
        (tmp_path / "photos" / name).write_bytes(png(shade))
    (tmp_path / "photos/train/metadata.csv").write_text("file_name,text\ndog/b.png,a dog\ncat/a.png,a cat\n")
    (tmp_path / "photos/test/metadata.csv").write_text("file_name,text\ndog/c.png,a pup\n")
    result = packed(tmp_path / "photos")
    theirs = datasets.load_dataset("imagefolder", data_dir=tmp_path / "photos", cache_dir=tmp_path / "cache")
    for name, split in theirs.items():
        assert result.column("text", name) == list(split["text"])
        assert result.column("image", name) == [np.asarray(image).tolist() for image in split["image"]]
    assert result.column("label") == [1, 0] and result.features["label"].names == ["cat", "dog"]
    assert result.warnings == [f"Left out, as no row of the metadata names it: {tmp_path}/photos/test/cat/d.png."]


def test_audio_with_metadata_and_a_table_that_is_none(packed, tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(5))
    (tmp_path / "cover.png").write_bytes(png(1))
    rows = [
        {"file_name": "a.wav", "cover_file_name": "cover.png"},
        {"file_name": "gone.wav", "cover_file_name": "cover.png"},
    ]
    (tmp_path / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = packed(tmp_path, skip_bad=1)
    assert (result.column("audio"), result.stored("cover")) == ([[5]], [[png(1)]])
    assert "line 2" in result.skipped[0] and not result.warnings
    (tmp_path / "metadata.jsonl").write_text('{"camera": "x"}')
    with pytest.raises(BuildError, match="may hold the labels"):
        packed(tmp_path)
    assert sorted(packed(tmp_path, exclude=["*.jsonl", "*.wav"]).features) == ["file_name", "image"]
