"""Time per kernel: collecting it, and showing it."""
