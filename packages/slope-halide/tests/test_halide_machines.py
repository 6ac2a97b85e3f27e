"""Other processors and systems, made up or emulated."""

import os
import platform
import re
import shutil
import subprocess
import sys
from importlib import metadata

import halide as hl
import pytest
from llvmlite import binding

from slope.errors import PlatformError
from slope_halide import HalideBackend, _export, _machine, _platform

# What each model has, of the instructions that LLVM may choose by itself.
K8 = {"sse2"}
PENRYN = K8 | {"sse3", "ssse3", "sse4.1", "cx16", "sahf"}
NEHALEM = PENRYN | {"sse4.2", "crc32", "popcnt"}
SANDY_BRIDGE = NEHALEM | {"avx"}
HASWELL = SANDY_BRIDGE | {"avx2", "f16c", "fma", "bmi", "bmi2", "lzcnt", "movbe"}
SKYLAKE = HASWELL | {"avx512f", "avx512cd", "avx512vl", "avx512bw", "avx512dq"}
CANNON_LAKE = SKYLAKE | {"avx512ifma", "avx512vbmi"}
ICE_LAKE = CANNON_LAKE | {"avx512vbmi2", "avx512vnni", "avx512bitalg", "avx512vpopcntdq", "gfni"}
ZEN_4 = ICE_LAKE | {"avx512bf16", "sse4a"}
ZEN_5 = ZEN_4 | {"avxvnni", "avx512vp2intersect"}
AMX = {"amx-tile", "amx-int8", "amx-bf16"}
SAPPHIRE_RAPIDS = ICE_LAKE | AMX | {"avx512bf16", "avx512fp16", "avxvnni"}
MODELS = {
    "k8": K8,
    "penryn": PENRYN,
    "corei7-avx": SANDY_BRIDGE,
    "haswell": HASWELL,
    "skylake-avx512": SKYLAKE,
    "cannonlake": CANNON_LAKE,
    "znver4": ZEN_4,
    "znver5": ZEN_5,
    "sapphirerapids": SAPPHIRE_RAPIDS,
}


@pytest.fixture
def pretend(monkeypatch):
    """Gives a function that changes what LLVM and Python report of this machine."""
    monkeypatch.setattr(_machine, "host_cpu", _machine.host_cpu.__wrapped__)
    monkeypatch.setattr(_machine, "host", _machine.host.__wrapped__)

    def pretend(features=(), model="generic", system="linux", machine="x86_64"):
        listed = {name: name in features for name in {*ZEN_5, *SAPPHIRE_RAPIDS, *features}}
        monkeypatch.setattr(binding, "get_host_cpu_features", lambda: listed)
        monkeypatch.setattr(binding, "get_host_cpu_name", lambda: model)
        monkeypatch.setattr(platform, "machine", lambda: machine)
        monkeypatch.setattr(sys, "platform", system)

    return pretend


def given_to_llvm(target, path):
    """The model, the tuning and the further features that Halide makes of a target."""
    function = hl.Func()
    function[()] = 0
    function.compile_to_llvm_assembly(str(path), [], "f", hl.Target(f"{target}-no_runtime"))
    text = path.read_text()
    model, tuning, features = (
        re.search(rf'"halide_{name}", !"(.*)"', text)[1]
        for name in ("mcpu_target", "mcpu_tune", "mattrs")
    )
    return model, tuning, set(re.findall(r"\+([^,]+)", features)) - {"prefer-no-gather"}


@pytest.mark.parametrize("model", MODELS)
def test_a_whole_cpu_gets_all_of_its_instructions(pretend, tmp_path, model):
    pretend(MODELS[model], model)
    assert given_to_llvm(_machine.host_target(), tmp_path / "f.ll")[:2] == (model, model)


def test_no_masked_feature_is_used(pretend, tmp_path):
    seen = {}
    for model, whole in ("znver5", ZEN_5), ("sapphirerapids", SAPPHIRE_RAPIDS):
        for masked in sorted(whole - K8):
            pretend(left := whole - {masked}, model)
            if (target := _machine.host_target()) not in seen:
                seen[target] = given_to_llvm(target, tmp_path / "f.ll")
            chosen, _, further = seen[target]
            assert MODELS[chosen] | further <= left, masked
            width = hl.Target(target).natural_vector_size(hl.Float(32))
            assert _machine.host().lanes == width, masked


@pytest.mark.parametrize(
    ("features", "model", "target", "registers", "export"),
    [
        (HASWELL, "znver4", "-tune_znver4-sse41-avx-f16c-fma-avx2", (32, 16), "x86-64-v3"),
        (HASWELL - {"bmi2"}, "haswell", "-sse41-avx-f16c-fma", (32, 16), "x86-64-v2"),
        (SKYLAKE - {"avx"}, "skylake-avx512", "-sse41", (16, 16), "x86-64-v2"),
        (PENRYN, "penryn", "-sse41", (16, 16), "x86-64"),
        (K8 | {"sse3"}, "k8-sse3", "-tune_k8_sse3", (16, 16), "x86-64"),
        (SKYLAKE, "", "-sse41-avx-f16c-fma-avx2-avx512-avx512_skylake", (64, 32), "x86-64-v4"),
    ],
)
def test_all_follows_from_the_features(pretend, features, model, target, registers, export):
    pretend(features, model)
    assert _machine.host_target() == f"x86-64-linux{target}"
    assert _machine.host()[:2] == registers
    assert _export._host() == export


@pytest.mark.parametrize(
    ("system", "machine", "features", "target"),
    [
        ("linux", "aarch64", {"neon", "sve", "sve2"}, "arm-64-linux"),
        ("linux", "aarch64", {"neon", "sve", "dotprod"}, "arm-64-linux-arm_dot_prod"),
        ("darwin", "arm64", set(), "arm-64-osx-arm_dot_prod-arm_fp16"),
    ],
)
def test_arm_uses_neon(pretend, system, machine, features, target):
    pretend(features, "neoverse-v2", system, machine)
    assert hl.Target(_machine.host_target()) == hl.Target(target)
    assert (_machine.host()[:2], _export._host()) == ((16, 32), "aarch64")


WORK = """
import halide as hl, numpy as np, slope
from slope.extend import Elementwise, apply

def lowering(operands, shapes):
    i, f = hl.Var(), hl.Func()
    f[i] = operands[0][i] * 2
    return f.vectorize(i, 16)

double = Elementwise("double", "f")
double.lowerings["halide"] = lowering
x, n = np.linspace(-1, 1, 64, dtype=np.float32), np.arange(64)
work = slope.jit(lambda x, n: (apply(double, x), x.exp(), (n.sum() << n[3]) * n), "halide")
for got, wanted in zip(work(x, n), (x * 2, np.exp(x), (n.sum() << 3) * n)):
    np.testing.assert_allclose(got.numpy(), wanted, 1e-5)
"""


@pytest.mark.sweep
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
def test_emulated_cpus_that_mask_features_and_share_a_cache(tmp_path):
    # A Zen 4 without AVX-512; and Haswells without BMI2, and without the system's support for AVX.
    for cpu in "EPYC-Milan,model=17", "Haswell,-bmi2", "Haswell,-xsave":
        command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", WORK]
        env = {**os.environ, "SLOPE_CACHE": str(tmp_path)}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, (cpu, done.stderr[-2000:])


@pytest.mark.parametrize(
    ("system", "machine", "python", "llvmlite", "reason"),
    [
        ("win32", "AMD64", (3, 12), "0.50.0", "this is Windows on AMD64"),
        ("linux", "riscv64", (3, 12), "0.50.0", "this is linux on riscv64"),
        ("linux", "aarch64", (3, 12), None, "no wheel for Linux on aarch64"),
        ("linux", "x86_64", (3, 14), None, "no wheel for Python 3.14"),
        ("linux", "aarch64", (3, 12), "0.44.0", "no wheel for Linux on aarch64"),
        ("linux", "aarch64", (3, 12), "0.50.0", None),  # with a Halide built from source
        ("darwin", "x86_64", (3, 12), "0.45.1", None),
        ("darwin", "arm64", (3, 13), "0.50.0", None),
    ],
)
def test_it_stands_aside_with_a_reason(
    pretend, monkeypatch, system, machine, python, llvmlite, reason
):
    def version(package):
        if not llvmlite:
            raise metadata.PackageNotFoundError(package)
        return {"halide": "21.0.0", "llvmlite": llvmlite}[package]

    pretend(system=system, machine=machine)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", python)
        patch.setattr(metadata, "version", version)
        try:
            outcome = HalideBackend().name
        except PlatformError as error:
            outcome = str(error)
    assert reason in outcome if reason else outcome == "halide"


def test_a_missing_wheel_that_could_be_installed_is_a_fault(monkeypatch):
    monkeypatch.setattr(_platform, "find_spec", lambda name: None if name == "halide" else name)
    with pytest.raises(ModuleNotFoundError, match="halide is not installed"):
        HalideBackend()


def test_finding_the_backend_loads_neither_compiler():
    script = "import sys, slope.backend; slope.backend.get_backend('halide'); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "slope_halide" in loaded and not loaded & {"halide", "llvmlite"}
