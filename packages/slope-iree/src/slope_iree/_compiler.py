"""Runs IREE's compiler. It is a process of its own, so a crash in it is only an exception here."""

from __future__ import annotations

from importlib.metadata import version

from slope.backend import cached
from slope.errors import BackendError

FLAGS = (
    "--iree-input-type=stablehlo",
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-llvmcpu-enable-ukernels=none",  # they have no kernel for our tiles, and a slow fallback
    "--iree-input-demote-f64-to-f32=false",
    "--iree-global-opt-propagate-transposes=false",  # it breaks loops with several results
    "--iree-opt-const-eval=false",  # it would compile and run a second module
    "--iree-opt-const-expr-hoisting=false",  # it would keep masks and the like in memory for good
    "--iree-llvmcpu-debug-symbols=false",
)


def compile_module(source: str) -> bytes:
    """The bytecode module for the host CPU."""

    def build() -> bytes:
        from iree.compiler.tools import CompilerToolError, binaries

        command = [binaries.find_tool("iree-compile"), "-", *FLAGS]
        try:
            return bytes(binaries.invoke_immediate(command, immediate_input=source.encode()))
        except CompilerToolError as error:
            lines = [line[:300] for line in str(error).splitlines() if "error" in line.lower()]
            raise BackendError(
                "IREE could not compile this program. Use another backend for it, and report the "
                "MLIR that SLOPE_LOG=jit prints. IREE said:\n" + "\n".join(lines[:8])
            ) from None

    return cached(["iree", version("iree-base-compiler"), *FLAGS, source], build)
