"""Builds with stock TFDS on Beam's local runner. In one process, since TensorFlow is slow to load.

Usage: python -m tests.beam.stock FOLDER NAME...    (reads FOLDER/NAME/raw, writes FOLDER/NAME/stock)
"""

import sys
from pathlib import Path

from benchmarks import stock_build
from tests.beam import builders

FILES = {
    "lvis": "benchmarks/workloads/lvis.py",
    "patents": "benchmarks/workloads/patents.py",
    "rlds": "examples/rlds_converter.py",
}
ROOT = Path(__file__).resolve().parents[2]


def build(folder, name):
    kind = stock_build.load_builder_class(ROOT / FILES[name]) if name in FILES else getattr(builders, name)
    config = stock_build.tfds.download.DownloadConfig(
        manual_dir=folder / "raw", try_download_gcs=False, beam_runner="FnApiRunner"
    )
    kind(data_dir=folder / "stock").download_and_prepare(download_config=config)


if __name__ == "__main__":
    stock_build.tfds.core.utils.gcs_utils._is_gcs_disabled = True
    for name in sys.argv[2:]:
        build(Path(sys.argv[1], name), name)
