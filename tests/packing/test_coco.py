"""COCO files. pycocotools judges the masks."""

import json
import math
import random

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from pycocotools import mask
from pycocotools.coco import COCO

from shardwriter import BuildError
from shardwriter.packing.coco.stream import entries


def save(path, mode="RGB", size=(16, 8), file_format=None, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (200, 40, 40)).convert(mode).save(path, file_format, **settings)
    return path


def turned(orientation=6):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def coco(**changes):
    return {
        "annotations": [
            {"id": 1, "image_id": 7, "category_id": 5, "bbox": [4, 2, 8, 4], "segmentation": [[1, 2]], "iscrowd": 1},
            {"id": 2, "image_id": "7", "category_id": 2.0, "bbox": [8, 0, 20, 8], "segmentation": {"size": [1]}},
        ],
        "info": {"images": []},
        "images": [{"id": 7, "file_name": "a.jpg", "width": 16, "height": 8}, {"id": 8, "file_name": "b.jpg"}],
        "categories": [{"id": 5, "name": "dog"}, {"id": 2, "name": "cat"}],
    } | changes


@pytest.fixture
def annotated(tmp_path):
    def annotated(content, split="train"):
        for name in ("a.jpg", "b.jpg"):
            save(tmp_path / f"{split}2017/{name}")
        path = tmp_path / f"annotations/instances_{split}2017.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1), "utf-8-sig")
        return path

    return annotated


def test_coco_boxes_and_labels(packed, annotated, tmp_path):
    annotated(coco())
    annotated(coco(categories=[{"id": 2, "name": "dog"}, {"id": 5, "name": "ant"}]), "val")
    result = packed(tmp_path / "annotations")
    first, second = result.rows
    assert result.features["objects"]["label"].names == ["cat", "dog", "ant"]
    assert (first["image_id"], first["file_name"], len(second["objects"]["bbox"])) == (7, "a.jpg", 0)
    assert first["objects"]["bbox"].tolist() == [[0.25, 0.25, 0.75, 0.75], [0, 0.5, 1, 1]]
    assert (first["objects"]["label"].tolist(), first["objects"]["is_crowd"].tolist()) == ([1, 0], [True, False])
    assert result.split("val")[0]["objects"]["label"].tolist() == [2, 1]
    assert result.stored("image")[0] == [(tmp_path / "train2017/a.jpg").read_bytes()]
    assert "1 boxes reach past their image" in result.warnings[0]


def test_a_photo_that_was_annotated_upright_is_turned(packed, annotated, tmp_path):
    path = annotated(coco())
    save(tmp_path / "train2017/a.jpg", size=(8, 16), exif=turned())
    assert packed(path).rows[0]["image"].shape == (8, 16, 3)
    save(tmp_path / "train2017/a.jpg", size=(8, 16))
    with pytest.raises(BuildError, match="is 8x16, but its boxes are for 16x8"):
        packed(path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (coco(categories=[]), "category_id"),
        (coco(images=[{"id": 8, "file_name": "b.jpg"}]), "image_id 7"),
        (coco(images=[{"id": 7, "file_name": "b.jpg"}] * 2), "its id is taken"),
        (coco(images=[{"id": 7, "file_name": "gone.jpg"}]), "--images DIR"),
        (coco(annotations=[{"image_id": 7, "category_id": 5, "bbox": [1, 1, -1, 1]}]), "no size below 0"),
        (json.dumps(coco())[:-30], "not valid JSON"),
        ('{"info": ' + "[" * 100_000, "nested more than 20 deep"),
        ("{}", "not a COCO file"),
        ("", "not valid JSON"),
    ],
    ids=range(9),
)
def test_bad_coco_files_are_named(packed, annotated, content, words):
    with pytest.raises(BuildError, match=words):
        packed(annotated(content))


@pytest.mark.parametrize(("orientation", "size"), [(2, (16, 8)), (3, (16, 8)), (6, (16, 16))])
def test_an_orientation_that_the_size_leaves_open_is_the_users_choice(packed, tmp_path, orientation, size):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    pixels[:8, :8] = 255
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=turned(orientation))
    image = {"id": 7, "file_name": "a.jpg", "width": size[0], "height": size[1]}
    (path := tmp_path / "a.json").write_text(json.dumps(coco(images=[image], annotations=coco()["annotations"][:1])))
    with pytest.raises(BuildError, match="--exif-orientation apply"):
        packed(path)
    for choice, expected in [("apply", ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg"))), ("ignore", pixels)]:
        result = packed(path, exif_orientation=choice)
        np.testing.assert_allclose(result.rows[0]["image"], expected, atol=9)
        assert result.warnings == []


def test_a_rotated_box_keeps_its_angle(packed, annotated):
    box = {"image_id": 7, "category_id": 5, "bbox": [1, 1, 4, 4]}
    extras = [{"attributes": {"rotation": 30.5}}, {"angle": -1}, {"attributes": {"angle": "side"}}]
    result = packed(annotated(coco(annotations=[box | each for each in extras])))
    assert (result.rows[0]["objects"]["angle"].tolist(), "2 boxes are rotated" in result.warnings[0]) == (
        [30.5, -1, 0],
        True,
    )


def test_names_that_lead_into_a_tools_folder(packed, annotated, tmp_path):
    def named(*names):
        return annotated(coco(annotations=[], images=[{"id": n, "file_name": it} for n, it in enumerate(names)]))

    folder = tmp_path / "train2017"
    result = packed(named(r"..\..\tool\4\a.jpg", "/srv/tool/b.jpg"), images=folder)
    assert (len(result.rows), f"{folder}/a.jpg is taken for it" in result.warnings[0]) == (2, True)
    with pytest.raises(BuildError, match="can't both be"):
        packed(named("x/a.jpg", "y/a.jpg"), images=folder)
    with pytest.raises(BuildError, match=r"holds no c\.jpg\. Check"):
        packed(named("x/c.jpg"), images=folder)


def test_masks_and_keypoints_when_asked_for(packed, annotated):
    blob = mask.encode(np.asfortranarray(np.random.default_rng(0).random((8, 16)) > 0.8, np.uint8))
    outlines = [
        [[1, 1, 9.5, 2, 4, 7], [10, 0, 15, 0, 15, 5]],
        {"size": [8, 16], "counts": [9, 3, 100, 2, 14]},
        {"size": [8, 16], "counts": blob["counts"].decode()},
    ]
    box = {"image_id": 7, "category_id": 5, "bbox": [1, 1, 4, 4]}
    annotations = [box | {"id": n, "segmentation": it} for n, it in enumerate(outlines)]
    annotations[0] |= {"keypoints": [2, 4, 2, 0, 0, 0], "bbox": []}
    path = annotated("")
    path.write_text(json.dumps(coco(annotations=annotations)))
    assert "mask" not in packed(path).features["objects"].keys()  # noqa: SIM118
    first, second = (row["objects"] for row in packed(path, masks=True, keypoints=True).rows)
    np.testing.assert_array_equal(first["mask"][..., 0], list(map(COCO(path).annToMask, annotations)))
    assert (first["keypoints"][:2].tolist(), len(second["mask"])) == ([[[2, 4, 2], [0, 0, 0]], [[0, 0, 0]] * 2], 0)
    assert first["bbox"][0].tolist() == [0, 1 / 16, 7 / 8, 15 / 16]
    half = packed(path, masks=True, keypoints=True, max_side=8).rows[0]["objects"]
    assert (half["mask"].shape, half["keypoints"][0, 0].tolist()) == ((3, 4, 8, 1), [1, 2, 2])
    with pytest.raises(BuildError, match="don't add up"):
        packed(annotated(coco(annotations=[box | {"segmentation": {"size": [8, 16], "counts": "99"}}])), masks=True)


def test_bad_entries_can_be_skipped(packed, annotated):
    box = {"image_id": 7, "category_id": 5, "bbox": [1, 1, 4, 4], "area": math.nan}
    bad = [{"category_id": None}, {"category_id": 9}, {"image_id": 1}, {"bbox": [1]}, {"bbox": [1, 1, 1, -math.inf]}]
    content = coco(annotations=[box, box | {"image_id": 3}, *(box | each for each in bad)])
    path = annotated(content | {"images": [*content["images"], {"id": 3}]})
    result = packed(path, skip_bad=6)
    assert ([len(row["objects"]["label"]) for row in result.rows], len(result.skipped)) == ([1, 0], 6)
    with pytest.raises(BuildError, match="lacks"):
        packed(path, skip_bad=5)


def test_only_a_bare_nan_becomes_null(tmp_path):
    choose = random.Random(0).choices
    names = ["".join(choose(["NaN", "-Infinity", '"', "\\", ",", "é"], k=9)) for _ in range(5000)]
    (tmp_path / "a.json").write_text(json.dumps({"images": [{"file_name": it, "id": math.nan} for it in names]}))
    assert [entry for _, entry in entries(str(tmp_path / "a.json"))] == [{"file_name": it, "id": None} for it in names]
