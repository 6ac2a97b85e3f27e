"""A call that repeats an earlier one takes nothing apart, and still notices every change."""

import dataclasses
import gc
import sys
import weakref

import numpy as np
import pytest
from transform_checks import assert_close, numpy_by_default  # noqa: F401

import slope
from slope import errors, nn, optim
from slope.backend import get_backend


@dataclasses.dataclass
class Settings:
    scale: float = 2.0


class Pair:
    def __init__(self, first, label):
        self.first, self.label = first, label


slope.register_node(Pair, lambda p: ([p.first], p.label), lambda label, xs: Pair(xs[0], label))


class Model(nn.Module):
    def __init__(self):
        self.a, self.b = nn.Linear(2, 2), nn.Linear(2, 2)
        self.terms, self.named = [slope.ones(2)], {"x": slope.ones(2), "y": slope.zeros(2)}
        self.settings, self.sizes, self.flag, self.zero = Settings(), [1, 2], 1, 0.0
        self.pair, self.method = Pair(slope.ones(2), 3), self.a.forward
        self.a.parent = self

    def forward(self, x):
        x = self.b(self.method(x)) + sum(self.terms) + next(iter(self.named.values()))
        x = x * self.settings.scale * sum(self.sizes) + self.pair.first * self.pair.label
        sign = np.copysign(1, self.zero) * (2 if self.flag is True else 1) * (1 + self.training)
        return x * sign + self.named.get("z", 0)


class Doubled(nn.Linear):
    def forward(self, x):
        return super().forward(x) * 2


CHANGES = {
    "a weight": "m.a.weight = m.a.weight * 2",
    "an element": "m.a.weight[0, 0] = 5.0",
    "a state dict": "m.b.load_state_dict(m.a.state_dict(), strict=False)",
    "through __dict__": "vars(m.b)['bias'] = None",
    "a tie": "m.b.weight = m.a.weight",
    "a shared layer": "m.b = m.a",
    "a class": "m.b.__class__ = Doubled",
    "a dtype": "m.double()",
    "a shape": "m.terms[0] = slope.ones(3, 2)",
    "an item": "m.terms[0] = m.terms[0] * 3",
    "a longer list": "m.terms.append(slope.ones(2))",
    "a key": "m.named['z'] = m.named.pop('y') + 4",
    "the order of keys": "m.named['x'] = m.named.pop('x')",
    "a list of numbers": "m.sizes[0] = 7",
    "a dataclass": "m.settings.scale = 3.0",
    "1 to True": "m.flag = True",
    "the sign of zero": "m.zero = -0.0",
    "the mode": "m.training = False",
    "a node's child": "m.pair.first = m.pair.first * 2",
    "a node's metadata": "m.pair.label = 4",
    "a method": "m.method = m.b.forward",
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_noticed(name):
    def loss(m, x):
        return slope.value_and_grad(lambda m: m(x).sum())(m)

    m, x, f = Model(), slope.tensor([1.0, -2.0]), slope.jit(loss)
    for _ in range(3):
        before = f(m, x)[0]
    exec(CHANGES[name], {**globals(), "m": m})
    for _ in range(3):
        got, wanted = (slope.tree_flatten(each(m, x))[0] for each in (f, loss))
        assert_close(got, [leaf.numpy() for leaf in wanted])
    assert got[0] != before


def lines_run(fn):
    count, previous = 0, sys.gettrace()

    def note(*_):
        nonlocal count
        count += 1
        return note

    sys.settrace(note)
    try:
        fn()
    finally:
        sys.settrace(previous)
    return count


@pytest.mark.skipif("halide" not in slope.backends(), reason="needs halide")
@pytest.mark.parametrize("dtype", [slope.float32, slope.bfloat16])
def test_the_python_that_a_call_runs_does_not_grow_with_the_weights(dtype):
    def count(layers):
        model = nn.Sequential(*(nn.LayerNorm(4) for _ in range(layers))).to(dtype)
        f, x = slope.jit(lambda model, x: model[0](x), "halide"), slope.ones(4, dtype=dtype)
        for _ in range(3):
            f(model, x)
        return lines_run(lambda: f(model, x))

    assert count(200) <= count(2) + 10


def test_nothing_that_was_passed_is_kept():
    model, f = nn.Linear(2, 2), slope.jit(lambda model, x: model(x))
    for _ in range(3):
        f(model, slope.ones(2))
    gc.disable()
    try:
        weight, whole = weakref.ref(model.weight), weakref.ref(model)
        model.weight = slope.ones(2, 2)
        assert weight() is None
        del model
        assert whole() is None
    finally:
        gc.enable()


def test_a_weight_that_was_donated_since_raises(backend):
    model, f = nn.Linear(2, 2), slope.jit(lambda model, x: model(x))
    for _ in range(3):
        f(model, slope.ones(2))
    slope.jit(lambda w: w + 1, donate_argnums=0)(model.weight)
    with pytest.raises(errors.DonatedError):
        f(model, slope.ones(2))


def test_one_object_in_two_places_need_not_stay_one():
    f, x = slope.jit(lambda xs, a, b: xs[0] * a - xs[1] * b), slope.ones(2)
    for _ in range(2):
        assert f([x, x], *[0.5] * 2).tolist() == [0, 0]
        assert f([x, x * 3], 0.5, 2.0).tolist() == [-5.5, -5.5]


def test_buffers_and_new_models_over_many_steps(backend):
    def step(model, opt, x):
        return opt(model, slope.grad(lambda m: m(x).square().sum())(model))

    ends, x = [], slope.arange(6.0).reshape(3, 2)
    for fn in step, slope.jit(step):
        slope.manual_seed(0)
        model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2))
        opt, forward = optim.SGD(model, 0.01), slope.jit(lambda m: m(x)) if ends else lambda m: m(x)
        for _ in range(4):
            forward(model)
            model, opt = fn(model, opt, x)
        ends.append(slope.tree_flatten(model)[0])
    assert_close(*ends)


def test_a_type_that_becomes_a_node_later():
    class Late:
        def __init__(self, x):
            self.x = x

    model, f = nn.Module(), slope.jit(lambda model: model.late.x * 2)
    model.late = Late(slope.ones(1))
    assert [f(model).item() for _ in range(2)] == [2, 2]
    slope.register_node(Late, lambda late: ([late.x], None), lambda _, xs: Late(*xs))
    model.late.x = model.late.x * 3
    assert f(model).item() == 6


def test_the_backend_is_chosen_anew_at_each_call():
    class Adding(type(get_backend("numpy"))):
        def rewrite(self, primitive, args, params):
            return args[0] + 5 if primitive is slope.primitives.neg else None

    f, found = slope.jit(lambda x: -x), []
    for chosen in ["numpy", Adding()] * 2:
        with slope.use_backend(chosen):
            found.append(f(slope.ones(1)).item())
    assert found == [-1, 6] * 2
