"""Writes results without data loss.

A result is built in a staging directory beside its destination, and renamed into place only once it is complete. It
replaces only what the same command wrote before, and never an input.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from goalflow_ros.common.errors import GoalflowError

HIDDEN_PREFIX: Final = ".goalflow-"
STAGING_PREFIX: Final = f"{HIDDEN_PREFIX}staging-"


@dataclass(frozen=True)
class OutputFile:
    """A result that is one file. `is_own_file` recognizes an earlier result by its content."""

    path: Path
    command: str
    is_own_file: Callable[[Path], bool]
    inputs: Collection[Path] = ()

    def check_writable(self) -> None:
        """Raise if `write_bytes` would fail, so that a command can refuse before its long computation."""
        if not self._is_stream():
            self._check_replaceable()
            with _create_staging_directory(self.path.resolve().parent):
                pass

    def write_bytes(self, content: bytes) -> None:
        if self._is_stream():
            self.path.write_bytes(content)
            return
        self._check_replaceable()
        with stage_file(self.path) as staged_path:
            staged_path.write_bytes(content)

    def _is_stream(self) -> bool:
        """Return whether `path` is like /dev/null or a pipe, which holds no data and must not be renamed over."""
        return self.path.is_char_device() or self.path.is_fifo()

    def _check_replaceable(self) -> None:
        if not self.path.exists():
            return
        _check_not_input(self.path, self.inputs)
        if not self.path.is_file() or (self.path.stat().st_size and not self.is_own_file(self.path)):
            raise _create_foreign_file_error(self.path, self.command)


@dataclass(frozen=True)
class OutputDirectory:
    """A result of several files. A manifest of their SHA-256 digests shows the next run which files it may replace.

    Entries of the directory that the command does not write are left alone.
    """

    path: Path
    command: str  # the subcommand, which names the manifest
    entry_names: Collection[str] = ()  # the top-level files and directories that are known in advance
    inputs: Collection[Path] = ()  # files and directories that the command reads
    # Lists the files of a result that has no manifest because version 0.1.0 wrote it.
    find_legacy_files: Callable[[Path], Collection[Path]] = lambda _: ()

    def check_replaceable(self) -> None:
        """Raise if the result would replace an input or a file that the command did not write."""
        self._find_replaced_entries(self.entry_names)

    @contextmanager
    def stage_result(self, keep_interrupted: bool = False) -> Iterator[Path]:
        """Yield an empty directory, whose entries move into `path` if the block ends without an exception.

        With `keep_interrupted`, so does the partial result of a KeyboardInterrupt, unless it would replace anything.
        """
        self.check_replaceable()
        with _create_staging_directory(self.path) as staging_directory:
            (result_directory := staging_directory / "result").mkdir()
            try:
                yield result_directory
            except KeyboardInterrupt:
                if keep_interrupted and not self._find_replaced_entries(self.entry_names):
                    self._commit(result_directory)
                raise
            self._commit(result_directory)

    @property
    def _manifest_path(self) -> Path:
        return self.path / f"{HIDDEN_PREFIX}{self.command}.json"

    def _commit(self, result_directory: Path) -> None:
        files = _list_files(result_directory)
        if not files:
            return
        digests = {file.relative_to(result_directory).as_posix(): compute_sha256(file) for file in files}
        (result_directory / self._manifest_path.name).write_text(json.dumps({"sha256": digests}, indent=2) + "\n")
        new_entries = sorted(result_directory.iterdir())
        old_entries = self._find_replaced_entries([*self.entry_names, *(entry.name for entry in new_entries)])
        (backup_directory := result_directory.with_name("replaced")).mkdir()
        renames = [(entry, backup_directory / entry.name) for entry in old_entries]
        renames += [(entry, self.path / entry.name) for entry in new_entries]
        with ExitStack() as rollback:
            for source, target in renames:
                rollback.callback(_undo_rename, source, target)
                source.rename(target)
            rollback.pop_all()

    def _find_replaced_entries(self, entry_names: Collection[str]) -> list[Path]:
        """Return the top-level entries that a new result replaces, after checking every file in them."""
        if not self.path.exists():
            return []
        if not self.path.is_dir():
            raise GoalflowError(f"the output directory {self.path} is a file")
        digests = self._read_manifest()
        names = {*entry_names, self._manifest_path.name, *(name.split("/")[0] for name in digests)}
        entries = [entry for entry in sorted(self.path.iterdir()) if entry.name in names]
        own_files = {self._manifest_path} if digests else set(self.find_legacy_files(self.path))
        for entry in entries:
            _check_not_input(entry, self.inputs)
        for file in (file for entry in entries for file in _list_files(entry)):
            digest = digests.get(file.relative_to(self.path).as_posix())
            if file.is_symlink() or not (file in own_files or (digest and digest == compute_sha256(file))):
                raise _create_foreign_file_error(file, self.command)
        return entries

    def _read_manifest(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._manifest_path.read_bytes())["sha256"])
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return {}


@contextmanager
def stage_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` if the block ends without an exception.

    The caller must know that `path` is its own. `OutputFile` checks that for a path that the user chose.
    """
    target = path.resolve()
    with _create_staging_directory(target.parent) as staging_directory:
        yield staging_directory / path.name
        (staging_directory / path.name).replace(target)


def has_entries(directory: Path) -> bool:
    """Return whether `directory` has entries other than manifests and stale staging directories."""
    return directory.is_dir() and any(not entry.name.startswith(HIDDEN_PREFIX) for entry in directory.iterdir())


def has_signature(path: Path, signature: str) -> bool:
    """Return whether the first kibibyte of the file contains `signature`."""
    with path.open("rb") as file:
        return signature.encode() in file.read(1024)


def compute_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory inside `parent`, so that no rename crosses file systems.

    Parent directories that were created for it are removed if they remain empty.
    """
    new_directories = [directory for directory in (parent, *parent.parents) if not directory.exists()]
    parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=parent) as name:
            yield parent / Path(name).name
    finally:
        with suppress(OSError):
            for directory in new_directories:
                directory.rmdir()


def _undo_rename(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        target.rename(source)


def _list_files(path: Path) -> list[Path]:
    """Return everything at or below `path` that is not a directory. Symbolic links are listed, not followed."""
    if path.is_symlink() or not path.is_dir():
        return [path]
    return [file for child in sorted(path.iterdir()) for file in _list_files(child)]


def _check_not_input(path: Path, inputs: Collection[Path]) -> None:
    output = path.resolve()
    for source in inputs:
        if output.is_relative_to(source.resolve()) or source.resolve().is_relative_to(output):
            raise GoalflowError(f"writing {path} would overwrite the input {source}; choose another output path")


def _create_foreign_file_error(path: Path, command: str) -> GoalflowError:
    return GoalflowError(
        f"{path} was not written by `goalflow {command}`, or has changed since, so it is not replaced; "
        "move it, or choose another output path"
    )
