"""Exports a Program as native code: a shared library for Python, and a static one for C."""

from __future__ import annotations

import hashlib
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from slope import primitives as p
from slope.backend import Backend, Exporter, ExportJob, Program
from slope.errors import BackendError
from slope_halide import _machine
from slope_halide._codegen.objects import jobs_for, object_files
from slope_halide._export._interface import NATIVE, Interface
from slope_halide._export._source import plan_in_c, runtime_prefix
from slope_halide._export._toolchain import Toolchain
from slope_halide._machine import Cpu, Machine
from slope_halide._packing import split
from slope_halide._plan import make_plan, policy_for
from slope_halide._plan.listing import listing
from slope_halide._runtime import assembly
from slope_halide._schedule import Scheduler


class _Processor(NamedTuple):
    cpu: Cpu  # the least that the export runs on
    x86_level: int  # what native/cpu.h checks for


def _x86(level: int) -> _Processor:
    """A level of the x86-64 psABI. A level, unlike a model, can be checked on another machine."""
    added = (
        "sse2",
        "sse3 ssse3 sse4.1 sse4.2 crc32 popcnt cx16 sahf",
        "avx avx2 f16c fma bmi bmi2 lzcnt movbe",
        "avx512f avx512cd avx512vl avx512bw avx512dq",
    )
    return _Processor(Cpu("x86_64", frozenset(" ".join(added[:level]).split())), level)


_PROCESSORS = {
    "x86-64": _x86(1),
    "x86-64-v2": _x86(2),
    "x86-64-v3": _x86(3),
    "x86-64-v4": _x86(4),
    "aarch64": _Processor(Cpu("aarch64", frozenset()), 0),
}


def _host() -> str:
    """The highest level of which this CPU has every feature."""
    here = _machine.host_cpu()
    for name, (cpu, _) in reversed(_PROCESSORS.items()):
        if cpu.architecture == here.architecture and cpu.features <= here.features:
            return name
    return here.architecture


class HalideExporter(Exporter):
    """Compiles for this system, on this CPU or a generic one."""

    def __init__(
        self, backend: Callable[[Machine], Backend], target: str | None, autoscheduler: str | None
    ) -> None:
        self._autoscheduler = autoscheduler
        self.target = _host() if target in (None, "host") else str(target)
        if self.target not in _PROCESSORS:
            raise BackendError(
                f"export: the halide backend has no target {self.target!r} on {sys.platform}. It "
                f"has host, {', '.join(_PROCESSORS)}. For a GPU, use "
                'jit(f, backend="iree").'
            )
        self._processor = _PROCESSORS[self.target]
        self._machine = self._processor.cpu.machine(_machine.host().threads)
        self.backend = backend(self._machine)
        architecture = self._processor.cpu.architecture
        native = architecture == _machine.host_cpu().architecture
        self._tools = Toolchain("" if native else f"{architecture}-linux-gnu-")

    def split(self, program: Program, weights: int) -> tuple[Program, Program] | None:
        """Pack the weights of products now, so that no call has to."""
        parts = split(program, range(weights, len(program.inputs)))
        return parts and (parts.packing, parts.rest)

    def write(self, job: ExportJob) -> Mapping[str, Any]:
        """Write the libraries, the header and the C program, and under source/ what they are of."""
        program, processor, machine = job.program, self._processor, self._machine
        plan = make_plan(program, {}, Scheduler(machine, policy_for(machine), self._autoscheduler))
        interface, sources = Interface(job), job.folder / "source"
        interface.write(job.folder)
        sources.mkdir()
        for file in (
            *NATIVE.glob("*.h"),
            *map(Path(assembly.__file__).with_name, assembly.INTERPRETER),
        ):
            shutil.copyfile(file, sources / file.name)
        (sources / "listing.txt").write_text(listing(plan), encoding="utf-8")

        with tempfile.TemporaryDirectory(prefix="slope-") as scratch:
            symbols = self._compile(plan.kernels, Path(scratch))
            runtime = assembly.assembled(
                assembly.INTERPRETER,
                processor.cpu.architecture,
                machine.threads,
                runtime_prefix(job),
            )
            Path(scratch, "runtime.o").write_bytes(runtime)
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
            "can_stop": not program.primitives.isdisjoint([p.while_loop, p.scan]),
            "entry": f"{job.name}_run",
            "platform": f"{processor.cpu.architecture} {sys.platform}",
            # For each dynamic size, an input and an axis that have it.
            "sizes": [(i - len(job.weights), axis) for i, axis in program.symbols.values()],
            "threads": machine.threads,
        }

    def _compile(self, sources: Iterable[str], folder: Path) -> list[str]:
        """Write the kernels' object files, and return the names of their functions."""
        jobs = [jobs_for(source, self._processor.cpu.target(sys.platform)) for source in sources]
        for job, code in object_files([job for each in jobs for job in each]).items():
            (folder / f"{job.name}.o").write_bytes(code)
        return [each[0].name for each in jobs]
