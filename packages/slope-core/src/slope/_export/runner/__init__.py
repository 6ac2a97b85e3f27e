"""The files that every export gets a copy of. They need NumPy, and Slope never imports them."""
