"""Rewrites of primitives into the few forms that the kernels are good at."""
