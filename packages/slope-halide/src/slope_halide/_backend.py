"""The halide backend."""

from __future__ import annotations

import math
from typing import Any

import slope
from slope import primitives as p
from slope.backend import (
    Backend,
    Emitted,
    Executable,
    Literal,
    Options,
    Params,
    Primitive,
    Program,
    TimedExecutable,
    Values,
    halves_in_float32,
    without_empty_arrays,
)
from slope.errors import BackendError, DTypeError
from slope_halide import _machine, _rewrites
from slope_halide._codegen.source import FORMS, SPECIAL
from slope_halide._listing import listing
from slope_halide._partition.access import PLACEMENTS, REDUCTIONS, VIEWS
from slope_halide._partition.fusion import UPDATES
from slope_halide._plan import make_plan

AUTOSCHEDULERS = ("Adams2019", "Li2018", "Mullapudi2016")

_SUPPORTED = {*VIEWS, *PLACEMENTS, *REDUCTIONS, *UPDATES, p.iota, p.gather, p.dot_general}
_SUPPORTED |= {p.argsort, p.barrier, p.cond, p.while_loop}
_REWRITES = (
    without_empty_arrays,
    halves_in_float32,
    _rewrites.convolutions,
    _rewrites.thin_products,
    _rewrites.in_stages,
    _rewrites.wide_running_sums,
)


def _refuse_complex(what: object, dtype: slope.DType) -> None:
    if dtype.kind == "c":
        raise DTypeError(
            f"{what}: the halide backend cannot compile {dtype}. Keep the real and imaginary "
            'parts as two tensors, run it without jit, or pass backend="numpy".'
        )


class HalideBackend(Backend):
    """Compiles a Program to fused kernels for this CPU.

    Kernels are scheduled by rule. `autoscheduler` names one of Halide's own to schedule the maps
    and reductions instead: "Adams2019", "Li2018" or "Mullapudi2016".
    """

    name = "halide"
    protocol = 1
    priority = 20

    def __init__(self, autoscheduler: str | None = None) -> None:
        if autoscheduler is not None and autoscheduler not in AUTOSCHEDULERS:
            raise BackendError(
                f"halide: there is no autoscheduler {autoscheduler!r}. Choose one of "
                f"{', '.join(AUTOSCHEDULERS)}, or None for Slope's own rules."
            )
        self._autoscheduler = autoscheduler

    def supports(self, primitive: Primitive) -> bool:
        """Whether kernels or the plan can express it."""
        return primitive in _SUPPORTED or primitive.name in FORMS

    def rewrite(self, primitive: Primitive, args: Values, params: Params) -> Any:
        """Bring an application to a form that the kernels take."""
        if not primitive.multiple:
            for dtype in (primitive.infer(*args, **params)[1], *(x.dtype for x in args)):
                _refuse_complex(primitive, dtype)
        if self.name in primitive.lowerings or not (
            self.supports(primitive) or primitive in _rewrites.CONVOLUTIONS
        ):
            return None
        divisor = args[-1] if primitive is p.div else None
        if isinstance(divisor, Literal) and divisor.dtype.kind == "f" and divisor.number == 0:
            # Halide refuses to divide by a constant zero. This product has the same value.
            return args[0] * math.copysign(math.inf, divisor.number)
        for rule in _REWRITES:
            if (result := rule(primitive, args, params)) is not None:
                return result
        if primitive.name in SPECIAL and args[0].dtype is slope.float64:
            assert primitive.decompose is not None
            return primitive.decompose(*args)
        return None

    def emit(self, program: Program, options: Options) -> Emitted:
        """Partition, schedule and plan. Kernels are compiled when the result is loaded."""
        for equation in program.walk():
            for x in (*equation.inputs, *equation.outputs):
                _refuse_complex(equation.primitive, x.dtype)
        plan = make_plan(program, options.donations, _machine.host(), self._autoscheduler)

        def load() -> Executable:
            from slope_halide._runtime import executable

            return executable.Executable(plan)

        def load_timed() -> TimedExecutable:
            from slope_halide._runtime import profiling

            return profiling.TimedExecutable(plan).timed

        return Emitted(listing(plan), load, load_timed)
