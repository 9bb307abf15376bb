"""Readers for one MCAP or sqlite3 storage file, including files that a recorder crash truncated."""

import io
import sqlite3
import struct
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from rosbags.rosbag2.storage_mcap import McapReader

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_TIME_NS = 2**63 - 1
MCAP_MAGIC = b"\x89MCAP0\r\n"
FOOTER_OPCODE, CHUNK_OPCODE, DATA_END_OPCODE = 0x02, 0x06, 0x0F
RECORD_HEADER = struct.Struct("<BQ")  # opcode, content length
CHUNK_HEADER = struct.Struct("<B36xI")  # opcode, length of the compression name
EMPTY_FOOTER = struct.pack("<BQQQI", FOOTER_OPCODE, 20, 0, 0, 0) + MCAP_MAGIC
MAX_TRUNCATED_CHUNK_BYTES = 256 << 20

BagRecord = tuple[str, int, bytes]  # topic, recording time in ns, CDR data


class McapFile:
    def __init__(self, path: Path, exit_stack: ExitStack) -> None:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - len(MCAP_MAGIC), 0))
            self.is_truncated = file.read() != MCAP_MAGIC
        self._reader = McapReader(cast(Any, _RecoveredMcapStream(path)) if self.is_truncated else path)
        self._reader.open()
        exit_stack.callback(self._reader.close)
        self.message_types = {connection.topic: connection.msgtype for connection in self._reader.connections}
        self.message_counts: Counter[str] = Counter()
        for connection in self._reader.connections:
            self.message_counts[connection.topic] += connection.msgcount
        self.start_ns, self.end_ns = self._reader.metadata.start_time, self._reader.metadata.end_time

    def read_messages(self, topics: Collection[str], start_ns: int, end_ns: int) -> Iterator[BagRecord]:
        connections = [connection for connection in self._reader.connections if connection.topic in topics]
        is_indexed = any(chunk.channel_count for chunk in self._reader.chunks)
        iterate_messages = self._reader.messages if is_indexed else self._reader.messages_scan
        for connection, recorded_ns, data in iterate_messages(connections, start_ns, end_ns):
            yield connection.topic, recorded_ns, data


class _RecoveredMcapStream(io.RawIOBase):
    """A read-only view of a truncated MCAP file: its complete records, followed by an empty footer."""

    def __init__(self, path: Path) -> None:
        self._file, self._position = path.open("rb"), 0
        self._intact_size = _find_end_of_complete_records(self._file, len(MCAP_MAGIC), path.stat().st_size)
        self._file.seek(self._intact_size)
        self._tail = _recover_chunk_records(self._file.read(MAX_TRUNCATED_CHUNK_BYTES)) + EMPTY_FOOTER
        self._size = self._intact_size + len(self._tail)

    def open(self, _mode: str) -> "_RecoveredMcapStream":
        """Mimic `Path.open`, because `McapReader` accepts only a path."""
        return self

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._size if size < 0 else self._position + size
        self._file.seek(self._position)
        data = self._file.read(max(min(end, self._intact_size) - self._position, 0))
        data += self._tail[max(self._position - self._intact_size, 0) : max(end - self._intact_size, 0)]
        self._position += len(data)
        return data

    def close(self) -> None:
        self._file.close()


def _find_end_of_complete_records(file: BinaryIO, offset: int, file_size: int) -> int:
    """Return the byte offset after the last complete data record, scanning from `offset`."""
    while offset + RECORD_HEADER.size <= file_size:
        file.seek(offset)
        opcode, length = RECORD_HEADER.unpack(file.read(RECORD_HEADER.size))
        if opcode in (0, DATA_END_OPCODE) or offset + RECORD_HEADER.size + length > file_size:
            break
        offset += RECORD_HEADER.size + length
    return offset


def _recover_chunk_records(chunk: bytes) -> bytes:
    """Return the complete records of a truncated chunk, decompressed. Empty if `chunk` is another record type."""
    with suppress(struct.error, zstd.ZstdError):
        opcode, name_length = CHUNK_HEADER.unpack_from(chunk)
        compression = chunk[CHUNK_HEADER.size : CHUNK_HEADER.size + name_length]
        records = chunk[CHUNK_HEADER.size + name_length + 8 :]  # after their uint64 length
        if opcode == CHUNK_OPCODE and compression in (b"", b"zstd"):
            if compression:
                records = zstd.ZstdDecompressor().decompress(records, MAX_TRUNCATED_CHUNK_BYTES)
            return records[: _find_end_of_complete_records(io.BytesIO(records), 0, len(records))]
    return b""


class SqliteFile:
    """Queries sqlite3 directly, because rosbags rejects a truncated database and ignores its write-ahead log."""

    def __init__(self, path: Path, exit_stack: ExitStack) -> None:
        has_write_ahead_log = Path(f"{path}-wal").exists()
        uri = f"{path.absolute().as_uri()}?{'mode=ro' if has_write_ahead_log else 'immutable=1'}"
        self._database = exit_stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
        self._database.execute("PRAGMA writable_schema = ON")  # accepts a file that is shorter than its header declares
        (page_count,) = self._database.execute("PRAGMA page_count").fetchone()
        (page_size,) = self._database.execute("PRAGMA page_size").fetchone()
        with path.open("rb") as file:
            header_page_count = int.from_bytes(file.read(32)[28:], "big")
        expected_size = max(page_count, header_page_count) * page_size
        self.is_truncated = not has_write_ahead_log and expected_size > path.stat().st_size
        topic_rows = self._database.execute("SELECT id, name, type FROM topics").fetchall()
        self._topics_by_id = {topic_id: topic for topic_id, topic, _ in topic_rows}
        self.message_types = {topic: message_type for _, topic, message_type in topic_rows}
        self.message_counts: Counter[str] = Counter()
        self.start_ns, self.end_ns = MAX_TIME_NS, 0
        for topic_id, recorded_ns in self._query_rows("SELECT topic_id, timestamp FROM messages NOT INDEXED"):
            self.message_counts[self._topics_by_id[topic_id]] += 1
            self.start_ns, self.end_ns = min(self.start_ns, recorded_ns), max(self.end_ns, recorded_ns + 1)

    def read_messages(self, topics: Collection[str], start_ns: int, end_ns: int) -> Iterator[BagRecord]:
        topic_ids = ", ".join(str(int(topic_id)) for topic_id, topic in self._topics_by_id.items() if topic in topics)
        table, order = ("messages NOT INDEXED", "id") if self.is_truncated else ("messages", "timestamp, id")
        condition = f"topic_id IN ({topic_ids}) AND timestamp >= {start_ns} AND timestamp < {end_ns}"
        query = f"SELECT topic_id, timestamp, data FROM {table} WHERE {condition} ORDER BY {order}"
        for topic_id, recorded_ns, data in self._query_rows(query):
            yield self._topics_by_id[topic_id], recorded_ns, data

    def _query_rows(self, query: str) -> Iterator[Any]:
        """Yield the result rows. In a truncated file, stop at the first missing page."""
        try:
            yield from self._database.execute(query)
        except sqlite3.DatabaseError:
            if not self.is_truncated:
                raise
