"""Random expressions, each also written as explicit Python loops over torch scalars."""

import functools
import itertools
import random
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

import slope
from slope_dims import Dim, order, stack

SIZES = {"a": 2, "b": 3, "c": 3, "d": 2}
WIDTH = 2  # of the one positional dim that an expression may have


class Expression(NamedTuple):
    text: str
    dims: frozenset
    build: Any  # (inputs, Dims by name) gives the tensor
    at: Any  # (inputs, indices by name) gives one point of it


def leaf(rng, inputs):
    """An input, indexed by Dims, ramps, sums of dims, packs and lookups."""
    shape, entries, used = [], [], []
    for _ in range(rng.randint(1, 3)):
        x, y = rng.sample(sorted(SIZES), 2)
        n, m = SIZES[x], SIZES[y]
        table = [rng.randrange(4) for _ in range(n)]
        size, text, names = rng.choice(
            [
                *[(n, x, x)] * 5,
                (n + 1, f"{x} + 1", x),
                (n, f"{x} - 1", x),
                (2 * n, f"{2 * n - 1} - 2 * {x}", x),
                (n + m, f"{x} - {y}", x + y),
                (n * m, f"pack({x}, {y}, {m})", x + y),
                (4, f"tensor({table})[{x}]", x),
                (2, "-1", ""),
            ]
        )
        shape.append(size)
        entries.append(text)
        used += names
    if rng.random() < 0.3:
        at = rng.randint(0, len(shape))
        shape.insert(at, WIDTH)
        entries.insert(at, ":")
    text = f"inputs[{len(inputs)}][{', '.join(entries)},]"
    inputs.append(np.random.default_rng(rng.randrange(2**32)).uniform(-1, 1, shape))
    code = compile(text, "index", "eval")
    with_dims = {"pack": lambda x, y, _: (x, y), "tensor": slope.tensor}
    with_ints = {"pack": lambda x, y, m: x * m + y, "tensor": list}
    return Expression(
        text,
        frozenset(used),
        lambda inputs, dims: eval(code, {"inputs": inputs, **dims, **with_dims}),
        lambda inputs, point: eval(code, {"inputs": inputs, **point, **with_ints}),
    )


def points(names):
    ranges = itertools.product(*(range(SIZES[name]) for name in names))
    return [dict(zip(names, indices, strict=True)) for indices in ranges]


POINTWISE = {
    "add": lambda _, x, y: x + y,
    "sub": lambda _, x, y: x - 2 * y,
    "mul": lambda _, x, y: x * y,
    "scaled": lambda _, x, y: 0.5 * (x * y),
    "tanh": lambda _, x, y: x.tanh() * y,
    "where": lambda lib, x, y: lib.where(x > 0.1, x, y),
    "stacked": lambda lib, x, y: lib.stack([x + 0 * y, y + 0 * x]).logsumexp(0),
}


def expression(rng, inputs, depth):
    if depth == 0:
        return leaf(rng, inputs)
    x = expression(rng, inputs, depth - 1)
    kind = rng.choice(["pointwise"] * 4 + ["reduce"] * 3 + ["scan", "value", "rename"])
    if kind == "pointwise" or not x.dims:
        y, name = expression(rng, inputs, rng.randrange(depth)), rng.choice(sorted(POINTWISE))
        fn = POINTWISE[name]
        return Expression(
            f"{name}({x.text}, {y.text})",
            x.dims | y.dims,
            lambda *env: fn(slope, x.build(*env), y.build(*env)),
            lambda *env: fn(torch, x.at(*env), y.at(*env)),
        )
    d = rng.choice(sorted(x.dims))

    def rows(inputs, point, names):
        return torch.stack([x.at(inputs, {**point, **inner}) for inner in points(names)])

    if kind == "reduce":
        names = rng.sample(sorted(x.dims), rng.randint(1, min(2, len(x.dims))))
        op = rng.choice(["sum", "sum", "sum", "mean", "mean", "logsumexp", "var", "prod"])
        return Expression(
            f"{x.text}.{op}({names})",
            x.dims - set(names),
            lambda inputs, dims: getattr(x.build(inputs, dims), op)([dims[n] for n in names]),
            lambda inputs, point: getattr(rows(inputs, point, names), op)(0),
        )
    if kind == "scan":
        op = rng.choice(["softmax", "cumsum", "flip"])
        return Expression(
            f"{x.text}.{op}({d})",
            x.dims,
            lambda inputs, dims: getattr(x.build(inputs, dims), op)(dims[d]),
            lambda inputs, point: getattr(rows(inputs, point, [d]), op)(0)[point[d]],
        )
    e = rng.choice(sorted(SIZES))
    if kind == "value":
        return Expression(
            f"({x.text} * ({d} <= {e}) + {e})",
            x.dims | {e},
            lambda inputs, dims: x.build(inputs, dims) * (dims[d] <= dims[e]) + dims[e],
            lambda inputs, point: x.at(inputs, point) * (point[d] <= point[e]) + point[e],
        )
    return Expression(
        f"{x.text}.index({d}, {e} % {SIZES[d]})",
        x.dims - {d} | {e},
        lambda inputs, dims: x.build(inputs, dims).index(dims[d], dims[e] % SIZES[d]),
        lambda inputs, point: x.at(inputs, {**point, d: point[e] % SIZES[d]}),
    )


@functools.cache
def case(seed):
    """An expression, its inputs, and by loops its value and the gradients of its sines' sum."""
    inputs = []
    x = expression(random.Random(seed), inputs, 3)
    tensors, names = [torch.tensor(array, requires_grad=True) for array in inputs], sorted(x.dims)
    flat = torch.stack([x.at(tensors, point) for point in points(names)])
    value = flat.reshape([*(SIZES[name] for name in names), *flat.shape[1:]])
    grads = torch.autograd.grad(value.sin().sum(), tensors)
    return x, inputs, [value.detach().numpy(), *(grad.numpy() for grad in grads)]


def check(mode, seeds):
    def one(x, inputs):
        def loss(inputs):
            dims = {name: Dim(name, size) for name, size in SIZES.items()}
            out = order(x.build(inputs, dims), *(dims[name] for name in sorted(x.dims)))
            return out.sin().sum(), out

        grads, out = slope.grad(loss, has_aux=True)(inputs)
        return [out, *grads]

    cases = list(map(case, seeds))
    run = mode(lambda given: [one(c[0], inputs) for c, inputs in zip(cases, given, strict=True)])
    for (x, _, expected), results in zip(cases, run([c[1] for c in cases]), strict=True):
        for got, wanted in zip(results, expected, strict=True):
            assert got.shape == wanted.shape, x.text
            np.testing.assert_allclose(got.numpy(), wanted, 1e-9, 1e-10, err_msg=x.text)


@pytest.mark.parametrize("start", [0, 5])
def test_values_and_gradients_on_every_backend(mode, start):
    check(mode, range(start, start + 5))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.filterwarnings("ignore:indexing. an int counts")
def test_many_more(compiled):
    check(slope.jit if compiled else lambda fn: fn, range(100, 220))


def random_index(rng):
    """A shape and the text of an index, in which `at` holds arrays whose first axis is a dim."""
    shape, entries, used = [], [], ""
    for _ in range(rng.randint(1, 4)):
        x = rng.choice(sorted(SIZES))
        n = SIZES[x]
        step, start = rng.choice([1, 1, 2, -1, -2]), rng.randint(-3, 3)
        size, text, name = rng.choice(
            [
                *[(n, x, x)] * 3,
                *[(8, f"{step} * {x} + {start}", x)] * 2,
                (3, f"at[{x}.size if dims else {n}][{x}, 0]", x),
                (3, f"at[{x}.size if dims else {n}][{x}]", x),
                (3, "[2, 0]", ""),
                (3, "1", ""),
                (3, "::-2", ""),
                (3, ":", ""),
                (None, "None", ""),
            ]
        )
        shape += [size] if size else []
        entries.append(text)
        used += name
    if rng.random() < 0.3:
        at = rng.randint(0, len(entries))
        shape.insert(sum(text != "None" for text in entries[:at]), 2)
        entries.insert(at, "...")
    return shape, entries, sorted(set(used))


def at_point(array, entries, scope):
    """A view with the bound Dims applied, and the rest of the index."""
    bare = [text in SIZES for text in entries]
    first = [
        e if b or e == "..." else ":" for e, b in zip(entries, bare, strict=True) if e != "None"
    ]
    rest = [e for e, b in zip(entries, bare, strict=True) if not b]
    first += [] if "..." in first else ["..."]
    index = lambda texts: eval(f"s_[{', '.join(texts or ['...'])},]", {"s_": np.s_, **scope})
    return array[index(first)], index(rest)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("ignore:indexing. an int counts")
def test_reading_and_writing_through_random_indices(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    tables = {n: numbers.integers(-3, 3, (n, 2)) for n in (2, 3)}
    for _ in range(150):
        shape, entries, names = random_index(rng)
        array, text = numbers.normal(size=shape), f"s_[{', '.join(entries)},]"
        dims = {name: Dim(name, size) for name, size in SIZES.items()}
        tensors = {n: slope.tensor(table) for n, table in tables.items()}
        index = eval(text, {"s_": np.s_, "dims": True, "at": tensors, **dims})
        scopes = [{"dims": False, "at": tables, **point} for point in points(names)]
        named, sizes = [dims[name] for name in names], [SIZES[name] for name in names]

        rows = np.stack(
            [view[rest] for view, rest in (at_point(array, entries, s) for s in scopes)]
        )
        got = order(slope.tensor(array)[index], *named).numpy()
        np.testing.assert_array_equal(
            got, rows.reshape((*sizes, *rows.shape[1:])), text, strict=True
        )

        updates, expected = numbers.normal(size=rows.shape), array.copy()
        for scope, update in zip(scopes, updates, strict=True):
            np.add.at(*at_point(expected, entries, scope), update)
        value = slope.tensor(updates.reshape(got.shape))[tuple(named)]
        added = slope.tensor(array).at[index].add(value)
        np.testing.assert_allclose(added.numpy(), expected, atol=1e-12, err_msg=text, strict=True)


def test_stack_matches_loops():
    i, j, n = Dim("i"), Dim("j"), Dim("n")
    x, y = np.arange(6.0).reshape(2, 3), np.arange(3.0)
    got = stack([slope.tensor(x)[i, j], slope.tensor(y)[j]], n).order(n, i, j)
    assert got.tolist() == [x.tolist(), [y.tolist()] * 2]
