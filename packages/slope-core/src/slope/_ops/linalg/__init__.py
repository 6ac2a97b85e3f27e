"""The ops of `slope.linalg`."""
