"""Other systems and Pythons: the table in docs/backends.md, pip's view of it, and Windows."""

import json
import os
import re
import subprocess
import sys
import tomllib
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


def check_choice(names, backend):
    """The compiler of the best backend comes, and no other. Each better one can say why not."""
    assert names & set().union(*COMPILERS.values()) == COMPILERS.get(backend, set())
    ours = {"slope-core", "slope-numpy", "slope-halide"}
    ours |= {"slope-iree"} if backend != "halide" else set()
    assert {name for name in names if name.startswith("slope-")} == ours


def test_the_markers_choose_what_the_manual_says():
    text = (ROOT / "requirements.txt").read_text("utf-8")
    assert set(documented()) == {(system, python) for system in SYSTEMS for python in PYTHONS}
    for key, backend in documented().items():
        names, environment = set(), markers(*key)
        for path, marker in re.findall(r"^(\./\S+)(?: ; (.*))?$", text, re.M):
            if not marker or Marker(marker).evaluate(environment):
                project = tomllib.loads((ROOT / path / "pyproject.toml").read_text("utf-8"))
                needs = map(Requirement, project["project"]["dependencies"])
                names |= {r.name for r in needs if not r.marker or r.marker.evaluate(environment)}
                names.add(project["project"]["name"])
        check_choice(names, backend)


# pip takes wheels' tags from --platform, but evaluates markers for the Python that it runs in.
PIP = """
import json, runpy, sys
from pip._vendor.packaging import markers
environment = markers.default_environment() | json.loads(sys.argv.pop(1))
markers.default_environment = environment.copy
runpy.run_module("pip", run_name="__main__")
"""


def resolve(system, python, folder, *requirements):
    """Run pip's resolver as on another machine, with wheels only."""
    command = [sys.executable, "-c", PIP, json.dumps(markers(system, python)), "install", "-vv"]
    command += ["--dry-run", "--ignore-installed", "--no-build-isolation", "--only-binary=:all:"]
    command += [f"--python-version={python}", *(f"--platform={x}" for x in SYSTEMS[system].tags)]
    command += [f"--target={folder}", f"--report={folder / 'report.json'}", *requirements]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.install
@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("system", SYSTEMS)
def test_pip_finds_wheels_for_the_best_backend(system, python, tmp_path):
    done = resolve(system, python, tmp_path, "-r", "requirements.txt", "scikit-learn", "tqdm")
    assert done.returncode == 0, done.stderr
    assert "to search for versions of numpy" in done.stdout
    assert "to search for versions of slope" not in done.stdout
    report = json.loads((tmp_path / "report.json").read_text("utf-8"))
    backend = documented()[system, python]
    check_choice({x["metadata"]["name"].replace("_", "-") for x in report["install"]}, backend)

    # The next better backend has no wheels here. halide has them for Windows, but cannot run.
    better = {"iree": "halide", "numpy": "iree"}.get(backend)
    if better and system != "Windows, x86-64":
        project = tomllib.loads((ROOT / f"packages/slope-{better}/pyproject.toml").read_text())
        needs = map(Requirement, project["project"]["dependencies"])
        wheels = [f"{r.name}{r.specifier}" for r in needs if r.name in COMPILERS[better]]
        assert "No matching distribution" in resolve(system, python, tmp_path, *wheels).stderr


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
