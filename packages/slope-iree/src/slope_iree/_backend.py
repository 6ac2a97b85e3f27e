"""The iree backend."""

from __future__ import annotations

import copy
import platform
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

import slope
from slope import primitives as p
from slope.backend import (
    Backend,
    Device,
    Emitted,
    Executable,
    Exporter,
    Options,
    Params,
    Primitive,
    Program,
    TimedExecutable,
    Values,
)
from slope.errors import BackendError, DeviceError, PlatformError
from slope_iree import _emit, _rewrites
from slope_iree._compiler import compile_module
from slope_iree._cpu import Tuning, tuning
from slope_iree._gpu import discovery, scalars
from slope_iree._gpu import rewrites as gpu_rewrites
from slope_iree._targets import HOST, Target, require_dtypes, require_small, target_named
from slope_loops.fusion import can_nest
from slope_numpy import poisoned_memory, usable_threads

_NOTHING = "// Every result is empty.\n"
_EXPORT_THREADS = 8  # the fewest that an export has tasks for, since it may run on a larger machine
# The machines that IREE has wheels for, as in pyproject.toml's markers.
_WHEELS = {"linux": ("x86_64", "aarch64"), "darwin": ("arm64",), "win32": ("AMD64",)}


class IreeBackend(Backend):
    """Compiles a Program to MLIR, and that to an IREE module for the host CPU or for a GPU."""

    name = "iree"
    protocol = 1
    priority = 10
    dynamic_shapes = size_operations = True
    device_kinds: Mapping[str, int] = dict.fromkeys(["cuda", "metal", "vulkan"], 10)

    def __init__(self, target: Target = HOST, index: int = 0) -> None:
        # Choosing a backend loads them all, so IREE itself is imported only to compile.
        for part in ("compiler", "runtime"):
            if find_spec("iree") is None or find_spec(f"iree.{part}") is None:
                if (machine := platform.machine()) not in _WHEELS.get(sys.platform, ()):
                    raise PlatformError(f"IREE has no wheels for {sys.platform} on {machine}")
                raise ModuleNotFoundError(f"iree-base-{part} is not installed")
        self.target, self._index = target, index
        self.shares_kernels = self.keeps_functions = target.driver is None
        self._threads: int | None = None  # if it does not depend on the work
        self._planned_threads = usable_threads()

    def devices(self, kind: str) -> Sequence[Device]:
        """The GPUs that IREE's runtime sees."""
        return discovery.devices(kind)

    def on(self, kind: str, index: int = 0) -> IreeBackend:
        """The backend for a GPU. If that is present, it refuses the dtypes that the GPU lacks."""
        target = target_named(kind)
        with suppress(DeviceError, IndexError):
            target = target._replace(dtypes=frozenset(self.devices(kind)[index].dtypes))
        backend = type(self)(target, index)
        backend.dynamic_shapes = False  # a length must be known to be shared between threads
        return backend

    def supports(self, primitive: Primitive) -> bool:
        """Whether the emitter writes it. IREE's own math library is not accurate enough to use."""
        return primitive in _emit.SUPPORTED

    def supports_operands(self, primitive: Primitive, args: Values, params: Params) -> bool:
        """Slope's own kernels compute running totals and whole functions too."""
        extra = primitive is p.apply_each or (primitive.traits.running and can_nest(primitive))
        return (extra and self.tuning is not None) or super().supports_operands(
            primitive, args, params
        )

    @property
    def tuning(self) -> Tuning | None:
        """What Slope's own kernels are made for, unless this is for a GPU."""
        processor, threads = self.target.processor, self._threads or self._planned_threads
        return tuning(processor, threads, bool(self._threads)) if processor else None

    def rewrite(self, primitive: Primitive, args: Values, params: Params) -> Any:
        """Work round what IREE lacks, and bring products and scatters into one form each."""
        if (own := self.tuning) is None:
            return gpu_rewrites.rewrite(primitive, args, params, self.target)
        return _rewrites.rewrite(primitive, args, params, own.policy)

    def build(self, source: str, cautious_source: Callable[[], str]) -> tuple[str, bytes]:
        """Compile a source, or else its cautious form. Returns the one used, and the module."""
        try:
            return source, compile_module(source, self.target) if source else b""
        except BackendError:
            source = cautious_source()
            bytecode = compile_module(source, self.target)
        warnings.warn(
            "IREE failed on this program until its fusion was switched off, so the program "
            "may run more slowly than usual. Its results are the same.",
            RuntimeWarning,
            stacklevel=1,
        )
        return source, bytecode

    def emit(self, program: Program, options: Options) -> Emitted:
        """Write the MLIR."""
        parts = scalars.split(program, options.donations, slope.float64 in self.target.dtypes)
        program = parts.device
        require_dtypes(program, self.target)
        require_small(program, self.target)
        write = partial(_emit.emit, program, parts.donations, self.tuning)
        source = write()

        def load() -> Executable:
            bytecode = self.build(source.text, lambda: write(cautious=True).text)[1]
            if self.target.driver is None:
                from slope_iree._runtime import Module

                return Module(bytecode, program, source, self._threads)
            from slope_iree._gpu import memory, module

            gpu = memory.open_gpu(self.target.driver, self._index)
            return parts.joined(module.Module(gpu, bytecode, program, source))

        def load_timed() -> TimedExecutable:
            from slope_iree._runtime import Module

            timed = write(timed=True)
            bytecode = self.build(timed.text, lambda: write(timed=True, cautious=True).text)[1]
            return Module(bytecode, program, timed).timed

        on_cpu = self.target.driver is None
        return Emitted(source.text or _NOTHING, load, load_timed if on_cpu else None)

    @contextmanager
    def under_test(self, threads: int) -> Iterator[Backend]:
        """A copy that verifies its nests, and runs even small programs on that many workers."""
        twin = copy.copy(self)
        twin._threads = threads
        with poisoned_memory():
            yield twin

    def exporter(self, target: str | None) -> Exporter:
        """Exports a module for this CPU, or cross-compiles one for `target`."""
        from slope_iree._export import IreeExporter

        def backend_for(target: Target) -> IreeBackend:
            backend = IreeBackend(target)
            backend._planned_threads = max(backend._planned_threads, _EXPORT_THREADS)
            return backend

        return IreeExporter(target, backend_for)
