"""Other systems and Pythons: the table in docs/backends.md, pip's view of it, and Windows."""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
from packaging.markers import Marker
from packaging.requirements import Requirement

import slope

ROOT = Path(__file__).parent.parent
PYTHONS = "3.11", "3.12", "3.13", "3.14"
COMPILERS = {"halide": {"halide", "llvmlite"}, "iree": {"iree-base-compiler", "iree-base-runtime"}}


class System(NamedTuple):
    platform: str
    machine: str
    tags: list[str]


def manylinux(machine):
    return System("linux", machine, [f"manylinux_2_{minor}_{machine}" for minor in range(17, 29)])


SYSTEMS = {
    "Linux, x86-64": manylinux("x86_64"),
    "Linux, aarch64": manylinux("aarch64"),
    "macOS, Apple silicon": System("darwin", "arm64", ["macosx_13_0_arm64"]),
    "macOS, Intel": System("darwin", "x86_64", ["macosx_13_0_x86_64"]),
    "Windows, x86-64": System("win32", "AMD64", ["win_amd64"]),
    "Windows, Arm": System("win32", "ARM64", ["win_arm64"]),
}


def documented():
    """The backend that the manual promises, by system and Python."""
    text = (ROOT / "docs" / "backends.md").read_text("utf-8")
    rows = re.findall(r"^\| ([^|]+) \| (3\.\d+)(?: to (3\.\d+))? \| (\w+) \|", text, re.M)
    return {
        (system, python): backend
        for system, first, last, backend in rows
        for python in PYTHONS
        if first <= python <= (last or first)
    }


def markers(system, python):
    platform, machine, _ = SYSTEMS[system]
    name = {"linux": "Linux", "darwin": "Darwin", "win32": "Windows"}[platform]
    return {
        "os_name": "nt" if platform == "win32" else "posix",
        "sys_platform": platform,
        "platform_system": name,
        "platform_machine": machine,
        "python_version": python,
        "python_full_version": f"{python}.0",
    }


def needs(package, system, python):
    """The requirements of one of Slope's packages that hold on a platform."""
    text = (ROOT / "packages" / f"slope-{package}" / "pyproject.toml").read_text("utf-8")
    declared = map(Requirement, tomllib.loads(text)["project"]["dependencies"])
    return [r for r in declared if not r.marker or r.marker.evaluate(markers(system, python))]


def check_choice(names, backend):
    """The compiler of the best backend comes, and no other. Each better one can say why not."""
    assert names & set().union(*COMPILERS.values()) == COMPILERS.get(backend, set())
    ours = {"slope-core", "slope-numpy", "slope-loops", "slope-halide"}
    ours |= {"slope-iree"} if backend != "halide" else set()
    assert {name for name in names if name.startswith("slope-")} == ours


def test_the_markers_choose_what_the_manual_says():
    text = (ROOT / "requirements.txt").read_text("utf-8")
    assert set(documented()) == {(system, python) for system in SYSTEMS for python in PYTHONS}
    for key, backend in documented().items():
        names, environment = set(), markers(*key)
        for package, marker in re.findall(r"^\./packages/slope-(\w+)(?: ; (.*))?$", text, re.M):
            if not marker or Marker(marker).evaluate(environment):
                names |= {f"slope-{package}", *(r.name for r in needs(package, *key))}
        check_choice(names, backend)


# pip takes wheels' tags from --platform, but evaluates markers for the Python that it runs in.
PIP = """
import json, runpy, sys
from pip._vendor.packaging import markers
environment = markers.default_environment() | json.loads(sys.argv.pop(1))
markers.default_environment = environment.copy
runpy.run_module("pip", run_name="__main__")
"""


def pip(command, system, python, *arguments):
    """Run pip as on another machine, with wheels only."""
    options = ["--only-binary=:all:", f"--python-version={python}"]
    options += [f"--platform={tag}" for tag in SYSTEMS[system].tags]
    program = [sys.executable, "-c", PIP, json.dumps(markers(system, python)), command]
    return subprocess.run(
        [*program, *options, *arguments], cwd=ROOT, capture_output=True, text=True
    )


@functools.cache
def resolved(system, python):
    """The version of each package that the README's command and the demo would install."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        options = "-vv", "--dry-run", "--ignore-installed", "--no-build-isolation"
        paths = f"--target={folder}", f"--report={report}"
        wanted = "-r", "requirements.txt", "scikit-learn", "tqdm"
        done = pip("install", system, python, *options, *paths, *wanted)
        assert done.returncode == 0, done.stderr
        assert "to search for versions of numpy" in done.stdout
        assert "to search for versions of slope" not in done.stdout
        found = [x["metadata"] for x in json.loads(report.read_text("utf-8"))["install"]]
    return {x["name"].replace("_", "-"): x["version"] for x in found}


@pytest.mark.install
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("system", SYSTEMS)
def test_pip_finds_wheels_for_the_best_backend(system, python, tmp_path):
    versions, backend = resolved(system, python), documented()[system, python]
    check_choice(set(versions), backend)

    # A user's pip is not kept to wheels: it would build any newer release that it is allowed.
    ours = [*needs("halide", system, python), *needs("iree", system, python)]
    for name, newest in resolved("Linux, x86-64", python).items():
        if versions.get(name, newest) != newest:
            assert any(r.name == name and newest not in r.specifier for r in ours), name

    # No better backend has wheels here. halide has them for Windows on x86-64, but cannot run.
    for better in {"halide": [], "iree": ["halide"], "numpy": ["halide", "iree"]}[backend]:
        package = {"halide": "halide", "iree": "iree-base-runtime"}[better]
        (wanted,) = (r for r in needs(better, "Linux, x86-64", "3.11") if r.name == package)
        if (better, system) != ("halide", "Windows, x86-64"):
            options = "--no-deps", f"--dest={tmp_path}", f"{package}{wanted.specifier}"
            done = pip("download", system, python, *options)
            assert "No matching distribution" in done.stderr or only_for_apple_silicon(tmp_path)


def only_for_apple_silicon(folder):
    """Whether the wheel there, whatever its tag says, has only Mach-O modules for arm64."""
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        headers = {archive.read(name)[:8] for name in archive.namelist() if name.endswith(".so")}
    return headers == {bytes.fromhex("cffaedfe 0c000001")}


# The libraries load first, as they are built for this system. Slope then finds none of POSIX.
AS_ON_WINDOWS = """
import asyncio, ctypes, importlib.metadata, ml_dtypes, numpy, os, platform, random, runpy, shutil
import subprocess, sys, tempfile, time, uuid
if importlib.util.find_spec("iree"):
    import iree.compiler.tools, iree.runtime
sys.platform, platform.machine = "win32", lambda: "AMD64"
sys.modules["fcntl"] = sys.modules["resource"] = None
for module, names in (
    (os, "fork register_at_fork sched_getaffinity sched_setaffinity sysconf uname getuid fchmod"),
    (time, "CLOCK_MONOTONIC clock_gettime clock_gettime_ns"),
):
    for name in names.split():
        delattr(module, name)

import slope
from slope.__main__ import main

x = slope.ones(512, 512)
product = slope.jit(lambda x: x @ x)
with slope.profile(show=False):
    assert product(x)[0, 0] == 512
for _ in range(2):  # the second takes the place of the first
    slope.save({"y": product(x)}, "y.safetensors")
    product.export("product", x)
assert slope.load("y.safetensors")["y"][0, 0] == 512
assert __import__("product").run(x.numpy())[0, 0] == 512
if importlib.util.find_spec("slope_mpi"):
    assert __import__("slope_mpi").all_reduce(x)[0, 0] == 1
sys.exit(main(["--check"]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it takes Linux's calls away")
@pytest.mark.skipif(slope.backends() != ["halide", "iree", "numpy"], reason="needs all backends")
def test_on_a_simulated_windows_halide_stands_aside_quietly(tmp_path):
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", AS_ON_WINDOWS]
    env = {**os.environ, "SLOPE_BACKEND": ""}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"halide: .* not available .* this is Windows", done.stdout)
    assert "default   iree" in done.stdout and "Reinstall" not in done.stdout
