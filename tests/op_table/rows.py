"""What the table is written in.

`row("sum", T(2, 3), 1, keepdim=True)` is the call `sum(x, 1, keepdim=True)` for a random `x` of
shape (2, 3). "F.name" is in nn.functional, "operator.name" is an operator, and "Tensor.name" is
only a method or a property.
"""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

# The kinds of dtype that a row's `T` operands may take: float, signed, unsigned, bool, complex.
REAL, NUMBER, ORDERED, ANY = "fiu", "fiuc", "fiub", "fiubc"


def numpy_dtype(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


class Operand:
    """A tensor argument. `draw` makes its contents for the dtype under test."""


class T(Operand):
    """Random numbers from `low` to `high`. Integers reach three times as far, and so have ties."""

    def __init__(self, *shape, low=-2, high=2, dtype=None):
        self.shape, self.low, self.high, self.dtype = shape, low, high, dtype

    def draw(self, rng, dtype):
        dtype = numpy_dtype(self.dtype or dtype)
        if dtype.kind == "b":
            return np.asarray(rng.random(self.shape) < 0.5)
        if dtype.kind in "ui":
            low = max(int(np.ceil(self.low)) * (3 if self.low < 0 else 1), np.iinfo(dtype).min)
            return np.asarray(rng.integers(low, int(self.high * 3) + 1, self.shape), dtype)
        x = rng.uniform(self.low, self.high, self.shape)
        if dtype.kind == "c":
            x = x + 1j * rng.uniform(-1, 1, self.shape)
        return np.asarray(x).astype(dtype)

    def __repr__(self):
        return f"{self.dtype or 'T'}{list(self.shape)}"


def Positive(*shape):
    return T(*shape, low=0.3, high=2)


def Mask(*shape):
    return T(*shape, dtype="bool")


class Index(Operand):
    """Random int64 from `low` up to `size`. With `distinct`, none repeats along that axis."""

    def __init__(self, size, *shape, low=0, distinct=None):
        self.size, self.shape, self.low, self.distinct = size, shape, low, distinct

    def draw(self, rng, dtype):
        if self.distinct is None:
            return np.asarray(rng.integers(self.low, self.size, self.shape))
        shape = [self.size if i == self.distinct else n for i, n in enumerate(self.shape)]
        return rng.random(shape).argsort(self.distinct)[tuple(map(slice, self.shape))].copy()

    def __repr__(self):
        return f"index{list(self.shape)}"


class Given(Operand):
    """These very numbers."""

    def __init__(self, numbers, dtype=None):
        self.numbers, self.dtype = numbers, dtype

    def draw(self, rng, dtype):
        return np.array(self.numbers).astype(numpy_dtype(self.dtype or dtype))

    def __repr__(self):
        return f"given{list(np.shape(self.numbers))}"


class Named(str):
    """An argument that each library spells with its own object, such as `Named("int32")`."""


def substituted(item, change):
    """`item` with `change` applied to everything inside its lists, tuples and dicts."""
    if isinstance(item, dict):
        return {key: substituted(value, change) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return type(item)(substituted(part, change) for part in item)
    return change(item)


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    args: tuple
    kwargs: dict
    kinds: str
    order: int  # of the highest derivative that is compared
    traceable: bool  # false if the result's shape depends on the data
    quick: bool = True  # whether it is compiled outside the sweep

    @property
    def operands(self):
        found = []
        substituted((self.args, self.kwargs), found.append)
        return [item for item in found if isinstance(item, Operand)]

    def call(self, fn, tensors, library):
        tensors = iter(tensors)

        def actual(item):
            if isinstance(item, Named):
                return getattr(library, item)
            return next(tensors) if isinstance(item, Operand) else item

        args, kwargs = substituted((self.args, self.kwargs), actual)
        return fn(*args, **kwargs)

    def __repr__(self):
        parts = [*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.kwargs.items())]
        return f"{self.name}({','.join(parts)})".replace(" ", "")


def row(name, *args, kinds="f", order=2, traceable=True, **kwargs):
    return Row(name, args, kwargs, kinds, order, traceable)


def more(*rows):
    """Rows that are compiled only in the sweep."""
    return [replace(each, quick=False) for each in rows]
