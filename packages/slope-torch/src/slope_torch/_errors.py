"""What this package raises."""

from slope.errors import SlopeError


class ConversionError(SlopeError, RuntimeError):
    """A module that `from_torch` cannot convert, or a call that its graph was not traced for."""


class FallbackWarning(UserWarning):
    """An op that Slope lacks runs in PyTorch, or a graph is compiled for each size."""
