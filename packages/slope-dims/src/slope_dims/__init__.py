"""First-class dimensions: objects that name the axes of Slope's tensors.

    i, j, k = dims(3)
    (A[i, k] * B[k, j]).sum(k).order(i, j)

Three rules say what any op does with them. It is batched over the dims of its inputs. It takes a
Dim wherever it takes an integer dim. A Dim used as a value is its range of indices.
"""

from slope_dims import _dispatch, _types
from slope_dims._arranging import cat, index, order, split, stack
from slope_dims._declaring import dimlists, dims
from slope_dims._errors import DimensionBindError, DimensionMismatchError
from slope_dims._types import Dim, DimList, DimTensor

_types.Ops.dispatch, _types.Ops.order, _types.Ops.index = _dispatch.dispatch, order, index

__all__ = [
    "Dim",
    "DimList",
    "DimTensor",
    "DimensionBindError",
    "DimensionMismatchError",
    "cat",
    "dimlists",
    "dims",
    "index",
    "order",
    "split",
    "stack",
]
