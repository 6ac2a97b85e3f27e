"""Exports a Program as Python source, beside a copy of the kernels that it calls."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import slope
from slope.backend import Backend, Exporter, ExportJob
from slope.errors import BackendError, DTypeError
from slope_numpy import kernels, matrix_kernels
from slope_numpy._source import Source

_HEADER = '''"""The exported function, as NumPy calls. The package's `run` checks its arguments."""

import numpy as np

from . import kernels, matrix_kernels

'''


class NumpyExporter(Exporter):
    """Its exports run wherever NumPy does."""

    target = "any"

    def __init__(self, backend: Backend, target: str | None) -> None:
        if target not in (None, "host", self.target):
            raise BackendError(
                f"export: the numpy backend writes Python source, which has no target {target!r}. "
                'Leave it out, or cross-compile with jit(f, backend="iree").'
            )
        self.backend = backend

    def write(self, job: ExportJob) -> Mapping[str, Any]:
        """Write program.py."""
        program = job.program
        atoms = [x for equation in program.walk() for x in (*equation.inputs, *equation.outputs)]
        if any(x.dtype is slope.bfloat16 for x in atoms):
            raise DTypeError(
                "export: the function uses bfloat16, which NumPy lacks. Cast to float32 first, or "
                "export with the iree or the halide backend."
            )
        source = Source(program)
        if source.objects:
            raise BackendError(
                "export: the function needs Python objects that cannot be written as source: "
                f"{', '.join(map(repr, source.objects.values()))}."
            )
        roles = [f"the weight {name!a}" for name in job.weights]
        roles += [f"the input {name!a}" for name in job.inputs]
        legend = "".join(f"# v{i} is {role}\n" for i, role in enumerate(roles))
        text = _HEADER + legend + "\n" * bool(legend) + source.text
        (job.folder / "program.py").write_text(text, encoding="utf-8")
        shutil.copyfile(kernels.__file__, job.folder / "kernels.py")
        shutil.copyfile(matrix_kernels.__file__, job.folder / "matrix_kernels.py")
        shutil.copyfile(Path(__file__).with_name("_engine.py"), job.folder / "_engine.py")
        return {}
