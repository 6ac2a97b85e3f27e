"""The oracle of each op: torch's of the same name, unless Slope's is new or differs on purpose."""

import functools
import itertools
import math
import operator

import numpy as np
import torch
import torch.nn.functional as F


def extreme(reduce, pairwise):
    def reference(input, dim=(), keepdim=False):
        return pairwise(input, dim) if torch.is_tensor(dim) else reduce(input, dim, keepdim)

    return reference


def truth(reduce):
    return lambda x, *args, **kwargs: reduce(x != 0, *args, **kwargs)


def sign(x):
    if x.is_floating_point():
        return torch.where(x.isnan(), math.nan, x.sign())
    return x.sgn()


def sort(x, dim=-1, descending=False, stable=True):
    return torch.sort(x, dim=dim, descending=descending, stable=True)


def topk(x, k, dim=-1, largest=True, sorted=True):
    return [part.narrow(dim, 0, k) if x.ndim else part for part in sort(x, dim, largest)]


def pad(x, pad, mode="constant", value=None):
    if mode == "constant":
        return F.pad(x, pad, value=value)
    numpy_mode = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode]
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        line = np.pad(np.arange(x.shape[-back]), (max(before, 0), max(after, 0)), numpy_mode)
        x = x.index_select(-back, torch.tensor(line[max(-before, 0) : len(line) + min(after, 0)]))
    return x


def padslice(x, window, value=0):
    for axis, bounds in enumerate(window):
        if bounds:
            shape = [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
            line = [i if 0 <= i < x.shape[axis] else x.shape[axis] for i in range(*bounds)]
            x = torch.cat([x, x.new_full(shape, value)], axis)
            x = x.index_select(axis, torch.tensor(line, dtype=torch.int64))
    return x


def take(x, index, dim=None, mode="raise", fill_value=0):
    x, dim = (x.flatten(), 0) if dim is None else (x, dim % x.ndim)
    size, before = x.shape[dim], (slice(None),) * dim
    if mode == "fill":
        x = torch.cat([x, x.new_full([*x.shape[:dim], 1, *x.shape[dim + 1 :]], fill_value)], dim)
        index = torch.where((index >= -size) & (index < size), index % max(size, 1), size)
    return x[(*before, index.clamp(0, size - 1) if mode == "clip" else index)]


def scatter(x, dim, index, src=None, value=None, reduce=None):
    if reduce is None:
        return x.scatter(dim, index, value if src is None else src)
    if reduce == "add":
        return x.scatter_add(dim, index, src)
    for at, factors in zip(index.split(1, dim), src.split(1, dim), strict=True):
        x = x * torch.ones_like(x).scatter(dim, at, factors)
    return x


def gather_nd(x, indices, batch_dims=0):
    if batch_dims:
        return torch.stack([gather_nd(*p, batch_dims - 1) for p in zip(x, indices, strict=True)])
    return x[indices.unbind(-1)]


def pairs(padding, count):
    items = [padding] * count if isinstance(padding, int) else padding
    return [(item, item) if isinstance(item, int) else item for item in items]


def flat(widths, sign=1):
    return [sign * width for pair in reversed(widths) for width in pair]


def conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    count = w.ndim - 2
    if not isinstance(padding, str):
        x, padding = F.pad(x, flat(pairs(padding, count))), 0
    run = functools.partial(getattr(F, f"conv{count}d"), groups=groups)
    if x.is_floating_point() or x.is_complex():
        return run(x, w, bias, stride, padding, dilation)
    bias = None if bias is None else bias.double()
    return run(x.double(), w.double(), bias, stride, padding, dilation).long().to(x.dtype)


def conv_transpose(x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    count = w.ndim - 2
    run = getattr(F, f"conv_transpose{count}d")
    whole = run(x, w, bias, stride, 0, output_padding, groups, dilation)
    return F.pad(whole, flat(pairs(padding, count), -1))


def pool(name, fill):
    def reference(x, kernel_size, stride=None, padding=0, **options):
        count = x.ndim - 2 if isinstance(kernel_size, int) else len(kernel_size)
        lead = x.shape[:-count]
        wide = x if x.is_floating_point() else x.double()
        wide = F.pad(
            wide.reshape(-1, 1, *x.shape[-count:]), flat(pairs(padding, count)), value=fill
        )
        out = getattr(F, f"{name}{count}d")(wide, kernel_size, stride or kernel_size, **options)
        return out.reshape(*lead, *out.shape[2:]).to(x.dtype)

    return reference


def unique(x, **options):
    return torch.unique(x.detach(), **options)


def attribute(name):
    def get(x, *args, **kwargs):
        found = getattr(x, name)
        return found(*args, **kwargs) if callable(found) else found

    return get


OWN = {
    "max": extreme(torch.amax, torch.maximum),
    "min": extreme(torch.amin, torch.minimum),
    "any": truth(torch.any),
    "all": truth(torch.all),
    "sign": sign,
    "sort": sort,
    "argsort": lambda *args, **kwargs: sort(*args, **kwargs).indices,
    "topk": topk,
    "cast": lambda x, dtype: x.to(dtype),
    "conj": torch.conj_physical,
    "tensor": lambda x, dtype=None: x.to(dtype or x.dtype),
    "slice": lambda x, starts, limits, strides=None: x[
        tuple(map(slice, starts, limits, strides or itertools.repeat(1)))
    ],
    "pad": pad,
    "pad2d": lambda x, p, value=0: F.pad(x, (p,) * 4 if isinstance(p, int) else p, value=value),
    "padslice": padslice,
    "take": take,
    "scatter": scatter,
    "one_hot": F.one_hot,
    "gather_nd": gather_nd,
    "scatter_nd": lambda x, at, updates: x.index_put(at.unbind(-1), updates, accumulate=True),
    "conv": conv,
    "conv_transpose": conv_transpose,
    "max_pool": pool("max_pool", -math.inf),
    "avg_pool": pool("avg_pool", 0),
    "unique": unique,
    # torch has no forward derivative of these two.
    "cdist": lambda a, b: (a[:, None] - b).square().sum(-1).sqrt(),
    "index_reduce": lambda x, dim, at, src, how: x.scatter_reduce(
        dim, at[:, None].expand_as(src), src, how
    ),
    # Its forward derivative of a product disagrees with finite differences.
    "scatter_reduce": lambda x, dim, at, src, how, **options: (
        scatter(x, dim, at, src, reduce=how)
        if how == "prod"
        else x.scatter_reduce(dim, at, src, how, **options)
    ),
    "Tensor.T": lambda x: x.permute(tuple(range(x.ndim))[::-1]),
    "operator.pos": torch.clone,
    **{name: attribute(name) for name in ("view", "unfold", "sum_to_size")},
    **{name: attribute(name) for name in ("reshape", "expand", "permute", "repeat", "flip", "to")},
}


def function_in(library, name):
    """The function that a row's name stands for, in slope or in torch."""
    space, _, last = name.rpartition(".")
    if space == "Tensor":
        return attribute(last)
    return getattr({"": library, "F": library.nn.functional, "operator": operator}[space], last)


def reference(name):
    return OWN.get(name) or function_in(torch, name)
