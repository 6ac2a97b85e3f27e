"""Run PyTorch's models with Slope: `torch.compile(model, backend="slope")`, and `from_torch`."""

from slope_torch import _version  # noqa: F401  # first, since the rest needs that torch's insides
from slope_torch._backend import backend
from slope_torch._errors import ConversionError, FallbackWarning
from slope_torch._module import from_torch

__all__ = ["ConversionError", "FallbackWarning", "backend", "from_torch"]
