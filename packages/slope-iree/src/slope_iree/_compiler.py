"""Runs IREE's compiler. It is a process of its own, so a crash in it is only an exception here."""

from __future__ import annotations

import re
from importlib.metadata import version

from slope.backend import cached
from slope.errors import BackendError
from slope_iree._targets import HOST, Target

_SPIRV_STAGE = "executable-targets"
_FLOAT_ARITHMETIC = re.compile(rb"(= spirv\.F(?:Add|Sub|Mul|Div) %[\w#]+, %[\w#]+) :")


def _run(source: bytes, target: Target, *flags: str) -> bytes:
    from iree.compiler.tools import CompilerToolError, binaries

    command = [binaries.find_tool("iree-compile"), "-", *target.flags, *flags]
    try:
        return bytes(binaries.invoke_immediate(command, immediate_input=source))
    except CompilerToolError as error:
        lines = [line[:300] for line in str(error).splitlines() if "error" in line.lower()]
        raise BackendError(
            f"IREE could not compile this program for {target.name}. Use another backend for it, "
            "and report the MLIR that SLOPE_LOG=jit prints. IREE said:\n" + "\n".join(lines[:8])
        ) from None


def _with_exact_arithmetic(source: bytes, target: Target) -> bytes:
    """Compile by way of SPIR-V whose float arithmetic is marked as not to be rearranged.

    A driver may otherwise treat floats as real numbers, and turn `(x + c) - c` into `x`, which
    breaks `exp`. IREE has no flag for the mark, so it is added between two runs of the compiler.
    """
    shaders = _run(source, target, f"--compile-to={_SPIRV_STAGE}")
    marked = _FLOAT_ARITHMETIC.sub(rb"\1 {no_contraction} :", shaders)
    return _run(marked, target, f"--compile-from={_SPIRV_STAGE}")


def compile_module(source: str, target: Target = HOST) -> bytes:
    """The bytecode module for a target."""
    build = _with_exact_arithmetic if target.driver in ("vulkan", "metal") else _run
    key = ["iree", version("iree-base-compiler"), build.__name__, *target.flags, source]
    return cached(key, lambda: build(source.encode(), target))
