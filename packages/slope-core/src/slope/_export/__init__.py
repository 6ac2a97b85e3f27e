"""`jit(f).export`: a folder that runs a function where Slope is not installed."""
