"""PyTorch's ops in terms of Slope's. Importing a module adds its rules to the table."""

from slope_torch._rules import (  # noqa: F401
    attention,
    indexing,
    layers,
    pointwise,
    random,
    reductions,
    shapes,
)
