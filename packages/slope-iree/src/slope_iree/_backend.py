"""The iree backend."""

from __future__ import annotations

import warnings
from importlib.util import find_spec
from typing import Any

from slope.backend import Backend, Emitted, Executable, Options, Params, Primitive, Program, Values
from slope.errors import BackendError
from slope_iree import _emit, _rewrites
from slope_iree._compiler import compile_module
from slope_iree._in_place import safe_donations


class IreeBackend(Backend):
    """Compiles a Program to MLIR, and that to an IREE module for the host CPU."""

    name = "iree"
    protocol = 1
    priority = 10
    dynamic_shapes = True

    def __init__(self) -> None:
        # Choosing a backend loads them all, so IREE itself is imported only to compile.
        for part in ("compiler", "runtime"):
            if find_spec("iree") is None or find_spec(f"iree.{part}") is None:
                raise ModuleNotFoundError(f"iree-base-{part} is not installed")

    def supports(self, primitive: Primitive) -> bool:
        """Whether the emitter writes it. IREE's own math library is not accurate enough to use."""
        return primitive in _emit.SUPPORTED

    def rewrite(self, primitive: Primitive, args: Values, params: Params) -> Any:
        """Work round what IREE lacks, and bring products and scatters into one form each."""
        return _rewrites.rewrite(primitive, args, params)

    def emit(self, program: Program, options: Options) -> Emitted:
        """Write the MLIR."""
        in_place = safe_donations(program, options.donations)
        source = _emit.emit(program, in_place) if _emit.filled(program.outputs) else ""

        def load() -> Executable:
            from slope_iree._runtime import Module

            try:
                bytecode = compile_module(source) if source else b""
            except BackendError:
                bytecode = compile_module(_emit.emit(program, in_place, cautious=True))
                warnings.warn(
                    "IREE failed on this program until its fusion was switched off, so the program "
                    "may run more slowly than usual. Its results are the same.",
                    RuntimeWarning,
                    stacklevel=1,
                )
            return Module(bytecode, program, in_place)

        return Emitted(source or "// Every result is empty.\n", load)
