"""The kernels that are written in LLVM IR, since Halide has no loop with a condition."""
