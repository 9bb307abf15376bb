import os

from goalflow_ros.common.parallel import map_parallel


def test_reused_workers_resolve_paths_in_current_working_directory(tmp_path, monkeypatch):
    for directory in (tmp_path / "first", tmp_path / "second"):
        directory.mkdir()
        monkeypatch.chdir(directory)
        assert list(map_parallel(os.path.abspath, ["a", "b"], 2, None)) == [str(directory / "a"), str(directory / "b")]
