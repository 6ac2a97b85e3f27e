"""Thread counts under a cgroup's CPU quota, in made-up trees of cgroups."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from slope_numpy import _threads, usable_threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")

CPUS = 64
V2, V1 = ("/", "unified", "cgroup2"), ("/", "cpu,cpuacct", "cgroup")


def v1(folder, time, period=100000):
    return {f"{folder}/cpu.cfs_quota_us": time, f"{folder}/cpu.cfs_period_us": period}


# The text of /proc/self/cgroup, the mounts (root, folder, kind), their files, and the threads.
TREES = {
    "a container": ("0::/", [V2], {"unified/cpu.max": "200000 100000"}, 2),
    "no limit": ("0::/", [V2], {"unified/cpu.max": "max 100000"}, CPUS),
    "a fraction": ("0::/", [V2], {"unified/cpu.max": "125000 50000"}, 3),
    "less than one": ("0::/", [V2], {"unified/cpu.max": "1000 100000"}, 1),
    "more than there are": ("0::/", [V2], {"unified/cpu.max": "17592186044415 1000"}, CPUS),
    "a tighter parent": (
        "0::/pods/pod/box",
        [V2],
        {
            "unified/pods/cpu.max": "800000 100000",
            "unified/pods/pod/cpu.max": "300000 100000",
            "unified/pods/pod/box/cpu.max": "500000 100000",
            "unified/pods/other/cpu.max": "100000 100000",
            "unified/pods/pod/box/inner/cpu.max": "100000 100000",
        },
        3,
    ),
    "a leaf without the controller": ("0::/a/b", [V2], {"unified/a/cpu.max": "400 100"}, 4),
    "version 1": (
        "5:cpuset:/other\n4:cpu,cpuacct:/job/step\n0::/",
        [V2, V1],
        v1("cpu,cpuacct/job/step", -1) | v1("cpu,cpuacct/job", 500000) | v1("cpu,cpuacct/other", 1),
        5,
    ),
    "version 1, no limit": ("4:cpu:/", [V1], v1("cpu,cpuacct", -1), CPUS),
    "a container that mounts its own part": (
        "4:cpuacct,cpu:/docker/abc/inner",
        [("/docker/abc", "cpu", "cgroup")],
        v1("cpu", 700000) | v1("cpu/inner", 600000) | v1(".", 1),
        6,
    ),
    "a mount of another part": (
        "4:cpu:/docker/abcd",
        [("/docker/abc", "cpu", "cgroup")],
        v1("cpu", 1) | v1("cpud", 1),
        CPUS,
    ),
    "outside the namespace": ("0::/../other", [V2], {"unified/cpu.max": "1 1"}, CPUS),
    "odd names": (
        "0::/my pod/a:b\\x2dc",
        [("/my pod", "my groups", "cgroup2")],
        {"my groups/a:b\\x2dc/cpu.max": "7 1"},
        7,
    ),
    "not a cgroup": ("0::/", [("/", "disk", "ext4")], {"disk/cpu.max": "1 1"}, CPUS),
    "nonsense": ("0::/a\n?", [V2], {"unified/cpu.max": "5 0", "unified/a/cpu.max": "x"}, CPUS),
    "no cgroups": (None, [], {}, CPUS),
}
each_tree = pytest.mark.parametrize("tree", TREES)


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Gives a function that writes a tree, of which this process then seems to be a part."""
    monkeypatch.setattr(_threads, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(CPUS)))
    monkeypatch.setenv("SLOPE_NUM_THREADS", "")

    def plant(tree):
        groups, mounts, files, threads = TREES[tree]
        escaped = lambda path: str(path).replace(" ", "\\040")
        lines = [
            f"9 8 0:7 {escaped(root)} {escaped(tmp_path / folder)} rw shared:4 - {kind} none rw"
            for root, folder, kind in mounts
        ]
        if groups:
            files = files | {"cgroup": groups, "mountinfo": "\n".join(lines)}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return threads

    return plant


@each_tree
def test_usable_threads(plant, tree):
    wanted = plant(tree)
    assert usable_threads() == wanted


def test_the_affinity_mask_and_the_variable(plant, monkeypatch):
    plant("version 1")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 9})
    assert usable_threads() == 2
    monkeypatch.setenv("SLOPE_NUM_THREADS", "12")
    assert usable_threads() == 12


def test_a_system_with_neither_masks_nor_cgroups(plant, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    for cpus, threads in (10, 10), (None, 1), (1000, 256):
        monkeypatch.setattr(os, "cpu_count", lambda cpus=cpus: cpus)
        assert usable_threads() == threads


def test_halide_plans_for_the_quota(plant):
    machine = pytest.importorskip("slope_halide._machine")
    plant("a container")
    assert machine.host.__wrapped__().threads == 2


@pytest.mark.parametrize(("ranks", "threads"), [(1, 7), (2, 3), (8, 1)])
def test_ranks_divide_the_quota(plant, monkeypatch, ranks, threads):
    cores = pytest.importorskip("slope_mpi._cores")

    class Blas:
        num_threads = CPUS

        def __init__(self):
            self.lib_controllers = [self]

        def set_num_threads(self, count):
            Blas.num_threads = count

    plant("odd names")
    monkeypatch.setattr(os, "sched_setaffinity", lambda *_: None)
    monkeypatch.setattr(cores, "ThreadpoolController", Blas)
    cores.keep_to(list(range(CPUS // ranks)), ranks)
    assert (usable_threads(), Blas.num_threads) == (threads, threads)


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    """A program that prints how many threads a halide export would start on a large machine."""
    if not (package := importlib.util.find_spec("slope_halide")) or not shutil.which("cc"):
        pytest.skip("needs slope-halide and cc")
    folder = tmp_path_factory.mktemp("native")
    (folder / "main.c").write_text(f"""
        #define _GNU_SOURCE
        #include <sched.h>
        #undef CPU_COUNT
        #define CPU_COUNT(set) {CPUS}
        #define MOST_THREADS {CPUS}
        #define RUNTIME(name) runtime_##name
        #define PROCESS_FOLDER "."
        #include "runtime.h"
        int main(void) {{ printf("%ld", wanted_threads()); }}
    """)
    headers = Path(package.origin).parent / "_export" / "native"
    without_the_pool = "-ffunction-sections", "-Wl,--gc-sections"
    subprocess.run(
        ["cc", "-pthread", *without_the_pool, "-I", headers, "main.c"], cwd=folder, check=True
    )
    return folder / "a.out"


@each_tree
def test_a_native_export(native, plant, tree, tmp_path):
    wanted = plant(tree)
    assert int(subprocess.check_output([native], cwd=tmp_path)) == wanted
