"""What ops know of the Tensor class. It lies above them, since its methods are ops."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from slope._tensor import tensor

# Both are assigned in `slope._wiring`, so look them up in this module when they are needed.
Tensor: type[tensor.Tensor]
PythonFloat: type[tensor.PythonFloat]

# Birth times, earlier than any real one, of tensors that may not be assigned into.
ARGUMENT, INDEXED = -1, -2
