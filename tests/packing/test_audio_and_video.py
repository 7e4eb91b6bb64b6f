"""Folders of audio and video. libsndfile and ffmpeg write the files."""

import io
import shutil
import struct
import subprocess

import numpy as np
import pytest
import soundfile

from shardwriter import BuildError
from shardwriter.writing.values import audio

RATE = 16_000
# Noise and then a tone, so that a length guessed from the first frame's bit rate is far too short.
SOUND = np.concatenate(
    [np.random.default_rng(0).integers(-9999, 9999, RATE // 2), 9000 * np.sin(np.arange(RATE * 2) / 9)]
)
SOUND = SOUND.astype(np.int16)


def saved(file_format, sound=SOUND, rate=RATE):
    soundfile.write(file := io.BytesIO(), sound, rate, format=file_format)
    return file.getvalue()


def ffmpeg(arguments, given=b""):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    command = ["ffmpeg", "-v", "error", *arguments.split(), "-"]
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout


def stored(data):
    return audio.samples(data, audio.kind_of(data))[0]


def with_number(data, at, layout, number):
    return data[:at] + struct.pack(layout, number) + data[at + 4 :]


def test_a_wrong_or_missing_length_loses_no_sample():
    wav, aiff, flac = saved("WAV"), saved("AIFF"), saved("FLAC")
    whole = [
        *(with_number(wav, 40, "<I", size) for size in (0, 1000, 2**32 - 1)),
        with_number(with_number(wav, 40, "<I", 0), 4, "<I", 36),
        with_number(aiff, aiff.index(b"SSND") + 4, ">I", 1008),
        *(with_number(flac, 22, ">I", count) for count in (0, 1000, 10**6)),
        *(wav + tail for tail in (b"LIST\4\0\0\0INFO", b"TAG" + bytes(125), bytes(100))),
        flac + b"TAG" + bytes(125),
    ]
    assert [at for at, data in enumerate(whole) if not np.array_equal(stored(data), SOUND)] == []


@pytest.mark.parametrize("file_format", ["WAV", "AIFF", "FLAC", "OGG", "MP3"])
def test_joined_files_are_stored_whole(file_format):
    one = saved(file_format)
    alone = np.rint(soundfile.read(io.BytesIO(one), dtype="float32")[0] * 2**15)
    np.testing.assert_allclose(stored(one + one), np.tile(alone, 2), atol=1)
    with pytest.raises(Exception, match="different rates"):
        stored(one + saved(file_format, rate=32_000))


@pytest.mark.parametrize("settings", ["-ar 16000", "-ar 44100 -ac 2"])
def test_an_mp3_without_a_count_of_frames_is_as_long_as_ffmpeg_says(settings):
    data = ffmpeg(f"-i - {settings} -q:a 2 -f mp3", saved("WAV"))
    ours = stored(data + b"TAG" + bytes(125))
    theirs = np.frombuffer(ffmpeg("-i - -f s16le", data), np.int16).reshape(-1, *ours.shape[1:])
    assert len(theirs) - len(ours) in (0, 529)  # The decoder's own delay, which holds no sound.
    np.testing.assert_allclose(ours, theirs[-len(ours) :], atol=4)


def test_a_folder_of_audio_with_classes_and_transcripts(packed, tmp_path):
    for name, content in {
        "no/a.flac": saved("FLAC"),
        "yes/b.wav": saved("WAV", SOUND[:9]),
        "yes/b.txt": b"yes\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "info.json").write_text("{}")
    result = packed(tmp_path)
    assert (result.column("audio"), result.features["audio"].sample_rate) == (
        [SOUND.tolist(), SOUND[:9].tolist()],
        RATE,
    )
    assert (result.column("label"), result.column("caption")) == ([0, 1], ["", "yes"])
    assert packed([tmp_path / "no/a.flac", tmp_path / "yes/b.wav"]).column("file_name") == ["a.flac", "b.wav"]
    (tmp_path / "no/c.wav").write_text("<html>")
    with pytest.raises(BuildError, match=r"c\.wav is not intact"):
        packed(tmp_path)


def test_a_video_keeps_its_bytes(packed, written, tmp_path):
    clip = "-f lavfi -i testsrc=d=1:s=320x240 -c:v mpeg4"
    videos = {"a.mp4": ffmpeg(f"{clip} -movflags empty_moov -f mp4"), "b.mkv": ffmpeg(f"{clip} -t 0.04 -f matroska")}
    for name, content in videos.items():
        (tmp_path / name).write_bytes(content)
    assert packed(tmp_path).stored("video") == [[content] for content in videos.values()]
    by_write = written([{"video": tmp_path / "a.mp4", "name": str(tmp_path / "a.mp4")}])
    assert (by_write.stored("video"), by_write.column("name")) == ([[videos["a.mp4"]]], [str(tmp_path / "a.mp4")])
    (tmp_path / "metadata.csv").write_text("file_name,text\nb.mkv,hello\n")
    assert packed(tmp_path).stored("video") == [[videos["b.mkv"]]]
    (tmp_path / "metadata.csv").unlink()
    (tmp_path / "c.mp4").write_text("version https://git-lfs")
    with pytest.raises(BuildError, match=r"c\.mp4 is not an MP4"):
        packed(tmp_path)
