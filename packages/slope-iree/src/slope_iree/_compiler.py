"""Runs IREE's compiler. It is a process of its own, so a crash in it is only an exception here."""

from __future__ import annotations

from importlib.metadata import version

from slope.backend import cached
from slope.errors import BackendError
from slope_iree._targets import HOST, Target


def compile_module(source: str, target: Target = HOST) -> bytes:
    """The bytecode module for a target."""

    def build() -> bytes:
        from iree.compiler.tools import CompilerToolError, binaries

        command = [binaries.find_tool("iree-compile"), "-", *target.flags]
        try:
            return bytes(binaries.invoke_immediate(command, immediate_input=source.encode()))
        except CompilerToolError as error:
            lines = [line[:300] for line in str(error).splitlines() if "error" in line.lower()]
            raise BackendError(
                f"IREE could not compile this program for {target.name}. Use another backend for "
                "it, and report the MLIR that SLOPE_LOG=jit prints. IREE said:\n"
                + "\n".join(lines[:8])
            ) from None

    return cached(["iree", version("iree-base-compiler"), *target.flags, source], build)
