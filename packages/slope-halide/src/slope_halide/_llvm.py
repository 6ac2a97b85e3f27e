"""Compiles LLVM IR, which the runtime and some kernels are written in."""

from __future__ import annotations

from slope_halide import _machine

IR_HEADER = "; LLVM IR\n"  # by which such a kernel's source is told from Halide's
IR_FINAL = "; as written\n"  # follows it where the optimiser would only double the compile time
IR_ENTRY = "@entry"
IR_CALLED = "function"  # and a number, for each that follows a kernel under a header of its own


def object_code(text: str, architecture: str, features: str = "", speed: int = 1) -> bytes:
    """For this system. From a `speed` of 2, loops are unrolled and vectorised."""
    from llvmlite import binding as llvm  # which is imported only to compile

    is_native = architecture == _machine.architecture()
    triple = llvm.get_default_triple() if is_native else f"{architecture}-unknown-linux-gnu"
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(
        features=features, reloc="pic", codemodel="small"
    )
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=speed)
    options.loop_vectorization = options.slp_vectorization = speed > 1
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))
