"""`debug_nans` and `debug_print`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from slope._base import dtypes, hosts
from slope._base.dispatch import Primitive, Values, current_source, watched_by
from slope._base.values import Literal, Value
from slope._boundary.layout import split
from slope._control.printing import show
from slope._tensor.tensor import PythonFloat, Tensor
from slope.errors import NaNError


def _has_nan(value: Value) -> bool:
    if value.dtype.kind not in "fc":
        return False
    array = hosts.get().to_array(value)
    return bool((array != array).any())


def _watch(primitive: Primitive, args: Values, out: Value) -> None:
    if _has_nan(out) and not any(map(_has_nan, args)):
        operands = ", ".join(str(x.spec) for x in args)
        raise NaNError(
            f"{primitive}({operands}) made the first NaN, in {current_source()}. Keep its operands "
            "within its domain; to mask elements, apply slope.where before the op as well as after."
        )


@contextmanager
def debug_nans(enabled: bool = True) -> Iterator[None]:
    """In a `with` block, raise NaNError at the first op that makes a NaN from operands with none.

    The error names the op and your line, in the forward or the backward pass. Jitted functions
    run op by op meanwhile, so this is slow.
    """
    with watched_by(_watch if enabled else None):
        yield


def _stand_in(x: Tensor) -> Any:
    """Something that takes the same formats as `_shown(x)`, for a tensor that has no value yet."""
    return [] if x.ndim else 0 if x.dtype.kind in "bui" else 0.0


def _shown(x: Tensor) -> Any:
    return x if x.ndim else float(x) if isinstance(x, PythonFloat) else x.item()


def debug_print(template: str, /, *args: Any, **kwargs: Any) -> None:
    """Print `template.format(*args, **kwargs)` each time this runs, with the tensors' own values.

    A 0-d tensor is formatted as a Python number. Under vmap, each example has its own line.
    A compiled function prints its lines, in order, when it returns or raises. Of each
    `debug_print` in a loop it keeps the first 10,000 lines, or fewer of large tensors.
    """
    if not isinstance(template, str):
        raise TypeError(
            f"debug_print: the first argument must be a str, not {type(template).__name__}. Write "
            'debug_print("x is {}", x).'
        )
    values, layout = split((args, kwargs))

    def formatted(leaves: Values, convert: Callable[[Tensor], Any]) -> str:
        def field(x: Any) -> Any:
            return convert(x) if type(x) in (Tensor, PythonFloat) else x

        positional, named = layout.build(leaves)
        return template.format(*map(field, positional), **{k: field(x) for k, x in named.items()})

    try:
        formatted(values, _stand_in)
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"debug_print: {template!r} does not fit its arguments ({error}). Give each field an "
            "argument, and keep formats such as {:.3f} for 0-d tensors."
        ) from None
    live = Literal(True, dtypes.bool_)
    show.bind([live, *values], {"render": lambda leaves: formatted(leaves, _shown)})
