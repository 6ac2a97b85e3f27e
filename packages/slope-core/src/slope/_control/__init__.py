"""Primitives that hold a sub-program: checkpoints, branches, loops and custom derivatives."""
