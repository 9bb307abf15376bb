import os
import stat
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goalflow_ros.common.errors import GoalflowError
from goalflow_ros.common.safe_output import STAGING_PREFIX, OutputDirectory, OutputFile, has_entries, has_signature

FILE_NAMES = ["card.json", "model.onnx", "bag/0.mcap", "bag/1.mcap", "scenes/deep/0.npz", "notes.txt"]
TREES = st.dictionaries(st.sampled_from(FILE_NAMES), st.binary(max_size=4), min_size=1)


def write_tree(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def read_tree(directory):
    files = (file for file in directory.rglob("*") if file.is_file() and not file.match(".goalflow-*.json"))
    return {file.relative_to(directory).as_posix(): file.read_bytes() for file in files}


def write_result(directory, contents, error=None, command="export", keep_interrupted=False, **options):
    with OutputDirectory(directory, command, **options).stage_result(keep_interrupted) as staging_directory:
        write_tree(staging_directory, contents)
        if error:
            raise error


def create_output_file(path, inputs=()):
    return OutputFile(path, "eval", lambda file: has_signature(file, "ours"), inputs)


@given(TREES, TREES)
def test_result_replaces_whole_earlier_result(earlier, later):
    with tempfile.TemporaryDirectory() as name:
        write_tree(Path(name), {"unrelated/file": b"user"})
        write_result(Path(name), earlier)
        write_result(Path(name), later)
        assert read_tree(Path(name)) == later | {"unrelated/file": b"user"}


@given(st.just({}) | TREES, TREES, TREES)
def test_user_files_survive_and_refusal_changes_nothing(earlier, user_files, later):
    user_files = {name: b"user:" + content for name, content in user_files.items()}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_result(directory, earlier)
        write_tree(directory, user_files)
        try:
            write_result(directory, later)
            expected = user_files | later
            assert not user_files.keys() & later.keys()
        except GoalflowError:
            expected = earlier | user_files
        assert read_tree(directory) == expected


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_failure_keeps_earlier_result(tmp_path, error):
    write_result(tmp_path, {"a": b"old"})
    with pytest.raises(error):
        write_result(tmp_path, {"a": b"new"}, error, keep_interrupted=True)
    assert read_tree(tmp_path) == {"a": b"old"}


def test_failure_leaves_no_new_directory(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write_result(tmp_path / "runs" / "out", {"a": b"new"}, KeyboardInterrupt)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("failing_index", range(6))
def test_failed_rename_is_rolled_back(tmp_path, monkeypatch, failing_index):
    write_result(tmp_path, {"a": b"old", "b/c": b"old"})
    call_indices, rename = iter(range(100)), Path.rename

    def rename_or_fail(source, target):
        if next(call_indices) == failing_index:
            raise OSError("disk full")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", rename_or_fail)
    with pytest.raises(OSError, match="disk full"):
        write_result(tmp_path, {"a": b"new", "b/c": b"new"})
    assert read_tree(tmp_path) == {"a": b"old", "b/c": b"old"}
    write_result(tmp_path, {"a": b"new"})
    assert read_tree(tmp_path) == {"a": b"new"}


def test_result_of_another_command_is_not_replaced(tmp_path):
    write_result(tmp_path, {"card.json": b"trained"}, command="train")
    with pytest.raises(GoalflowError, match=r"card\.json was not written by `goalflow export`"):
        OutputDirectory(tmp_path, "export", ["card.json"]).check_replaceable()


@pytest.mark.parametrize("input_name", ["out", "out/bag", "out/bag/0.mcap", "link"])
def test_input_is_not_replaced_even_if_command_wrote_it(tmp_path, input_name):
    write_result(tmp_path / "out", {"bag/0.mcap": b"old"})
    (tmp_path / "link").symlink_to(tmp_path / "out")
    with pytest.raises(GoalflowError, match="would overwrite the input"):
        write_result(tmp_path / "out", {"bag/0.mcap": b"new"}, inputs=[tmp_path / input_name])


def test_symbolic_link_in_output_directory_is_not_replaced(tmp_path):
    write_result(tmp_path / "out", {"bag/0.mcap": b"old"})
    (tmp_path / "out/bag").rename(tmp_path / "archive")
    (tmp_path / "out/bag").symlink_to(tmp_path / "archive")
    with pytest.raises(GoalflowError, match="bag was not written"):
        write_result(tmp_path / "out", {"bag/0.mcap": b"new"})


def test_staging_directory_of_killed_process_is_no_entry(tmp_path):
    write_tree(tmp_path, {f"{STAGING_PREFIX}1/a": b""})
    assert not has_entries(tmp_path)
    write_tree(tmp_path, {".hidden": b""})
    assert has_entries(tmp_path)


@pytest.mark.parametrize("content", [b"", b"ours, earlier"])
def test_output_file_replaces_own_or_empty_file_through_link(tmp_path, content):
    write_tree(tmp_path, {"report": content})
    (tmp_path / "link").symlink_to("report")
    create_output_file(tmp_path / "link").write_bytes(b"ours")
    assert (tmp_path / "link").is_symlink()
    assert read_tree(tmp_path) == {"report": b"ours", "link": b"ours"}


@pytest.mark.parametrize(("name", "message"), [("notes", "not written"), ("input", "the input"), ("d", "not written")])
def test_output_file_refuses_user_file_input_and_directory(tmp_path, name, message):
    write_tree(tmp_path, contents := {"notes": b"user", "input": b"ours", "d/file": b""})
    output = create_output_file(tmp_path / name, [tmp_path / "input"])
    with pytest.raises(GoalflowError, match=message):
        output.check_writable()
    with pytest.raises(GoalflowError, match=message):
        output.write_bytes(b"ours, new")
    assert read_tree(tmp_path) == contents


def test_output_file_writes_into_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        create_output_file(tmp_path / "pipe").write_bytes(b"ours")
        assert reader.read() == b"ours"
    assert stat.S_ISFIFO((tmp_path / "pipe").stat().st_mode)
