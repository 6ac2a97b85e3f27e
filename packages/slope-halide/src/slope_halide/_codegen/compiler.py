"""Runs a kernel's source and has Halide compile the pipeline. Only this step needs Halide.

It runs in the process that `compiling` starts, and imports nothing of Slope's core.
"""

from __future__ import annotations

import functools
import json
import sys
from pathlib import Path
from typing import Any

import halide as hl

from slope_halide._codegen import loops, product_loops, scalars


@functools.cache
def _load_autoscheduler(name: str) -> None:
    (plugin,) = Path(hl.install_dir()).glob(f"*/*autoschedule_{name.lower()}.*")
    hl.load_plugin(str(plugin))


def lowered(source: str, name: str, target_name: str, threads: int = 1) -> Any:
    """The Halide module that defines the function `name` and its wrapper `name_argv`."""
    namespace = {**vars(scalars), **vars(loops), **vars(product_loops)}
    exec(compile(source, "<slope kernel>", "exec"), namespace)
    kernel: loops.Pipeline = namespace["k"]
    # The plan makes every access valid, and the interpreter stands in for Halide's runtime.
    features = ["NoRuntime", "NoAsserts", "NoBoundsQuery"] + ["LargeBuffers"] * kernel.huge
    target = hl.Target(target_name)
    target.set_features([getattr(hl.TargetFeature, feature) for feature in features])
    pipeline = hl.Pipeline(kernel.out)
    if kernel.autoscheduler:
        _load_autoscheduler(kernel.autoscheduler)
        settings = hl.AutoschedulerParams(kernel.autoscheduler, {"parallelism": str(threads)})
        pipeline.apply_autoscheduler(target, settings)
    arguments = [
        kernel.start,
        kernel.count,
        *kernel.sizes,
        *(array.buffer for array in kernel.inputs),
    ]
    return pipeline.compile_to_module(arguments, name, target, hl.LinkageType.ExternalPlusArgv)


def serve(done: str) -> None:
    """For each line of a path and `lowered`'s arguments, write the object file and print `done`."""
    for request in sys.stdin:
        path, *arguments = json.loads(request)
        # Each kernel has a file to itself, since `hl.link_modules` forgets that floats are strict.
        lowered(*arguments).compile({hl.OutputFileType.object: path})
        print(f"\n{done}", flush=True)
