"""Records of ArrayRecord shards, which carry their own index and checksums."""

from typing import Any

from shardwriter.errors import DamageError, ShardwriterError
from shardwriter.read.scan import check_count
from shardwriter.storage.folder import REMEDY, Folder


class ArrayRecordShard:
    """One open shard, for one thread of one process."""

    def __init__(self, folder: Folder, name: str, expected: int) -> None:
        try:
            from array_record.python.array_record_module import ArrayRecordReader
        except ImportError:
            raise ShardwriterError(f"{folder.place(name)} needs a reader: pip install array-record") from None

        self._place = folder.place(name)
        try:
            # Without read-ahead it waits for no thread, so that it also works in a forked child.
            self._reader: Any = folder.open_with(
                lambda path: ArrayRecordReader(
                    str(path), "readahead_buffer_size:0,max_parallelism:0", file_reader_buffer_size=32 << 10
                ),
                name,
            )
            if not self._reader.ok():
                self._reader.close()  # Raises with the reason.
            found = self._reader.num_records()
        except RuntimeError as error:
            raise DamageError(f"{self._place}: its table of records can't be read ({error}). {REMEDY}") from None
        check_count(folder, name, found, expected)

    def read(self, number: int) -> bytes:
        """Return one record. After an error, the shard must be opened again."""
        try:
            record: bytes = self._reader.read([number])[0]
        except RuntimeError as error:
            raise DamageError(f"{self._place}, record {number}: {error}. {REMEDY}") from None
        return record
