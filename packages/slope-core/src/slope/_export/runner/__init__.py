"""The files that every export gets a copy of. Slope itself uses those that need no NumPy."""
