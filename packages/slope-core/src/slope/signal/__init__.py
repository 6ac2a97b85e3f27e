"""Signal processing, under the names of `torch.signal`."""

from slope.signal import windows

__all__ = ["windows"]
