"""Matrix products and `einsum`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from slope._base.sizes import Extent, numel, taken_as_equal, typical_of
from slope._base.values import Value
from slope._operands.arguments import as_axes, as_int
from slope._operands.autocasting import in_low_precision, lowered
from slope._operands.conversion import TensorLike, common_shape, promoted, simpler, wrap
from slope._operands.override import overridable
from slope._primitives.families import check_kind, others
from slope._primitives.indexing import gather
from slope._primitives.products import dot_general
from slope._primitives.shape import permuted, positions, reduce_sum, replaced, reshaped, restore
from slope.errors import ShapeError

if TYPE_CHECKING:
    from slope._tensor.tensor import Tensor

Labels = tuple[Hashable, ...]
_NO_BATCH = ((), ())


class _Term(NamedTuple):
    """An operand with a label for each axis."""

    value: Value
    labels: Labels

    def axes(self, labels: Sequence[Hashable]) -> tuple[int, ...]:
        return tuple(map(self.labels.index, labels))

    def keeping(self, needed: set[Hashable]) -> _Term:
        axes = self.axes([label for label in self.labels if label not in needed])
        kept = tuple(label for label in self.labels if label in needed)
        return _Term(reduce_sum(self.value, axes=axes), kept) if axes else self


def _distinct(term: _Term, sizes: dict[Hashable, Extent]) -> _Term:
    """Drop the axes that broadcast, and take the diagonal of those that share a label."""
    pairs = zip(term.labels, term.value.shape, strict=True)
    labels = tuple(k for k, n in pairs if n != 1 or sizes[k] == 1)
    x = reshaped(term.value, [sizes[label] for label in labels])
    for label in dict.fromkeys(labels):
        axes = tuple(axis for axis, other in enumerate(labels) if other == label)
        if len(axes) > 1:
            x = gather(x, *[positions((sizes[label],), 0)] * len(axes), axes=axes)
            labels = (label, *(other for other in labels if other != label))
    return _Term(x, labels)


def _multiplied(a: _Term, b: _Term, needed: set[Hashable]) -> _Term:
    shared = [label for label in a.labels if label in b.labels]
    batch, summed = ([k for k in shared if (k in needed) is keep] for keep in (True, False))
    labels = (*batch, *(k for k in a.labels + b.labels if k not in shared))
    if summed:
        pairs = {
            "contract": (a.axes(summed), b.axes(summed)),
            "batch": (a.axes(batch), b.axes(batch)),
        }
        return _Term(dot_general(a.value, b.value, **pairs), labels)
    sizes = dict(zip(a.labels + b.labels, a.value.shape + b.value.shape, strict=True))

    def spread(term: _Term) -> Value:
        x = permuted(term.value, term.axes([label for label in labels if label in term.labels]))
        missing = [axis for axis, label in enumerate(labels) if label not in term.labels]
        return restore(x, tuple(sizes[label] for label in labels), missing)

    return _Term(spread(a) * spread(b), labels)


_EXHAUSTIVE = 8  # up to this many operands, every order is considered


@functools.lru_cache(maxsize=256)
def _best_order(inputs: tuple[Labels, ...], output: Labels, sizes: Any) -> Any:
    """Nested pairs of operand numbers that need the fewest multiplications, or for many, few."""
    size = {label: typical_of(n) for label, n in sizes}

    @functools.cache
    def kept(group: frozenset[int]) -> frozenset[Hashable]:
        outside = set(output).union(*(x for i, x in enumerate(inputs) if i not in group))
        return frozenset(label for i in group for label in inputs[i] if label in outside)

    def cost(a: frozenset[int], b: frozenset[int]) -> Any:
        return numel(size[label] for label in kept(a) | kept(b))

    @functools.cache
    def best(group: frozenset[int]) -> tuple[int, Any]:
        first, *rest = sorted(group)
        options = []
        for count in range(len(rest)):
            for companions in itertools.combinations(rest, count):
                a = frozenset((first, *companions))
                (left, x), (right, y) = best(a), best(group - a)
                options.append((left + right + cost(a, group - a), (x, y)))
        return min(options, key=lambda option: option[0], default=(0, first))

    if len(inputs) <= _EXHAUSTIVE:
        return best(frozenset(range(len(inputs))))[1]

    def elements(group: frozenset[int]) -> Any:
        return numel(size[label] for label in kept(group))

    def greedy(score: Callable[[frozenset[int], frozenset[int]], Any]) -> tuple[int, Any]:
        groups: dict[frozenset[int], Any] = {frozenset([i]): i for i in range(len(inputs))}
        total = 0
        while len(groups) > 1:
            pairs = list(itertools.combinations(groups, 2))
            linked = [(a, b) for a, b in pairs if not kept(a).isdisjoint(kept(b))]
            a, b = min(linked or pairs, key=lambda pair: score(*pair))
            groups[a | b], total = (groups.pop(a), groups.pop(b)), total + cost(a, b)
        return total, groups.popitem()[1]

    # No one greedy rule is good everywhere: try the cheapest step, the smallest result, and the
    # step that frees the most memory.
    rules = (
        cost,
        lambda a, b: elements(a | b),
        lambda a, b: elements(a | b) - elements(a) - elements(b),
    )
    return min(map(greedy, rules), key=lambda option: option[0])[1]


def _contract(op: str, terms: list[_Term], output: Labels) -> Value:
    check_kind(op, terms[0].value, "uifc")
    sizes: dict[Hashable, Extent] = {}
    for term in terms:
        for label, size in zip(term.labels, term.value.shape, strict=True):
            if size != term.value.shape[term.labels.index(label)]:
                raise ShapeError(
                    f"{op}: the subscript {label} is repeated in shape {term.value.shape}, so its "
                    "sizes there must be equal."
                )
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                if taken_as_equal(size, sizes[label]):
                    sizes[label] = simpler(size, sizes[label])
                    continue
                shapes = " and ".join(str(term.value.shape) for term in terms)
                raise ShapeError(
                    f"{op}: in the shapes {shapes}, the subscript {label} has the sizes "
                    f"{sizes[label]} and {size}. They must be equal or 1."
                )
    terms = [_distinct(term, sizes) for term in terms]

    def evaluate(order: Any) -> tuple[_Term, set[int]]:
        if isinstance(order, int):
            used = {order}
        else:
            (a, left), (b, right) = map(evaluate, order)
            used = left | right
        needed = set(output).union(*(term.labels for i, term in enumerate(terms) if i not in used))
        term = terms[order].keeping(needed) if isinstance(order, int) else _multiplied(a, b, needed)
        return term, used

    result = evaluate(_best_order(tuple(t.labels for t in terms), output, tuple(sizes.items())))[0]
    return permuted(result.value, result.axes(output))


def _subscripts(text: str) -> list[Any]:
    parts: list[Any] = [... if c == "." else c for c in text.replace("...", ".")]
    if text.count(".") != 3 * text.count("...") or not all(c is ... or c.isalpha() for c in parts):
        raise ValueError(f"einsum: {text!r} must consist of letters and at most one '...'.")
    return parts


def _parsed(args: Sequence[Any]) -> tuple[Sequence[Any], list[Any], Any]:
    """The operands, the subscripts of each, and those of the output or None."""
    if not isinstance(args[0], str):
        pairs = len(args) // 2 * 2
        return args[:pairs:2], list(args[1:pairs:2]), args[-1] if len(args) % 2 else None
    inputs, arrow, output = "".join(args[0].split()).partition("->")
    operands = args[1] if len(args) == 2 and isinstance(args[1], list | tuple) else args[1:]
    return (
        operands,
        list(map(_subscripts, inputs.split(","))),
        _subscripts(output) if arrow else None,
    )


@overridable
def einsum(*args: Any) -> Tensor:
    """Einstein summation, contracted in the order that needs the fewest multiplications.

    Write `einsum("ij,jk->ik", a, b)`, or `einsum(a, [0, 1], b, [1, 2], [0, 2])`.
    """
    if len(args) < 2:
        raise ValueError("einsum: needs subscripts and at least one operand.")
    operands, inputs, output = _parsed(args)
    if len(operands) != len(inputs):
        raise ValueError(f"einsum: {len(inputs)} operand(s) are named, but {len(operands)} given.")

    def expanded(subscripts: Sequence[Any], hidden: int) -> Labels:
        dots = [f"...[{-i}]" for i in range(hidden, 0, -1)]
        return tuple(label for s in subscripts for label in (dots if s is ... else [s]))

    terms, widest = [], 0
    for x, subscripts in zip(promoted("einsum", *operands), inputs, strict=True):
        dots = list(subscripts).count(...)
        hidden = x.ndim - len(subscripts) + dots
        if dots > 1 or hidden < 0 or (hidden and not dots):
            named = "".join(map(str, expanded(subscripts, 0)))
            raise ShapeError(f"einsum: the subscripts {named!r} do not fit shape {x.shape}.")
        terms.append(_Term(x, expanded(subscripts, hidden)))
        widest = max(widest, hidden)
    named_labels = [s for subscripts in inputs for s in subscripts if s is not ...]
    if output is None:
        output = [..., *sorted(s for s in named_labels if named_labels.count(s) == 1)]
    if len(set(output)) < len(output) or not set(output) <= {..., *named_labels}:
        raise ValueError("einsum: each subscript of the output must appear once, and in an input.")
    summed = [k for term in terms for k in set(term.labels) if k not in expanded(output, widest)]
    if len(set(summed)) < len(summed):  # it has a product
        terms = [term._replace(value=lowered(wrap(term.value))._value) for term in terms]
    return wrap(_contract("einsum", terms, expanded(output, widest)))


@overridable
@in_low_precision
def matmul(input: TensorLike, other: TensorLike) -> Tensor:
    """`input @ other`. A 1-d operand is a vector, and dims before the last two broadcast."""
    a, b = promoted("matmul", input, other)
    check_kind("matmul", a, "uifc")
    last, inner = len(a.shape) - 1, len(b.shape[:-2])
    if not a.shape or not b.shape or not taken_as_equal(a.shape[-1], b.shape[inner]):
        raise ShapeError(
            f"matmul: cannot multiply the shapes {a.shape} and {b.shape}: the last dim of the "
            "first must equal the rows of the second. Transpose or reshape one, or use * for a "
            "scalar."
        )
    if a.shape[-1] != b.shape[inner]:  # two forms of one dynamic size
        b = reshaped(b, replaced(b.shape, inner, a.shape[-1]))
    if inner == 0 or last == 0:
        return wrap(dot_general(a, b, contract=((last,), (inner,)), batch=_NO_BATCH))
    batch = tuple(range(len(common_shape("matmul", [a.shape[:-2], b.shape[:-2]]))))
    left = _Term(a, (*batch[len(batch) - a.ndim + 2 :], "i", "k"))
    right = _Term(b, (*batch[len(batch) - b.ndim + 2 :], "k", "j"))
    return wrap(_contract("matmul", [left, right], (*batch, "i", "j")))


def _vectors(op: str, input: TensorLike, other: TensorLike) -> list[Value]:
    a, b = promoted(op, input, other)
    if a.ndim != 1 or b.ndim != 1:
        raise ShapeError(
            f"{op}: takes two vectors, not {a.shape} and {b.shape}. Use matmul or einsum."
        )
    return [a, b]


@overridable
def dot(input: TensorLike, tensor: TensorLike) -> Tensor:
    """The inner product of two vectors."""
    a, b = _vectors("dot", input, tensor)
    if not taken_as_equal(a.shape[0], b.shape[0]):
        raise ShapeError(f"dot: the shapes {a.shape} and {b.shape} must be equal.")
    return wrap(_contract("dot", [_Term(a, ("i",)), _Term(b, ("i",))], ()))


@overridable
def outer(input: TensorLike, vec2: TensorLike) -> Tensor:
    """The outer product of two vectors."""
    a, b = map(wrap, _vectors("outer", input, vec2))
    return a.unsqueeze(1) * b


@overridable
@in_low_precision
def tensordot(a: TensorLike, b: TensorLike, dims: Any = 2) -> Tensor:
    """Contract the last `dims` dims of `a` with the first of `b`, or two lists of dims."""
    x, y = promoted("tensordot", a, b)
    if not isinstance(dims, list | tuple):
        count = as_int("tensordot", "dims", dims)
        if not 0 <= count <= min(x.ndim, y.ndim):
            raise ShapeError(f"tensordot: cannot contract {count} dims of {x.shape} and {y.shape}.")
        dims = list(range(x.ndim - count, x.ndim)), list(range(count))
    if len(dims) != 2:
        raise ShapeError(f"tensordot: dims must be an int or two lists of dims, not {dims}.")
    left, right = as_axes("tensordot", dims[0], x.ndim), as_axes("tensordot", dims[1], y.ndim)
    if len(left) != len(right):
        raise ShapeError(f"tensordot: the lists of dims {dims} must be equally long.")
    partner = dict(zip(right, left, strict=True))
    labels = tuple(partner.get(axis, x.ndim + axis) for axis in range(y.ndim))
    output = others((*left, *(x.ndim + axis for axis in right)), x.ndim + y.ndim)
    return wrap(_contract("tensordot", [_Term(x, tuple(range(x.ndim))), _Term(y, labels)], output))
