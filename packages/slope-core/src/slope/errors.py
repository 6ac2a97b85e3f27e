"""The errors that are Slope's own.

Each derives from `SlopeError` and from the built-in exception that a NumPy user would expect.
An index out of range is a plain `IndexError`.
"""

__all__ = [
    "BackendError",
    "DTypeError",
    "DeviceError",
    "DonatedError",
    "FileFormatError",
    "LeakedTracerError",
    "LinAlgError",
    "MutationError",
    "NaNError",
    "PlatformError",
    "PortingWarning",
    "ProgramError",
    "RetraceWarning",
    "ShapeError",
    "SlopeError",
    "StateDictError",
    "TracedValueError",
    "TransformError",
    "TreeError",
]


class SlopeError(Exception):
    """The base of every error below."""


class ShapeError(SlopeError, ValueError):
    """Shapes that an op cannot take."""


class DTypeError(SlopeError, TypeError):
    """A dtype that an op or a backend cannot take."""


class TreeError(SlopeError, ValueError):
    """Two pytrees that should have one structure and do not."""


class TransformError(SlopeError, TypeError):
    """A function that a transform cannot handle, such as `grad` of a non-scalar."""


class TracedValueError(SlopeError, TypeError):
    """Python asked for the contents of a value, or a size, that is only known at run time."""


class LeakedTracerError(SlopeError, RuntimeError):
    """A traced value was used after its transform had returned."""


class MutationError(SlopeError, RuntimeError):
    """An assignment into a tensor whose owner would never see it."""


class DonatedError(SlopeError, RuntimeError):
    """A tensor was used after its memory was donated to a jitted function."""


class BackendError(SlopeError, RuntimeError):
    """A backend is missing, cannot be loaded, or cannot compile a Program."""


class PlatformError(BackendError):
    """A backend that cannot run on this system, processor or Python, however it is installed.

    A backend raises it, with the reason, when it is imported or constructed. The automatic choice
    then passes over it without a warning.
    """


class DeviceError(BackendError):
    """A device that is not there, or tensors on different devices."""


class ProgramError(SlopeError, ValueError):
    """A Program that is not well formed."""


class NaNError(SlopeError, FloatingPointError):
    """An op made a NaN under `debug_nans`."""


class LinAlgError(SlopeError, ValueError, RuntimeError):
    """A matrix that an op needs to be invertible, positive definite or finite, and is not."""


class StateDictError(SlopeError, RuntimeError):
    """A state dict whose keys or shapes are not those of the module or optimiser."""


class FileFormatError(SlopeError, ValueError):
    """A file that is damaged, or is not in a format that Slope reads."""


class RetraceWarning(UserWarning):
    """A jitted function is traced again and again, since something in its arguments changes."""


class PortingWarning(UserWarning):
    """A line that PyTorch would run too, but with another result. The message names the remedy."""
