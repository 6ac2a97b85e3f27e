"""The compile cache on disk."""

import os
import subprocess
import sys

import pytest

from slope._backends import cache
from slope.backend import cached


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SLOPE_CACHE", str(tmp_path / "my caché"))
    return tmp_path / "my caché"


def test_each_part_of_the_key_and_the_processor_count(folder, monkeypatch):
    assert cached(["a", "b"], lambda: b"first") == b"first"
    assert cached(["a", "b"], lambda: b"second") == b"first"
    assert cached(["ab"], lambda: b"joined") == b"joined"
    monkeypatch.setattr(cache, "_processor", lambda: "another")
    assert cached(["a", "b"], lambda: b"elsewhere") == b"elsewhere"


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: b"",
        lambda d: d[:20],
        lambda d: d[:-1],
        lambda d: d[:-1] + b"?",
        lambda d: b"x" + d[1:],
    ],
)
def test_a_corrupt_entry_is_rebuilt(folder, damage):
    cached(["key"], lambda: b"payload")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached(["key"], lambda: b"rebuilt") == b"rebuilt"
    assert cached(["key"], lambda: b"again") == b"rebuilt"


def test_an_entry_under_another_name_is_not_loaded(folder):
    cached(["one"], lambda: b"1")
    (first,) = folder.iterdir()
    cached(["two"], lambda: b"2")
    (second,) = set(folder.iterdir()) - {first}
    second.write_bytes(first.read_bytes())
    assert cached(["two"], lambda: b"fresh") == b"fresh"


def test_switched_off_or_unwritable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("in the way")
    for setting in ("off", "0", str(tmp_path / "file" / "cache")):
        monkeypatch.setenv("SLOPE_CACHE", setting)
        assert [cached(["key"], lambda n=n: n) for n in (b"1", b"2")] == [b"1", b"2"]
    assert os.listdir(tmp_path) == ["file"]


def test_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("SLOPE_CACHE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cached(["key"], lambda: b"payload")
    assert len(os.listdir(tmp_path / "slope")) == 1


def test_a_failed_write_leaves_nothing(folder, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert cached(["key"], lambda: b"payload") == b"payload"
    assert os.listdir(folder) == []


def test_the_size_is_bounded_and_only_stale_entries_go(folder, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 16_000)
    folder.mkdir()
    (folder / "notes.txt").write_bytes(b"x" * 20_000)
    for number in range(60):
        for entry in folder.glob("*.slope"):
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        cached(["kept"], lambda number=number: bytes([number]))
        cached([str(number)], lambda: b"x" * 1000)
    assert sum(entry.stat().st_size for entry in folder.glob("*.slope")) <= 16_000
    assert cached(["kept"], lambda: b"lost") == b"\0"
    assert (folder / "notes.txt").exists()


def test_processes_share_it(folder):
    script = """
from slope._backends import cache
cache.LIMIT = 2_000_000
for i in range(150):
    payload = bytes([i % 40]) * 100_000
    assert cache.cached([str(i % 40)], lambda: payload) == payload
"""
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
