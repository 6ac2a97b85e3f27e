"""A weight that is kept as 8-bit or 4-bit codes, and the ops that read it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from slope._base import dtypes
from slope._base.names import joined
from slope._base.sizes import numel
from slope._base.values import Value
from slope._operands.autocasting import lowered
from slope._operands.conversion import TensorLike, floating, value_of, wrap
from slope._ops.creation import tensor
from slope._ops.lookup import as_index, checked
from slope._primitives.elementwise import to_dtype
from slope._primitives.indexing import gather
from slope._primitives.quantized import BLOCK, PANEL, decoded, quantized_linear, unpacked
from slope._primitives.shape import narrow, padded, reshaped
from slope._tensor.tensor import Tensor
from slope.errors import DTypeError, StateDictError
from slope.nn._embedding import embedding, refuse_options
from slope.nn._linear import linear, require_fit
from slope.nn._module import Module
from slope.nn._state_dict import converted

VERSION = 1  # of the layout in `slope._primitives.quantized`


class QuantizedWeight(Module):
    """What `quantize` puts in the place of a layer's weight. It is never trained.

    `linear` and `embedding` read its buffers as they are. Any other op gets `dequantize()`.
    """

    def __init__(self, codes: Tensor, scales: Tensor, shape: Any, dtype: dtypes.DType) -> None:
        self.register_buffer("codes", codes)
        self.register_buffer("scales", scales)
        self.shape, self.dtype = tuple(shape), dtype

    ndim = 2

    @property
    def bits(self) -> int:
        """In each code."""
        return int(self.codes.shape[-2])

    @property
    def device(self) -> Any:
        """That of its buffers."""
        return self.codes.device

    @property
    def T(self) -> Tensor:  # noqa: N802
        """`dequantize().T`."""
        return self.dequantize().T

    def dequantize(self) -> Tensor:
        """The weights that the codes stand for."""
        whole, (rows, columns) = unpacked(*self._matrix()), self.shape
        return wrap(to_dtype(narrow(narrow(whole, 0, 0, rows), 1, 0, columns), self.dtype))

    def extra_repr(self) -> str:
        return f"int{self.bits}, shape={self.shape}, dtype={self.dtype}"

    def _matrix(self) -> tuple[Value, Value]:
        return value_of("QuantizedWeight", self.codes), value_of("QuantizedWeight", self.scales)

    def _follow_dtype(self, dtype: dtypes.DType) -> None:
        self.dtype = dtype

    def _description(self) -> dict[str, Tensor]:
        return {"format": tensor([VERSION, self.bits, *self.shape])}

    def _check_description(self, name: str, state_dict: Mapping[str, Any]) -> None:
        if name in state_dict:
            raise StateDictError(
                f"load_state_dict changed nothing: {name} is quantized in the model, but not in "
                "the state dict. Load the weights first, and then call nn.quantize."
            )
        if (entry := state_dict.get(joined(name, "format"))) is None:
            return
        version, *rest = wrap(converted(entry, None)).flatten().tolist() or [None]
        if version != VERSION:
            raise StateDictError(
                f"load_state_dict changed nothing: {name} has format version {version}, but this "
                f"Slope reads version {VERSION}. Install a newer slope-core."
            )
        if rest != (own := [self.bits, *self.shape]):
            raise StateDictError(
                f"load_state_dict changed nothing: {name} has the bits, rows and columns {rest} in "
                f"the state dict, but {own} in the model. Build and quantize the model as the one "
                "that was saved."
            )

    @classmethod
    def __slope_function__(cls, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        own: Any = {linear: _linear, embedding: _embedding}.get(func)
        weight = args[1] if len(args) > 1 else kwargs.get("weight")
        given = [x for x in (*args, *kwargs.values()) if x is not weight]
        if own and isinstance(weight, cls):
            others = any(hasattr(type(x), "__slope_function__") for x in given)
            return NotImplemented if others else own(*args, **kwargs)
        return func(*_as_tensors(args), **{key: _as_tensors(x) for key, x in kwargs.items()})


def _as_tensors(x: Any) -> Any:
    if type(x) in (tuple, list):
        return type(x)(map(_as_tensors, x))
    return x.dequantize() if isinstance(x, QuantizedWeight) else x


def _linear(input: TensorLike, weight: QuantizedWeight, bias: TensorLike = None) -> Tensor:
    x, (outputs, inputs) = floating("linear", input), weight.shape
    if x.dtype.kind != "f":
        raise DTypeError(f"linear: quantized weights take real numbers, and not {x.dtype}.")
    require_fit(x.shape, weight.shape)
    dtype = dtypes.promote_types(x.dtype, weight.dtype)
    rows = reshaped(to_dtype(x, dtypes.float32), (numel(x.shape[:-1]), inputs))
    out = quantized_linear(padded(rows, [(0, -inputs % BLOCK)]), *weight._matrix())
    result = wrap(to_dtype(reshaped(narrow(out, 1, 0, outputs), (*x.shape[:-1], outputs)), dtype))
    total: Tensor = lowered(result if bias is None else result + bias)
    return total


def _embedding(
    input: TensorLike,
    weight: QuantizedWeight,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    refuse_options("embedding", max_norm, scale_grad_by_freq)
    ids = checked("embedding", as_index("embedding", input), weight.shape[0])
    flat = to_dtype(reshaped(ids, (numel(ids.shape),)), dtypes.int64)
    at = flat >> PANEL.bit_length() - 1, flat & PANEL - 1
    rows = decoded(*(gather(x, *at, axes=(0, x.ndim - 1)) for x in weight._matrix()))
    rows = to_dtype(narrow(rows, 1, 0, weight.shape[1]), weight.dtype)
    return wrap(reshaped(rows, (*ids.shape, weight.shape[1])))
