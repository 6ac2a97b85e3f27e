"""An export appears whole or not at all, replaces only its own kind, and notices damage."""

import errno
import json
import os
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from exporting import imported, needs, output

import slope

X = np.float32([1, 2, 3])


def export(folder, factor=2, backend="numpy"):
    weight = slope.full((3,), float(factor))
    return slope.jit(lambda x: x * weight, backend).export(folder, X)


def factor_of(folder):
    return imported(folder).run(X)[0]


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@pytest.mark.parametrize("system", ["linux", "darwin"])  # only Linux can swap two folders
def test_an_export_replaces_an_empty_folder_and_its_own_kind(tmp_path, monkeypatch, system):
    folder = tmp_path / "new" / "model"
    folder.mkdir(parents=True, mode=0o750)
    for factor in 2, 3:
        with monkeypatch.context() as patch:
            patch.setattr("sys.platform", system)
            assert export(str(folder), factor) == folder
        assert factor_of(folder) == factor
        (folder / "__pycache__").mkdir(exist_ok=True)
        (folder / "__pycache__" / "program.cpython-39.pyc").touch()
        (folder / "kernels.py").unlink()  # nothing is lost with a file that is not there
    assert list(folder.parent.iterdir()) == [folder]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o750


def test_an_export_of_the_first_release_runs_and_is_replaced(tmp_path):
    """That release wrote the archive's folder with `export(folder, 7)`."""
    shutil.unpack_archive(Path(__file__).parent / "stored/export-0.1.0.zip", tmp_path / "model")
    assert factor_of(tmp_path / "model") == 7
    assert factor_of(export(tmp_path / "model", 3)) == 3
    assert "ok:" in output(sys.executable, "-m", "model", cwd=tmp_path)


@needs("iree")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_forked_child_runs_the_export_that_its_parent_imported(tmp_path):
    x = np.ones((512, 512), np.float32)  # enough work for IREE's threads, which a child lacks
    slope.jit(lambda x: x @ x, "iree").export(tmp_path / "model", x)
    script = """
import os, shutil, signal, numpy as np, model
x = np.ones((512, 512), np.float32)
model.run(x)
shutil.rmtree("model")
if os.fork() == 0:
    signal.alarm(20)
    print(model.run(x).min())
else:
    print(os.wait()[1], model.run(x).min())
"""
    assert output(sys.executable, "-c", script, cwd=tmp_path).split() == ["512.0", "0", "512.0"]


def test_parents_are_made_and_links_followed(tmp_path):
    (tmp_path / "latest").symlink_to(export(tmp_path / "a" / "b"))
    export(tmp_path / "latest", 5)
    assert (tmp_path / "latest").is_symlink() and factor_of(tmp_path / "a" / "b") == 5


def relink(folder):
    (folder / "program.py").rename(folder.parent / "mine.py")
    (folder / "program.py").symlink_to(folder.parent / "mine.py")


def rewrite_manifest(**changes):
    def change(folder):
        path = folder / "manifest.json"
        path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: (f / "notes.txt").write_text("mine"), "'notes.txt', which the export did not"),
        (lambda f: (f / ".git").mkdir(), "'.git', which the export did not"),
        (lambda f: (f / "program.py").write_text("# mine"), "'program.py', which was changed"),
        (relink, "'program.py', which the export did not"),
        (lambda f: (f / "manifest.json").unlink(), "not an export's"),
        (lambda f: (f / "manifest.json").write_text("[]"), "not an export's"),
        (lambda f: (f / "manifest.json").write_bytes(b"\xff{"), "not an export's"),
        (rewrite_manifest(format="a web app"), "not an export's"),
        (rewrite_manifest(version=2), "newer Slope"),
        (lambda f: (shutil.rmtree(f), f.write_text("mine")), "is not a folder"),
    ],
)
def test_nothing_of_the_users_is_replaced(tmp_path, change, message):
    change(export(tmp_path / "model"))
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=message):
        export(tmp_path / "model", 3)
    assert contents(tmp_path) == before


def test_the_current_folder_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ".", "":
        with pytest.raises(FileExistsError, match="current folder"):
            export(name)


def test_a_file_that_is_added_during_the_export_stays(tmp_path, monkeypatch):
    folder = export(tmp_path / "model")
    monkeypatch.setattr(os, "fsync", lambda _: (folder / "notes.txt").touch())
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        export(folder, 3)
    assert list(tmp_path.iterdir()) == [folder] and factor_of(folder) == 2


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["shutil.copyfile", "os.fsync", "pathlib.Path.rename"])
def test_a_failure_leaves_the_old_export(tmp_path, monkeypatch, error, step):
    folder, rename = export(tmp_path / "model"), Path.rename
    before = contents(tmp_path)

    def fail(*args):
        if step.endswith("rename") and args[0].suffix != ".partial":
            return rename(*args)
        raise error

    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setattr("sys.platform", "darwin")
        patch.setattr(step, fail)
        export(folder, 3)
    assert contents(tmp_path) == before


def test_exports_to_one_folder_at_once(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda factor: export(tmp_path / "model", factor), range(8)))
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert factor_of(tmp_path / "model") in range(8)


def test_damage_is_an_error(backend, tmp_path):
    whole = export(tmp_path / "whole", backend=backend)
    binaries = imported(whole).manifest["engine"].get("binaries", [])
    for i, name in enumerate(["manifest.json", "weights.safetensors", *binaries]):
        data = (whole / name).read_bytes()
        for j, left in enumerate([None, b"", data[:20], data[:-3]]):
            folder = shutil.copytree(whole, tmp_path / f"copy{i}{j}")
            (folder / name).unlink() if left is None else (folder / name).write_bytes(left)
            with pytest.raises(ImportError, match=f"{name}.*Copy the folder again"):
                imported(folder)


def test_other_weights_or_another_version_are_an_error(tmp_path):
    folder = export(tmp_path / "model")
    slope.save({"constant0": slope.ones(3, dtype=slope.int32)}, folder / "weights.safetensors")
    with pytest.raises(ImportError, match=r"no constant0 of type float32\[3\]"):
        imported(folder)
    rewrite_manifest(version=2)(folder)
    with pytest.raises(ImportError, match="has version 2"):
        imported(folder)
