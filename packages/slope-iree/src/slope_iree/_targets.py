"""What IREE can be asked to compile for. None of this needs the device to be present."""

from __future__ import annotations

import platform
import re
from typing import NamedTuple

import numpy as np

import slope
from slope.backend import Program, is_static, numel
from slope.errors import BackendError, DeviceError, DTypeError

REAL_DTYPES = frozenset(
    [
        *(slope.bool, slope.int8, slope.int16, slope.int32, slope.int64),
        *(slope.uint8, slope.uint16, slope.uint32, slope.uint64),
        *(slope.float16, slope.bfloat16, slope.float32, slope.float64),
    ]
)


class Processor(NamedTuple):
    """What the schedules know of a CPU. LLVM makes any of their code run on any other."""

    vector_bytes: int
    registers: int


_X86, _ARM = Processor(16, 16), Processor(16, 32)


def _host() -> Processor:
    if platform.machine().lower() in ("aarch64", "arm64"):
        return _ARM
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    found = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    if found & {"AVX512_SKX", "X86_V4"}:
        return Processor(64, 32)
    return Processor(32, 16) if found & {"AVX2", "X86_V3"} else _X86


class Target(NamedTuple):
    """A kind of processor, and the compiler's flags for it."""

    name: str
    flags: tuple[str, ...]
    driver: str | None = None  # of IREE's runtime; None for a CPU
    dtypes: frozenset[slope.DType] = REAL_DTYPES
    processor: Processor | None = None  # for a CPU


_COMMON = (
    "--iree-input-type=stablehlo",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-global-opt-propagate-transposes=false",  # it breaks loops with several results
    "--iree-opt-const-eval=false",  # it would compile and run a second module
    "--iree-opt-const-expr-hoisting=false",  # it would keep masks and the like in memory for good
)
_CPU = (
    *_COMMON,
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-enable-ukernels=none",  # they have no kernel for our tiles, and a slow fallback
    "--iree-llvmcpu-debug-symbols=false",
)
_GPU = (*_COMMON, "--iree-input-demote-i64-to-i32=false")

_AS_SOURCE = "--iree-metal-compile-to-metallib=false"  # so that Xcode is not needed


def _spirv(driver: str, form: str, width: int, floats: str) -> str:
    """The flag that describes a Vulkan or Metal device.

    IREE's portable profile narrows 64-bit types, and its others each suit one vendor. This one has
    every type, of which a kernel demands only those that it uses; the least limits that Vulkan
    allows; and no subgroup operations, since their width differs between vendors.
    """
    return (
        "--iree-hal-target-device=__device_0="  # the name that the emitter's loops refer to it by
        f'#hal.device.target<"{driver}", [#hal.executable.target<'
        f'"{driver}-spirv", "{form}", {{iree_codegen.target_info = #iree_gpu.target<arch = "", '
        f'features = "spirv:v1.6,cap:Shader", wgp = <compute = {floats}|int64|int32|int16|int8, '
        f"storage = b64|b32|b16|b8, subgroup = none, subgroup_size_choices = [{width}], "
        "max_workgroup_sizes = [128, 128, 64], max_thread_count_per_workgroup = 128, "
        "max_workgroup_memory_bytes = 16384, max_workgroup_counts = [65535, 65535, 65535]>>}>]>"
    )


def _generic(name: str, triple: str, processor: Processor) -> Target:
    flags = f"--iree-llvmcpu-target-triple={triple}", "--iree-llvmcpu-target-cpu=generic"
    return Target(name, (*_CPU, *flags), processor=processor)


def _cuda(name: str, architecture: str) -> Target:
    flags = (
        "--iree-hal-target-device=cuda",
        f"--iree-cuda-target={architecture}",
        # It fails on a long sum of negated terms, which every cross-entropy is.
        "--iree-codegen-llvmgpu-use-reduction-vector-distribution=false",
    )
    return Target(name, (*_GPU, *flags), "cuda")


HOST = Target("host", (*_CPU, "--iree-llvmcpu-target-cpu=host"), processor=_host())
_TARGETS = (
    HOST,
    _generic("x86-64", "x86_64-unknown-linux-gnu", _X86),
    _generic("aarch64", "aarch64-unknown-linux-gnu", _ARM),
    _cuda("cuda", "sm_60"),  # the driver compiles this PTX for any later GPU
    Target("vulkan", (*_GPU, _spirv("vulkan", "vulkan-spirv-fb", 64, "fp64|fp32|fp16")), "vulkan"),
    Target(
        "metal",
        (*_GPU, _spirv("metal", "metal-msl-fb", 32, "fp32|fp16"), _AS_SOURCE),
        "metal",
        REAL_DTYPES - {slope.float64},
    ),
)


def target_named(name: str) -> Target:
    """One of the targets above, or CUDA for one architecture, as in "cuda:sm_86"."""
    if isinstance(name, str) and (match := re.fullmatch(r"cuda:(sm_[0-9]+)", name)):
        return _cuda(name, match[1])
    for target in _TARGETS:
        if target.name == name:
            return target
    raise BackendError(
        f"iree: there is no target {name!r}. Choose one of "
        f"{', '.join(target.name for target in _TARGETS)}, or an architecture as in cuda:sm_86."
    )


def require_small(program: Program, target: Target) -> None:
    """A shader's positions have 32 bits."""
    for equation in program.walk() if target.driver in ("vulkan", "metal") else ():
        for x in (*equation.inputs, *equation.outputs):
            if is_static(x.shape) and numel(x.shape) * x.dtype.itemsize >= 2**31:
                raise DeviceError(
                    f"{equation.primitive}: on {target.driver}, an array must take less than "
                    f"2 GiB, and {x.spec} does not. Split it."
                )


def require_dtypes(program: Program, target: Target) -> None:
    """Raise unless a GPU has every dtype in a Program."""
    if target.driver is None:
        return
    for equation in program.walk():
        for x in (*equation.inputs, *equation.outputs):
            if x.dtype not in target.dtypes:
                where = f" at {equation.source}" if equation.source else ""
                raise DTypeError(
                    f"{equation.primitive}{where}: this {target.driver} device has no {x.dtype}, "
                    "and Slope never narrows a dtype for you. Cast to one that it has, or compute "
                    "this part on the CPU."
                )
