"""Video."""

import io
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import IO, Any

from shardwriter.codec.columns import Column
from shardwriter.codec.faults import Faults, Refusal, gist
from shardwriter.codec.fields.field import Cell, Field, Place
from shardwriter.codec.fields.nesting import SequenceField
from shardwriter.codec.payload import PayloadReader, PayloadWriter, names_file, unchanged
from shardwriter.compat import tfds_features
from shardwriter.errors import BuildError
from shardwriter.remedies import GET_FFMPEG, run_these

_GROWTH = 100  # A video's frames, each a file of its own, are about this many times its size.


class VideoField(SequenceField):
    """Encodes a Video.

    Its cell is a list of frames' cells, or a tuple of a video file's blob and the name to give ffmpeg for it.
    """

    def __init__(self, place: Place, frame: Field, feature: Any) -> None:
        super().__init__(place, frame, tfds_features.sequence_length(feature))
        self._feature = feature

    def take(self, value: Any, writer: PayloadWriter) -> Cell:
        if isinstance(value, str | os.PathLike):
            return writer.put_file(value, growth=_GROWTH), f"video{PurePath(value).suffix}"
        if isinstance(value, bytes):
            return writer.put_grown(bytes(value), _GROWTH), "video"
        if hasattr(value, "read"):
            return writer.put_grown(bytes(value.read()), _GROWTH), None  # TFDS pipes an open file to ffmpeg.
        return super().take(value, writer)

    def encode(self, cells: Sequence[Cell], reader: PayloadReader, faults: Faults) -> list[Column]:
        def frame_cells(cell: Cell) -> Cell:
            if type(cell) is list:
                return cell
            frames = self._frames(cell[0], cell[1], reader)
            self.check_length(len(frames))
            return [(None, frame) for frame in frames]

        return super().encode(self.each(frame_cells, cells, [], faults), reader, faults)

    def _frames(self, blob: Cell, name: str | None, reader: PayloadReader) -> list[bytes]:
        if names_file(blob):
            with unchanged(blob) as path:
                return self._run_ffmpeg(path)
        if name is None:
            return self._run_ffmpeg(io.BytesIO(reader.read(blob)))
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, name)
            copy.write_bytes(reader.read(blob))
            return self._run_ffmpeg(str(copy))

    def _run_ffmpeg(self, source: str | IO[bytes]) -> list[bytes]:
        if not shutil.which("ffmpeg"):
            raise BuildError(f"Decoding {self.path} needs ffmpeg. {run_these([GET_FFMPEG])}")
        try:
            return tfds_features.video_frames(self._feature, source)
        except ValueError as error:
            raise Refusal(f"The file doesn't decode as video ({gist(error)}). Replace it.") from None
