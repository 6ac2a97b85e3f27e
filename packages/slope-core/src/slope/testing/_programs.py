"""Random programs under random stacks of transforms, compiled and compared with eager ops.

Backends may round differently, and an op with a jump would turn that into a large difference. So
the inputs are short binary fractions, each value carries a bound on its significant bits, and ops
with a jump or a kink are given only values that are still exact.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import slope
from slope import Tensor
from slope._base.dispatch import state
from slope.backend import Backend
from slope.errors import DTypeError, ShapeError
from slope.testing._cases import sample
from slope.testing._compare import epsilon, mismatch

Function = Callable[..., list[Tensor]]
_INPUT_BITS, _EXACT_BITS = 5, 20
_FLOATS = [slope.float32] * 8 + [slope.float64] * 3 + [slope.float16, slope.bfloat16]
_INTEGERS = [slope.int64, slope.int32, slope.int8, slope.uint8, slope.uint32, slope.bool]


def _axis(r: random.Random, x: Tensor) -> int:
    return r.randrange(max(x.ndim, 1))


def _slices(r: random.Random, x: Tensor) -> Any:
    options: list[Any] = [
        slice(None),
        slice(1, None),
        slice(None, None, -1),
        slice(None, None, 2),
        -1,
    ]
    return tuple(r.choice(options) for _ in x.shape[: r.randint(1, 2)])


def _rows(x: Tensor, y: Tensor) -> Any:
    return (y.flatten()[:5] * 4).long() % x.shape[0]


def _image(x: Tensor) -> Tensor:
    return x.reshape(1, x.shape[0], -1)


# Each takes a source of choices and two operands. They are grouped by what they do to exactness.
_MOVES: list[Callable[..., Tensor]] = [
    lambda r, x, y: x.transpose(_axis(r, x), _axis(r, x)),
    lambda r, x, y: x.reshape(r.choice([(-1,), (1, -1), x.shape[::-1]])),
    lambda r, x, y: x.unsqueeze(0).expand(r.randint(1, 3), *x.shape),
    lambda r, x, y: x[_slices(r, x)],
    lambda r, x, y: x.roll(r.randint(-2, 2), _axis(r, x)),
    lambda r, x, y: x.pad((r.randint(-1, 2), 1), r.choice(["constant", "reflect", "circular"])),
    lambda r, x, y: slope.cat([x, y], _axis(r, x)),
    lambda r, x, y: x.tril(),
    lambda r, x, y: x.to(r.choice(_FLOATS)),
]
_SUMS: list[Callable[..., Tensor]] = [
    lambda r, x, y: x + y,
    lambda r, x, y: x - y,
    lambda r, x, y: x * y,
    lambda r, x, y: x * r.choice([2, -0.5]) + 1,
    lambda r, x, y: x.sum(_axis(r, x), keepdim=r.random() < 0.5),
    lambda r, x, y: x.cumsum(_axis(r, x)),
    lambda r, x, y: x @ (y.mT if y.ndim > 1 and r.random() < 0.5 else y),
    lambda r, x, y: slope.conv(_image(x), _image(y)[..., :2], stride=r.randint(1, 2), padding=1),
    lambda r, x, y: x.at[_slices(r, x)].add(y.sum()),
]
_JUMPS: list[Callable[..., Tensor]] = [
    lambda r, x, y: r.choice([slope.relu, slope.abs, slope.floor, slope.round, slope.sign])(x),
    lambda r, x, y: r.choice([slope.maximum, slope.minimum, slope.lt, slope.eq])(x, y),
    lambda r, x, y: r.choice([slope.floor_divide, slope.remainder])(x, y.abs() + 1),
    lambda r, x, y: slope.where(x > 0, x, y),
    lambda r, x, y: r.choice([slope.amax, slope.amin, slope.argmax, slope.any])(x, _axis(r, x)),
    lambda r, x, y: x.sort(_axis(r, x), descending=r.random() < 0.5)[r.randrange(2)],
    lambda r, x, y: x[_rows(x, y)],
    lambda r, x, y: getattr(x.at[_rows(x, y)], r.choice(["set", "add", "max"]))(x[0]),
    lambda r, x, y: slope.max_pool(_image(x), 2, 1),
    lambda r, x, y: x.clamp(-8, 8).to(r.choice(_INTEGERS)) & r.choice([True, 7]),
]
_SMOOTH: list[Callable[..., Tensor]] = [
    lambda r, x, y: r.choice([slope.tanh, slope.sigmoid, slope.erf, slope.atan, slope.asinh])(x),
    lambda r, x, y: r.choice([slope.sin, slope.cos, slope.exp, slope.expm1])(x.tanh()),
    lambda r, x, y: r.choice([slope.log, slope.sqrt, slope.rsqrt, slope.log1p])(x.float() ** 2 + 1),
    lambda r, x, y: x / (y.float() ** 2 + 1),
    lambda r, x, y: (x.sigmoid() + 1) ** y.tanh(),
    lambda r, x, y: r.choice([slope.softmax, slope.log_softmax, slope.logsumexp])(x, _axis(r, x)),
    lambda r, x, y: x.mean(_axis(r, x)),
    lambda r, x, y: x.var(_axis(r, x), correction=0),
    lambda r, x, y: x.tanh().prod(_axis(r, x)),
]


class _Sample(NamedTuple):
    fn: Function
    args: list[Tensor]
    tolerance: float = 0


def _straight_line(rng: random.Random) -> _Sample:
    sizes = rng.sample([1, 2, 3, 4, 5, 7, 17], 2)
    shapes = [rng.choices(sizes, k=rng.choice([0, 1, 2, 2, 2, 3])) for _ in range(3)]
    dtypes = [rng.choice(_FLOATS), rng.choice(_FLOATS), rng.choice(_FLOATS + _INTEGERS)]
    args = [sample(s, d, rng.getrandbits(32)) for s, d in zip(shapes, dtypes, strict=True)]
    pool, bits, steps = list(args), [float(_INPUT_BITS)] * 3, list[Any]()
    length = rng.randint(3, 9)
    while len(steps) < length:
        group = rng.choice([_MOVES, _SUMS, _JUMPS, _SMOOTH])
        op, seed = rng.choice(group), rng.random()
        i, j = max(rng.choices(range(len(pool)), k=2)), rng.randrange(len(pool))
        if group is _JUMPS and max(bits[i], bits[j]) > _EXACT_BITS:
            continue
        try:
            out = op(random.Random(seed), pool[i], pool[j])
        except (ShapeError, DTypeError, IndexError, OverflowError):
            continue
        if not 0 < out.numel() <= 5000 or not (out.double().abs() < 200).all():
            continue
        pool.append(out)
        steps.append((op, seed, i, j))
        grown = bits[i] + bits[j] + 4 if group is _SUMS else max(bits[i], bits[j])
        bits.append(math.inf if group is _SMOOTH else grown)

    def fn(*inputs: Tensor) -> list[Tensor]:
        values = list(inputs)
        for op, seed, i, j in steps:
            values.append(op(random.Random(seed), values[i], values[j]))
        return values[-2:]

    coarsest = max(epsilon(x.dtype) for x in pool if x.dtype.is_floating_point)
    return _Sample(fn, args, min(2000 * coarsest, 8 * coarsest**0.8))


def _floats(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [x for x in tensors if x.dtype.is_floating_point]


def _transformed(rng: random.Random, inner: _Sample) -> _Sample:
    fn, args, _ = inner
    mapped = [True, *(rng.random() < 0.5 for _ in args[1:])]
    size, choice = rng.randint(1, 3), rng.random() < 0.5
    batch = [
        sample((size, *x.shape), x.dtype, rng.getrandbits(32)) if has else x
        for x, has in zip(args, mapped, strict=True)
    ]

    def grad(*xs: Tensor) -> list[Tensor]:
        def loss(*xs: Tensor) -> Any:
            return sum((y * y.detach().cos()).sum() for y in _floats([*fn(*xs), xs[0]]))

        return list(slope.grad(loss, (0, 1))(*xs))

    def jvp(*xs: Tensor) -> Any:
        outs, tangents = slope.jvp(fn, xs, [x.flip(list(range(x.ndim))) for x in xs])
        return [outs[0], tangents[-1]]

    def scan(*xs: Tensor) -> Any:
        def step(count: Tensor, rows: Any) -> Any:
            return count + 1, fn(
                *(x if row is None else row for x, row in zip(xs, rows, strict=True))
            )

        rows = [x if has else None for x, has in zip(xs, mapped, strict=True)]
        return slope.scan(step, 0, rows, reverse=choice)[1]

    def cond(*xs: Tensor) -> Any:
        return slope.cond(xs[0].flatten()[0] > 0, fn, lambda x, *rest: fn(-x, *rest), *xs)

    def vmap(*xs: Tensor) -> Any:
        return slope.vmap(fn, [0 if has else None for has in mapped], -1 if choice else 0)(*xs)

    nested = slope.checkpoint(fn) if choice else slope.jit(fn)
    outer = rng.choice([grad, grad, jvp, vmap, vmap, scan, cond, nested])
    return _Sample(outer, batch if outer in (vmap, scan) else args, inner.tolerance)


def _program(seed: int) -> _Sample:
    rng = random.Random(seed)
    program = _straight_line(rng)
    for _ in range(rng.choice([0, 1, 1, 2, 2, 3])):
        program = _transformed(rng, program)
    return program


def check_random_programs(backend: str | Backend, seeds: Iterable[int], together: int = 5) -> None:
    """Raise AssertionError, naming the seeds, if a backend and eager ops disagree on a program.

    Each seed gives one program; `together` of them are compiled as one.
    """
    seeds, problems = list(seeds), []
    for start in range(0, len(seeds), together):
        programs = {seed: _program(seed) for seed in seeds[start : start + together]}

        def run(inputs: dict[int, list[Tensor]], programs: Any = programs) -> Any:
            return {seed: programs[seed].fn(*args) for seed, args in inputs.items()}

        inputs = {seed: program.args for seed, program in programs.items()}
        try:
            actual = slope.jit(run, backend)(inputs)
        except Exception as error:
            error.add_note(f"in the random programs of the seeds {list(programs)}")
            raise
        with _op_by_op():
            expected = run(inputs)
        for seed, program in programs.items():
            for a, b in zip(actual[seed], expected[seed], strict=True):
                scale = 1 + b.double().nan_to_num(0, 0, 0).abs().max().item()
                if found := mismatch(a, b, 0, program.tolerance * scale):
                    problems.append(f"seed {seed}: {found[0]}")
    if problems:
        raise AssertionError("\n".join(["random programs differ from eager ops:", *problems]))


@contextmanager
def _op_by_op() -> Iterator[None]:
    """Watch eager results, which makes jitted functions run uncompiled."""
    previous, state.watch = state.watch, lambda *_: None
    try:
        yield
    finally:
        state.watch = previous
