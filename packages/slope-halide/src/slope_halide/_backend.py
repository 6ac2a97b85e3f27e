"""The halide backend."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import slope
from slope import primitives as p
from slope.backend import (
    Backend,
    Device,
    Emitted,
    Literal,
    Options,
    Params,
    Primitive,
    Program,
    Values,
    halves_in_float32,
    keep_channels_last,
    without_empty_arrays,
)
from slope.errors import BackendError, DTypeError
from slope_halide import _machine
from slope_halide._codegen.source import FORMS, SPECIAL
from slope_halide._listing import listing
from slope_halide._packing import Packed, split
from slope_halide._partition.access import BARRIERS, PLACEMENTS, REDUCTIONS, VIEWS
from slope_halide._partition.fusion import UPDATES
from slope_halide._plan import make_plan
from slope_halide._platform import require_platform
from slope_halide._rewrites.convolutions import WINDOWED, convolutions
from slope_halide._rewrites.products import thin_products
from slope_halide._rewrites.reductions import in_stages, wide_running_sums
from slope_numpy import poisoned_memory

if TYPE_CHECKING:
    from slope.backend import Exporter

AUTOSCHEDULERS = ("Adams2019", "Li2018", "Mullapudi2016")

_SUPPORTED = {*VIEWS, *PLACEMENTS, *REDUCTIONS, *UPDATES, p.iota, p.gather, p.dot_general}
_SUPPORTED |= {*BARRIERS, p.argsort, p.cond, p.while_loop}
_REWRITES = (
    without_empty_arrays,
    halves_in_float32,
    keep_channels_last,
    convolutions,
    thin_products,
    in_stages,
    wide_running_sums,
)


def _refuse_complex(what: object, dtype: slope.DType) -> None:
    if dtype.kind == "c":
        raise DTypeError(
            f"{what}: the halide backend cannot compile {dtype}. Keep the real and imaginary "
            'parts as two tensors, run it without jit, or pass backend="numpy".'
        )


def refuse_complex(program: Program) -> None:
    """Raise if a Program has complex numbers."""
    for equation in program.walk():
        for x in (*equation.inputs, *equation.outputs):
            _refuse_complex(equation.primitive, x.dtype)


class HalideBackend(Backend):
    """Compiles a Program to fused kernels for this CPU.

    Kernels are scheduled by rule. `autoscheduler` names one of Halide's own to schedule the maps
    and reductions instead: "Adams2019", "Li2018" or "Mullapudi2016".
    """

    name = "halide"
    protocol = 1
    priority = 20
    device_kinds: Mapping[str, int] = {"cuda": 0}  # behind iree, as these schedules are untuned
    rewrites: Sequence[Callable[[Primitive, Values, Params], Any]] = _REWRITES

    def __init__(self, autoscheduler: str | None = None) -> None:
        require_platform()
        if autoscheduler is not None and autoscheduler not in AUTOSCHEDULERS:
            raise BackendError(
                f"halide: there is no autoscheduler {autoscheduler!r}. Choose one of "
                f"{', '.join(AUTOSCHEDULERS)}, or None for Slope's own rules."
            )
        self._autoscheduler = autoscheduler
        self._threads: int | None = None  # if not the process's usual number

    def devices(self, kind: str) -> Sequence[Device]:
        """The CUDA device, if there is one."""
        from slope_halide._cuda.backend import devices

        return devices()

    def on(self, kind: str, index: int = 0) -> Backend:
        """The backend that gives the kernels GPU schedules."""
        from slope_halide._cuda.backend import CudaBackend

        return CudaBackend()

    def supports(self, primitive: Primitive) -> bool:
        """Whether kernels or the plan can express it."""
        return primitive in _SUPPORTED or primitive.name in FORMS

    def rewrite(self, primitive: Primitive, args: Values, params: Params) -> Any:
        """Bring an application to a form that the kernels take."""
        if not primitive.multiple:
            for dtype in (primitive.infer(*args, **params)[1], *(x.dtype for x in args)):
                _refuse_complex(primitive, dtype)
        if self.name in primitive.lowerings or not (
            self.supports(primitive) or primitive in WINDOWED
        ):
            return None
        divisor = args[-1] if primitive is p.div else None
        if isinstance(divisor, Literal) and divisor.dtype.kind == "f" and divisor.number == 0:
            # Halide refuses to divide by a constant zero. This product has the same value.
            return args[0] * math.copysign(math.inf, divisor.number)
        for rule in self.rewrites:
            if (result := rule(primitive, args, params)) is not None:
                return result
        if primitive.name in SPECIAL and args[0].dtype is slope.float64:
            assert primitive.decompose is not None
            return primitive.decompose(*args)
        return None

    def emit(self, program: Program, options: Options) -> Emitted:
        """Partition, schedule and plan. Kernels are compiled when the result is loaded."""
        # Choosing a backend loads them all, so llvmlite is imported only to compile.
        from slope_halide._runtime.loading import load, load_timed

        refuse_complex(program)
        machine = _machine.host()._replace(threads=self._threads or _machine.host().threads)
        settings, parts = (machine, self._autoscheduler), split(program, options.donations)
        plan = make_plan(parts.rest if parts else program, options.donations, *settings)
        code, packing = listing(plan), None
        if parts:
            packing = make_plan(parts.packing, {}, *settings), Packed(parts)
            weights = ", ".join(f"in{position}" for position in parts.positions)
            code += f"\nWhen {weights} change, this packs them into the last inputs.\n"
            code += listing(packing[0])

        return Emitted(code, lambda: load(plan, packing), lambda: load_timed(plan, packing))

    @contextmanager
    def under_test(self, threads: int) -> Iterator[Backend]:
        """A copy that plans for that many threads, and starts them."""
        twin = copy.copy(self)
        twin._threads = threads
        with poisoned_memory():
            yield twin

    def exporter(self, target: str | None) -> Exporter:
        """Exports native code, with a C interface, for this CPU or a generic one."""
        from slope_halide._export import HalideExporter

        return HalideExporter(self, target, self._autoscheduler)
