"""The numpy backend."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from slope import primitives as p
from slope.backend import (
    Backend,
    Emitted,
    Executable,
    Exporter,
    Options,
    Primitive,
    Program,
    Values,
)
from slope_numpy._memory import as_array, poisoned_memory
from slope_numpy._pool import host_pool
from slope_numpy._source import Source
from slope_numpy._table import FUNCTIONS, KERNELS, NAMESPACE
from slope_numpy._timing import load_timed

_SUPPORTED = {*FUNCTIONS, *KERNELS, p.cond, p.scan, p.while_loop, p.barrier}


class NumpyBackend(Backend):
    """Compiles a Program to Python source that calls NumPy."""

    name = "numpy"
    protocol = 1
    priority = 0
    dynamic_shapes = size_operations = True

    def supports(self, primitive: Primitive) -> bool:
        """Whether there is a NumPy kernel for it."""
        return primitive in _SUPPORTED

    def emit(self, program: Program, options: Options) -> Emitted:
        """Write the source. Donated arrays are released, and not written to."""
        source = Source(program)

        def load() -> Executable:
            namespace = {**NAMESPACE, **source.objects}
            exec(compile(source.text, "<slope program>", "exec"), namespace)
            run = namespace["run"]

            @np.errstate(all="ignore")
            def execute(args: Values, reusable: Collection[int]) -> list[Any]:
                return list(map(np.asarray, host_pool.making_room(run, *map(as_array, args))))

            return execute

        return Emitted(source.text, load, lambda: load_timed(program))

    @contextmanager
    def under_test(self, threads: int) -> Iterator[Backend]:
        """It has no threads of its own."""
        with poisoned_memory():
            yield self

    def exporter(self, target: str | None) -> Exporter:
        """Exports the source, which needs only NumPy."""
        from slope_numpy._export import NumpyExporter

        return NumpyExporter(self, target)
