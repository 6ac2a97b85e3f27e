"""The errors about dims."""

from slope.errors import ShapeError


class DimensionBindError(ShapeError):
    """A dim's size is unknown, or conflicts with another. The base of all errors about dims."""


class DimensionMismatchError(DimensionBindError):
    """A tensor lacks a dim that an op names, or has one that it must not have."""
