"""`quantize`: which weights are packed, and how each block's scale is chosen."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from slope._base import dtypes
from slope._base.dispatch import state
from slope._base.names import joined
from slope._operands.conversion import wrap
from slope._ops.creation import full
from slope._ops.elementwise import where
from slope._ops.shape import cat
from slope._primitives.elementwise import bitcast
from slope._primitives.quantized import BLOCK, PANEL, encoded
from slope._tensor.tensor import Tensor
from slope._transforms.jit import jit
from slope.errors import DTypeError, TransformError
from slope.nn import init
from slope.nn._embedding import Embedding
from slope.nn._linear import Linear
from slope.nn._module import Module
from slope.nn._quantized import QuantizedWeight

M = TypeVar("M", bound=Module)

_BITS = {"int8": 8, "int4": 4}
# The codes that are tried for a block's weight of greatest magnitude, before they are clamped.
_EXTREMES = {8: (-127.0,), 4: (-8.0, -7.0, -7.3, -7.6, -8.3, -8.6, -8.9)}
_PIECE = 1 << 21  # weights that are packed at a time
_NAN = 0x7FC0  # as a scale
_LARGEST = 1e38  # a code times its scale may be a little more, and must be finite


def _codes(blocks: Tensor, scales: Tensor, bits: int) -> Tensor:
    quotients = blocks / where(scales == 0, 1, scales)
    return quotients.round().clamp(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _total(shares: Tensor) -> Tensor:
    """Each block's sum of numbers up to 1, in whole units so that every backend gets the same."""
    return (shares * 2**24).int().sum(-1, keepdim=True, dtype=dtypes.int32).float()


def _fitted(ratios: Tensor, extreme: float, bits: int) -> tuple[Tensor, Tensor]:
    """The least-squares scale for the codes that make a ratio of 1 `extreme`, and its merit.

    Each error counts in proportion to its weight's magnitude, since a model needs the large ones.
    """
    most = 2 ** (bits - 1)
    shares = (ratios * extreme).round().clamp(-most, most - 1) / most
    along = _total(ratios.abs() * shares * ratios)
    factor = along / _total(ratios.abs() * shares * shares).clamp(min=1)
    return factor / most, factor * along


def _packed(blocks: Tensor, bits: int) -> tuple[Tensor, Tensor, Tensor]:
    """The codes and scales of (panels, 16, blocks, 32) weights, and whether all were in range."""
    blocks = blocks.float()
    high, low = blocks.amax(-1, keepdim=True), blocks.amin(-1, keepdim=True)
    peak = where(high >= -low, high, low)
    ratios = blocks / where(peak == 0, 1, peak)
    (best, most), *others = (_fitted(ratios, code, bits) for code in _EXTREMES[bits])
    for scale, merit in others:
        best, most = where(merit > most, scale, best), most.maximum(merit)
    best = (best * peak).bfloat16().float()
    words = wrap(encoded(_codes(blocks, best, bits).int()._value, bits))
    stored = wrap(bitcast(best.squeeze(-1).bfloat16()._value, dtype=dtypes.int16))
    return words.permute(0, 2, 3, 1), stored.mT, ((high < _LARGEST) & (low > -_LARGEST)).all()


@functools.cache
def _packer() -> Any:
    return jit(_packed, static_argnames="bits", dynamic_dims={"blocks": {0: "p", 2: "b"}})


def _quantized(name: str, weight: Tensor, bits: int) -> QuantizedWeight:
    if weight.dtype.kind != "f" or weight.ndim != 2 or not weight.numel():
        raise DTypeError(
            f"quantize: {name} is {weight._value.spec}, but must be a matrix of floats that is not "
            "empty. Leave its layer out with `exclude`."
        )
    parts, (rows, columns) = [], map(int, weight.shape)
    if init.is_skipped(weight):
        panels, blocks = -(-rows // PANEL), -(-columns // BLOCK)
        codes = full((panels, blocks, bits, PANEL), 0, dtype=dtypes.int32, device=weight.device)
        scales = full((panels, blocks, PANEL), _NAN, dtype=dtypes.int16, device=weight.device)
        return QuantizedWeight(codes, scales, weight.shape, weight.dtype)
    for piece in weight.split(max(_PIECE // columns // PANEL, 1) * PANEL):
        piece = piece.pad((0, -columns % BLOCK, 0, -len(piece) % PANEL))
        *part, is_fine = _packer()(piece.reshape(len(piece) // PANEL, PANEL, -1, BLOCK), bits)
        if not is_fine:
            what = "NaN" if piece.isnan().any() else f"magnitudes of {_LARGEST} or more"
            raise ValueError(
                f"quantize: {name} holds {what}, for which there is no code. Repair the weights, "
                "or leave its layer out with `exclude`."
            )
        parts.append(part)
    codes, scales = parts[0] if len(parts) == 1 else map(cat, zip(*parts, strict=True))
    return QuantizedWeight(codes, scales, weight.shape, weight.dtype)


def _is_under(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def quantize(model: M, dtype: Any, exclude: str | Iterable[str] = ()) -> M:
    """A copy of a model, with the weights of its Linear and Embedding layers as "int8" or "int4".

    Each 32 weights of a row share a scale. `exclude` names layers, or modules that hold them, which
    stay as they are; `*` stands for any text. Tied weights stay tied, so one stays whole if any of
    its places does. Inside `init.skip`, weights that were skipped stay NaN until they are loaded.
    """
    if not isinstance(model, Module):
        raise TypeError(
            f"quantize: needs an nn.Module, not a {type(model).__name__}. Convert one of PyTorch's "
            "with slope_torch.from_torch."
        )
    if (bits := _BITS.get(str(dtype))) is None:
        raise ValueError(f'quantize: there is no format {dtype!r}. Choose "int8" or "int4".')
    if state.traces:
        raise TransformError(f"quantize: cannot run inside {state.traces[-1].name}. Do it outside.")
    model, patterns = copy.deepcopy(model), [exclude] if isinstance(exclude, str) else list(exclude)
    modules = model._everywhere()
    tensors = list(model.named_parameters(remove_duplicate=False))
    for pattern in patterns:
        if not any(_is_under(name, pattern) for name, _ in (*modules, *tensors)):
            raise ValueError(
                f"quantize: {type(model).__name__} has nothing at {pattern!r} to exclude. Use a "
                "name from named_modules()."
            )
    named = {joined(name, "weight"): x for name, x in modules if isinstance(x, Linear | Embedding)}
    layers = {name: x for name, x in named.items() if not any(_is_under(name, p) for p in patterns)}
    kept = {id(x) for name, x in tensors if name not in layers}
    weights = {name: vars(layer).get("weight") for name, layer in layers.items()}
    made: dict[int, QuantizedWeight] = {}
    for name, weight in weights.items():
        if isinstance(weight, QuantizedWeight) and weight.bits != bits:
            raise ValueError(
                f"quantize: {name} is int{weight.bits} already. Start from the original model, or "
                "leave its layer out with `exclude`."
            )
        if isinstance(weight, Tensor) and id(weight) not in kept:
            if id(weight) not in made:
                made[id(weight)] = _quantized(name, weight, bits).train(layers[name].training)
            layers[name].__setattr__("weight", made[id(weight)])
    return model
