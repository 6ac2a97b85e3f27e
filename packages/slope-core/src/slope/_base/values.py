"""Values: the immutable things that primitives take and return."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from slope._base.dtypes import DType, convert
from slope._base.sizes import Shape
from slope.errors import DonatedError

if TYPE_CHECKING:
    from slope._base.dispatch import Primitive, Trace

PRIMITIVES: dict[str, Primitive] = {}
CPU = "cpu"


class TensorSpec(NamedTuple):
    """A shape and a dtype. It stands in for a tensor where only the type matters."""

    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def _operator(name: str, *, swap: bool = False) -> Callable[[Value, Value | float], Value]:
    def apply(self: Value, other: Value | float) -> Value:
        if not isinstance(other, Value):
            other = Literal(other, self.dtype)
        result: Value = PRIMITIVES[name].bind((other, self) if swap else (self, other), {})
        return result

    return apply


class Value:
    """A concrete or a traced array.

    The operators are there to keep rules readable. They bind primitives directly, so they neither
    promote nor broadcast, except that an operand may be 0-d or a Python number. `==` is identity.
    """

    __slots__ = ("dtype", "shape")
    shape: Shape
    dtype: DType
    trace: Trace | None = None
    device: str | None = None  # None goes wherever it is used
    storage: Any = False  # only a Buffer has one

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def spec(self) -> TensorSpec:
        """The shape and dtype."""
        return TensorSpec(self.shape, self.dtype)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")

    def __neg__(self) -> Value:
        return PRIMITIVES["neg"](self)

    def __invert__(self) -> Value:
        return PRIMITIVES["not"](self)

    def __abs__(self) -> Value:
        return PRIMITIVES["abs"](self)


class Literal(Value):
    """A 0-d constant, held as the Python number that its dtype would store."""

    __slots__ = ("number",)

    def __init__(self, number: Any, dtype: DType) -> None:
        self.shape, self.dtype = (), dtype
        self.number: Any = convert(number, dtype)

    def __repr__(self) -> str:
        return f"Literal({self.number!r}, {self.dtype})"


class Buffer(Value):
    """A concrete array. `storage` is a backend's object, or None once it has been donated.

    Several buffers may share one storage, and a backend may swap it for another of equal contents.
    It may keep what it derives from a buffer, such as packed weights, while a weak reference lives.
    """

    __slots__ = ("__weakref__", "device", "storage")

    def __init__(self, shape: Shape, dtype: DType, storage: Any, device: str | None = CPU) -> None:
        self.shape = shape
        self.dtype = dtype
        self.storage = storage
        self.device = device

    def read(self) -> Any:
        """The storage; raises if it was donated."""
        storage = self.storage
        if storage is None:
            raise DonatedError(
                f"this {self.spec} tensor was donated to a jitted function, which may have "
                "overwritten it. Use that function's result, donate a .clone(), or take the "
                "argument out of donate_argnums."
            )
        return storage


class Tracer(Value):
    """A value that belongs to a running transform."""

    __slots__ = ("trace",)
    trace: Trace

    def underlying(self) -> Value | None:
        """The value that this one has outside its transform, if it has just one."""
        return None

    @property
    def device(self) -> str | None:  # type: ignore[override]
        """The device of the concrete value behind it, if there is one."""
        inner = self.underlying()
        return None if inner is None else inner.device
