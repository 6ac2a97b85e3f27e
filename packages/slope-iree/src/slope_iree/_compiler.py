"""Runs IREE's compiler. It is a process of its own, so a crash in it is only an exception here."""

from __future__ import annotations

import re
import signal
import subprocess
from collections.abc import Callable
from importlib.metadata import version

from slope.backend import cached
from slope.errors import BackendError
from slope_iree._targets import HOST, Target

_KERNEL_STAGE = "executable-targets"
_FLOAT_ARITHMETIC = re.compile(rb"(= spirv\.F(?:Add|Sub|Mul|Div) %[\w#]+, %[\w#]+) :")
_OF_FILES = re.compile("No space left|File too large|File size limit|quota exceeded")
_ALIGN = re.compile(rb"%(\w+) = util\.align (%[\w#]+), (%\w+) : index")
_PLAIN_ALIGN = rb"%of_\1 = arith.ceildivui \2, \3 : index %\1 = arith.muli %of_\1, \3 : index"
# IREE's stream phase, in two parts. The second begins with passes that find nothing left to do.
_TO_LAYOUT = (
    "iree-stream-tensor-transformation-pipeline,iree-stream-async-transformation-pipeline,"
    "iree-stream-schedule-allocation,iree-stream-emplace-transients,"
    "iree-stream-materialize-transient-size-queries,"
    "any(iree-stream-pack-constants,iree-stream-layout-slices)"
)
_FROM_LAYOUT = (
    "iree-stream-cmd-transformation-pipeline,iree-stream-optimization-pipeline,"
    "iree-stream-cleanup-pipeline,symbol-dce"
)


def _tool(name: str, source: bytes, target: Target, *flags: str) -> bytes:
    from iree.compiler.tools import binaries

    done = subprocess.run(
        [binaries.find_tool(name), "-", *flags], input=source, capture_output=True
    )
    if done.returncode == 0:
        return done.stdout
    said = done.stderr.decode(errors="replace")
    if done.returncode == -getattr(signal, "SIGXFSZ", 0) or _OF_FILES.search(said):
        raise BackendError(
            "IREE's compiler could not write its temporary files. Make room in the temporary "
            "folder, set TMPDIR to another, or raise the limit on file sizes."
        )
    lines = [line[:300] for line in said.splitlines() if "error" in line.lower()]
    raise BackendError(
        f"IREE could not compile this program for {target.name}. Use another backend for it, and "
        f"report the MLIR that SLOPE_LOG=jit prints. IREE exited with {done.returncode}:\n"
        + "\n".join(lines[:8])
    )


def _run(source: bytes, target: Target, *flags: str) -> bytes:
    """Run `iree-compile`, from the start unless the flags say otherwise."""
    if b"?x" in source and not any(flag.startswith("--compile-from") for flag in flags):
        source, flags = _with_sound_offsets(source, target), (*flags, "--compile-from=stream")
    return _tool("iree-compile", source, target, *target.flags, *flags)


def _with_sound_offsets(source: bytes, target: Target) -> bytes:
    """Take a module with dynamic sizes through the stream phase, without `util.align`.

    IREE aligns the offsets of temporaries with that op, and infers no range for its result if the
    operand's might overflow. Where such an offset meets a constant one, at the head of a loop or
    after a branch, it is then taken for that constant, and one array is read for another.
    """
    flow = _tool("iree-compile", source, target, *target.flags, "--compile-to=flow")
    laid_out = _tool("iree-opt", flow, target, f"--pass-pipeline=builtin.module({_TO_LAYOUT})")
    plain = _ALIGN.sub(_PLAIN_ALIGN, laid_out)
    return _tool("iree-opt", plain, target, f"--pass-pipeline=builtin.module({_FROM_LAYOUT})")


def _with_exact_arithmetic(source: bytes, target: Target) -> bytes:
    """Compile by way of SPIR-V whose float arithmetic is marked as not to be rearranged.

    A driver may otherwise treat floats as real numbers, and turn `(x + c) - c` into `x`, which
    breaks `exp`. IREE has no flag for the mark, so it is added between two runs of the compiler.
    """
    shaders = _run(source, target, f"--compile-to={_KERNEL_STAGE}")
    marked = _FLOAT_ARITHMETIC.sub(rb"\1 {no_contraction} :", shaders)
    return _run(marked, target, f"--compile-from={_KERNEL_STAGE}")


def _with_exact_roots(source: bytes, target: Target) -> bytes:
    """Compile for CUDA with square roots that are correctly rounded.

    IREE calls the function of NVIDIA's library that becomes `sqrt.approx`, and has no flag for it.
    """
    kernels = _run(source, target, f"--compile-to={_KERNEL_STAGE}")
    exact = kernels.replace(b"@__nv_sqrtf(", b"@__nv_fsqrt_rn(")
    return _run(exact, target, f"--compile-from={_KERNEL_STAGE}")


def compile_module(source: str, target: Target = HOST) -> bytes:
    """The bytecode module for a target."""
    build: Callable[[bytes, Target], bytes] = _run
    if target.driver in ("vulkan", "metal"):
        build = _with_exact_arithmetic
    elif target.driver == "cuda" and "math.sqrt" in source:
        build = _with_exact_roots
    key = ["iree", version("iree-base-compiler"), _TO_LAYOUT, build.__name__, *target.flags, source]
    return cached(key, lambda: build(source.encode(), target))
