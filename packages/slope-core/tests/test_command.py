"""`python -m slope`."""

import os
import subprocess
import sys

import pytest

import slope
from slope.__main__ import main
from slope.backend import cached


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SLOPE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_broken_backend_is_explained_and_fails_only_the_check(tmp_path, folder):
    (tmp_path / "broken.py").write_text("import its_compiler")
    (info := tmp_path / "acme-1.5.dist-info").mkdir()
    needs = "its-compiler>=2", "pytest; os_name != ''", "far; os_name == ''", "pluggy; extra == 'a'"
    lines = "Name: acme", "Version: 1.5", *(f"Requires-Dist: {line}" for line in needs)
    (info / "METADATA").write_text("\n".join(lines))
    (info / "entry_points.txt").write_text("[slope.backends]\nbroken = broken:Backend\n")
    env = {**os.environ, "SLOPE_BACKEND": "broken"}
    for options, status in ([], 0), (["--check"], 1):
        command = [sys.executable, "-m", "slope", *options]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (status, "")
        assert f"slope-core {slope.__version__}" in done.stdout
        assert f"acme 1.5 (its-compiler is missing, pytest {pytest.__version__})" in done.stdout
        assert "No module named 'its_compiler'). Reinstall acme" in done.stdout
        assert "default   none: SLOPE_BACKEND" in done.stdout
        assert "devices   cpu" in done.stdout
        assert f"cache     {folder} (" in done.stdout


def test_clearing_removes_only_entries(folder, tmp_path, capsys):
    for key in "ab":
        cached([key], lambda: bytes(500_000))
    (tmp_path / "elsewhere").write_text("mine")
    others = [folder / name for name in ("notes.txt", "model.slope", f"{'0' * 64}.slope.bak")]
    for path in others:
        path.write_text("mine")
    (link := folder / f"{'1' * 64}.slope").symlink_to(tmp_path / "elsewhere")
    (inner := folder / f"{'2' * 64}.slope").mkdir()
    (nested := inner / f"{'3' * 64}.slope").write_text("mine")

    assert main(["--clear-cache"]) == 0
    assert "Removed 2 entries, 1.0 MB" in capsys.readouterr().out
    assert set(folder.iterdir()) == {*others, link, inner}
    assert {path.read_text() for path in (*others, link, nested)} == {"mine"}
    assert cached(["a"], lambda: b"built again") == b"built again"


def test_clearing_a_cache_that_is_absent_off_or_not_a_folder(folder, monkeypatch, capsys):
    assert main(["--clear-cache"]) == 0
    assert "Removed 0 entries" in capsys.readouterr().out
    assert not folder.exists()
    folder.write_text("mine")
    assert main(["--clear-cache"]) == 1
    assert "cannot clear the cache" in capsys.readouterr().err
    assert folder.read_text() == "mine"
    monkeypatch.setenv("SLOPE_CACHE", "off")
    assert main(["--clear-cache"]) == 0
    assert "is off" in capsys.readouterr().out
