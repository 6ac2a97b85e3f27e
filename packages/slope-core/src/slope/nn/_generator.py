"""A separate stream of random numbers. It is a module so that transforms hand its state back."""

from __future__ import annotations

import os
from typing import Any, Self

from slope._base import dtypes
from slope._base.values import Literal, Value
from slope._operands.arguments import as_int, as_shape
from slope._operands.conversion import TensorLike, is_array, tensor_of, value_of, wrap
from slope._ops.shape import stack
from slope._primitives.elementwise import to_dtype
from slope._primitives.random import random_bits, term
from slope._primitives.shape import full
from slope._tensor.tensor import Tensor
from slope.errors import DTypeError, ShapeError
from slope.nn._module import Module


class Generator(Module):
    """What random ops take as `generator=`. Draws from it leave the global stream alone.

    It starts with the seed 0, and gives the numbers that follow `slope.manual_seed` of its seed.
    Pass it to a transformed function as an argument, and to a loop in the carry.
    """

    key: Tensor
    draws: Tensor

    def __init__(self, device: str | None = None) -> None:
        super().__init__()
        for name in "key", "draws":
            self.register_buffer(name, wrap(Literal(0, dtypes.uint64)))

    def manual_seed(self, seed: int | TensorLike) -> Self:
        """Restart from a seed. A tensor of seeds makes a stack of generators, as `split` does."""
        if isinstance(seed, Tensor) or is_array(seed):
            if (value := value_of("manual_seed", seed)).dtype.kind not in "ui":
                raise DTypeError(f"manual_seed: seeds must be integers, not {value.dtype}.")
        else:
            value = Literal(as_int("manual_seed", "the seed", seed), dtypes.uint64)
        self.key = wrap(to_dtype(value, dtypes.uint64)).clone()
        self.draws = wrap(full(value.shape, 0, dtypes.uint64))
        return self

    def seed(self) -> int:
        """Restart from a seed that the operating system makes up, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8), "little")).initial_seed()

    def initial_seed(self) -> int:
        """The seed that it last started from."""
        return int(self.key)

    def get_state(self) -> Tensor:
        """The seed and the number of draws since, as uint64."""
        return stack([self.key, self.draws], -1)

    def set_state(self, new_state: TensorLike) -> Self:
        """Continue from a state that `get_state` returned."""
        given = tensor_of("set_state", new_state)
        if given.dtype is not dtypes.uint64 or given.shape[-1:] != (2,):
            raise DTypeError(f"set_state: takes a result of get_state, not {given._value.spec}.")
        self.key, self.draws = (part.clone() for part in given.unbind(-1))
        return self

    def split(self, count: int) -> Generator:
        """A stack of independent generators for `vmap`, as for several chains. It is a draw."""
        (count,) = as_shape("split", [count])
        return Generator().manual_seed(wrap(random_bits(~self._next_seed(), count=count)))

    def _next_seed(self) -> Value:
        if self.key.shape:
            raise ShapeError(
                f"this is a stack of generators, of shape {self.key.shape}. Map over it with "
                "slope.vmap to draw from each."
            )
        seed = term(self.key._value, self.draws._value)
        self.draws = wrap(self.draws._value + 1)
        return seed

    def forward(self, *args: Any) -> Any:
        raise TypeError("a Generator is not called. Pass it to a random op as generator=.")
