"""Vectorised kernels for the CPU, which take the equations whose shapes are static."""
