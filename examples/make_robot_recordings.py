"""Stand-in data for the robot guide: HDF5 and MP4 files in `recordings`, and a LeRobot 3.0 folder in `lerobot`."""

import json
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

LENGTHS, FPS, CAMERA = [20, 31, 26], 10, "observation.images.top"


def prepared(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return path


def write_video(path, count):
    frames = np.arange(count, dtype=np.uint8)[:, None, None, None] * np.full((64, 64, 3), 3, np.uint8)
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "64x64", "-r", str(FPS), "-i", "-"]
    subprocess.run(["ffmpeg", "-v", "error", "-y", *raw, prepared(path)], input=frames.tobytes(), check=True)


actions = [np.random.default_rng(length).random((length, 7), np.float32) for length in LENGTHS]
for number, length in enumerate(LENGTHS):
    write_video(f"recordings/{number}.mp4", length)
    with h5py.File(f"recordings/{number}.hdf5", "w") as file:
        file["action"] = actions[number]

info = {
    "codebase_version": "v3.0",
    "fps": FPS,
    "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
    "video_path": "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
}
Path(prepared("lerobot/meta/info.json")).write_text(json.dumps(info))
write_video(f"lerobot/videos/{CAMERA}/chunk-000/file-000.mp4", sum(LENGTHS))
steps = {"episode_index": np.repeat(range(len(LENGTHS)), LENGTHS), "action": list(np.concatenate(actions))}
pq.write_table(pa.table(steps), prepared("lerobot/data/chunk-000/file-000.parquet"))
places = [f"{kind}/{part}_index" for kind in ("data", f"videos/{CAMERA}") for part in ("chunk", "file")]
episodes = dict.fromkeys(places, (0,) * len(LENGTHS)) | {
    "episode_index": range(len(LENGTHS)),
    "length": LENGTHS,
    f"videos/{CAMERA}/from_timestamp": np.cumsum([0, *LENGTHS[:-1]]) / FPS,
}
pq.write_table(pa.table(episodes), prepared("lerobot/meta/episodes/chunk-000/file-000.parquet"))
