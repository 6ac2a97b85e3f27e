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


def _run(source: bytes, target: Target, *flags: str) -> bytes:
    from iree.compiler.tools import binaries

    command = [binaries.find_tool("iree-compile"), "-", *target.flags, *flags]
    done = subprocess.run(command, input=source, capture_output=True)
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
    key = ["iree", version("iree-base-compiler"), build.__name__, *target.flags, source]
    return cached(key, lambda: build(source.encode(), target))
