"""Reads a rosbag2 recording from its storage files only, because metadata.yaml is often missing or incorrect."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from goalflow_ros.bags.storage import MAX_TIME_NS, BagRecord, McapFile, SqliteFile, zstd
from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.messages.message_builder import deserialize_message

STORAGE_CLASSES: dict[str, type[McapFile] | type[SqliteFile]] = {".mcap": McapFile, ".db3": SqliteFile}
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # identifies a compressed message, since CDR starts with a zero byte
MAX_MESSAGE_BYTES = 512 << 20


class BagReader:
    """The storage files of one bag. Create it with `open_bag`."""

    def __init__(self, path: Path, exit_stack: ExitStack) -> None:
        self.path = path
        self.warnings: list[str] = []
        self.file_paths = _find_storage_files(path)
        self._files: dict[Path, McapFile | SqliteFile] = {}
        for file_path in self.file_paths:
            try:
                storage_class = STORAGE_CLASSES[_get_storage_suffix(file_path)]
                file = storage_class(_decompress_file(file_path, exit_stack), exit_stack)
            except Exception as error:  # the storage libraries raise arbitrary exception types for corrupt data
                if file_path != self.file_paths[-1] or not self._files:
                    raise GoalflowError(f"{file_path} cannot be read as a bag: {error}") from None
                self.warnings.append(f"the last file, {file_path.name}, cannot be read and is skipped: {error}")
                break
            self._files[file_path] = file
            if file.is_truncated:
                self.warnings.append(f"{file_path.name} is truncated; only its complete messages are read")
        files = self._files.values()
        self.message_types = {topic: name for file in files for topic, name in file.message_types.items()}
        self.message_counts: Counter[str] = sum((file.message_counts for file in files), Counter())
        if not self.message_counts:
            raise GoalflowError("; ".join([f"{path} contains no messages", *self.warnings]))
        self.nonempty_topic_types = {topic: self.message_types[topic] for topic in self.message_counts}
        self.start_ns = min(file.start_ns for file in files)
        self.end_ns = max(file.end_ns for file in files)

    def read_messages(
        self, topics: Collection[str], start_ns: int = 0, end_ns: int = MAX_TIME_NS
    ) -> Iterator[BagRecord]:
        """Yield the messages recorded in [start_ns, end_ns). Corrupt data ends that file and adds a warning."""
        for file_path, file in self._files.items():
            try:
                for topic, recorded_ns, data in file.read_messages(topics, start_ns, end_ns):
                    if data.startswith(ZSTD_MAGIC):
                        data = zstd.ZstdDecompressor().decompress(data, MAX_MESSAGE_BYTES)
                    yield topic, recorded_ns, data
            except Exception as error:
                warning = f"{file_path.name} is corrupt; it is read up to the first error: {error}"
                if warning not in self.warnings:
                    self.warnings.append(warning)

    def deserialize_message(self, topic: str, data: bytes) -> Any:
        """Return the message in the CDR `data` of `topic`, or None if `data` does not have the layout of its type."""
        try:
            return deserialize_message(data, self.message_types[topic])
        except Exception:  # the generated deserializers of rosbags raise arbitrary exception types
            return None

    def format_topics(self) -> str:
        """Return one line with name, type and message count for each non-empty topic."""
        counts = sorted(self.message_counts.items())
        return "\n".join(f"  {topic}  {self.message_types[topic]}  {count:,}" for topic, count in counts)


@contextmanager
def open_bag(path: Path) -> Iterator[BagReader]:
    """Open a bag by its directory, its metadata.yaml or one storage file."""
    with ExitStack() as exit_stack:
        yield BagReader(path.parent if path.name == "metadata.yaml" else path, exit_stack)


def _get_storage_suffix(file_path: Path) -> str:
    return Path(file_path.name.removesuffix(".zstd")).suffix


def _find_storage_files(path: Path) -> list[Path]:
    """Return the storage files in natural sort order, which is the recording order of a split bag."""
    if not path.exists():
        raise GoalflowError(f"the bag {path} does not exist")
    entries = path.iterdir() if path.is_dir() else [path]
    files = [entry for entry in entries if _get_storage_suffix(entry) in STORAGE_CLASSES]
    if not files:
        hint = "; `rosbags-convert` converts a ROS 1 bag" if path.suffix == ".bag" else ""
        raise GoalflowError(f"{path} is not a ROS 2 bag; expected an .mcap or .db3 file, or a directory of them{hint}")
    # `ros2 bag play` leaves a decompressed copy next to each compressed file.
    files = [file for file in files if file.suffix != ".zstd" or file.with_suffix("") not in files]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


def _decompress_file(file_path: Path, exit_stack: ExitStack) -> Path:
    """Return a temporary decompressed copy of a .zstd file, or `file_path` itself for any other file."""
    if file_path.suffix != ".zstd":
        return file_path
    output_path = Path(exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="goalflow-"))) / file_path.stem
    with zstd.open(file_path) as source, output_path.open("wb") as destination, suppress(EOFError):
        shutil.copyfileobj(source, destination)
    return output_path
