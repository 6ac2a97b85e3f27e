"""How NumPy's functions and in-place operators treat a tensor. NumPy is never imported."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

from slope.errors import TracedValueError

# These need only a tensor's shape, indexing or a method that means the same in NumPy, so they work
# on traced tensors too.
_TAKE_TENSORS = frozenset(
    {"shape", "ndim", "real", "imag", "flip", "squeeze", "trim_zeros"}
    | {"diag_indices_from", "tril_indices_from", "triu_indices_from"}
)
_IN_PLACE: dict[str, Callable[[Any, Any], Any]] = {
    "+=": operator.iadd,
    "-=": operator.isub,
    "*=": operator.imul,
    "/=": operator.itruediv,
    "//=": operator.ifloordiv,
    "%=": operator.imod,
    "**=": operator.ipow,
    "@=": operator.imatmul,
    "&=": operator.iand,
    "|=": operator.ior,
    "^=": operator.ixor,
    "<<=": operator.ilshift,
    ">>=": operator.irshift,
}


def array_function(self: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    """Call a function of NumPy's with arrays in the place of tensors.

    Left to itself, NumPy would call a tensor's `sum`, `nonzero` or `size`, which are PyTorch's.
    """

    def ours(kind: type) -> bool:
        return getattr(kind, "__array_function__", None) is array_function

    def converted(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(converted, x))
        return x.__array__() if ours(type(x)) and hasattr(x, "__array__") else x

    if not all(ours(kind) or hasattr(kind, "__array_finalize__") for kind in types):
        return NotImplemented  # another library's array is among the arguments, and decides
    implementation = getattr(func, "_implementation", func)
    if func.__name__ in _TAKE_TENSORS:
        with contextlib.suppress(TypeError):  # for a keyword or a dtype that only NumPy takes
            return implementation(*args, **kwargs)
    return implementation(*converted(args), **{key: converted(x) for key, x in kwargs.items()})


@functools.cache
def _in_place_instructions() -> dict[bytes, str]:
    """The bytecode of each in-place operator, as this Python compiles it."""
    import dis  # slow to import, so not at the top

    found = {}
    for symbol in _IN_PLACE:
        code = compile(f"a {symbol} b", "", "exec")
        (at,) = (op.offset for op in dis.get_instructions(code) if op.argrepr == symbol)
        found[code.co_code[at : at + 2]] = symbol
    return found


def in_place_update(left: Any, tensor: Any) -> Any:
    """For a reflected operator to call first: the array `left`, updated, if the operator's caller
    is running `left += tensor` or the like; otherwise None.

    NumPy hands `array += tensor` to the tensor's `__radd__` just as it does `array + tensor`, so
    only the caller's code tells them apart. `__array_ufunc__` would too, but it cannot tell
    `array + tensor`, which is a tensor, from `np.add(array, tensor)`, which is an array.
    """
    if not (hasattr(type(left), "__array_finalize__") and hasattr(tensor, "__array__")):
        return None
    frame = sys._getframe(2)
    symbol = _in_place_instructions().get(frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2])
    if symbol is None:
        return None
    try:
        contents = tensor.__array__()
    except TracedValueError:
        raise TracedValueError(
            f"`array {symbol} tensor` cannot write a traced tensor into a NumPy array. Write "
            f"a = a {symbol[:-1]} x, or start from a tensor such as slope.zeros(shape)."
        ) from None
    # A Python float that passed through `jit` counts with all of its 64 bits.
    exact = getattr(tensor, "_exact", None) is not None
    return _IN_PLACE[symbol](left, float(tensor) if exact else contents)
