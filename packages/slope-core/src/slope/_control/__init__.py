"""Primitives that hold a sub-program: calls, branches, loops and custom derivatives."""
