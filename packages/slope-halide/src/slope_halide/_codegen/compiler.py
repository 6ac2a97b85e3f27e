"""Runs a kernel's source and has Halide compile the pipeline. Only this step needs Halide.

It runs in the process that `compiling` starts, and imports nothing of Slope's core.
"""

from __future__ import annotations

import functools
import json
import re
import sys
from pathlib import Path
from typing import Any

import halide as hl

from slope_halide._codegen import loops, product_loops, quantized_loops, scalars


@functools.cache
def _load_autoscheduler(name: str) -> None:
    (plugin,) = Path(hl.install_dir()).glob(f"*/*autoschedule_{name.lower()}.*")
    hl.load_plugin(str(plugin))


def _pipeline(source: str) -> loops.Pipeline:
    namespace = {**vars(scalars), **vars(loops), **vars(product_loops), **vars(quantized_loops)}
    exec(compile(source, "<slope kernel>", "exec"), namespace)
    kernel: loops.Pipeline = namespace["k"]
    return kernel


def _module(kernel: loops.Pipeline, name: str, target_name: str, threads: int) -> Any:
    """The Halide module that defines the function `name` and its wrapper `name_argv`."""
    # The plan makes every access valid, and the interpreter stands in for Halide's runtime.
    features = ["NoRuntime", "NoAsserts", "NoBoundsQuery"] + ["LargeBuffers"] * kernel.huge
    features += ["AVX512_Zen4"] * bool(kernel.features)  # the least target that has dot products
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


def _for_features(ir: str, features: str) -> tuple[Any, Any]:
    """LLVM's target machine for just these features, and that IR with no others."""
    from llvmlite import binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(re.sub(r'"(target-cpu|tune-cpu|target-features)"="[^"]*"', "", ir))
    target = llvm.Target.from_triple(module.triple)
    tuned = f"{features},+fast-dpwssd"  # or LLVM takes that instruction apart again
    return target.create_target_machine("x86-64", tuned, 3, "pic", "small"), module


def write(path: str, source: str, name: str, target: str, threads: int = 1) -> None:
    """Write a kernel's object file, or for a path that ends in ".s", its assembly."""
    kernel, is_text = _pipeline(source), path.endswith(".s")
    module, kinds = _module(kernel, name, target, threads), hl.OutputFileType
    if not kernel.features:
        module.compile({kinds.assembly if is_text else kinds.object: path})
        return
    module.compile({kinds.llvm_assembly: path})
    machine, ir = _for_features(Path(path).read_text(encoding="utf-8"), kernel.features)
    Path(path).write_bytes(
        machine.emit_assembly(ir).encode() if is_text else machine.emit_object(ir)
    )


def serve(done: str) -> None:
    """For each line of `write`'s arguments, write the object file and print `done`."""
    for request in sys.stdin:
        # Each kernel has a file to itself, since `hl.link_modules` forgets that floats are strict.
        write(*json.loads(request))
        print(f"\n{done}", flush=True)
