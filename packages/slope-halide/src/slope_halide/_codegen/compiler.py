"""Runs a kernel's source and has Halide compile the pipeline. Only this step needs Halide."""

from __future__ import annotations

import functools
import tempfile
import threading
from pathlib import Path
from typing import Any

import halide as hl

from slope.errors import BackendError
from slope_halide._codegen import loops, product_loops, scalars
from slope_halide._machine import host

_lock = threading.Lock()


@functools.cache
def _load_autoscheduler(name: str) -> None:
    (plugin,) = Path(hl.install_dir()).glob(f"*/*autoschedule_{name.lower()}.*")
    hl.load_plugin(str(plugin))


def lowered(source: str, name: str, target_name: str = "host") -> Any:
    """The Halide module that defines the function `name` and its wrapper `name_argv`."""
    namespace = {**vars(scalars), **vars(loops), **vars(product_loops)}
    exec(compile(source, "<slope kernel>", "exec"), namespace)
    kernel: loops.Kernel = namespace["k"]
    # The plan makes every access valid, and the interpreter stands in for Halide's runtime.
    features = ["NoRuntime", "NoAsserts", "NoBoundsQuery"] + ["LargeBuffers"] * kernel.huge
    target = hl.Target(target_name)
    target.set_features([getattr(hl.TargetFeature, feature) for feature in features])
    pipeline = hl.Pipeline(kernel.out)
    if kernel.autoscheduler:
        _load_autoscheduler(kernel.autoscheduler)
        settings = hl.AutoschedulerParams(
            kernel.autoscheduler, {"parallelism": str(host().threads)}
        )
        pipeline.apply_autoscheduler(target, settings)
    arguments = [kernel.start, kernel.count, *(array.buffer for array in kernel.inputs)]
    return pipeline.compile_to_module(arguments, name, target, hl.LinkageType.ExternalPlusArgv)


def compile_kernel(source: str, name: str, target_name: str = "host") -> bytes:
    """The object file for a kernel."""
    with _lock, tempfile.TemporaryDirectory(prefix="slope-") as folder:
        path = Path(folder, "kernel.o")
        try:
            lowered(source, name, target_name).compile({hl.OutputFileType.object: str(path)})
        except hl.HalideError as error:
            raise BackendError(
                f"halide: a kernel failed to compile. Use another backend, and report this.\n"
                f"{error}\n{source}"
            ) from error
        return path.read_bytes()
