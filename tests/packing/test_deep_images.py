"""Images of more than 8 bits, and TIFF files that are no images. OpenCV and tifffile write them."""

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from shardwriter import BuildError, UsageError

PIXELS = np.random.default_rng(0).integers(2**16, size=(6, 8, 3), dtype=np.uint16)


def test_16_bit_colour_keeps_its_values(packed, written, tmp_path):
    for name in ("a.png", "b.ppm", "c.tif"):
        cv2.imwrite(tmp_path / name, PIXELS[..., ::-1])
    tifffile.imwrite(tmp_path / "d.tif", np.moveaxis(PIXELS, 2, 0), photometric="rgb", planarconfig="separate")
    cv2.imwrite(tmp_path / "e.pgm", PIXELS[..., 0])
    (tmp_path / "f.avif").write_bytes(imagecodecs.avif_encode(PIXELS >> 4, level=100, bitspersample=12))
    expected = [each.tolist() for each in (*[PIXELS] * 4, PIXELS[..., [0, 0, 0]], PIXELS >> 4)]
    result = packed(tmp_path)
    assert (result.column("image"), result.warnings) == (expected, [])
    assert written([{"image": path} for path in sorted(tmp_path.iterdir())]).column("image") == expected
    shrunk = packed(tmp_path, max_side=4).rows[0]["image"]
    assert (shrunk.shape, shrunk.dtype, shrunk.max() > 255) == ((3, 4, 3), np.uint16, True)


def test_a_mix_of_depths_is_asked_about(packed, tmp_path):
    Image.new("RGB", (1, 1), (1, 2, 255)).save(tmp_path / "a.png")
    cv2.imwrite(tmp_path / "b.png", PIXELS[..., ::-1])
    with pytest.raises(BuildError, match=r"b\.png.*--image-bits"):
        packed(tmp_path)
    assert packed(tmp_path, image_bits=8).column("image")[1] == (PIXELS >> 8).tolist()
    result = packed(tmp_path, image_bits=16)
    assert (result.column("image"), result.warnings) == ([[[[257, 514, 65535]]], PIXELS.tolist()], [])


@pytest.mark.parametrize(
    ("dtype", "shape", "settings"),
    [
        ("float32", (6, 8), {"compression": "lzw", "predictor": True}),
        ("float64", (6, 8, 3), {"photometric": "rgb", "byteorder": ">"}),
        ("int16", (6, 8), {"compression": "zlib", "bigtiff": True}),
        ("uint8", (6, 8, 4), {"photometric": "rgb", "extrasamples": [0]}),
        ("uint16", (6, 8, 13), {"photometric": "minisblack", "planarconfig": "contig"}),
        ("uint16", (5, 6, 8), {}),
    ],
)
def test_a_tiff_that_no_image_holds_is_a_tensor(packed, written, tmp_path, dtype, shape, settings):
    values = np.random.default_rng(0).uniform(0, 250, shape).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, **settings)
    for result in (packed(tmp_path), written([{"image": tmp_path / "a.tif"}])):
        np.testing.assert_array_equal(result.rows[0]["image"], np.atleast_3d(values), strict=True)


def test_bands_come_last_and_types_widen(packed, tmp_path):
    bands = np.arange(5 * 6 * 8, dtype=np.int16).reshape(5, 6, 8)
    tifffile.imwrite(tmp_path / "a.tif", bands, planarconfig="separate", metadata=None)
    Image.fromarray(np.full((2, 2), np.nan, np.float32)).save(tmp_path / "b.tif")
    first, second = (row["image"] for row in packed(tmp_path).rows)
    assert (first.tolist(), np.isnan(second).all()) == (np.moveaxis(bands, 0, 2).tolist(), True)
    with pytest.raises(UsageError, match="Leave out --max-side"):
        packed(tmp_path, max_side=4)
    Image.new("RGB", (1, 1)).save(tmp_path / "c.png")
    with pytest.raises(BuildError, match=r"a\.tif holds int16 values"):
        packed(tmp_path)


def test_a_table_names_deep_images_and_tensors(packed, tmp_path):
    cv2.imwrite(tmp_path / "a.png", PIXELS[..., ::-1])
    Image.new("RGB", (1, 1)).save(tmp_path / "b.png")
    tifffile.imwrite(tmp_path / "a.tif", np.float32([[0.5, -1]]))
    (tmp_path / "t.csv").write_text("deep,mixed,depth\na.png,b.png,a.tif\na.png,a.png,a.tif\n")
    with pytest.raises(BuildError, match="--image-bits"):
        packed(tmp_path / "t.csv", columns={"mixed": "image"})
    result = packed(tmp_path / "t.csv", columns=dict.fromkeys(["deep", "depth"], "image"))
    assert (result.column("deep")[0], result.column("depth")[0]) == (PIXELS.tolist(), [[[0.5], [-1]]])
