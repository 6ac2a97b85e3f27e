"""From a recipe to a function under its transforms, and to arguments for it."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import slope
from slope import Tensor, TensorSpec
from slope._base import hosts
from slope._base.sizes import Extent, Size
from slope._operands.conversion import wrap
from slope.testing._programs.builder import Builder, Node, concrete, run
from slope.testing._programs.control import grow
from slope.testing._programs.recipes import Recipe, extent


class Sample(NamedTuple):
    """A function from tensors like `inputs` to a list of results, each of which is exact or not."""

    fn: Callable[..., list[Tensor]]
    inputs: list[Node]
    exact: list[bool]
    sizes: dict[str, int]  # the largest that each symbol has
    names: list[str]

    def arguments(self, seed: int, sizes: Mapping[str, int]) -> list[Tensor]:
        """Small whole numbers, and indices."""
        rng = random.Random(seed)
        return [_drawn(rng, x, concrete(x.shape, sizes)) for x in self.inputs]


def _drawn(rng: random.Random, x: Node, shape: tuple[int, ...]) -> Tensor:
    def fill(memory: memoryview) -> None:
        memory[:] = rng.randbytes(len(memory))

    bits = wrap(hosts.get().from_bytes(TensorSpec(shape, slope.uint16), fill)).int()
    if x.below is not None or x.dtype.kind in "bu":
        return (bits % (x.below or (2 if x.dtype is slope.bool else 5))).to(x.dtype)
    return (bits % 5 - 2).to(x.dtype)


def _floats(nodes: Sequence[Node]) -> list[int]:
    return [i for i, x in enumerate(nodes) if x.dtype.is_floating_point]


def _pattern(like: Tensor) -> Tensor:
    return (slope.arange(like.numel()) % 7 % 4 - 1).reshape(like.shape).to(like.dtype)


def grad(rng: random.Random, inner: Sample, room: int) -> Sample:
    """The gradients, or the arguments after a step along them, as in training."""
    wanted, descends = _floats(inner.inputs), rng.random() < 0.5

    def loss(*xs: Tensor) -> Any:
        terms = [y for y in [*inner.fn(*xs), xs[wanted[0]]] if y.dtype.is_floating_point]
        return sum((y * _pattern(y)).sum() for y in terms)

    def fn(*xs: Tensor) -> list[Tensor]:
        pairs = zip(wanted, slope.grad(loss, tuple(wanted))(*xs), strict=True)
        return [xs[i] - slope_ / 4 if descends else slope_ for i, slope_ in pairs]

    return inner._replace(fn=fn, exact=[False] * len(wanted)) if wanted else inner


def jvp(rng: random.Random, inner: Sample, room: int) -> Sample:
    wanted = _floats(inner.inputs)

    def fn(*xs: Tensor) -> list[Tensor]:
        def of_floats(*floats: Tensor) -> list[Tensor]:
            given = dict(zip(wanted, floats, strict=True))
            return inner.fn(*(given.get(i, x) for i, x in enumerate(xs)))

        primals = [xs[i] for i in wanted]
        outs, tangents = slope.jvp(of_floats, primals, list(map(_pattern, primals)))
        return [*outs, tangents[-1]]

    return inner._replace(fn=fn, exact=[*inner.exact, False]) if wanted else inner


def _stacked(rng: random.Random, inner: Sample, size: Extent) -> tuple[list[bool], list[Node]]:
    mapped = [True, *(rng.random() < 0.4 for _ in inner.inputs[1:])]
    pairs = zip(inner.inputs, mapped, strict=True)
    return mapped, [replace(x, shape=(size, *x.shape)) if has else x for x, has in pairs]


def vmap(rng: random.Random, inner: Sample, room: Extent) -> Sample:
    mapped, inputs = _stacked(rng, inner, room)
    fn = slope.vmap(inner.fn, [0 if has else None for has in mapped], rng.choice([0, 0, -1]))
    return inner._replace(fn=fn, inputs=inputs)


def scan(rng: random.Random, inner: Sample, room: int) -> Sample:
    (mapped, inputs), reverse = _stacked(rng, inner, room), rng.random() < 0.5

    def fn(*xs: Tensor) -> Any:
        def step(count: Tensor, rows: Any) -> Any:
            given = (x if row is None else row for x, row in zip(xs, rows, strict=True))
            return count + 1, inner.fn(*given)

        rows = [x if has else None for x, has in zip(xs, mapped, strict=True)]
        return slope.scan(step, 0, rows, reverse=reverse)[1]

    return inner._replace(fn=fn, inputs=inputs)


def nested(rng: random.Random, inner: Sample, room: int) -> Sample:
    return inner._replace(
        fn=slope.checkpoint(inner.fn) if rng.random() < 0.7 else slope.jit(inner.fn)
    )


def _beside_idle(inner: Sample) -> Sample:
    """With a large first argument that is never read, and its gradient as a result."""
    idle = replace(inner.inputs[0], shape=(130, 130))
    inner.names.append("beside an idle argument")
    return inner._replace(
        fn=lambda unread, *xs: [slope.zeros_like(unread), *inner.fn(*xs)],
        inputs=[idle, *inner.inputs],
        exact=[True, *inner.exact],
    )


_TRANSFORMS = [grad, grad, grad, grad, jvp, vmap, vmap, scan, nested]
_LARGEST_BATCH = 4


def sample_of(recipe: Recipe, prefix: str = "n", wide: bool = False) -> Sample:
    """The symbols' names begin with `prefix`. With `wide`, every float is a float64."""
    sizes = {f"{prefix}_{axis}": recipe.shape[axis] for axis in recipe.dynamic_axes}
    shape = [
        Size.symbol(name) if (name := f"{prefix}_{i}") in sizes else n
        for i, n in enumerate(recipe.shape)
    ]
    choices = [random.Random(seed) for seed in recipe.transforms]
    transforms = [rng.choice(_TRANSFORMS) for rng in choices]
    b = Builder(recipe.limit, sizes, reversible=grad in transforms)
    b.limit = max(b.limit, b.count(*shape))
    b.values.append(x := b.input(tuple(shape), recipe.dtype))
    ends = []
    for seed in recipe.steps:
        rng = random.Random(seed)
        # Going back to an earlier value gives it several readers, and gets away from a tiny one.
        if rng.random() < 0.15 or b.count(*x.shape) * 50 < b.count(*shape):
            ends.append(x)
            x = rng.choice(b.values)
        x = grow(b, x, seed)
    read = {y for step in b.steps for y in step.operands}
    outputs = list(dict.fromkeys([*ends, *(y for y in b.values[1:] if y not in read), x]))

    def fn(*args: Tensor) -> list[Tensor]:
        values = run(b.steps, dict(zip(b.inputs, args, strict=True)))
        return [values[y] for y in outputs]

    b.wide = wide
    inputs = [replace(x, dtype=b.widened(x.dtype)) for x in b.inputs]
    sample = Sample(fn, inputs, [y.exact for y in outputs], sizes, b.names)
    for transform, rng in zip(transforms, choices, strict=True):
        sample = transform(rng, sample, rng.randint(1, _LARGEST_BATCH))
        sample.names.append(f"under {transform.__name__}")
    if recipe.dynamic_batch:
        rng = random.Random(recipe.seed)
        sizes[name := f"{prefix}_batch"] = 1 + extent(rng, max(3, min(40, 40_000 // b.limit)))
        sample = vmap(rng, sample, Size.symbol(name))
        sample.names.append("under vmap over a dynamic dim")
    if recipe.seed % 8 == 5:
        sample = _beside_idle(sample)
    return sample
