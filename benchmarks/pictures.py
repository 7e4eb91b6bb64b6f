#!/usr/bin/env python3
"""CPU time and size of our PNG and JPEG files, against libpng's defaults and Pillow. Every file is decoded again.

The pictures are scikit-image's samples and Debian's Fashion-MNIST, cut into tiles, and a few kinds that are drawn here.
"""

import gzip
import io
import time
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, ImageDraw
from running import markdown
from skimage import data

from shardwriter.codec.png import encode_pngs

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz")


def tiles(side, *pictures):
    pictures = [each.reshape(*each.shape[:2], -1) for each in pictures]
    corners = ((each, y, x) for each in pictures for y, x in np.ndindex(len(each) // side, each.shape[1] // side))
    return np.stack([each[y * side : (y + 1) * side, x * side : (x + 1) * side] for each, y, x in corners])


def printed_text(rng):
    canvas = Image.new("L", (512, 512), 255)
    for line in range(40):
        words = ("".join(rng.choice(list("etaoinshrdlu"), rng.integers(2, 9))) for _ in range(16))
        ImageDraw.Draw(canvas).text((4, 12 * line), " ".join(words), fill=0)
    return np.asarray(canvas)


def outline(rng):
    canvas, angles = Image.new("L", (640, 480)), np.linspace(0, 2 * np.pi, 40, endpoint=False)
    radii = rng.uniform(10, 150) * rng.uniform(0.7, 1, 40)
    points = rng.uniform(150, 330, 2) + np.stack([np.cos(angles), np.sin(angles)], 1) * radii[:, None]
    ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), fill=255)
    return np.asarray(canvas)[:, :, None]


def pictures():
    rng = np.random.default_rng(0)
    photos = data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), data.immunohistochemistry()
    with gzip.open(FASHION_MNIST) as file:
        yield "Fashion-MNIST", np.frombuffer(file.read(16 + 5000 * 784), np.uint8, offset=16).reshape(-1, 28, 28, 1)
    yield from ((f"photos, {side} px", tiles(side, *photos)) for side in (32, 64, 256))
    yield "grey photos", tiles(128, data.camera(), data.coins(), data.moon(), data.brick(), data.grass())
    yield "scanned text", tiles(128, data.page(), data.text())
    yield "flat graphics", tiles(128, data.logo()[:, :, :3], data.colorwheel())
    yield "silhouette", tiles(164, data.horse().astype(np.uint8) * 255)
    yield "checkerboard", tiles(200, data.checkerboard())
    yield "printed text (drawn)", tiles(256, printed_text(rng))
    yield "repeated photo (drawn)", tiles(256, np.tile(data.astronaut()[100:132, 200:232], (16, 16, 1)))
    yield "masks (drawn)", np.stack([outline(rng) for _ in range(40)])


def best_of_three(encode, images):
    """Microseconds for each image, and the files."""
    seconds = []
    for _ in range(3):
        began = time.process_time()
        files = encode(images)
        seconds.append(time.process_time() - began)
    return min(seconds) / len(images) * 1e6, files


def by_pillow(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()


def row(name, images, ours, peer, decode):
    (our_time, our_files), (peer_time, peer_files) = best_of_three(ours, images), best_of_three(peer, images)
    assert all(np.array_equal(decode(a), decode(b)) for a, b in zip(our_files, peer_files, strict=True))
    size = sum(map(len, our_files)) / sum(map(len, peer_files))
    return {
        "pictures": name,
        "each": f"{our_time:,.1f} µs",
        "speed": f"{peer_time / our_time:.1f}x",
        "size": f"{size:.2f}",
    }


def main():
    from shardwriter.codec.fields.images import _jpegs

    def libpng(images):
        return [imagecodecs.png_encode(np.ascontiguousarray(each)) for each in images]

    rows = [row(f"PNG: {name}", images, encode_pngs, libpng, imagecodecs.png_decode) for name, images in pictures()]
    photos = tiles(128, data.astronaut(), data.coffee())
    encoders = (
        lambda images: _jpegs((each.data for each in images), (128, 128, 3)),
        lambda all: list(map(by_pillow, all)),
    )
    print(markdown([*rows, row("JPEG: photos, 128 px", photos, *encoders, imagecodecs.jpeg8_decode)]))


if __name__ == "__main__":
    main()
