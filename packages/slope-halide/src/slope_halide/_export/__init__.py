"""Exports a Program as native code: a shared library for Python, and a static one for C."""

from __future__ import annotations

import hashlib
import platform
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from slope.backend import Backend, Exporter, ExportJob, Program, cached
from slope.errors import BackendError, DTypeError
from slope_halide import _machine
from slope_halide._export._interface import NATIVE, Interface
from slope_halide._export._steps import plan_in_c
from slope_halide._export._toolchain import Toolchain
from slope_halide._listing import listing
from slope_halide._packing import split
from slope_halide._plan import make_plan
from slope_halide._runtime.native import compiler_version


class _Processor(NamedTuple):
    architecture: str
    features: str  # Halide's. Each set stands for an LLVM processor of that level.
    x86_level: int  # what native/cpu.h checks for
    vector_bytes: int
    registers: int


_V3 = "-sse41-avx-avx2-f16c-fma"
_PROCESSORS = {
    "x86-64": _Processor("x86_64", "", 1, 16, 16),
    "x86-64-v2": _Processor("x86_64", "-sse41", 2, 16, 16),
    "x86-64-v3": _Processor("x86_64", _V3, 3, 32, 16),
    "x86-64-v4": _Processor("x86_64", f"{_V3}-avx512-avx512_skylake", 4, 64, 32),
    "aarch64": _Processor("aarch64", "", 0, 16, 32),
}
_SYSTEMS = {"linux": "linux", "darwin": "osx"}


def _host() -> str:
    """The highest level that this CPU has. A level, unlike a model, can be checked elsewhere."""
    from llvmlite import binding

    if platform.machine() in ("aarch64", "arm64"):
        return "aarch64"
    features = binding.get_host_cpu_features()
    levels = {"avx512bw": "x86-64-v4", "avx2": "x86-64-v3", "sse4.2": "x86-64-v2", "sse2": "x86-64"}
    return next((name for key, name in levels.items() if features.get(key)), platform.machine())


class HalideExporter(Exporter):
    """Compiles for this system, on this CPU or a generic one."""

    def __init__(self, backend: Backend, target: str | None, autoscheduler: str | None) -> None:
        self.backend, self._autoscheduler = backend, autoscheduler
        self.target = _host() if target in (None, "host") else str(target)
        if self.target not in _PROCESSORS or sys.platform not in _SYSTEMS:
            raise BackendError(
                f"export: the halide backend has no target {self.target!r} on {sys.platform}. It "
                f"has host, {', '.join(_PROCESSORS)} on Linux and macOS. For a GPU, use "
                'jit(f, backend="iree").'
            )
        self._processor = processor = _PROCESSORS[self.target]
        native = processor.architecture == _PROCESSORS.get(_host(), processor).architecture
        self._tools = Toolchain("" if native else f"{processor.architecture}-linux-gnu-")

    def split(self, program: Program, weights: int) -> tuple[Program, Program] | None:
        """Pack the weights of products now, so that no call has to."""
        parts = split(program, range(weights, len(program.inputs)))
        return parts and (parts.packing, parts.rest)

    def write(self, job: ExportJob) -> Mapping[str, Any]:
        """Write the libraries, the header and the C program, and under source/ what they are of."""
        program, processor = job.program, self._processor
        if odd := [x for x in (*program.inputs, *program.outputs) if x.dtype.kind == "c"]:
            raise DTypeError(f"export: halide has no {odd[0].dtype}. Use the numpy backend.")
        machine = _machine.host()._replace(
            vector_bytes=processor.vector_bytes, registers=processor.registers
        )
        plan = make_plan(program, {}, machine, self._autoscheduler)
        interface, sources = Interface(job), job.folder / "source"
        interface.write(job.folder)
        sources.mkdir()
        for header in NATIVE.glob("*.h"):
            shutil.copyfile(header, sources / header.name)
        (sources / "listing.txt").write_text(listing(plan), encoding="utf-8")

        with tempfile.TemporaryDirectory(prefix="slope-") as scratch:
            symbols = [self._compile(source, Path(scratch)) for source in plan.kernels]
            text = plan_in_c(plan, job, interface, symbols, processor.x86_level)
            (sources / "plan.c").write_text(text, encoding="ascii")
            # The check of the CPU must itself run on any, whatever the compiler's default is.
            flags = ["-march=x86-64"] if processor.x86_level else []
            static, shared = self._tools.build(sources / "plan.c", flags, Path(scratch))
            # A process loads each path once, so other code needs another name.
            library = f"model-{hashlib.sha256(shared.read_bytes()).hexdigest()[:12]}.so"
            shutil.copyfile(static, job.folder / "libmodel.a")
            shutil.copyfile(shared, job.folder / library)
        shutil.copyfile(Path(__file__).with_name("_engine.py"), job.folder / "_engine.py")
        return {
            "binaries": [library],
            "entry": f"{job.name}_run",
            "platform": f"{processor.architecture} {sys.platform}",
            "threads": machine.threads,
        }

    def _compile(self, source: str, folder: Path) -> str:
        """Write a kernel's object file, and return the name of its function."""
        architecture = "x86" if self._processor.x86_level else "arm"
        target = f"{architecture}-64-{_SYSTEMS[sys.platform]}{self._processor.features}"
        key = [compiler_version(), target, source]
        # Exports that share a name for a kernel share its code, so one program can link them all.
        name = f"slope_{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}"

        def build() -> bytes:
            from slope_halide._codegen.compiling import compile_kernel

            return compile_kernel(source, name, target)

        (folder / f"{name}.o").write_bytes(cached(key, build))
        return name
