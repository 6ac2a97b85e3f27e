"""The files that every export gets a copy of. All need NumPy but `_figures`, which Slope uses."""
