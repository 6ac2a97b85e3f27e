"""Turns a kernel into Halide source, and that into machine code."""
