"""Element types and the rules that promote them."""

from __future__ import annotations

import math
import struct
from typing import Any

from slope._base import porting
from slope.errors import DTypeError

Number = bool | int | float | complex


class DType:
    """An element type. There is one instance per name, so compare with `is` or `==`.

    `kind` is one of "b" (bool), "u", "i", "f" and "c", as in NumPy.
    """

    __slots__ = ("bits", "kind", "name")

    def __init__(self, name: str, kind: str, bits: int) -> None:
        self.name, self.kind, self.bits = name, kind, bits
        DTYPES[name] = self

    @property
    def itemsize(self) -> int:
        """Bytes per element."""
        return self.bits // 8

    @property
    def is_floating_point(self) -> bool:
        """Whether this is a real floating-point type."""
        return self.kind == "f"

    @property
    def is_inexact(self) -> bool:
        """Whether this is a real or a complex floating-point type. Only those have derivatives."""
        return self.kind in "fc"

    @property
    def is_complex(self) -> bool:
        """Whether this is a complex type."""
        return self.kind == "c"

    def __repr__(self) -> str:
        return f"slope.{self.name}"

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


DTYPES: dict[str, DType] = {}

bool_ = DType("bool", "b", 8)
uint8, uint16, uint32, uint64 = (DType(f"uint{n}", "u", n) for n in (8, 16, 32, 64))
int8, int16, int32, int64 = (DType(f"int{n}", "i", n) for n in (8, 16, 32, 64))
float16, float32, float64 = (DType(f"float{n}", "f", n) for n in (16, 32, 64))
bfloat16 = DType("bfloat16", "f", 16)
complex64, complex128 = (DType(f"complex{n}", "c", n) for n in (64, 128))

DEFAULTS: dict[type, DType] = {bool: bool_, int: int64, float: float32, complex: complex64}
RANK = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def as_dtype(spec: Any) -> DType:
    """The DType that a DType, a Python number type, a name or a NumPy dtype stands for."""
    if type(spec) is DType:
        return spec
    if isinstance(spec, type) and spec in DEFAULTS:
        if spec in (float, complex) and DEFAULTS[float] is float32:
            porting.warn_of_op(
                f"Python's {spec.__name__} stands for {DEFAULTS[spec]} here, but in PyTorch for a "
                "dtype that is twice as wide. Name the one that you want, such as slope.float64."
            )
        return DEFAULTS[spec]
    found = DTYPES.get(getattr(spec, "__name__", None) or str(spec))
    if found is None:
        raise DTypeError(f"{spec!r} is not a dtype of Slope. Use one of: {', '.join(DTYPES)}.")
    return found


def default_float() -> DType:
    """The dtype that Python floats make."""
    return DEFAULTS[float]


def of_kind(kind: str, bits: int) -> DType:
    """The dtype of that kind and width; 16-bit floats give float16."""
    return DTYPES[{"u": "uint", "i": "int", "f": "float", "c": "complex"}[kind] + str(bits)]


def real_part(dtype: DType) -> DType:
    """The dtype of each half of a complex dtype; any other dtype is its own."""
    return of_kind("f", dtype.bits // 2) if dtype.kind == "c" else dtype


def complex_of(dtype: DType) -> DType:
    """The narrowest complex dtype that holds a float or a complex one."""
    return promote_types(dtype, complex64)


def promote_types(a: DType, b: DType) -> DType:
    """The dtype in which an op on tensors of dtypes `a` and `b` computes."""
    if a is b:
        return a
    if RANK[a.kind] < RANK[b.kind]:
        a, b = b, a
    if a.kind == "c":
        return complex128 if b is float64 or b is complex128 else a
    if RANK[a.kind] > RANK[b.kind]:
        return a
    if a.kind == b.kind:
        return float32 if a.bits == b.bits else a if a.bits > b.bits else b
    signed, unsigned = (a, b) if a.kind == "i" else (b, a)
    if unsigned is uint64:
        raise DTypeError(
            f"no integer dtype holds both {signed} and uint64. Cast one of them with .to(dtype)."
        )
    return of_kind("i", max(signed.bits, 2 * unsigned.bits))


def limits(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value of a real dtype; infinite for floats."""
    if dtype.kind == "b":
        return False, True
    if dtype.kind == "u":
        return 0, 2**dtype.bits - 1
    if dtype.kind == "i":
        return -(2 ** (dtype.bits - 1)), 2 ** (dtype.bits - 1) - 1
    return -math.inf, math.inf


def fraction_bits(dtype: DType) -> int:
    """How many bits of a float's significand are stored."""
    return {float16: 10, bfloat16: 7, float32: 23, float64: 52}[dtype]


def largest_finite(dtype: DType) -> float:
    """The greatest finite value of a float dtype."""
    fraction = fraction_bits(dtype)
    return math.ldexp(2 - 2.0**-fraction, 2 ** (dtype.bits - fraction - 2) - 1)


_FLOAT32, _FLOAT16, _UINT32 = struct.Struct("<f"), struct.Struct("<e"), struct.Struct("<I")


def convert(number: Any, dtype: DType) -> Number:
    """The Python number that `dtype` would store: floats are rounded and integers wrap."""
    kind = dtype.kind
    if kind == "f":
        return float(number) if dtype is float64 else _rounded(float(number), dtype)
    if kind == "b":
        return bool(number)
    if kind == "c":
        part = real_part(dtype)
        return complex(convert(number.real, part), convert(number.imag, part))
    low, high = limits(dtype)
    if isinstance(number, float):
        return 0 if math.isnan(number) else int(min(max(number, low), high))
    return int((int(number) - low) % 2**dtype.bits + low)


def _rounded(number: float, dtype: DType) -> float:
    codec = _FLOAT16 if dtype is float16 else _FLOAT32
    try:
        raw = codec.pack(number)
    except OverflowError:
        return math.copysign(math.inf, number)
    if dtype is bfloat16 and not math.isnan(number):
        (bits,) = _UINT32.unpack(raw)
        raw = _UINT32.pack((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000)
    rounded: float = codec.unpack(raw)[0]
    return rounded
