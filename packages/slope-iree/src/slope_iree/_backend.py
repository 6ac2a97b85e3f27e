"""The iree backend."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

import numpy as np

from slope.backend import Backend, Emitted, Executable, Options, Params, Primitive, Program, Values
from slope_iree import _emit, _rewrites
from slope_iree._compiler import compile_module
from slope_numpy import numpy_dtype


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
        if not _emit.filled(program.outputs):
            empties = [np.empty((0,), numpy_dtype(var.dtype)) for var in program.outputs]
            return Emitted("// Every result is empty.\n", lambda: lambda *_: empties)
        source = _emit.emit(program, options.donations)

        def load() -> Executable:
            from slope_iree._runtime import Module

            return Module(compile_module(source), program, options.donations)

        return Emitted(source, load)
