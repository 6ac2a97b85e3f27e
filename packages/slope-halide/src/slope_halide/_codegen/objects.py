"""The object code of kernels, from the disk cache or else from the compilers."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from slope.backend import cached
from slope_halide._codegen.compiling import Job, compile_kernels
from slope_halide._llvm import IR_CALLED, IR_ENTRY, IR_FINAL, IR_HEADER, object_code
from slope_halide._machine import in_llvms_terms


@functools.cache
def compiler_version() -> str:
    """Halide's version, and a digest of the modules that generated source calls."""
    names = "scalars", "loops", "product_loops", "quantized_loops", "compiler"
    modules = (Path(__file__).with_name(f"{name}.py") for name in names)
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in modules))
    return f"halide {metadata.version('halide')} {digest.hexdigest()}"


def _job(source: str, target: str) -> Job:
    """Kernels that share a name share their code, so one program can link any exports."""
    digest = hashlib.sha256(repr([compiler_version(), target, source]).encode()).hexdigest()
    return Job(source, f"slope_{digest[:20]}", target)


def jobs_for(source: str, target: str) -> list[Job]:
    """A kernel's job, and then one for each function that it calls."""
    if not source.startswith(IR_HEADER):
        return [_job(source, target)]
    kernel, *functions = (IR_HEADER + text for text in source.split(IR_HEADER)[1:])
    jobs = [_job(text, target) for text in functions]
    for number, job in enumerate(jobs):
        kernel = kernel.replace(f"@{IR_CALLED}{number}(", f"@{job.name}_argv(")
    return [_job(kernel, target), *jobs]


def _absent() -> bytes:
    raise LookupError


def object_files(jobs: Sequence[Job]) -> dict[Job, bytes]:
    """Those that are not in the cache are compiled side by side."""
    found: dict[Job, bytes] = {}

    def keep(job: Job, code: bytes) -> None:
        found[job] = cached([compiler_version(), *job], lambda: code)

    for job in jobs:
        with suppress(LookupError):
            found[job] = cached([compiler_version(), *job], _absent)
    for job in jobs:
        if job not in found and job.source.startswith(IR_HEADER):
            text = job.source.replace(IR_ENTRY, f"@{job.name}_argv")
            speed = 0 if text.startswith(IR_HEADER + IR_FINAL) else 3
            keep(job, object_code(text, *in_llvms_terms(job.target), speed))
    if missing := [job for job in jobs if job not in found]:
        compile_kernels(missing, keep)
    return found
