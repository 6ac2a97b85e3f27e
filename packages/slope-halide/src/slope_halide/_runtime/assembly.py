"""Compiles the parts of the runtime that are written in LLVM IR."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

import llvmlite
from llvmlite import binding as llvm

from slope.backend import cached
from slope_halide import _machine

INTERPRETER = "pool.ll", "interpreter.ll"  # the files that an export needs too
_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.hint(i32 1)",
}


def assembled(
    files: Sequence[str], architecture: str, threads: int, prefix: str = "slope"
) -> bytes:
    """The object code for a pool of up to `threads`. Its symbols begin with `prefix`."""
    text = "".join(Path(__file__).with_name(name).read_text(encoding="ascii") for name in files)
    settings = {
        "MONOTONIC": time.CLOCK_MONOTONIC,
        "PAUSE": _PAUSES.get(architecture, ""),
        "MOST_THREADS": threads,
        "THREAD_BYTES": 128 * threads,
        "@slope_": f"@{prefix}_",
    }
    for name, value in settings.items():
        text = text.replace(name, str(value))
    native = architecture == _machine.architecture()
    triple = llvm.get_default_triple() if native else f"{architecture}-unknown-linux-gnu"

    def build() -> bytes:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = llvm.Target.from_triple(triple).create_target_machine(
            reloc="pic", codemodel="small"
        )
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_pass_builder(
            machine, llvm.create_pipeline_tuning_options(speed_level=1)
        )
        passes.getModulePassManager().run(module, passes)
        return bytes(machine.emit_object(module))

    return cached(["llvmlite", llvmlite.__version__, triple, text], build)
